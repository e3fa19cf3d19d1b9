/* The start of a thread and the wait for its end. The log writer records the end itself. */
#include <pthread.h>
#include <stdlib.h>

#include "probes/interpose.h"

struct start {
    void *(*function)(void *);
    void *argument;
    uint64_t object;
};

static void *run_thread(void *pointer)
{
    struct start start = *(struct start *)pointer;
    free(pointer);
    lp_receive(start.object, 1);
    return start.function(start.argument);
}

LP_PUBLIC int pthread_create(pthread_t *thread, const pthread_attr_t *attributes,
                             void *(*function)(void *), void *argument)
{
    struct start *start = lp_recording() ? malloc(sizeof *start) : NULL;
    if (!start)
        return REAL(pthread_create)(thread, attributes, function, argument);
    *start = (struct start){function, argument, LP_OBJECT(LP_THREAD_START, lp_new_id())};
    lp_append(LP_SIGNAL, start->object);
    int error = REAL(pthread_create)(thread, attributes, run_thread, start);
    if (error)
        free(start);
    return error;
}

LP_PUBLIC int pthread_join(pthread_t thread, void **result)
{
    lp_append(LP_WAIT, LP_WAIT_JOIN);
    int error = REAL(pthread_join)(thread, result);
    lp_append(LP_WOKEN, error ? LP_TIMED_OUT : LP_OBJECT(LP_THREAD_END, thread));
    return error;
}
