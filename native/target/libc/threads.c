/* The start of a thread and the wait for its end. The log writer records the end itself. */
#include "libc/interpose.h"

#include <pthread.h>
#include <string.h>
#include <sys/syscall.h>
#include <threads.h>
#include <unistd.h>

#include "libc/gpu_threads.h"
#include "log/coarse.h"
#include "sampling/sampling.h"

/* It has a page of its own. malloc takes a lock, and free would give the new thread an arena. */
struct start {
    void (*function)(void); /* Of either of the two types below. */
    void *argument;
    uint64_t object;
    size_t stack_size;
    uint32_t creator; /* Its tid, if the signal of the start may not have been logged. */
};

static struct start begin_thread(struct start *page, uintptr_t stack)
{
    struct start start = *page;
    lp_free_pages(page, sizeof start);
    if (start.creator)
        lp_append(LP_STARTED_BY, start.creator);
    lp_append_number(LP_RECEIVE, start.object, 1);
    lp_sample_thread(stack, start.stack_size);
    return start;
}

static void *run_thread(void *page)
{
    struct start start = begin_thread(page, LP_CALLERS_STACK);
    return ((void *(*)(void *))start.function)(start.argument);
}

static int run_c11_thread(void *page)
{
    struct start start = begin_thread(page, LP_CALLERS_STACK);
    return ((thrd_start_t)start.function)(start.argument);
}

/* Attributes that give no size report the default. */
static size_t stack_size_of(const pthread_attr_t *attributes)
{
    pthread_attr_t usual;
    size_t size = 0;
    if (lp_is_sampled && (attributes || REAL(pthread_attr_init)(&usual) == 0))
        REAL(pthread_attr_getstacksize)(attributes ? attributes : &usual, &size);
    return size;
}

/* NULL if the thread is to start as it would alone. */
static struct start *before_start(void (*function)(void), void *argument,
                                  const pthread_attr_t *attributes)
{
    lp_before_thread();
    struct start *start = lp_session() ? lp_new_pages(sizeof *start) : NULL;
    if (start) {
        uint64_t object = LP_OBJECT(LP_THREAD_START, lp_new_id());
        *start = (struct start){function, argument, object, stack_size_of(attributes), 0};
        bool was_in_gap = lp_present_gap();
        lp_append(LP_SIGNAL, object);
        if (was_in_gap || lp_present_gap())
            start->creator = (uint32_t)REAL(syscall)(SYS_gettid);
        if (lp_is_in_gpu_driver((uintptr_t)function))
            lp_append_text(LP_GPU, LP_GPU_THREAD, (const char *)&object, sizeof object);
    }
    return start;
}

static int after_start(struct start *start, int error)
{
    if (start && error)
        lp_free_pages(start, sizeof *start);
    lp_claim_signal();
    return error;
}

LP_PUBLIC int pthread_create(pthread_t *thread, const pthread_attr_t *attributes,
                             void *(*function)(void *), void *argument)
{
    struct start *start = before_start((void (*)(void))function, argument, attributes);
    return after_start(start,
                       REAL(pthread_create)(thread, attributes, start ? run_thread : function,
                                            start ? start : argument));
}

/* It does not go through pthread_create's symbol. */
LP_PUBLIC int thrd_create(thrd_t *thread, thrd_start_t function, void *argument)
{
    struct start *start = before_start((void (*)(void))function, argument, NULL);
    return after_start(start, REAL(thrd_create)(thread, start ? run_c11_thread : function,
                                                start ? start : argument));
}

LP_PUBLIC int pthread_join(pthread_t thread, void **result)
{
    if (!lp_tracing())
        return REAL(pthread_join)(thread, result);
    lp_append(LP_WAIT, LP_WAIT_JOIN);
    int error = REAL(pthread_join)(thread, result);
    lp_append(LP_WOKEN, error ? LP_DID_NOT_BLOCK : LP_OBJECT(LP_THREAD_END, thread));
    return error;
}

LP_PUBLIC int pthread_setname_np(pthread_t thread, const char *name)
{
    if (pthread_equal(thread, pthread_self()))
        lp_append_text(LP_THREAD_NAME, 0, name, strlen(name));
    return REAL(pthread_setname_np)(thread, name);
}
