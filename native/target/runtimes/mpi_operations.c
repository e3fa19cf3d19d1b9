/* A gap leaves most operations out, and mpi_exchanges.c counts those. A receive is counted only
 * when it completes: until then its source may be unknown, it may be cancelled, and it may come to
 * be waited for in a window. */
#include "runtimes/mpi_operations.h"

#include <sched.h>

#include "log/table.h"
#include "runtimes/mpi_exchanges.h"

enum { LEFT_OUT_CALL_NS = 150 };

/* Libraries use handles again, so the table stays small. */
struct request {
    word handle;
    struct mpi_operation operation; /* If it is persistent or unseen. */
    uint32_t
        logged; /* Pending operations that the log has. Sends that are complete share a handle. */
    uint64_t unseen; /* For a pending receive that the log lacks: its place among those, from 1. */
    bool is_persistent;
};

static const struct table_shape of_requests = {sizeof(word), sizeof(struct request), 64};

static atomic_flag is_locked;
static struct {
    const struct lp_session *session;
    struct table requests;
    uint64_t unseen_receives, last_place;
} known;

/* A signal handler may call MPI_Finalize, and must not wait for its own thread. */
static LP_THREAD_LOCAL volatile int times_locked;

static void lock(void)
{
    if (times_locked++ == 0)
        while (atomic_flag_test_and_set_explicit(&is_locked, memory_order_acquire))
            sched_yield();
    if (known.session != lp_session()) {
        mpi_forget_exchanges();
        free(known.requests.slots);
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

static struct request *request_of(word handle, bool adds)
{
    return handle ? entry_in(&known.requests, of_requests, &handle, adds) : NULL;
}

/* They must come before any later receive, which may turn out to be of the same exchange. */
static void tell_of_unseen_receives(void)
{
    if (known.unseen_receives)
        EACH_SLOT (struct request, each, known.requests)
            if (each->unseen) {
                mpi_tell_missed(each->operation);
                FACT(LP_UNSEEN, LP_MPI_RECEIVE, (int64_t)each->operation.communicator,
                     each->operation.peer, each->operation.tag, (int64_t)each->unseen,
                     (int64_t)each->handle);
                each->unseen = 0, each->logged++;
            }
    known.unseen_receives = 0;
}

/* Whether the call ended within its gap. That is asked only once, or a call could be logged without
 * the operations that were left out a moment before. */
static LP_THREAD_LOCAL bool has_ended_in_gap;

static bool may_leave_out(struct mpi_call call)
{
    if (!call.gap || !lp_is_last_entry(call.id))
        return false;
    return has_ended_in_gap = has_ended_in_gap || call.gap == lp_present_gap();
}

/* Returns whether the caller is to log it. */
static bool begin(struct mpi_call call, struct mpi_operation operation, word handle)
{
    struct request *request = request_of(handle, true);
    bool is_receive = mpi_is_receiving(operation);
    if (may_leave_out(call) && (request || !handle) && !mpi_is_among_first(operation, call.gap)) {
        if (request && is_receive) {
            request->operation = operation, request->unseen = ++known.last_place;
            known.unseen_receives++;
        } else {
            mpi_count_as_missed(operation);
        }
        return false;
    }
    if (is_receive)
        tell_of_unseen_receives();
    mpi_tell_missed(operation);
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
            mpi_count_as_missed(*as);
        return false;
    }
    if (request && request->unseen)
        tell_of_unseen_receives();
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
    has_ended_in_gap = false;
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
    mpi_forget_missed_on(communicator);
    unlock();
}
