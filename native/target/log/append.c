/* The slow path of appending: opening and growing the log, clock pairs, text, and counting loss. */
#include <errno.h>
#include <string.h>
#include <time.h>

#include "log/direct.h"
#include "log/internal.h"
#include "log/own_time.h"
#include "log/pace.h"

LP_THREAD_LOCAL struct lp_cursor lp_cursor;

static LP_THREAD_LOCAL struct lp_file file;
static LP_THREAD_LOCAL bool failed;
static LP_THREAD_LOCAL uint64_t pair_interval;
static LP_THREAD_LOCAL const struct lp_slot *uncharged;

/* In ticks. The interval doubles, so that no event lies further from the last pair than the
 * pairs so far reach: the times of a killed program convert as well as any. */
enum { FIRST_PAIR_INTERVAL = 1 << 16, TIGHT_BRACKET = 1 << 10 };

uint64_t lp_boottime(void)
{
    struct timespec now;
    clock_gettime(CLOCK_BOOTTIME, &now);
    return (uint64_t)now.tv_sec * 1000000000u + (uint64_t)(now.tv_nsec - lp_clock_lead);
}

uint64_t lp_begin_own_work(void)
{
    return lp_direct_clock(CLOCK_THREAD_CPUTIME_ID) - (file.header ? file.header->own_ns : 0);
}

/* After a bare clone, the header is still the parent's. */
void lp_end_own_work(uint64_t mark)
{
    if (file.header && file.session == lp_session())
        file.header->own_ns = lp_direct_clock(CLOCK_THREAD_CPUTIME_ID) - mark;
}

static void count_loss(enum lp_record type, uint64_t time)
{
    if (!file.header)
        return;
    if (type == LP_ENTER)
        file.header->dropped_calls++;
    else if (type == LP_BEGIN || type == LP_MARK)
        file.header->dropped_markers++;
    else
        file.header->dropped_other++;
    if (!file.header->stop_time)
        file.header->stop_time = time;
}

/* The end of each chunk is kept for saying that the thread and the process have ended. */
enum { PAIR_SLOTS = 2, FAREWELL_SLOTS = 2 * (PAIR_SLOTS + 1) };

static struct lp_slot *end_of_chunk(void)
{
    return file.chunk + file.chunk_size / sizeof *file.chunk;
}

static void write_clock_pair(void)
{
    uint64_t before, boottime, after;
    int tries = 8; /* An interrupt between the readings would make a poor pair. */
    do {
        before = lp_now();
        boottime = lp_boottime();
        after = lp_now();
    } while (after - before > TIGHT_BRACKET && --tries);
    uint64_t tick = before + (after - before) / 2;
    lp_commit(lp_cursor.next + 1, boottime ^ tick, LP_DATA, 0);
    lp_commit(lp_cursor.next, tick, LP_CLOCK, boottime - lp_cursor.session->header.image);
    lp_advance(PAIR_SLOTS);
    if (pair_interval < LP_LONGEST_PAIR_INTERVAL)
        pair_interval = pair_interval ? 2 * pair_interval : FIRST_PAIR_INTERVAL;
    lp_cursor.attend_at = tick + pair_interval;
}

static void charge_slots(void)
{
    lp_owe_for(lp_cursor.session, uncharged, lp_cursor.next);
    uncharged = lp_cursor.next;
}

static int extend(size_t slots)
{
    if (file.header)
        charge_slots();
    else
        lp_owe_for_thread();
    size_t size = (PAIR_SLOTS + slots + FAREWELL_SLOTS) * sizeof *file.chunk;
    int error = file.header ? lp_file_grow(&file, lp_cursor.next, size)
                            : lp_file_create(&file, lp_cursor.session, LP_OF_EVENTS);
    if (!error) {
        uncharged = lp_cursor.limit = lp_cursor.next = file.chunk;
        write_clock_pair(); /* At once, since lp_append_exit looks at the slot before the cursor. */
        lp_watch_thread_exit();
    }
    return error;
}

static bool has_room(size_t slots)
{
    return lp_cursor.next && end_of_chunk() - FAREWELL_SLOTS - lp_cursor.next >= (ptrdiff_t)slots;
}

static void stop_log(int error)
{
    failed = true;
    lp_cursor.limit = lp_cursor.next;
    if (file.header)
        file.header->stop_errno = error;
}

/* A log that has failed to grow stays stopped, so that what it holds has no holes.
 *
 * Signals wait meanwhile. A handler could jump away and leave this half done. And they tend to come
 * during its system calls, when whatever their handlers recorded would be lost. */
static void make_room(size_t slots)
{
    int saved_errno = errno;
    uint64_t signals = lp_block_signals(), mark = lp_begin_own_work();
    while (!failed && !has_room(slots)) {
        int error = extend(slots);
        if (error)
            stop_log(error);
    }
    lp_end_own_work(mark);
    lp_set_busy(0);
    lp_restore_signals(signals);
    errno = saved_errno;
}

/* Most data is a few bytes, for which this loop is quicker than a call of memcpy. */
static uint64_t word_at(const char *data, size_t size)
{
    uint64_t word = 0;
    if (size >= sizeof word)
        memcpy(&word, data, sizeof word);
    else
        while (size--)
            word = word << 8 | (unsigned char)data[size];
    return word;
}

static void write_data(struct lp_slot *slot, const char *data, size_t size)
{
    for (size_t done = 0; done < size; done += LP_DATA_BYTES, slot++) {
        size_t left = size - done;
        uint64_t rest = left > 8 ? word_at(data + done + 8, left - 8) : 0;
        lp_commit(slot, word_at(data + done, left), LP_DATA, rest);
    }
}

static void update_header(void)
{
    if (file.header) {
        file.header->ignored = lp_cursor.ignored;
        file.header->charged_ns = lp_cursor.charged_ns;
        lp_file_note_reach(&file, lp_cursor.next);
    }
}

/* A signal handler has jumped out of an append. Whatever that wrote past the cursor is erased. */
void lp_abandon_append(void)
{
    enum { LONGEST_RECORD = 2 + LP_MAX_TEXT / LP_DATA_BYTES };
    if (file.header && lp_cursor.next) {
        for (ptrdiff_t i = 0; i < LONGEST_RECORD && i < end_of_chunk() - lp_cursor.next; i++)
            lp_commit(lp_cursor.next + i, 0, 0, 0);
        file.keeps_chunk = true;
    }
    lp_set_busy(0);
}

/* The caller has marked the thread as busy. */
static void write_record(uint64_t time, enum lp_record type, uint64_t payload, const void *data,
                         size_t size)
{
    uint64_t first_tick = lp_cursor.session->header.first_tick;
    size_t slots = 1 + (size + LP_DATA_BYTES - 1) / LP_DATA_BYTES;
    time = time < first_tick ? first_tick : time;
    if (!failed && file.header && lp_is_spent(lp_cursor.session))
        stop_log(LP_OVER_BUDGET);
    while (!failed && !has_room(slots + PAIR_SLOTS)) { /* A handler may use up what was made. */
        make_room(slots + PAIR_SLOTS);
        lp_set_busy(LP_OWN_STACK);
    }
    if (failed) {
        count_loss(type, time);
        return;
    }
    if (time >= lp_cursor.attend_at)
        write_clock_pair();
    write_data(lp_cursor.next + 1, data, size);
    lp_commit(lp_cursor.next, time, type, payload);
    lp_advance(slots);
}

static void write_if_wanted(uint64_t time, enum lp_record type, uint64_t payload, const void *data,
                            size_t size)
{
    struct lp_pending record = {time, type, payload, data, size};
    if (lp_admit(lp_cursor.session, &record, write_record))
        write_record(time, type, payload, data, size);
}

/* Pays for what is in the log, and lets the hot path fill a few more slots. */
static void settle(void)
{
    if (failed || !file.header)
        return;
    const struct lp_session *session = lp_cursor.session;
    charge_slots();
    if (lp_pay(session, false)) {
        struct lp_interval gap = lp_latest_gap(session->shared);
        write_record(lp_now(), LP_GAP, gap.until - gap.from, &gap.until, sizeof gap.until);
    }
    size_t slots = failed ? 0 : lp_slots_on_credit(session);
    lp_cursor.limit = has_room(slots) ? lp_cursor.next + slots : end_of_chunk() - FAREWELL_SLOTS;
}

/* A few short records of a signal handler that interrupted an append. They wait for the next one.
 * A shell's SIGCHLD often comes just then, as the first append after a fork takes page faults. */
enum { MOST_DEFERRED = 6 };
static LP_THREAD_LOCAL struct deferred {
    uint64_t time, payload, data;
    uint8_t type, size;
} deferred[MOST_DEFERRED];
static LP_THREAD_LOCAL _Atomic unsigned deferred_count;

static void defer(uint64_t time, enum lp_record type, uint64_t payload, const void *data,
                  size_t size)
{
    if (deferred_count >= MOST_DEFERRED || size > sizeof deferred->data) {
        count_loss(type, time);
        return;
    }
    deferred[deferred_count++ % MOST_DEFERRED] =
        (struct deferred){time, payload, word_at(data, size), (uint8_t)type, (uint8_t)size};
    lp_request_clock_pair(); /* That sends the next record down the slow path. */
}

/* They are taken out first, since making room lets other handlers run. */
static void write_deferred(void)
{
    struct deferred taken[MOST_DEFERRED];
    unsigned count = deferred_count;
    do
        memcpy(taken, deferred, sizeof taken);
    while (!atomic_compare_exchange_strong(&deferred_count, &count, 0));
    for (const struct deferred *it = taken; it < taken + count && it < taken + MOST_DEFERRED; it++)
        write_if_wanted(it->time, it->type, it->payload, &it->data, it->size);
}

void lp_append_data(uint64_t time, enum lp_record type, uint64_t payload, const void *data,
                    size_t size)
{
    const struct lp_session *session = lp_session();
    if (!session)
        return;
    if (lp_cursor.busy_at) {
        defer(time, type, payload, data, size);
        return;
    }
    if (lp_cursor.session != session) {
        lp_close_log(false);
        lp_cursor.session = session;
    }
    lp_set_busy(LP_OWN_STACK);
    if (LP_GET(deferred_count))
        write_deferred();
    write_if_wanted(time, type, payload, data, size);
    settle();
    update_header();
    lp_set_busy(0);
}

void lp_append_text(enum lp_record type, uint32_t key, const char *text, size_t size)
{
    size = size < LP_MAX_TEXT ? size : LP_MAX_TEXT;
    if (lp_session())
        lp_append_data(lp_now(), type, (uint64_t)key << 24 | size, text, size);
}

static void take_back_slot(void)
{
    lp_cursor.next--;
    update_header();
    lp_signal_fence();
    __atomic_store_n(&lp_cursor.next->word, 0, __ATOMIC_RELEASE);
    lp_cursor.next->time = 0;
}

void lp_take_back_wait(void)
{
    lp_cursor.waiting_at = 0;
    take_back_slot();
}

bool lp_is_last_entry(uint32_t function)
{
    if (!lp_cursor.next || lp_cursor.session != lp_session() || failed)
        return false;
    uint64_t word = lp_cursor.next[-1].word, key = (uint64_t)function << 8;
    return word == (key | LP_ENTER) || word == (key | LP_ENTER_UNSEEN);
}

bool lp_take_back_entry(uint32_t function)
{
    if (lp_cursor.busy_at)
        return false;
    lp_set_busy(LP_OWN_STACK);
    bool is_last = lp_is_last_entry(function);
    if (is_last) {
        if (uncharged == lp_cursor.next)
            lp_refund(--uncharged);
        take_back_slot();
        lp_forget_call();
    }
    lp_set_busy(0);
    return is_last;
}

/* The reader leaves out the short calls of large imports, unless they fill them. The briefest never
 * count for that, so they need not wait for the reader. The others go once room is scarce. */
static uint64_t longest_withdrawn(const struct lp_control *shared)
{
    enum { CALLS_OF_SMALL_IMPORTS = 10000 };
    enum { BRIEF_TICKS = 1 << 14, SHORT_TICKS = 1 << 20 }; /* At most 16 us, and a millisecond. */
    if (lp_imports_lack_room(shared))
        return SHORT_TICKS;
    lp_cursor.import_calls += lp_cursor.import_calls < CALLS_OF_SMALL_IMPORTS;
    return shared->imports_share && lp_cursor.import_calls == CALLS_OF_SMALL_IMPORTS ? BRIEF_TICKS
                                                                                     : 0;
}

bool lp_withdraw_import_call(uint64_t time, uint32_t function)
{
    const struct lp_session *session = lp_session();
    uint64_t longest = session && !lp_cursor.busy_at ? longest_withdrawn(session->shared) : 0;
    if (!longest)
        return false;
    lp_set_busy(LP_OWN_STACK);
    bool is_last = lp_is_last_entry(function) && lp_cursor.next > uncharged &&
                   time - lp_cursor.next[-1].time < longest;
    if (is_last)
        take_back_slot();
    lp_set_busy(0);
    return is_last;
}

/* Makes the next record bring a clock pair with it. */
void lp_request_clock_pair(void)
{
    lp_cursor.attend_at = 0;
}

/* A log that has stopped still takes this, so that a full disk does not look like a crash. */
void lp_append_farewell(uint64_t object)
{
    bool has_stopped =
        failed && file.header && lp_cursor.session == lp_session() && !lp_cursor.busy_at;
    if (!has_stopped) {
        lp_request_clock_pair();
        lp_append(LP_SIGNAL, object);
        if (lp_cursor.session)
            lp_pay(lp_cursor.session, true);
    } else if (lp_cursor.next + PAIR_SLOTS < end_of_chunk()) {
        lp_set_busy(LP_OWN_STACK);
        uint64_t now = lp_now();
        write_clock_pair();
        lp_commit(lp_cursor.next, now, LP_SIGNAL, object);
        lp_advance(1);
        update_header();
        lp_set_busy(0);
    }
}

void lp_close_log(bool trim)
{
    int saved_errno = errno;
    uint64_t signals = lp_block_signals();
    if (trim && file.header) {
        charge_slots();
        lp_pay(lp_cursor.session, true);
    }
    lp_forget_debts();
    lp_forget_held_records();
    lp_file_close(&file, trim ? lp_cursor.next : NULL);
    lp_cursor = (struct lp_cursor){0};
    pair_interval = deferred_count = 0;
    failed = false;
    lp_restore_signals(signals);
    errno = saved_errno;
}
