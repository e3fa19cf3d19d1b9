/* Hearing of calls and returns: from sys.monitoring on 3.12 and later, else the profile hook. */
#include "probes/python/probe.h"

#include <dlfcn.h>

static inline void enter(const struct function *function, PyObject *self)
{
    const struct handoff *handoff = function->handoff;
    if (lp_likely(function->id))
        lp_append_at(lp_now(), LP_ENTER, function->id);
    if (handoff)
        hand_off(handoff, true, self, NULL);
}

/* `result` is NULL if the function raised. */
static inline void leave(const struct function *function, PyObject *self, PyObject *result)
{
    uint32_t id = function->id;
    if (function->handoff && result)
        hand_off(function->handoff, false, self, result);
    if (lp_likely(id))
        lp_append_at(lp_now(), LP_EXIT, id);
}

/* sys.monitoring. Arguments start with the code object and an offset in it. */

#define CALLBACK(name)                                                                             \
    static PyObject *name(PyObject *module __attribute__((unused)), PyObject *const *args,         \
                          Py_ssize_t count __attribute__((unused)))

static PyObject *self_in(PyObject *const *args)
{
    PyObject *self = bound_self(args[2]);
    return self ? self : args[3];
}

CALLBACK(on_start)
{
    if (lp_recording())
        enter(python_function(args[0]), NULL);
    return Py_NewRef(Py_None);
}

CALLBACK(on_return)
{
    if (lp_recording())
        leave(python_function(args[0]), NULL, args[2]);
    return Py_NewRef(Py_None);
}

CALLBACK(on_unwind)
{
    if (lp_recording())
        leave(python_function(args[0]), NULL, NULL);
    return Py_NewRef(Py_None);
}

CALLBACK(on_call)
{
    if (is_c_function(args[2]) && lp_recording())
        enter(c_function(args[2]), self_in(args));
    return Py_NewRef(Py_None);
}

CALLBACK(on_c_return)
{
    if (is_c_function(args[2]) && lp_recording())
        leave(c_function(args[2]), self_in(args), Py_None);
    return Py_NewRef(Py_None);
}

CALLBACK(on_c_raise)
{
    if (is_c_function(args[2]) && lp_recording())
        leave(c_function(args[2]), NULL, NULL);
    return Py_NewRef(Py_None);
}

#define ON(event, callback) {event, (PyCFunction)(void (*)(void))callback, METH_FASTCALL, NULL}

/* A generator or coroutine is on the stack only while it runs, so each resumption is a call. */
static PyMethodDef callbacks[] = {
    ON("PY_START", on_start),   ON("PY_RESUME", on_start),   ON("PY_THROW", on_start),
    ON("PY_RETURN", on_return), ON("PY_YIELD", on_return),   ON("PY_UNWIND", on_unwind),
    ON("CALL", on_call),        ON("C_RETURN", on_c_return), ON("C_RAISE", on_c_raise),
};

/* Ids 0 to 2 and 5 are meant for debuggers, coverage, cProfile and optimisers. */
enum { TOOL_ID = 4 };

static bool succeeded(PyObject *result)
{
    Py_XDECREF(result);
    return result != NULL;
}

static bool use_monitoring(PyObject *module, PyObject *monitoring)
{
    PyObject *events = PyObject_GetAttrString(monitoring, "events");
    bool ok = events &&
              succeeded(PyObject_CallMethod(monitoring, "use_tool_id", "is", TOOL_ID, "longpole"));
    long wanted = 0;
    for (size_t i = 0; ok && i < sizeof callbacks / sizeof *callbacks; i++) {
        PyObject *event = PyObject_GetAttrString(events, callbacks[i].ml_name);
        wanted |= event ? PyLong_AsLong(event) : 0;
        ok = event && succeeded(PyObject_CallMethod(monitoring, "register_callback", "iNN", TOOL_ID,
                                                    event, PyCFunction_New(&callbacks[i], module)));
    }
    Py_XDECREF(events);
    return ok && succeeded(PyObject_CallMethod(monitoring, "set_events", "il", TOOL_ID, wanted));
}

/* The profile hook of 3.10 and 3.11. Its C form is outside the stable ABI, but those two versions
 * are final, and the Python form costs half as much again. */

enum { TRACE_CALL = 0, TRACE_RETURN = 3, TRACE_C_CALL, TRACE_C_EXCEPTION, TRACE_C_RETURN };
typedef int profile_hook(PyObject *, PyFrameObject *, int, PyObject *);

static int (*set_profile)(PyThreadState *, profile_hook *, PyObject *);
static PyThreadState *(*newest_thread)(PyInterpreterState *);
static PyObject *profile_token;

static int on_profile_event(PyObject *token, PyFrameObject *frame, int event, PyObject *value)
{
    if (!lp_recording())
        return 0;
    if (event == TRACE_CALL || event == TRACE_RETURN) {
        PyObject *code = (PyObject *)PyFrame_GetCode(frame);
        if (event == TRACE_CALL)
            enter(python_function(code), NULL);
        else
            leave(python_function(code), NULL, value);
        Py_DECREF(code);
    } else if (event == TRACE_C_CALL && is_c_function(value)) {
        enter(c_function(value), bound_self(value));
    } else if (event > TRACE_C_CALL && is_c_function(value)) {
        const struct function *function = c_function(value);
        bool started_thread = event == TRACE_C_RETURN && starts_thread(function->handoff);
        leave(function, bound_self(value), event == TRACE_C_RETURN ? Py_None : NULL);
        /* The new thread has a state already, and cannot run before we release the GIL. */
        if (started_thread &&
            set_profile(newest_thread(PyInterpreterState_Get()), on_profile_event, token))
            PyErr_Clear();
    }
    return 0;
}

/* The token is what sys.getprofile() returns. A program that saves it and later gives it back to
 * sys.setprofile() has it called, which puts the C hook back. */
static PyObject *restore_profile_hook(PyObject *module, PyObject *args)
{
    (void)module, (void)args;
    return set_profile(PyThreadState_Get(), on_profile_event, profile_token) ? NULL
                                                                             : Py_NewRef(Py_None);
}

static bool use_profile_hook(PyObject *module)
{
    static PyMethodDef token = {"longpole", restore_profile_hook, METH_VARARGS, NULL};
    *(void **)&set_profile = dlsym(RTLD_DEFAULT, "_PyEval_SetProfile");
    *(void **)&newest_thread = dlsym(RTLD_DEFAULT, "PyInterpreterState_ThreadHead");
    if (!set_profile || !newest_thread) {
        PyErr_SetString(PyExc_RuntimeError, "this Python does not export its profile hook");
        return false;
    }
    profile_token = PyCFunction_New(&token, module);
    return profile_token && succeeded(restore_profile_hook(module, NULL));
}

PyObject *install_hooks(PyObject *module, PyObject *unused)
{
    (void)unused;
    PyObject *monitoring = PySys_GetObject("monitoring");
    bool ok = monitoring ? use_monitoring(module, monitoring) : use_profile_hook(module);
    return ok ? Py_NewRef(Py_None) : NULL;
}
