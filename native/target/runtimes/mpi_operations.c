/* The reader pairs the two sides of a message, and the parts of a collective, by their numbers
 * within their exchange. So an operation that a gap leaves out is counted, and the count is logged
 * before the next one of that exchange.
 *
 * A gap keeps the first operations of each exchange, as one of those ends any wait that began
 * before it. A receive is counted only when it completes: until then its source may be unknown, it
 * may be cancelled, and it may come to be waited for in a window. */
#include "runtimes/mpi_operations.h"

#include <sched.h>

#include "log/table.h"

enum { KEPT_IN_GAP = 2, MOST_EXCHANGES = 1 << 16 };
enum { LEFT_OUT_CALL_NS = 150 };
enum side { SENDING = 1, RECEIVING, COLLECTIVE };

struct exchange {
    struct exchange_key {
        uint64_t communicator_and_side;
        int32_t peer, tag;
    } key;
    uint64_t gap;   /* The latest in which it had an operation. */
    uint32_t kept;  /* So many were logged in that. */
    int64_t missed; /* Left out, and not yet told of. */
};

/* Libraries use handles again, so the table stays small. */
struct request {
    word handle;
    struct mpi_operation operation; /* If it is persistent or unseen. */
    uint32_t
        logged; /* Pending operations that the log has. Sends that are complete share a handle. */
    uint64_t unseen; /* For a pending receive that the log lacks: its place among those, from 1. */
    bool is_persistent;
};

static const struct table_shape of_exchanges = {sizeof(struct exchange_key),
                                                sizeof(struct exchange), 64},
                                of_requests = {sizeof(word), sizeof(struct request), 64};

static atomic_flag is_locked;
static struct {
    const struct lp_session *session;
    struct table exchanges, requests;
    uint64_t unseen_receives, last_place;
    bool has_missed_receives;
} known;

#define EACH_SLOT(type, each, table)                                                               \
    for (type *each = (table).slots; each < (type *)(table).slots + (table).capacity; each++)

/* A signal handler may call MPI_Finalize, and must not wait for its own thread. */
static LP_THREAD_LOCAL volatile int times_locked;

static void lock(void)
{
    if (times_locked++ == 0)
        while (atomic_flag_test_and_set_explicit(&is_locked, memory_order_acquire))
            sched_yield();
    if (known.session != lp_session()) {
        free(known.exchanges.slots), free(known.requests.slots);
        memset(&known, 0, sizeof known);
        known.session = lp_session();
        lp_expect_messages();
    }
}

static void unlock(void)
{
    if (times_locked == 1)
        atomic_flag_clear_explicit(&is_locked, memory_order_release);
    times_locked--;
}

/* The entry with this key, which is added if `adds` and there is room. Otherwise NULL. */
static inline void *entry_in(struct table *table, struct table_shape shape, const void *key,
                             bool adds)
{
    adds = adds && make_room_in(table, shape);
    void *slot = table->slots ? slot_in(table, shape, key) : NULL;
    if (!slot || !is_free_slot(slot, shape))
        return slot;
    table->used += adds;
    return adds ? memcpy(slot, key, shape.key_size) : NULL;
}

static enum side side_of(enum lp_mpi pattern)
{
    return pattern >= LP_MPI_ALL_TO_ALL ? COLLECTIVE
           : pattern >= LP_MPI_RECEIVE  ? RECEIVING
                                        : SENDING;
}

static struct exchange *exchange_of(struct mpi_operation operation, bool adds)
{
    enum side side = side_of(operation.pattern);
    struct exchange_key key = {operation.communicator << 2 | side, operation.peer, operation.tag};
    if (side == COLLECTIVE)
        key.peer = key.tag = 0;
    return entry_in(&known.exchanges, of_exchanges, &key, adds);
}

static struct request *request_of(word handle, bool adds)
{
    return handle ? entry_in(&known.requests, of_requests, &handle, adds) : NULL;
}

static bool has_partner(struct mpi_operation operation)
{
    return side_of(operation.pattern) == COLLECTIVE || (operation.peer >= 0 && operation.tag >= 0);
}

static void tell_missed(struct exchange *exchange)
{
    static const enum lp_mpi patterns[] = {
        [SENDING] = LP_MPI_SEND, [RECEIVING] = LP_MPI_RECEIVE, [COLLECTIVE] = LP_MPI_LOOSE};
    struct exchange_key key = exchange->key;
    if (exchange->missed)
        FACT(LP_MISSED, patterns[key.communicator_and_side & 3],
             (int64_t)(key.communicator_and_side >> 2), key.peer, key.tag, exchange->missed);
    exchange->missed = 0;
}

/* All of them, since any may be of the exchange that a receive with a wildcard turns out to have.
 */
static void tell_of_receives(void)
{
    if (known.has_missed_receives)
        EACH_SLOT (struct exchange, each, known.exchanges)
            if ((each->key.communicator_and_side & 3) == RECEIVING)
                tell_missed(each);
    if (known.unseen_receives)
        EACH_SLOT (struct request, each, known.requests)
            if (each->unseen) {
                FACT(LP_UNSEEN, LP_MPI_RECEIVE, (int64_t)each->operation.communicator,
                     each->operation.peer, each->operation.tag, (int64_t)each->unseen,
                     (int64_t)each->handle);
                each->unseen = 0, each->logged++;
            }
    known.has_missed_receives = false, known.unseen_receives = 0;
}

static void count_as_missed(struct mpi_operation operation)
{
    struct exchange *exchange = has_partner(operation) ? exchange_of(operation, true) : NULL;
    if (exchange && operation.pattern != LP_MPI_PROBE) {
        exchange->missed++;
        known.has_missed_receives |= operation.pattern == LP_MPI_RECEIVE;
    }
}

static bool may_leave_out(struct mpi_call call)
{
    return call.gap && lp_is_last_entry(call.id) && call.gap == lp_present_gap();
}

/* A program that uses each tag only once fills the table, and then has everything logged. */
static bool is_among_first(struct mpi_operation operation, uint64_t gap)
{
    struct exchange *exchange = exchange_of(operation, known.exchanges.used < MOST_EXCHANGES);
    if (!exchange || known.exchanges.used >= MOST_EXCHANGES)
        return true;
    if (exchange->gap != gap)
        exchange->gap = gap, exchange->kept = 0;
    return exchange->kept < KEPT_IN_GAP && ++exchange->kept;
}

/* Returns whether the caller is to log it. */
static bool begin(struct mpi_call call, struct mpi_operation operation, word handle)
{
    struct request *request = request_of(handle, true);
    bool is_receive = side_of(operation.pattern) == RECEIVING;
    if (may_leave_out(call) && (request || !handle) && !is_among_first(operation, call.gap)) {
        if (request && is_receive) {
            request->operation = operation, request->unseen = ++known.last_place;
            known.unseen_receives++;
        } else {
            count_as_missed(operation);
        }
        return false;
    }
    struct exchange *exchange = is_receive ? NULL : exchange_of(operation, false);
    if (is_receive)
        tell_of_receives();
    else if (exchange)
        tell_missed(exchange);
    if (request)
        request->logged++;
    return true;
}

/* Returns whether the caller is to log that it is over. `as` is what it came to, if anything. */
static bool end(struct mpi_call call, struct request *request, const struct mpi_operation *as)
{
    bool is_left_out = may_leave_out(call);
    if (request && request->unseen && is_left_out) {
        request->unseen = 0, known.unseen_receives--;
        if (as)
            count_as_missed(*as);
        return false;
    }
    if (request && request->unseen)
        tell_of_receives();
    if (!request || !request->logged)
        return !is_left_out;
    request->logged--;
    return true;
}

static void log_operation(enum lp_fact fact, struct mpi_operation operation, word request)
{
    FACT(fact, operation.pattern, (int64_t)operation.communicator, operation.peer, operation.tag,
         operation.bytes, (int64_t)request);
}

struct mpi_call mpi_begin_call(struct lp_call *function, uint64_t time, uint64_t gap)
{
    lp_cursor.keeps_entry = true;
    struct mpi_call call = {lp_begin_call(function, time), gap};
    lp_cursor.keeps_entry = false;
    return call;
}

void mpi_end_call(struct mpi_call call)
{
    if (may_leave_out(call) && lp_take_back_entry(call.id))
        lp_cursor.charged_ns += LEFT_OUT_CALL_NS;
    else
        lp_end_call(call.id);
}

void mpi_note_post(struct mpi_call call, struct mpi_operation operation, word request)
{
    lock();
    if (begin(call, operation, request))
        log_operation(LP_POSTED, operation, request);
    unlock();
}

void mpi_note_prepared(struct mpi_operation operation, word handle)
{
    lock();
    struct request *request = request_of(handle, true);
    if (request)
        request->operation = operation, request->is_persistent = true;
    log_operation(LP_PREPARED, operation, handle);
    unlock();
}

void mpi_note_restart(struct mpi_call call, word handle)
{
    lock();
    struct request *request = request_of(handle, false);
    bool is_known = request && request->is_persistent;
    if (is_known ? begin(call, request->operation, handle) : !may_leave_out(call))
        FACT(LP_RESTARTED, (int64_t)handle);
    unlock();
}

void mpi_note_completion(struct mpi_call call, word handle, int source, int tag, bool is_cancelled)
{
    lock();
    struct request *request = request_of(handle, false);
    word communicator = request ? request->operation.communicator : 0;
    struct mpi_operation received = {LP_MPI_RECEIVE, communicator, source, tag, -1};
    if (end(call, request, is_cancelled ? NULL : &received))
        FACT(LP_COMPLETED, (int64_t)handle, source, tag, is_cancelled);
    unlock();
}

void mpi_note_abandoned(struct mpi_call call, word handle)
{
    lock();
    struct request *request = request_of(handle, false);
    bool was_persistent = request && request->is_persistent;
    if (end(call, request, request ? &request->operation : NULL) || was_persistent)
        FACT(LP_ABANDONED, (int64_t)handle);
    if (request)
        request->is_persistent = false;
    unlock();
}

void mpi_forget_communicator(word communicator)
{
    lock();
    EACH_SLOT (struct exchange, each, known.exchanges)
        if (each->key.communicator_and_side >> 2 == communicator)
            each->missed = 0;
    unlock();
}
