/* Charging a thread's records to the recording's budget. pace.h has what follows from that. */
#include "log/coarse.h"

#include "log/direct.h"
#include "log/internal.h"
#include "log/pace.h"

enum account { UNPACED, PACED, OF_MARKERS };

/* What a record comes to in a package. One that leaves no row there still takes some memory. */
static const struct {
    uint16_t bytes;
    uint8_t account;
} costs[256] = {
    [LP_INFO] = {100},
    [LP_NAME] = {50},
    [LP_CODE] = {50},
    [LP_ENTER] = {165},
    [LP_CALL] = {165},
    [LP_ROCTX_CALL] = {350},
    [LP_FACT] = {400, PACED},
    [LP_GPU] = {150},
    [LP_COUNTED] = {200},
    [LP_MARK] = {150, OF_MARKERS},
    [LP_BEGIN] = {180, OF_MARKERS},
    [LP_SUSPEND] = {220, OF_MARKERS},
    [LP_THREAD_NAME] = {30, PACED},
    [LP_WAIT] = {20, PACED},
    [LP_WOKEN] = {240, PACED},
    [LP_SIGNAL] = {240, PACED},
    [LP_RECEIVE] = {240, PACED},
    [LP_WROTE] = {240, PACED},
    [LP_READ] = {300, PACED},
    [LP_CONNECTED] = {20, PACED},
    [LP_LOCKED] = {30, PACED},
    [LP_NOTIFIED] = {100, PACED},
    [LP_CALLBACK] = {20, PACED},
    [LP_TURN] = {80, PACED},
    [LP_AWAITING] = {400, PACED},
    [LP_TASK_NAME] = {150, PACED},
    [LP_POLLED] = {20, PACED},
    [LP_PYTHON_STACK] = {20, PACED},
};

/* A thread's is mostly that of its file. A process's holds where it shares a database. */
enum { DATA_COST = 20, THREAD_COST = 2000, PROCESS_COST = 6000 };
/* The native sample that it takes the place of has paid for the rest. */
enum { PYTHON_SAMPLE_COST = 150 };

static LP_THREAD_LOCAL int64_t owed[3];         /* By account. */
static LP_THREAD_LOCAL int64_t owed_in_imports; /* A part of that. */

/* Threads would slow each other down if they all wrote the shared counts for each record. */
static int64_t largest_debt(const struct lp_session *session)
{
    int64_t part = session->settings.limit / 4000;
    return part < 500 ? 500 : part < 16000 ? part : 16000;
}

size_t lp_slots_on_credit(const struct lp_session *session)
{
    return LP_LOAD(session->shared->gap_until) ? 0 : (size_t)largest_debt(session) / 128 + 8;
}

bool lp_is_spent(const struct lp_session *session)
{
    /* The rest is for the watcher, so that states go on after the logs have stopped. */
    return LP_LOAD(session->shared->spent) > session->settings.limit / 10 * 9;
}

void lp_expect_messages(void)
{
    const struct lp_session *session = lp_session();
    if (!session || LP_LOAD(session->shared->wall_lead))
        return;
    uint64_t wall = lp_direct_clock(CLOCK_REALTIME);
    LP_STORE(session->shared->wall_lead, (int64_t)(wall - lp_boottime()) | 1);
}

void lp_hold_window(bool holds)
{
    static const struct lp_session *held_in; /* A forked child has another, and so holds nothing. */
    const struct lp_session *session = lp_session();
    if (!session || holds == (held_in == session))
        return;
    held_in = holds ? session : NULL;
    struct lp_control *shared = session->shared;
    LP_STORE(shared->in_window, 0); /* A whole window of the program's own is to follow. */
    LP_STORE(shared->held_until, lp_boottime());
    LP_ADD(shared->keeps_waits, holds ? 1u : -1u);
    struct lp_interval gap = lp_latest_gap(shared);
    if (holds && lp_cut_gap(shared, &gap, lp_boottime()))
        lp_append_data(lp_now(), LP_GAP, gap.until - gap.from, &gap.until, sizeof gap.until);
}

void lp_refund(const struct lp_slot *entry)
{
    owed[PACED] -= costs[(uint8_t)entry->word].bytes;
}

void lp_owe_for_thread(void)
{
    owed[PACED] += THREAD_COST;
}

void lp_owe_for_process(void)
{
    owed[UNPACED] += PROCESS_COST;
}

static int64_t samples_in(const struct lp_slot *python_stack)
{
    return (int64_t)(python_stack->word >> 32 & 0xffffff);
}

/* Of what an import logs, these seldom leave a row. PyTorch signals a condition for each operator.
 */
static bool is_bulk_of_imports(uint8_t type)
{
    return type == LP_ENTER || type == LP_CALL || type == LP_NAME || type == LP_LOCKED ||
           type == LP_NOTIFIED;
}

static bool is_of_device(const struct lp_slot *slot)
{
    uint64_t type = (uint8_t)slot->word, fact = slot->word >> 32;
    return type == LP_GPU || (type == LP_FACT && LP_QUEUE <= fact && fact <= LP_USER_EVENT);
}

/* The slots are few, so all go by whether an import is open at the last of them. */
void lp_owe_for(const struct lp_session *session, const struct lp_slot *slot,
                const struct lp_slot *end)
{
    /* The only calls that are left by then are those of runtimes, such as OpenMP's regions. */
    bool are_calls_paced = LP_LOAD(session->shared->coarseness) != LP_FULL_DETAIL;
    bool is_importing = lp_cursor.open_imports && !are_calls_paced, is_of_import = false;
    bool is_stored = true;
    int64_t sums[3] = {0};
    for (unsigned account = UNPACED; slot < end; slot++) {
        uint8_t type = (uint8_t)slot->word;
        if (type != LP_DATA) {
            is_of_import = is_importing && is_bulk_of_imports(type);
            /* Bytecode never reaches the package, and without calls only a sampled name does. */
            is_stored = type != LP_BYTECODE && !(type == LP_NAME && are_calls_paced);
            account = are_calls_paced && (type == LP_ENTER || type == LP_CALL)
                          ? PACED
                          : costs[type].account;
            account = is_of_import ? UNPACED : account;
        }
        if (!is_stored)
            continue;
        bool is_no_wait = slot->word == (LP_DID_NOT_BLOCK << 8 | LP_WOKEN);
        int64_t cost = type == LP_DATA || is_no_wait ? DATA_COST : costs[type].bytes;
        sums[account] += cost;
        if (is_of_import)
            owed_in_imports += cost;
        if (type == LP_PYTHON_STACK)
            sums[PACED] += PYTHON_SAMPLE_COST * samples_in(slot);
        if (is_of_device(slot) && !LP_LOAD(session->shared->keeps_waits))
            LP_ADD(session->shared->keeps_waits, 1);
    }
    for (int account = 0; account < 3; account++)
        owed[account] += sums[account];
}

/* Markers may have all the room that waits and states would not need in a long run. */
static bool are_markers_paced(struct lp_control *shared, uint64_t now)
{
    uint64_t never = 0;
    if (!LP_LOAD(shared->markers_until) && lp_may_have_gaps(shared) &&
        LP_LOAD(shared->spent) + lp_paced_left(shared) / 3 * 2 > shared->limit / 10 * 9)
        __atomic_compare_exchange_n(&shared->markers_until, &never, now, false, __ATOMIC_SEQ_CST,
                                    __ATOMIC_RELAXED);
    return LP_LOAD(shared->markers_until);
}

bool lp_pay(const struct lp_session *session, bool is_last)
{
    int64_t all = owed[UNPACED] + owed[PACED] + owed[OF_MARKERS];
    if (all <= 0 || (all < largest_debt(session) && !is_last))
        return false;
    uint64_t now = lp_boottime();
    if (owed_in_imports)
        LP_ADD(session->shared->in_imports, owed_in_imports);
    lp_charge_package(session->shared, all, now);
    int64_t paced = owed[PACED];
    if (owed[OF_MARKERS] && are_markers_paced(session->shared, now))
        paced += owed[OF_MARKERS];
    lp_forget_debts();
    return lp_charge_paced(session->shared, paced, now, !is_last);
}

void lp_forget_debts(void)
{
    owed[UNPACED] = owed[PACED] = owed[OF_MARKERS] = owed_in_imports = 0;
}
