/* What the parts of the log writer share. */
#pragma once

#include "log/calls.h"

/* libc.c */
const char *lp_glibc_version(void);
void lp_on_fork(void (*in_child)(void));
void lp_on_thread_exit(void (*function)(void *));
void lp_watch_thread_exit(void);

/* signals.c. The first returns the signals that were blocked before, for the second. */
uint64_t lp_block_signals(void);
void lp_restore_signals(uint64_t blocked);

/* The thread's alternate stack for signal handlers. Its size is 0 if it has none. */
struct lp_signal_stack {
    uintptr_t start, size;
};

struct lp_signal_stack lp_signal_stack(void);
/* Whether code with the first stack pointer runs within the code that has the other. */
bool lp_is_deeper(const struct lp_signal_stack *apart, uintptr_t stack, uintptr_t other);

/* calls.c: logs a function's definition under a new id. */
void lp_give_id(struct lp_function *function, enum lp_record record, const char *text, size_t size);

/* mappings.c: logs the mapping that holds an address, once in each era. Returns its key, or 0. */
uint64_t lp_note_mapping(uintptr_t address, uint64_t era);

/* pages.c: returns an errno value. */
int lp_map_pages(size_t size, int flags, int fd, size_t offset, void **pages);

/* time_namespace.c */
void lp_find_clock_lead(const struct lp_control *settings);

/* frames.c */
void lp_free_frames(void);

/* describe.c */
void lp_read_command(int launcher);
void lp_describe_start(void);
void lp_describe_end(void);
uint64_t lp_birth_ticks(void);

/* secrets.c. Each function sets the flags of those bytes of a command that must not be stored. */
struct lp_command_line {
    const char *text; /* Its arguments, each before a NUL. */
    size_t size;
    bool *is_secret;
};

void lp_flag_variable(const struct lp_command_line *command, const char *entry);
void lp_flag_words(const struct lp_command_line *command);
#define LP_MAX_COMMAND 2000
size_t lp_without_secrets(const struct lp_command_line *command, char kept[LP_MAX_COMMAND]);

/* gate.c */
void lp_reset_gates(const struct lp_control *settings);
void lp_begin_gate(void);
/* This logs nothing. `until` gets the next edge of a collection period, or UINT64_MAX. */
bool lp_gate_would_open(uint64_t *until);
void lp_set_paused(bool paused);
void lp_gate_range_begins(uint32_t key, const char *text, size_t size);
void lp_gate_range_ends(uint32_t key);

/* file.c: one thread's file. Functions that can fail return an errno value. */
enum lp_file_kind { LP_OF_EVENTS, LP_OF_STACKS };

struct lp_file {
    const struct lp_session *session;
    enum lp_file_kind kind;
    struct lp_header *header;
    struct lp_slot *chunk;
    size_t chunk_size, size;
    unsigned serial;
    bool keeps_chunk; /* Mapped for good, as an append that was abandoned in it may yet go on. */
};

int lp_file_create(struct lp_file *file, const struct lp_session *session, enum lp_file_kind kind);
int lp_file_grow(struct lp_file *file, struct lp_slot *used_up_to, size_t at_least);
void lp_file_note_reach(const struct lp_file *file, const struct lp_slot *used_up_to);
void lp_file_close(struct lp_file *file, const struct lp_slot *used_up_to);

/* coarse.c: what the calling thread owes to the budget. */
void lp_owe_for(const struct lp_session *session, const struct lp_slot *first,
                const struct lp_slot *end);
/* For an entry that was charged, and is then taken back. There have been gaps by then. */
void lp_refund(const struct lp_slot *entry);
void lp_owe_for_thread(void);
void lp_owe_for_process(void);
/* A small debt waits, unless it is the last. Returns whether it ended a window. */
bool lp_pay(const struct lp_session *session, bool is_last);
void lp_forget_debts(void);
/* How many slots the hot path may fill before they are charged. */
size_t lp_slots_on_credit(const struct lp_session *session);
bool lp_is_spent(const struct lp_session *session);

/* gaps.c */
/* The innermost call has been taken back, and will have no exit. */
void lp_forget_call(void);
struct lp_pending {
    uint64_t time;
    enum lp_record type;
    uint64_t payload;
    const void *data;
    size_t size;
};

typedef void lp_writer(uint64_t time, enum lp_record type, uint64_t payload, const void *data,
                       size_t size);
/* Whether a record is to be written. Those that it needs, and were held back, are written first. */
bool lp_admit(const struct lp_session *session, const struct lp_pending *record, lp_writer *write);
void lp_forget_held_records(void);

/* control.c */
struct lp_control *lp_map_control(const char *folder);
void lp_lock_control(const char *folder);
void lp_unlock_control(void);

/* append.c: the calling thread's log. */
void lp_abandon_append(void);
void lp_close_log(bool trim);
void lp_request_clock_pair(void);
void lp_append_farewell(uint64_t object);

/* counters.c */
extern _Atomic bool lp_counts;
void lp_choose_counters(void);
void lp_read_counters(void);
void lp_close_counters(void);
