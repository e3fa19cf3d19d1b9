/* Spending --max-size on a run of unknown length. The target's threads and the launcher's watcher
 * all charge what they record to the control page, in bytes of the package that it will become.
 *
 * Traced calls go first. Samples then halve their rate. Waits, signals and thread states cannot be
 * thinned one by one, as each explains another. So once they have had their free part, they are
 * kept in windows, with gaps between. The gaps grow with the run's length, so that each doubling
 * of it takes a twelfth of what is left of their share.
 *
 * An MPI job keeps everything for longer, and then has a larger share, as each window needs calls
 * of every rank. Its ranks may each have a launcher, so its gaps end by a timetable that all know.
 */
#pragma once

#include <stdbool.h>

#include "log/format.h"

#define LP_LOAD(field) __atomic_load_n(&(field), __ATOMIC_ACQUIRE)
#define LP_STORE(field, value) __atomic_store_n(&(field), value, __ATOMIC_RELEASE)
#define LP_ADD(field, value) __atomic_add_fetch(&(field), value, __ATOMIC_RELAXED)

/* Bytes in a package. A sample's are those of its row, and of a few new frames. */
enum { LP_STATE_COST = 48, LP_SAMPLE_COST = 330 };

/* CLOCK_BOOTTIME. Both are 0 before the first gap. */
struct lp_interval {
    uint64_t from, until;
};

static inline struct lp_interval lp_latest_gap(const struct lp_control *shared)
{
    uint64_t until = LP_LOAD(shared->gap_until); /* It is stored last. */
    return (struct lp_interval){LP_LOAD(shared->gap_from), until};
}

static inline bool lp_is_within(struct lp_interval gap, uint64_t time)
{
    return gap.from <= time && time < gap.until;
}

static inline void lp_stop_calls(struct lp_control *shared, uint64_t time)
{
    uint64_t never = 0;
    if (__atomic_compare_exchange_n(&shared->calls_until, &never, time, false, __ATOMIC_SEQ_CST,
                                    __ATOMIC_RELAXED))
        LP_STORE(shared->coarseness, LP_NO_CALLS);
}

/* What is left of the share of waits and states. It never quite runs out. */
static inline int64_t lp_paced_left(const struct lp_control *shared)
{
    int64_t left = shared->paced_share - LP_LOAD(shared->paced), least = shared->paced_share / 64;
    return left > least ? left : least;
}

/* What a window may cost. That makes a gap about a fiftieth of the run so far. */
static inline int64_t lp_window_cost(const struct lp_control *shared)
{
    enum { LEAST = 6000 };
    int64_t cost = lp_paced_left(shared) / 400;
    return cost > LEAST ? cost : LEAST;
}

/* When what has been spent will be due. What is left falls as the eighth root of the time. */
static inline uint64_t lp_earned_at(struct lp_control *shared, uint64_t time)
{
    if (!LP_LOAD(shared->free_until))
        LP_STORE(shared->free_until, time);
    double ratio =
        (double)(shared->paced_share - shared->paced_free) / (double)lp_paced_left(shared);
    for (int i = 0; i < 3; i++)
        ratio *= ratio;
    double length = (double)(LP_LOAD(shared->free_until) - shared->origin) * ratio;
    return shared->origin + (uint64_t)(length < 1e18 ? length : 1e18);
}

/* The one moment that the timetable has in this period of 2^bits ns. It is one of those that the
 * period's two halves have. So launchers that choose different periods still share windows. */
static inline uint64_t lp_moment_in(uint64_t period, int bits)
{
    for (; bits > 0; bits--) {
        uint64_t hash = (period + ((uint64_t)bits << 56)) * 0x9e3779b97f4a7c15u;
        period = period << 1 | (hash ^ hash >> 29) * 0xbf58476d1ce4e5b9u >> 63;
    }
    return period;
}

/* The time from `wall` to the next moment of a timetable whose period is near to `length`. */
static inline uint64_t lp_until_next_moment(uint64_t wall, uint64_t length)
{
    int bits = 63 - __builtin_clzll(length | 1);
    uint64_t moment = lp_moment_in(wall >> bits, bits);
    return (moment > wall ? moment : lp_moment_in((wall >> bits) + 1, bits)) - wall;
}

/* The gap's length varies, so that windows keep step with no loop of the program's. */
static inline bool lp_end_window(struct lp_control *shared, uint64_t time)
{
    enum { SHORTEST_GAP_NS = 5000000 };
    uint64_t due = lp_earned_at(shared, time), longest = (time - shared->origin) / 4;
    if (due < time + SHORTEST_GAP_NS)
        return false;
    uint64_t length = due - time < longest ? due - time : longest;
    int64_t wall_lead = LP_LOAD(shared->wall_lead);
    length = wall_lead ? lp_until_next_moment(time + (uint64_t)wall_lead, length)
                       : length / 4 * 3 + length / 512 * (time * 0x9e3779b97f4a7c15u >> 56);
    lp_stop_calls(shared, time);
    LP_STORE(shared->gap_from, time);
    LP_STORE(shared->gap_until, time + length);
    return true;
}

/* Returns whether `gap`, the latest, was under way, and now ends at this time. */
static inline bool lp_cut_gap(struct lp_control *shared, struct lp_interval *gap, uint64_t time)
{
    if (!lp_is_within(*gap, time) ||
        !__atomic_compare_exchange_n(&shared->gap_until, &gap->until, time, false, __ATOMIC_SEQ_CST,
                                     __ATOMIC_RELAXED))
        return false;
    LP_STORE(shared->gap_cut_at, gap->until = time);
    return true;
}

static inline bool lp_may_have_gaps(const struct lp_control *shared)
{
    bool keeps_messages = LP_LOAD(shared->wall_lead) && !LP_LOAD(shared->messages_until);
    return shared->paced_share && !LP_LOAD(shared->keeps_waits) && !keeps_messages;
}

/* Windows begin once an MPI job has used a fifth of the limit, and get another third of it. */
static inline void lp_review_messages(struct lp_control *shared, uint64_t time)
{
    if (!shared->paced_share || !LP_LOAD(shared->wall_lead) || LP_LOAD(shared->messages_until) ||
        LP_LOAD(shared->keeps_waits) || LP_LOAD(shared->spent) < shared->limit / 5)
        return;
    LP_STORE(shared->paced_share, shared->limit / 3);
    LP_STORE(shared->paced_free, 0);
    LP_STORE(shared->paced, 0);
    LP_STORE(shared->free_until, time);
    LP_STORE(shared->messages_until, time);
}

/* Returns whether that ended a window. Only one that `may_end` it, and can log the gap, does so. */
static inline bool lp_charge_paced(struct lp_control *shared, int64_t cost, uint64_t time,
                                   bool may_end)
{
    lp_review_messages(shared, time);
    bool is_free = LP_ADD(shared->paced, cost) < shared->paced_free;
    if (is_free || !lp_may_have_gaps(shared) || time < LP_LOAD(shared->gap_until) ||
        time < LP_LOAD(shared->held_until)) /* The watcher's time lags behind. */
        return false;
    int64_t enough = lp_window_cost(shared);
    return LP_ADD(shared->in_window, cost) >= enough && may_end &&
           __atomic_exchange_n(&shared->in_window, 0, __ATOMIC_RELAXED) >= enough &&
           lp_end_window(shared, time);
}

/* The reader leaves out most calls within imports, but which ones is not known yet. So they count
 * in full against the limit, and have a share of their own that ends like any other. */
static inline int64_t lp_excused_for_imports(const struct lp_control *shared)
{
    int64_t cost = LP_LOAD(shared->in_imports);
    return cost < shared->imports_share ? cost : shared->imports_share;
}

/* From a third of that share on, threads take all those calls back themselves. So the imports of
 * further processes cost little more than their functions' names. */
static inline bool lp_imports_lack_room(const struct lp_control *shared)
{
    return shared->imports_share && LP_LOAD(shared->in_imports) > shared->imports_share / 3;
}

/* Everything is charged here, and what is paced is charged above as well. */
static inline void lp_charge_package(struct lp_control *shared, int64_t cost, uint64_t time)
{
    int64_t spent = LP_ADD(shared->spent, cost) - lp_excused_for_imports(shared);
    if (shared->calls_share && spent > shared->calls_share && !LP_LOAD(shared->calls_until))
        lp_stop_calls(shared, time);
}

/* Until there are windows, samples have a share of their own. A large copy of a stack takes more of
 * it, for the room and the memory that it needs until it is unwound. */
static inline void lp_charge_sample(struct lp_control *shared, uint64_t size, uint64_t time)
{
    int64_t cost = size / 4 > LP_SAMPLE_COST ? (int64_t)(size / 4) : LP_SAMPLE_COST;
    lp_charge_package(shared, LP_SAMPLE_COST, time);
    if (LP_LOAD(shared->gap_until))
        lp_charge_paced(shared, cost, time, false);
    else
        LP_ADD(shared->sampled, cost);
}

/* One sample in so many is kept. Each halving of the rate lasts for the same cost, and so for
 * twice the time of the one before. Windows are short, and need them all. */
static inline uint64_t lp_sample_stride(const struct lp_control *shared)
{
    enum { STEPS_OF_SHARE = 40, LEAST_STEP = 64000, FREE_STEPS = 4, MOST_HALVINGS = 24 };
    if (!shared->paced_share || LP_LOAD(shared->gap_until))
        return 1;
    int64_t step = shared->paced_share / STEPS_OF_SHARE;
    int64_t halvings = LP_LOAD(shared->sampled) / (step > LEAST_STEP ? step : LEAST_STEP);
    halvings = halvings - FREE_STEPS < MOST_HALVINGS ? halvings - FREE_STEPS : MOST_HALVINGS;
    return halvings > 0 ? UINT64_C(1) << halvings : 1;
}
