/* POSIX semaphores. Every lock, queue, event and condition of CPython blocks in one. */
#include <errno.h>
#include <semaphore.h>
#include <time.h>

#include "probes/interpose.h"
#include "probes/waiting.h"

_Atomic int lp_waiter_counts[1024];

int sem_clockwait(sem_t *semaphore, clockid_t clock, const struct timespec *deadline);

static bool would_block(sem_t *semaphore)
{
    int value = 1;
    return lp_recording() && sem_getvalue(semaphore, &value) == 0 && value <= 0;
}

#define WAIT_ON(semaphore, call)                                                                   \
    if (!would_block(semaphore))                                                                   \
        return call;                                                                               \
    lp_begin_wait(LP_WAIT_SEMAPHORE, semaphore);                                                   \
    int result = call;                                                                             \
    lp_end_wait(semaphore, result == 0);                                                           \
    return result

LP_PUBLIC int sem_wait(sem_t *semaphore)
{
    WAIT_ON(semaphore, REAL(sem_wait)(semaphore));
}

LP_PUBLIC int sem_timedwait(sem_t *semaphore, const struct timespec *deadline)
{
    WAIT_ON(semaphore, REAL(sem_timedwait)(semaphore, deadline));
}

LP_PUBLIC int sem_clockwait(sem_t *semaphore, clockid_t clock, const struct timespec *deadline)
{
    WAIT_ON(semaphore, REAL(sem_clockwait)(semaphore, clock, deadline));
}

LP_PUBLIC int sem_post(sem_t *semaphore)
{
    lp_signal_waiters(semaphore);
    return REAL(sem_post)(semaphore);
}
