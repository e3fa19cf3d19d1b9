/* Hearing of calls on 3.10 and 3.11 without slowing their bytecode.
 *
 * A thread that has a profile hook runs every instruction up to twice as slowly. But the
 * interpreter also lets a function of ours evaluate its frames (PEP 523), and that hears each
 * Python call begin and end at no cost to the instructions between. So the evaluator gives each
 * frame the hook or takes it away, and logs the calls that the hook then misses. Only calls of C
 * functions go unheard without the hook. hot_code.c decides where that is worth it. */
#include "python/evaluator.h"

#include <dlfcn.h>
#include <pthread.h>

#include "log/waits.h"
#include "python/events.h"

typedef PyObject *evaluator(PyThreadState *, void *frame, int is_thrown_into);

bool has_evaluator;
static evaluator *interpret, *(*get_evaluator)(PyInterpreterState *);
static void (*set_evaluator)(PyInterpreterState *, evaluator *);

/* The program's own hooks always stay. */
static bool has_only_our_hooks(const struct hooks *hooks)
{
    return (!hooks->function || hooks->function == on_profile_event) &&
           (!hooks->trace_function || hooks->trace_function == on_line);
}

void hook_thread(PyThreadState *thread, profile_hook *of_lines)
{
    struct tracing *tracing = tracing_of(thread);
    if (!tracing->hooks.function)
        tracing->hooks.function = on_profile_event;
    if (!tracing->hooks.trace_function || tracing->hooks.trace_function == on_line)
        tracing->hooks.trace_function = of_lines;
    if (!is_in_hook(thread)) /* The interpreter sets it as a hook returns. */
        tracing->run->is_traced = is_3_10 ? 1 : 255;
}

void unhook_thread(PyThreadState *thread)
{
    struct tracing *tracing = tracing_of(thread);
    if (has_only_our_hooks(&tracing->hooks)) {
        tracing->hooks.function = tracing->hooks.trace_function = NULL;
        tracing->run->is_traced = 0;
    }
}

static bool is_hooked(PyThreadState *thread)
{
    profile_hook *hook = tracing_of(thread)->hooks.function;
    return hook == on_profile_event || hook == before_programs_hook;
}

/* From now on the profile hook hears of everything, at the price of slow bytecode. */
static void give_up_evaluator(void)
{
    if (has_evaluator) {
        remove_evaluator();
        hook_all_threads();
        note_slow_bytecode();
    }
}

/* With an evaluator, 3.11 uses the C stack for calls that it would otherwise make without. They may
 * have an eighth of it. Its size is looked up only once a thread has used a little. */
LP_COLD static void look_at_stack(uintptr_t here)
{
    enum { LITTLE = 1 << 12, MOST = 1 << 20 };
    static __thread bool is_measured;
    if (is_3_10 || lp_python_stack_floor == UINTPTR_MAX) {
        lp_python_stack_floor = is_3_10 ? 0 : here - LITTLE;
        return;
    }
    pthread_attr_t attributes;
    if (!is_measured && pthread_getattr_np(pthread_self(), &attributes) == 0) {
        void *low;
        size_t size;
        pthread_attr_getstack(&attributes, &low, &size);
        pthread_attr_destroy(&attributes);
        lp_python_stack_floor = (uintptr_t)low + size - (size / 8 < MOST ? size / 8 : MOST);
    }
    is_measured = true;
    if (here < lp_python_stack_floor)
        give_up_evaluator();
}

/* In 3.11, a generator's function is evaluated once just to make the generator. No hook hears that.
 */
static bool only_makes_generator(const struct function *function, void *frame)
{
    return !is_3_10 && function->heat.is_resumable && !((struct frame_3_11 *)frame)->owner;
}

static void log_unheard_end(void *frame, PyObject *result)
{
    struct function *function = known_function(code_of(frame));
    if (function && function->is_coroutine && result)
        frame_switched(object_of(frame), LP_SUSPEND);
    if (function)
        end_call(function, (struct stack_top){.callee = function->calls.id});
}

static evaluator evaluate;

/* Another tool may take its place and not call it, and then only the hook hears of calls. */
bool is_only_evaluator(void)
{
    return has_evaluator && get_evaluator(PyInterpreterState_Get()) == evaluate;
}

/* A caller that was hot may have got past that during a recorded call, so its next line decides. */
static void return_to_caller(PyThreadState *thread, struct hooks before, bool was_recorded)
{
    if (!has_evaluator)
        return;
    if (before.function)
        hook_thread(thread, before.trace_function == on_line ? on_line : NULL);
    else if (was_recorded || !is_only_evaluator())
        hook_thread(thread, on_line);
    else
        unhook_thread(thread);
}

__attribute__((noinline)) static PyObject *
evaluate_with_care(PyThreadState *thread, void *frame, int is_thrown, struct function *function)
{
    struct hooks before = tracing_of(thread)->hooks;
    bool is_programs = before.function && !is_hooked(thread);
    if (!has_evaluator || is_programs || is_in_hook(thread) || !Py_IsInitialized() ||
        (function && only_makes_generator(function, frame)))
        return interpret(thread, frame, is_thrown);
    bool is_recorded = !function || is_watched_function(function);
    if (function && has_only_our_hooks(&before) && is_hot(function, code_of(frame))) {
        unhook_thread(thread);
        begin_call(function, (struct stack_top){0});
    } else {
        hook_thread(thread, NULL);
    }
    PyObject *result = interpret(thread, frame, is_thrown);
    if (!is_hooked(thread) && has_evaluator)
        log_unheard_end(frame, result);
    return_to_caller(thread, before, is_recorded);
    return result;
}

/* Of an ignored function whose caller has the hook, as where a C function calls back. */
__attribute__((noinline)) static PyObject *evaluate_unhooked(PyThreadState *thread, void *frame,
                                                             int is_thrown)
{
    struct hooks before = tracing_of(thread)->hooks;
    if (!has_evaluator || is_in_hook(thread) || !has_only_our_hooks(&before))
        return interpret(thread, frame, is_thrown);
    unhook_thread(thread);
    PyObject *result = interpret(thread, frame, is_thrown);
    return_to_caller(thread, before, false);
    return result;
}

static PyObject *evaluate(PyThreadState *thread, void *frame, int is_thrown)
{
    if (!lp_likely(LP_OWN_STACK >= lp_python_stack_floor))
        look_at_stack(LP_OWN_STACK);
    struct function *function = known_function(code_of(frame));
    if (!lp_likely(function && function->heat.is_ignored))
        return evaluate_with_care(thread, frame, is_thrown, function);
    lp_cursor.ignored++;
    if (lp_likely(!tracing_of(thread)->hooks.function))
        return interpret(thread, frame, is_thrown);
    return evaluate_unhooked(thread, frame, is_thrown);
}

void note_slow_bytecode(void)
{
    static const struct lp_session *said_in;
    if (said_in != lp_session())
        lp_info("hot_code", "hooked", strlen("hooked"));
    said_in = lp_session();
}

void install_evaluator(void)
{
    *(void **)&interpret = dlsym(RTLD_DEFAULT, "_PyEval_EvalFrameDefault");
    *(void **)&get_evaluator = dlsym(RTLD_DEFAULT, "_PyInterpreterState_GetEvalFrameFunc");
    *(void **)&set_evaluator = dlsym(RTLD_DEFAULT, "_PyInterpreterState_SetEvalFrameFunc");
    if (!interpret || !get_evaluator || !set_evaluator ||
        get_evaluator(PyInterpreterState_Get()) != interpret)
        return;
    set_evaluator(PyInterpreterState_Get(), evaluate);
    has_evaluator = true;
    stand_in_for_c_functions();
    lp_info("hot_code", "unhooked", strlen("unhooked"));
}

/* A tool that has put its own in front may go on calling ours, which then only passes frames on. */
void remove_evaluator(void)
{
    if (is_only_evaluator())
        set_evaluator(PyInterpreterState_Get(), interpret);
    has_evaluator = false;
}
