/* What a thread logs in the gaps between windows, which pace.h explains.
 *
 * A gap keeps what the windows on each side need: every wait that reaches into one, and the first
 * signals on each object, since one of those ends a wait that was open when the gap began. A thread
 * that begins and ends within a gap leaves nothing, not even a file. */
#include <string.h>

#include "log/internal.h"
#include "log/pace.h"

/* Which of the open calls or ranges were dropped, so that their ends are too. */
struct nesting {
    uint32_t key, depth;
    uint64_t dropped;
};

enum { MOST_NESTINGS = 3, MOST_HELD_WAITS = 2, CALLS_KEY = LP_KEY_FREE };

static LP_THREAD_LOCAL struct {
    uint64_t gap; /* The end of the gap in which all that is held was held back. */
    uint64_t wait_times[MOST_HELD_WAITS];
    uint8_t waits[MOST_HELD_WAITS], wait_count;
    /* The kind of the latest wait, and of one that was kept and has only timed out since. */
    uint8_t latest_wait, retried_wait;
    bool is_retrying, skips_turn;
    uint32_t creator;
    uint64_t start, start_time; /* The object of the thread's start, while that is held. */
    char name[32];
    struct nesting nestings[MOST_NESTINGS];
} held;

void lp_forget_held_records(void)
{
    memset(&held, 0, sizeof held);
}

uint64_t lp_present_gap(void)
{
    const struct lp_session *session = lp_session();
    if (lp_likely(!session || !LP_LOAD(session->shared->gap_until)))
        return 0;
    struct lp_interval latest = lp_latest_gap(session->shared);
    return lp_is_within(latest, lp_boottime()) ? latest.until : 0;
}

/* How often each object was signalled in the present gap. A cell holds a hash of both, with the
 * count in its low bits. One that is lost to another object only lets more through. */
enum { COUNT_BITS = 3 };
static _Atomic uint64_t counts[2048];

/* Each sort has its own allowance of objects, so that many connections crowd out no lock. */
enum sort { OF_SOCKETS, OF_OTHERS, OF_NAMES };
static _Atomic uint64_t objects_kept[3];

static bool takes_new_object(const struct lp_session *session, enum sort sort, uint64_t gap)
{
    enum { FEWEST = 16, COST_OF_ONE = 3000 };
    uint64_t tag = gap << 16, kept = objects_kept[sort];
    kept = (kept ^ tag) >> 16 ? 0 : kept & 0xffff;
    if (kept >= FEWEST + (uint64_t)lp_window_cost(session->shared) / COST_OF_ONE || kept == 0xffff)
        return false;
    objects_kept[sort] = tag | (kept + 1);
    return true;
}

static _Atomic uint64_t *cell_of(uint64_t object, uint64_t gap, uint64_t *tag)
{
    *tag = lp_hash(&object, sizeof object, gap) << COUNT_BITS;
    return &counts[*tag * 0x9e3779b97f4a7c15u >> 53];
}

static void keep_none(uint64_t object, uint64_t gap)
{
    uint64_t tag;
    _Atomic uint64_t *cell = cell_of(object, gap, &tag);
    *cell = tag | LP_SIGNALS_IN_GAP;
}

/* Either the very first are kept, or none. */
static bool is_among_first(const struct lp_session *session, enum sort sort, uint64_t object,
                           uint64_t gap)
{
    uint64_t tag;
    _Atomic uint64_t *cell = cell_of(object, gap, &tag);
    uint64_t count = *cell ^ tag;
    if (count >> COUNT_BITS) {
        /* A new thread's locks are mostly its own, and would only bring it a file. */
        bool is_own = held.start && held.gap == gap && object >> 48 == LP_ADDRESS;
        count = !is_own && takes_new_object(session, sort, gap) ? 0 : LP_SIGNALS_IN_GAP;
    } else if (count >= LP_SIGNALS_IN_GAP) {
        return false;
    }
    *cell = tag | (count < LP_SIGNALS_IN_GAP ? count + 1 : count);
    return count < LP_SIGNALS_IN_GAP;
}

static bool keeps_signal(const struct lp_session *session, uint64_t object, uint64_t gap)
{
    switch (object >> 48) {
    case LP_PROCESS_START:
    case LP_PROCESS_END:
    case LP_KILL:
        return true;
    case LP_THREAD_START:
        return false;
    case LP_THREAD_END:
        return !held.start || held.gap != gap;
    case LP_SOCKET:
    case LP_CONNECTION:
        return is_among_first(session, OF_SOCKETS, object, gap);
    default:
        return is_among_first(session, OF_OTHERS, object, gap);
    }
}

/* Returns false if it cannot be remembered, and then the beginning must be kept. */
static bool push(uint32_t key, bool drops)
{
    struct nesting *own = NULL;
    for (struct nesting *each = held.nestings; each < held.nestings + MOST_NESTINGS; each++)
        if (each->depth ? each->key == key : !own)
            own = each;
    if (!own || (!own->depth && !drops))
        return false;
    own->key = key;
    if (own->depth++ >= 64)
        return false;
    own->dropped = own->dropped << 1 | drops;
    return true;
}

/* Whether the beginning was dropped. */
static bool pop(uint32_t key)
{
    for (struct nesting *each = held.nestings; each < held.nestings + MOST_NESTINGS; each++)
        if (each->depth && each->key == key) {
            if (each->depth-- > 64)
                return false;
            bool was_dropped = each->dropped & 1;
            each->dropped >>= 1;
            return was_dropped;
        }
    return false;
}

void lp_forget_call(void)
{
    pop(CALLS_KEY);
}

/* The keys of dropped ranges that are on no stack. The reader passes over an end that gets through.
 */
static _Atomic uint32_t *dropped_range(uint32_t key)
{
    static _Atomic uint32_t keys[4096];
    return &keys[key * 0x9e3779b1u >> 20];
}

static bool keeps_marker(const struct lp_session *session, const struct lp_pending *record,
                         uint64_t gap)
{
    bool drops =
        gap && LP_LOAD(session->shared->markers_until) &&
        !is_among_first(session, OF_NAMES, lp_hash(record->data, record->size, 0) | LP_ROOM, gap);
    uint32_t key = (uint32_t)(record->payload >> 24);
    if (record->type != LP_MARK && key < LP_KEY_FREE)
        drops &= push(key, drops);
    else if (record->type != LP_MARK && (drops || *dropped_range(key) == key))
        *dropped_range(key) = drops ? key : 0;
    if (drops && record->type != LP_BEGIN_UNSEEN)
        LP_ADD(session->shared->dropped_markers, 1);
    return !drops;
}

static bool is_of_dropped_range(const struct lp_pending *record)
{
    uint32_t key = (uint32_t)record->payload;
    return key >= LP_KEY_FREE ? *dropped_range(key) == key : record->type == LP_END && pop(key);
}

static void release_held(lp_writer *write)
{
    if (held.start) {
        uint64_t start = held.start, first = 1;
        held.start = 0;
        if (held.creator)
            write(held.start_time, LP_STARTED_BY, held.creator, NULL, 0);
        write(held.start_time, LP_RECEIVE, start, &first, sizeof first);
        if (held.name[0])
            write(held.start_time, LP_THREAD_NAME, strlen(held.name), held.name, strlen(held.name));
    }
    for (unsigned i = 0; i < held.wait_count; i++)
        write(held.wait_times[i], LP_WAIT, held.waits[i], NULL, 0);
    held.wait_count = 0;
}

/* The sockets that were connected in a gap. Most are closed in it too, so each is logged only once
 * a record that is kept names it. */
static struct connection {
    _Atomic uint64_t socket;
    uint64_t end;
} connections[4096];

static struct connection *connection_of(uint64_t socket)
{
    return &connections[socket % (sizeof connections / sizeof *connections)];
}

static void hold_connection(const struct lp_pending *record, uint64_t gap)
{
    struct connection *connection = connection_of(record->payload);
    memcpy(&connection->end, record->data, sizeof connection->end);
    connection->socket = record->payload;
    keep_none(record->payload, gap);
}

static void release_connection(const struct lp_pending *record, lp_writer *write)
{
    uint64_t socket = record->payload & ~LP_ROOM;
    struct connection *connection = connection_of(socket);
    bool names_one =
        record->type == LP_WOKEN || record->type == LP_WROTE || record->type == LP_READ;
    if (names_one && socket >> 48 == LP_SOCKET && connection->socket == socket) {
        uint64_t end = connection->end;
        connection->socket = 0;
        write(lp_now(), LP_CONNECTED, socket, &end, sizeof end);
    }
}

static bool hold_start(const struct lp_pending *record, uint64_t gap)
{
    if (!gap || record->payload >> 48 != LP_THREAD_START)
        return false;
    held.gap = gap, held.start = record->payload, held.start_time = record->time;
    lp_watch_thread_exit();
    return true;
}

static bool hold_wait(const struct lp_pending *record, uint64_t gap)
{
    if (!gap || held.wait_count == MOST_HELD_WAITS)
        return false;
    held.gap = gap, held.wait_times[held.wait_count] = record->time;
    held.waits[held.wait_count++] = (uint8_t)record->payload;
    return true;
}

/* A wait that is tried again after each timeout is one long wait, and only its last try has a
 * cause. */
static bool keeps_end_of_wait(const struct lp_pending *record)
{
    bool is_kept = !held.wait_count, timed_out = record->payload == LP_TIMED_OUT;
    bool is_retry = held.is_retrying && held.latest_wait == held.retried_wait;
    if (is_kept && timed_out)
        held.is_retrying = true, held.retried_wait = held.latest_wait;
    else if (is_retry && !timed_out)
        held.is_retrying = false, is_kept = true;
    held.wait_count -= !is_kept;
    return is_kept;
}

static bool began_before_gap(const struct lp_session *session, const struct lp_pending *stack)
{
    uint64_t length;
    memcpy(&length, stack->data, sizeof length);
    return lp_boottime() < lp_latest_gap(session->shared).from + length;
}

/* `gap` is the end of the present gap, or 0 in a window. */
static bool keeps(const struct lp_session *session, const struct lp_pending *record, uint64_t gap)
{
    switch (record->type) {
    case LP_WAIT:
        held.latest_wait = (uint8_t)record->payload;
        return !hold_wait(record, gap);
    case LP_WOKEN:
        return keeps_end_of_wait(record);
    case LP_SIGNAL:
    case LP_WROTE:
        return !gap || keeps_signal(session, record->payload, gap);
    case LP_STARTED_BY:
        held.creator = (uint32_t)record->payload;
        return !gap;
    case LP_RECEIVE:
        return record->payload >> 48 == LP_PROCESS_START || (!hold_start(record, gap) && !gap);
    case LP_THREAD_NAME:
        if (held.start)
            memcpy(held.name, record->data, record->size < 31 ? record->size : 31);
        return !held.start;
    case LP_CONNECTED:
        if (gap)
            hold_connection(record, gap);
        return !gap;
    case LP_READ:
    case LP_IN_HANDLER:
    case LP_CALLBACK:
    case LP_POLLED:
        return !gap;
    case LP_PYTHON_STACK:
        return !gap || (!held.start && began_before_gap(session, record));
    case LP_LOCKED: /* They are of use only if none is missing. */
    case LP_NOTIFIED:
        return false;
    case LP_TURN:
        return !(held.skips_turn = gap);
    case LP_TURN_OF:
    case LP_TURN_END:
    case LP_AWAITING:
    case LP_TASK_NAME:
        return !held.skips_turn;
    case LP_ENTER:
    case LP_ENTER_UNSEEN: {
        bool drops = gap && !lp_cursor.keeps_entry && !LP_LOAD(session->shared->keeps_waits);
        return !(push(CALLS_KEY, drops) && drops);
    }
    case LP_EXIT:
        return !pop(CALLS_KEY);
    case LP_MARK:
    case LP_BEGIN:
    case LP_BEGIN_UNSEEN:
        return keeps_marker(session, record, gap);
    case LP_END:
    case LP_SUSPEND:
    case LP_RESUME:
        return !is_of_dropped_range(record);
    default:
        return true;
    }
}

bool lp_admit(const struct lp_session *session, const struct lp_pending *record, lp_writer *write)
{
    if (lp_likely(!LP_LOAD(session->shared->gap_until)))
        return true;
    uint64_t gap = lp_present_gap();
    if (held.gap != gap) /* What is held has lasted into a window. */
        release_held(write);
    if (!keeps(session, record, gap))
        return false;
    release_held(write);
    release_connection(record, write);
    return true;
}
