/* Appending to the calling thread's log. Nothing here takes a lock, allocates, changes errno or is
 * a cancellation point, so probes may call it from anywhere, signal handlers included. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "log/format.h"

#define LP_PUBLIC __attribute__((visibility("default")))
#define LP_THREAD_LOCAL __thread __attribute__((tls_model("initial-exec")))
#define lp_likely(condition) __builtin_expect(!!(condition), 1)

struct lp_cursor {
    struct lp_slot *next, *limit;
    uint64_t attend_at; /* The time from which the slow path is due, to write a clock pair. */
    bool busy;          /* Set while appending, against a signal handler that appends too. */
};

/* The kernel zeroes this in a child process, so one that skips the fork handlers (as after a raw
 * clone) records nothing instead of writing into its parent's logs. */
struct lp_switches {
    _Atomic bool on;
    bool tsc;
};

extern LP_PUBLIC LP_THREAD_LOCAL struct lp_cursor lp_cursor;
extern LP_PUBLIC struct lp_switches *lp_switches;
/* Changes whenever the logs start afresh, after which function ids must be defined again. */
extern LP_PUBLIC _Atomic unsigned lp_generation;

LP_PUBLIC uint64_t lp_boottime(void);
LP_PUBLIC void lp_append_data(uint64_t time, enum lp_type type, uint64_t payload, const void *data,
                              size_t size);
LP_PUBLIC void lp_append_text(enum lp_type type, uint32_t key, const char *text, size_t size);
LP_PUBLIC void lp_info(const char *key, const char *value, size_t size);
LP_PUBLIC uint32_t lp_new_id(void);

static inline bool lp_recording(void)
{
    return atomic_load_explicit(&lp_switches->on, memory_order_acquire);
}

static inline uint64_t lp_now(void)
{
#ifdef __x86_64__
    if (lp_likely(lp_switches->tsc))
        return __builtin_ia32_rdtsc();
#endif
    return lp_boottime();
}

static inline void lp_commit(struct lp_slot *slot, uint64_t time, enum lp_type type,
                             uint64_t payload)
{
    slot->time = time;
    __atomic_store_n(&slot->word, payload << 8 | type, __ATOMIC_RELEASE);
}

static inline void lp_set_busy(bool busy)
{
    atomic_signal_fence(memory_order_seq_cst);
    lp_cursor.busy = busy;
    atomic_signal_fence(memory_order_seq_cst);
}

/* The hot path. The caller has checked lp_recording(). */
static inline void lp_append_at(uint64_t time, enum lp_type type, uint64_t payload)
{
    if (lp_likely(!lp_cursor.busy)) {
        lp_set_busy(true);
        bool fits = lp_cursor.next < lp_cursor.limit && time < lp_cursor.attend_at;
        if (lp_likely(fits))
            lp_commit(lp_cursor.next++, time, type, payload);
        lp_set_busy(false);
        if (lp_likely(fits))
            return;
    }
    lp_append_data(time, type, payload, NULL, 0);
}

static inline void lp_append(enum lp_type type, uint64_t payload)
{
    if (lp_recording())
        lp_append_at(lp_now(), type, payload);
}

static inline void lp_receive(uint64_t object, uint64_t back)
{
    if (lp_recording())
        lp_append_data(lp_now(), LP_RECEIVE, object, &back, sizeof back);
}
