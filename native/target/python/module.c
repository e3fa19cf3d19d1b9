/* The functions that Python sees. longpole's own modules are their only callers. */
#include "python/interpreter.h"

#include "log/coarse.h"
#include "log/markers.h"
#include "log/waits.h"
#include "python/following.h"

#define FUNCTION(name, argument)                                                                   \
    static PyObject *name(PyObject *module __attribute__((unused)),                                \
                          PyObject *argument __attribute__((unused)))

static PyObject *none(void)
{
    return Py_NewRef(Py_None);
}

/* A subinterpreter runs sitecustomize again, but only the main one is watched. */
FUNCTION(watch_calls, library_folder)
{
    static const struct lp_session *watched;
    const struct lp_session *session = lp_session();
    if (!session || session == watched || PyInterpreterState_GetID(PyInterpreterState_Get()) != 0)
        return Py_NewRef(Py_False);
    watched = session;
    lp_find_interpreter(&lp_interpreter);
    if (session->settings.options & LP_MARKERS_ONLY)
        return Py_NewRef(Py_False);
    bool ok = PyBytes_Check(library_folder) && set_up_functions(module, library_folder) &&
              install_hooks();
    if (!ok)
        lp_info("problem", "hooks", strlen("hooks"));
    return PyBool_FromLong(ok);
}

FUNCTION(watch_garbage, gc)
{
    watch_collector(gc);
    return none();
}

FUNCTION(describe_callers, unused)
{
    describe_running_code();
    return none();
}

static void note_step(const char *step)
{
    lp_info("interpreter", step, strlen(step));
}

FUNCTION(note_started, unused)
{
    if (lp_tracing() && lp_is_included("sys", "interpreter start-up", false))
        note_step("started");
    return none();
}

static void note_stopped(void)
{
    note_step("stopped");
}

/* It is registered with atexit first, and so called last. Where the program runs those functions
 * itself, and goes on, it has a frame. */
FUNCTION(note_stopping, unused)
{
    if (!PyEval_GetFrame() && lp_tracing() &&
        lp_is_included("sys", "interpreter shutdown", false)) {
        note_step("stopping");
        Py_AtExit(note_stopped);
    }
    return none();
}

FUNCTION(start, folder)
{
    const char *path = PyBytes_AsString(folder);
    return path ? PyBool_FromLong(lp_start(path)) : NULL;
}

FUNCTION(stop, unused)
{
    remove_hooks();
    lp_stop();
    return none();
}

FUNCTION(folder, unused)
{
    return lp_session() ? PyBytes_FromString(lp_session()->folder) : none();
}

FUNCTION(watch_waits, library)
{
    const char *path = PyBytes_AsString(library);
    return path ? PyBool_FromLong(redirect_imports(path)) : NULL;
}

FUNCTION(now, unused)
{
    return PyLong_FromUnsignedLongLong(lp_boottime());
}

static PyObject *subscriber;

/* What escapes the subscriber is the program's, such as a Ctrl-C. */
static void tell_subscriber(enum lp_marker_call call, const char *text, uint64_t value)
{
    PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *function = Py_XNewRef(subscriber);
    PyObject *result =
        function ? PyObject_CallFunction(function, "iyL", (int)call, text, (long long)value) : NULL;
    if (function && !result)
        raise_in_program();
    Py_XDECREF(result);
    Py_XDECREF(function);
    PyGILState_Release(gil);
}

FUNCTION(subscribe, function)
{
    PyObject *previous = subscriber;
    subscriber = function == Py_None ? NULL : Py_NewRef(function);
    lp_subscribe(subscriber ? tell_subscriber : NULL);
    Py_XDECREF(previous);
    return none();
}

FUNCTION(follow_functions, args)
{
    PyObject *listener, *names, *shield;
    if (!PyArg_ParseTuple(args, "OO!O", &listener, &PyFrozenSet_Type, &names, &shield))
        return NULL;
    follow(listener, names, shield);
    return none();
}

FUNCTION(tick, is_wanted)
{
    set_ticking(is_wanted == Py_True);
    return none();
}

FUNCTION(own_work, begins)
{
    if (lp_session())
        set_own_work(begins == Py_True);
    return none();
}

FUNCTION(hold_window, holds)
{
    lp_hold_window(holds == Py_True);
    return none();
}

/* Any object as text, or NULL on an error. A name that is no string, or has lone surrogates, must
 * not fail only when it is recorded. The caller releases `holder`. */
static const char *text_of(PyObject *name, PyObject **holder)
{
    const char *utf8 = PyUnicode_Check(name) ? PyUnicode_AsUTF8AndSize(name, NULL) : NULL;
    if (lp_likely(utf8))
        return utf8;
    PyErr_Clear();
    PyObject *string = PyObject_Str(name);
    *holder = string ? PyUnicode_AsEncodedString(string, "utf-8", "backslashreplace") : NULL;
    Py_XDECREF(string);
    return *holder ? PyBytes_AsString(*holder) : NULL;
}

#define WITH_TEXT(name, expression)                                                                \
    PyObject *holder = NULL;                                                                       \
    const char *text = text_of(name, &holder);                                                     \
    PyObject *result = text ? (expression) : NULL;                                                 \
    Py_XDECREF(holder);                                                                            \
    return result

/* A range's key is its Python object, so ranges of interleaved coroutines pair up rightly. */
static uint32_t key_of(PyObject *range)
{
    return LP_KEY_OBJECT | (uint32_t)((uintptr_t)range >> 4);
}

static PyObject *begin(PyObject *module, PyObject *const *args, Py_ssize_t count)
{
    (void)module;
    if (count != 2)
        return PyErr_Format(PyExc_TypeError, "begin takes a range and its name");
    uint32_t key = lp_session() ? watch_range(key_of(args[0])) : key_of(args[0]);
    WITH_TEXT(args[1], (lp_begin_range(key, text), none()));
}

FUNCTION(end, range)
{
    lp_end_range(forget_range(key_of(range)));
    return none();
}

FUNCTION(info, line)
{
    WITH_TEXT(line, (lp_append_text(LP_INFO, 0, text, strlen(text)), none()));
}

FUNCTION(mark, message)
{
    WITH_TEXT(message, (lp_mark(text), none()));
}

FUNCTION(push, message)
{
    WITH_TEXT(message, PyLong_FromLong(lp_push(text)));
}

FUNCTION(pop, unused)
{
    return PyLong_FromLong(lp_pop());
}

FUNCTION(start_range, message)
{
    WITH_TEXT(message, PyLong_FromUnsignedLongLong(lp_start_range(text)));
}

FUNCTION(stop_range, id)
{
    uint64_t number = PyLong_AsUnsignedLongLong(id);
    return PyErr_Occurred() ? NULL : (lp_stop_range(number), none());
}

FUNCTION(thread_id, unused)
{
    return PyLong_FromUnsignedLongLong(lp_thread_id());
}

FUNCTION(control, args)
{
    int call;
    PyObject *name;
    unsigned long long handle;
    if (!PyArg_ParseTuple(args, "iOK", &call, &name, &handle))
        return NULL;
    if (call == LP_roctxProfilerPause || call == LP_roctxProfilerResume)
        return lp_pause_or_resume((enum lp_marker_call)call, handle), none();
    WITH_TEXT(name, (lp_give_name((enum lp_marker_call)call, text, handle), none()));
}

static PyMethodDef methods[] = {
    {"start", start, METH_O, "Start logs in a folder that has a control file."},
    {"stop", stop, METH_NOARGS, "Stop recording."},
    {"folder", folder, METH_NOARGS, "The folder of the logs, or None."},
    {"watch_calls", watch_calls, METH_O, "Record calls, given the standard library's folder."},
    {"watch_garbage", watch_garbage, METH_O, "Record collections, given the module gc."},
    {"describe_callers", describe_callers, METH_NOARGS, "Record where the open calls' code is."},
    {"note_started", note_started, METH_NOARGS, "Record that the interpreter has started."},
    {"note_stopping", note_stopping, METH_NOARGS, "Record that the interpreter is shutting down."},
    {"watch_waits", watch_waits, METH_O, "Use the probes of a library that was not preloaded."},
    {"now", now, METH_NOARGS, "CLOCK_BOOTTIME in nanoseconds."},
    {"subscribe", subscribe, METH_O,
     "Call this function for each marker, or nothing if it is None."},
    {"follow", follow_functions, METH_VARARGS, "Tell a listener of some functions' calls."},
    {"tick", tick, METH_O, "Whether to call that listener once a second."},
    {"own_work", own_work, METH_O, "Whether this thread begins or ends work that is ours."},
    {"hold_window", hold_window, METH_O, "Whether a long recording is to have no gap just now."},
    {"info", info, METH_O, "Record key=value about this process."},
    {"begin", (PyCFunction)(void (*)(void))begin, METH_FASTCALL,
     "Open a range, given it and its name."},
    {"end", end, METH_O, "Close a range."},
    {"mark", mark, METH_O, "roctxMark"},
    {"push", push, METH_O, "roctxRangePush"},
    {"pop", pop, METH_NOARGS, "roctxRangePop"},
    {"start_range", start_range, METH_O, "roctxRangeStart"},
    {"stop_range", stop_range, METH_O, "roctxRangeStop"},
    {"thread_id", thread_id, METH_NOARGS, "roctxGetThreadId"},
    {"control", control, METH_VARARGS, "A call of ROCTx's control or name table, by its number."},
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef definition = {
    .m_base = PyModuleDef_HEAD_INIT,
    .m_name = "_longpole_probe",
    .m_size = -1,
    .m_methods = methods,
};

PyMODINIT_FUNC PyInit__longpole_probe(void)
{
    return PyModule_Create(&definition);
}
