/* Getting coarser as the budget is spent, so that a run of any length is recorded to its end.
 * All processes of a recording do so together, and never go back. */
#pragma once

#include "log/log.h"

/* The end of the gap between two windows that the recording is in just now, or else 0. */
LP_PUBLIC uint64_t lp_present_gap(void);

/* Says that the program uses MPI, which pace.h treats apart. */
LP_PUBLIC void lp_expect_messages(void);

/* While any process holds it, the window stays open. A gap that is under way ends at once. */
LP_PUBLIC void lp_hold_window(bool holds);

/* Whether it has had a gap. Windows are short, and need samples at their full rate. */
static inline bool lp_has_windows(void)
{
    const struct lp_session *session = lp_session();
    return session && __atomic_load_n(&session->shared->gap_until, __ATOMIC_RELAXED);
}

/* An enum lp_coarseness. It is LP_FULL_DETAIL while nothing records. */
static inline uint32_t lp_coarseness(void)
{
    const struct lp_session *session = lp_session();
    return session ? __atomic_load_n(&session->shared->coarseness, __ATOMIC_RELAXED)
                   : LP_FULL_DETAIL;
}

/* Whether the calls of Python and of instrumented code are still worth their room. The reader ends
 * those that were open at `calls_until`, so their exits need no record. */
static inline bool lp_affords_calls(void)
{
    return lp_likely(lp_coarseness() == LP_FULL_DETAIL);
}
