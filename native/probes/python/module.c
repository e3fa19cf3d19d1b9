/* The functions that Python sees. longpole's own modules are their only callers. */
#include "probes/python/probe.h"

static PyObject *start(PyObject *module, PyObject *args)
{
    static bool started; /* A subinterpreter runs sitecustomize again. */
    PyObject *own_folder, *library_folder;
    if (!PyArg_ParseTuple(args, "SS", &own_folder, &library_folder))
        return NULL;
    if (started || !lp_recording())
        return Py_NewRef(Py_None);
    started = true;
    if (!set_up_functions(module, own_folder, library_folder))
        return PyErr_NoMemory();
    return install_hooks(module, NULL);
}

static PyObject *append_text(enum lp_type type, uint32_t key, PyObject *text)
{
    Py_ssize_t size;
    const char *utf8 = PyUnicode_Check(text) ? PyUnicode_AsUTF8AndSize(text, &size) : NULL;
    if (lp_likely(utf8)) {
        lp_append_text(type, key, utf8, (size_t)size);
        return Py_NewRef(Py_None);
    }
    /* A name that is no string, or has lone surrogates, must not fail only when recorded. */
    PyErr_Clear();
    PyObject *string = PyObject_Str(text);
    PyObject *bytes =
        string ? PyUnicode_AsEncodedString(string, "utf-8", "backslashreplace") : NULL;
    if (bytes)
        lp_append_text(type, key, PyBytes_AsString(bytes), (size_t)PyBytes_Size(bytes));
    Py_XDECREF(string);
    Py_XDECREF(bytes);
    return bytes ? Py_NewRef(Py_None) : NULL;
}

/* A range's key is its Python object, so ranges of interleaved coroutines pair up rightly. */
static uint32_t key_of(PyObject *range)
{
    return (uint32_t)((uintptr_t)range >> 4) | 1u << 31;
}

static PyObject *begin(PyObject *module, PyObject *const *args, Py_ssize_t count)
{
    (void)module;
    if (count != 2)
        return PyErr_Format(PyExc_TypeError, "begin takes a range and its name");
    return append_text(LP_BEGIN, key_of(args[0]), args[1]);
}

static PyObject *end(PyObject *module, PyObject *range)
{
    (void)module;
    lp_append(LP_END, key_of(range));
    return Py_NewRef(Py_None);
}

static PyObject *mark(PyObject *module, PyObject *text)
{
    (void)module;
    return append_text(LP_MARK, 0, text);
}

static PyObject *info(PyObject *module, PyObject *text)
{
    (void)module;
    return append_text(LP_INFO, 0, text);
}

static PyMethodDef methods[] = {
    {"start", start, METH_VARARGS,
     "Record calls, given longpole's and the standard library's folders."},
    {"begin", (PyCFunction)(void (*)(void))begin, METH_FASTCALL,
     "Open a range, given it and its name."},
    {"end", end, METH_O, "Close a range."},
    {"mark", mark, METH_O, "Record an instant."},
    {"info", info, METH_O, "Record key=value about this process."},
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
