/* Appending to the calling thread's log. Nothing here takes a lock, allocates, changes errno or is
 * a cancellation point, so probes may call it from anywhere, signal handlers included. */
#pragma once

#include <limits.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "log/format.h"

#define LP_PUBLIC __attribute__((visibility("default")))
#define LP_THREAD_LOCAL __thread __attribute__((tls_model("initial-exec")))
#define LP_COLD __attribute__((cold, noinline))
#define lp_likely(condition) __builtin_expect(!!(condition), 1)

/* The stack pointer of the running function's caller. clang's own notion is off on aarch64. */
#if defined(__clang__) && defined(__aarch64__)
#define LP_CALLERS_STACK ((uintptr_t)__builtin_sponentry())
#else
#define LP_CALLERS_STACK ((uintptr_t)__builtin_dwarf_cfa())
#endif
/* A place in the running function's own frame. */
#define LP_OWN_STACK (LP_CALLERS_STACK - 1)

/* One process's recording into one folder. It never changes and is never freed, so a thread may go
 * on using it while another starts the next. */
struct lp_session {
    struct lp_header header; /* What each thread's log starts with. */
    struct lp_control settings;
    struct lp_control *shared;
    char folder[PATH_MAX];
};

struct lp_cursor {
    struct lp_slot *next, *limit;
    const struct lp_session *session; /* The one that the thread's open log belongs to. */
    uint64_t attend_at;               /* From when the slow path is due, to write a clock pair. */
    uint64_t ignored, charged_ns;
    /* Where on the stack the thread is appending, or 0. A signal handler must not append too. */
    uintptr_t busy_at;
    uintptr_t waiting_at;  /* Likewise for a wait that is open, which a jump past there ends. */
    bool keeps_entry;      /* The call that is being entered is logged even in a gap. */
    uint32_t open_imports; /* Of Python's libraries, since the program's own code was entered. */
    uint32_t import_calls; /* How many they have made, as far as that matters. */
    uint32_t withdrawn;    /* Calls in those that were taken back, and not yet told of. */
};

/* The kernel zeroes this in a child process, so one that skips the fork handlers (as after a raw
 * clone) records nothing instead of writing into its parent's logs. */
struct lp_switches {
    const struct lp_session *_Atomic session;
    _Atomic bool tsc;
};

/* Reasons why events may not be wanted just now. */
enum lp_gate { LP_PAUSED = 1, LP_OUTSIDE = 2, LP_SCHEDULED = 4, LP_NOT_MARKER = 8 };

extern LP_PUBLIC LP_THREAD_LOCAL struct lp_cursor lp_cursor;
extern LP_PUBLIC struct lp_switches *lp_switches;
extern LP_PUBLIC _Atomic unsigned lp_gates;
/* How far this process's CLOCK_BOOTTIME is ahead of its launcher's, which `lp_boottime` gives. */
extern LP_PUBLIC int64_t lp_clock_lead;

/* A collector of GPU work sets this. It is called before _exit and exec, which run no atexit
 * handler, and must be safe in a signal handler. */
extern LP_PUBLIC void (*_Atomic lp_before_sudden_end)(void);

LP_PUBLIC bool lp_start(const char *folder);
LP_PUBLIC void lp_stop(void);
LP_PUBLIC void lp_after_fork(void);
LP_PUBLIC void lp_note_exit(void);
LP_PUBLIC bool lp_libc_is_supported(void);
LP_PUBLIC void lp_find_thread_keys(void);
LP_PUBLIC void lp_check_access(void);
LP_PUBLIC uint64_t lp_boottime(void);
LP_PUBLIC uint32_t lp_new_id(void);
LP_PUBLIC void *lp_new_pages(size_t size);
LP_PUBLIC void lp_free_pages(void *pages, size_t size);
LP_PUBLIC uint64_t lp_hash(const void *data, size_t size, uint64_t seed);
LP_PUBLIC size_t lp_read_file(const char *path, char *buffer, size_t capacity);
/* Reads a number in base 10 or 16, and moves past it. */
LP_PUBLIC uint64_t lp_take_number(const char **text, unsigned base);
LP_PUBLIC bool lp_gate_is_open(void);
LP_PUBLIC void lp_append_data(uint64_t time, enum lp_record type, uint64_t payload,
                              const void *data, size_t size);
LP_PUBLIC void lp_append_text(enum lp_record type, uint32_t key, const char *text, size_t size);
/* Erases the last record, which is an LP_WAIT. The caller has marked the thread as busy. */
LP_PUBLIC void lp_take_back_wait(void);
/* Whether nothing has been logged since a call of this function was entered. */
LP_PUBLIC bool lp_is_last_entry(uint32_t function);
/* In place of a call's exit: erases its entry, if that is the last record. */
LP_PUBLIC bool lp_take_back_entry(uint32_t function);
/* In place of a call's exit: erases its entry, if the call was short enough and nothing else is
 * left of it in the log. */
LP_PUBLIC bool lp_withdraw_import_call(uint64_t time, uint32_t function);
LP_PUBLIC void lp_info(const char *key, const void *value, size_t size);

/* NULL unless the process is being recorded. */
static inline const struct lp_session *lp_session(void)
{
    return atomic_load_explicit(&lp_switches->session, memory_order_acquire);
}

/* Whether calls and waits are wanted. Starts and ends of threads and processes always are. */
static inline bool lp_tracing(void)
{
    unsigned gates = atomic_load_explicit(&lp_gates, memory_order_relaxed);
    return lp_session() && (lp_likely(!gates) || (!(gates & LP_NOT_MARKER) && lp_gate_is_open()));
}

static inline uint64_t lp_now(void)
{
#ifdef __x86_64__
    if (lp_likely(atomic_load_explicit(&lp_switches->tsc, memory_order_relaxed)))
        return __builtin_ia32_rdtsc();
#endif
    return lp_boottime();
}

static inline void lp_commit(struct lp_slot *slot, uint64_t time, enum lp_record type,
                             uint64_t payload)
{
    slot->time = time;
    __atomic_store_n(&slot->word, payload << 8 | type, __ATOMIC_RELEASE);
}

/* Keeps the compiler from reordering what a signal handler on this thread could see. */
static inline void lp_signal_fence(void)
{
    atomic_signal_fence(memory_order_seq_cst);
}

static inline void lp_set_busy(uintptr_t at)
{
    lp_signal_fence();
    lp_cursor.busy_at = at;
    lp_signal_fence();
}

/* The cursor moves only after the commit, so that a jump out of a signal handler leaves no gap. */
static inline void lp_advance(size_t slots)
{
    lp_signal_fence();
    lp_cursor.next += slots;
}

/* The hot path. */
static inline void lp_append_at(uint64_t time, enum lp_record type, uint64_t payload)
{
    if (type == LP_WAIT || type == LP_WOKEN)
        lp_cursor.waiting_at = type == LP_WAIT ? LP_OWN_STACK : 0;
    if (lp_likely(!lp_cursor.busy_at)) {
        lp_set_busy(LP_OWN_STACK);
        bool fits = lp_cursor.next < lp_cursor.limit && time < lp_cursor.attend_at &&
                    lp_cursor.session == lp_session();
        if (lp_likely(fits)) {
            lp_commit(lp_cursor.next, time, type, payload);
            lp_advance(1);
        }
        lp_set_busy(0);
        if (lp_likely(fits))
            return;
    }
    lp_append_data(time, type, payload, NULL, 0);
}

/* Most calls make no other, and then the exit fits into the slot of the entry. Fresh pages are what
 * a record mostly costs. */
static inline void lp_append_exit(uint64_t time, uint32_t function)
{
    if (lp_likely(!lp_cursor.busy_at)) {
        lp_set_busy(LP_OWN_STACK);
        struct lp_slot *next = lp_cursor.next;
        bool joins = next < lp_cursor.limit && lp_cursor.session == lp_session() &&
                     next[-1].word == ((uint64_t)function << 8 | LP_ENTER) &&
                     time - next[-1].time < 1 << 24;
        if (joins)
            lp_commit(next - 1, next[-1].time, LP_CALL, (time - next[-1].time) << 32 | function);
        lp_set_busy(0);
        if (joins)
            return;
    }
    lp_append_at(time, LP_EXIT, function);
}

static inline void lp_append(enum lp_record type, uint64_t payload)
{
    if (lp_session())
        lp_append_at(lp_now(), type, payload);
}

static inline void lp_append_number(enum lp_record type, uint64_t payload, uint64_t number)
{
    if (lp_session())
        lp_append_data(lp_now(), type, payload, &number, sizeof number);
}
