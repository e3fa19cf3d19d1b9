/* Recording a wait on an address, and the signal that ends it.
 *
 * Almost every release of a lock has nobody waiting and is not worth a record, so waiters announce
 * themselves in a small table of counts. Two addresses may share a count, which costs only a
 * needless record. */
#pragma once

#include "log/log.h"

extern _Atomic int lp_waiter_counts[1024];

static inline _Atomic int *lp_waiters(const void *address)
{
    return &lp_waiter_counts[(uintptr_t)address * 0x9e3779b97f4a7c15u >> 54];
}

static inline void lp_begin_wait(enum lp_wait wait, const void *address)
{
    ++*lp_waiters(address);
    lp_append(LP_WAIT, wait);
}

static inline void lp_end_wait(const void *address, bool woken)
{
    --*lp_waiters(address);
    lp_append(LP_WOKEN, woken ? LP_OBJECT(LP_ADDRESS, address) : LP_TIMED_OUT);
}

/* Call this before the release, so that the signal's time is not later than the waiter's. */
static inline void lp_signal_waiters(const void *address)
{
    if (atomic_load_explicit(lp_waiters(address), memory_order_relaxed) > 0)
        lp_append(LP_SIGNAL, LP_OBJECT(LP_ADDRESS, address));
}
