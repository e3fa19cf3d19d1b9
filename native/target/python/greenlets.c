/* A switch of greenlets swaps the whole call stack, and no hook hears of it. As for a coroutine,
 * the calls of the one that stops are ended, and those of the one that goes on are begun again. */
#include "python/turns.h"

#include "log/waits.h"
#include "python/evaluator.h"
#include "python/stacks.h"

bool seen_greenlet;
static __thread bool is_in_turn;

/* New references, from the innermost. A deeper stack loses its inner frames. */
static size_t collect_frames(PyObject *innermost, PyObject **frames)
{
    size_t count = 0;
    PyObject *frame = Py_XNewRef(innermost);
    while (frame && frame != Py_None) {
        if (count == MOST_AWAITING) {
            Py_DECREF(frames[0]);
            memmove(frames, frames + 1, --count * sizeof *frames);
        }
        frames[count++] = frame;
        frame = attribute(frame, "f_back");
    }
    Py_XDECREF(frame);
    return count;
}

static struct function *function_of(PyObject *frame)
{
    PyObject *code = (PyObject *)PyFrame_GetCode((PyFrameObject *)frame);
    struct function *function = known_function(code);
    Py_DECREF(code);
    return function;
}

/* Return whether it is gevent's or eventlet's hub, which is the event loop and no task. */
static bool suspend_calls(PyObject *greenlet)
{
    PyObject *frames[MOST_AWAITING], *innermost = attribute(greenlet, "gr_frame");
    size_t count = collect_frames(innermost, frames);
    if (count && !lp_affords_calls())
        sample_stack((struct stack_top){.frame = innermost});
    bool is_hub = false;
    for (size_t i = 0; i < count; i++) {
        frame_switched(frames[i], LP_SUSPEND);
        struct function *function = function_of(frames[i]);
        if (function)
            lp_exit(&function->calls);
        is_hub = function && function->is_hub;
        Py_DECREF(frames[i]);
    }
    Py_XDECREF(innermost);
    return is_hub;
}

static void begin_turn_of(PyObject *greenlet, enum lp_turn flags, const struct awaiting *stack)
{
    lp_append(LP_TURN, LP_OBJECT(LP_IS_GREENLET, 0));
    log_task(greenlet, flags, stack);
    lp_runs_event_loop = is_in_turn = true;
}

static void end_turn_of(PyObject *greenlet, bool is_hub)
{
    if (!is_in_turn)
        begin_turn_of(greenlet, 0, &(struct awaiting){0});
    PyObject *frame = attribute(greenlet, "gr_frame");
    enum lp_turn flags = is_hub ? LP_IS_LOOP : frame == Py_None ? LP_IS_DONE : 0;
    lp_append(LP_TURN_END, LP_OBJECT(flags, MOST_AWAITING));
    Py_XDECREF(frame);
    is_in_turn = false;
}

static void resume_calls(PyObject *greenlet, bool begins_turn, enum lp_turn flags)
{
    PyObject *frames[MOST_AWAITING];
    size_t count = collect_frames((PyObject *)PyEval_GetFrame(), frames);
    struct awaiting stack = {0};
    for (size_t i = count; i-- > 0;) {
        struct function *function = function_of(frames[i]);
        if (function && LP_GET(function->calls.id))
            stack.functions[stack.count++] = LP_GET(function->calls.id);
    }
    if (begins_turn)
        begin_turn_of(greenlet, flags, &stack);
    while (count-- > 0) {
        struct function *function = function_of(frames[count]);
        if (function)
            lp_enter(&function->calls);
        frame_switched(frames[count], LP_RESUME);
        Py_DECREF(frames[count]);
    }
}

/* It is called in the greenlet that goes on. Within asyncio, as SQLAlchemy uses them, greenlets are
 * just part of the task that runs them. */
static PyObject *on_switch(PyObject *previous, PyObject *args)
{
    const char *event;
    PyObject *origin, *target;
    if (lp_session() && PyArg_ParseTuple(args, "s(OO)", &event, &origin, &target)) {
        bool is_hub = suspend_calls(origin), is_turn = !is_loop_running() && lp_tracing();
        if (is_turn)
            end_turn_of(origin, is_hub);
        resume_calls(target, is_turn, strcmp(event, "throw") == 0 ? LP_IS_CANCELLED : 0);
    }
    PyErr_Clear();
    /* The hooks are those that the other greenlet's frame had. This one's next line decides anew.
     */
    if (has_evaluator)
        hook_thread(PyThreadState_Get(), on_line);
    return previous == Py_None ? Py_NewRef(Py_None) : PyObject_CallObject(previous, args);
}

static PyMethodDef definition = {"longpole", on_switch, METH_VARARGS, NULL};

/* For the calling thread. A trace function that the program has set is still called. */
void watch_greenlets(void)
{
    PyObject *module = imported_module("greenlet");
    PyObject *previous = module ? PyObject_CallMethod(module, "gettrace", NULL) : NULL;
    if (previous && !(is_c_function(previous) && definition_of(previous) == &definition)) {
        PyObject *ours = PyCFunction_NewEx(&definition, previous, NULL);
        Py_XDECREF(ours ? PyObject_CallMethod(module, "settrace", "N", ours) : NULL);
        seen_greenlet = true;
    }
    Py_XDECREF(previous);
    PyErr_Clear();
}
