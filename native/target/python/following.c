/* Calling Python code of ours as chosen functions of the program begin and end.
 *
 * Nothing in the program is wrapped or replaced, so its tracebacks stay the same, and a compiler
 * that reads its functions, as torch.compile does, finds nothing of ours in them. */
#include "python/following.h"

#include <pthread.h>
#include <signal.h>

#include "log/direct.h"

static PyObject *listener, *names, *shield;

void follow(PyObject *new_listener, PyObject *new_names, PyObject *new_shield)
{
    PyObject *old[] = {listener, names, shield};
    listener = Py_NewRef(new_listener);
    names = Py_NewRef(new_names);
    shield = new_shield == Py_None ? NULL : Py_NewRef(new_shield);
    for (size_t i = 0; i < sizeof old / sizeof *old; i++)
        Py_XDECREF(old[i]);
}

bool is_followed(const char *module, const char *name)
{
    PyObject *key = names ? Py_BuildValue("ss", module, name) : NULL;
    bool found = key && PySet_Contains(names, key) == 1;
    Py_XDECREF(key);
    PyErr_Clear();
    return found;
}

static int raise_again(void *exception)
{
    PyErr_SetObject((PyObject *)Py_TYPE((PyObject *)exception), exception);
    Py_DECREF((PyObject *)exception);
    return -1;
}

void raise_in_program(void)
{
    PyObject *type, *exception, *traceback;
    PyErr_Fetch(&type, &exception, &traceback);
    PyErr_NormalizeException(&type, &exception, &traceback);
    if (exception && Py_AddPendingCall(raise_again, exception) != 0)
        Py_DECREF(exception);
    Py_XDECREF(type);
    Py_XDECREF(traceback);
}

bool tell_listener(enum moment moment)
{
    PyObject *swap = Py_XNewRef(shield);
    PyObject *before = swap ? PyObject_CallFunctionObjArgs(swap, Py_None, NULL) : NULL;
    PyErr_Clear();
    PyObject *answer = PyObject_CallFunction(listener, "i", (int)moment);
    PyObject *type, *exception, *traceback;
    PyErr_Fetch(&type, &exception, &traceback);
    PyObject *restored = before ? PyObject_CallFunctionObjArgs(swap, before, NULL) : NULL;
    PyErr_Restore(type, exception, traceback);
    if (!answer)
        raise_in_program();
    bool goes_on = answer != Py_False;
    Py_XDECREF(restored);
    Py_XDECREF(before);
    Py_XDECREF(answer);
    Py_XDECREF(swap);
    return goes_on;
}

/* Ticks reach a program that calls nothing which is followed. Each thread that makes them has a
 * number, and goes on for as long as that is the current one. */
static _Atomic uintptr_t ticker;
static _Atomic bool is_tick_pending;

static int on_tick(void *unused)
{
    (void)unused;
    is_tick_pending = false;
    tell_listener(TICK);
    return 0;
}

static void *make_ticks(void *number)
{
    LP_DIRECT(prctl, 15 /* PR_SET_NAME */, "longpole");
    for (;;) {
        LP_DIRECT(clock_nanosleep, CLOCK_MONOTONIC, 0, &(struct timespec){.tv_sec = 1});
        if (ticker != (uintptr_t)number)
            return NULL;
        if (!atomic_exchange(&is_tick_pending, true) && Py_AddPendingCall(on_tick, NULL) != 0)
            is_tick_pending = false;
    }
}

void set_ticking(bool is_wanted)
{
    uintptr_t number = ++ticker;
    if (!is_wanted)
        return;
    sigset_t all, before; /* The thread must take none of the program's signals. */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    if (pthread_create(&thread, NULL, make_ticks, (void *)number) == 0)
        pthread_detach(thread);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

void set_own_work(bool begins)
{
    static struct lp_function work = {.is_vital = true};
    static const struct lp_session *defined_in;
    if (defined_in != lp_session())
        lp_define(&work, "paused", "starting or stopping a profiler", "", 0, "");
    defined_in = lp_session();
    lp_cursor.keeps_entry = true;
    if (begins)
        lp_enter(&work);
    else
        lp_exit(&work);
    lp_cursor.keeps_entry = false;
}
