/* The Python probe. One binary serves CPython 3.10 and later, through the stable ABI.
 *
 * All of it runs with the GIL held, and none of it runs Python code: the program's signal handlers
 * would run inside that code, and their exceptions would be ours to lose. */
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "log/log.h"

struct handoff;

/* A Python function or a C function that has been seen. */
struct function {
    const void *key;    /* The code object or the PyMethodDef. */
    PyObject *code_ref; /* Weak, to notice when another code object has the address. */
    const char *c_name; /* Likewise for a PyMethodDef on the heap. */
    const struct handoff *handoff;
    uint32_t id;         /* 0 if it is not recorded. */
    unsigned generation; /* The logs in which the id is defined. */
};

/* functions.c. A result is valid until the next look-up, and never NULL. */
struct function *python_function(PyObject *code);
struct function *c_function(PyObject *callable);
bool set_up_functions(PyObject *module, PyObject *own_folder, PyObject *library_folder);
bool is_c_function(PyObject *callable);
PyObject *bound_self(PyObject *callable);

/* handoffs.c */
const struct handoff *find_handoff(const char *library_file, const char *name);
void hand_off(const struct handoff *handoff, bool entering, PyObject *self, PyObject *result);
bool starts_thread(const struct handoff *handoff);

/* hooks.c */
PyObject *install_hooks(PyObject *module, PyObject *unused);
