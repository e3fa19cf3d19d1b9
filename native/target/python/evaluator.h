/* Keeping Python 3.10 and 3.11 out of their slow, traced mode wherever code is hot. */
#pragma once

#include "python/old_layouts.h"

/* evaluator.c */
void install_evaluator(void);
void remove_evaluator(void);
void note_slow_bytecode(void);
extern bool has_evaluator;
bool is_only_evaluator(void);
/* Give this thread the profile hook and this hook of lines, or take both away. */
void hook_thread(PyThreadState *thread, profile_hook *of_lines);
void unhook_thread(PyThreadState *thread);

/* hot_code.c */
profile_hook on_line;
struct heat first_heat(PyObject *code, long flags, const char *name);
bool is_hot(struct function *function, PyObject *code);
/* The profile hook has heard the end of a C function's call, which took so many ticks. */
void note_c_call(PyObject *caller, PyObject *callable, uint64_t ticks);

/* loop_ends.c. False if the end of the loop that has this iterator will not be heard. */
bool watch_loop_end(PyObject **iterator);

/* stand_ins.c */
void stand_in_for_c_functions(void);
bool has_stand_in(PyObject *callable);

/* Whether it has to begin with the profile hook, which alone runs once its frame is current. */
static inline bool needs_own_frame(const struct function *function)
{
    return function->handoff || function->is_followed || function->heat.hands_off_in_c;
}
