/* Giving each function an id, and writing its name to the log the first time that it is seen. */
#include "python/evaluator.h"
#include "python/following.h"
#include "python/interpreter.h"
#include "log/table.h"

/* The stable ABI has no way to a C function's PyMethodDef, its only lasting identity, and no quick
 * one to a weak reference's target. These are the starts of the objects that hold them.
 * set_up_functions checks them against the truth. */
struct builtin {
    PyObject_HEAD
    PyMethodDef *definition;
    PyObject *self, *module;
};

struct descriptor {
    PyObject_HEAD
    PyObject *type, *name, *qualname;
    PyMethodDef *definition;
};

struct weak_reference {
    PyObject_HEAD
    PyObject *target;
};

static struct table seen;
static const struct table_shape shape = {sizeof(void *), sizeof(struct function), 1024};
static struct function unrecorded;
static PyObject *own_module, *library_prefix;
bool seen_coroutine;
static PyTypeObject *builtin_method_type;
static bool layouts_hold;

static struct function *slot_for(const void *key)
{
    return slot_in(&seen, shape, &key);
}

static struct function *remember(const struct function *function, const struct lp_session *session)
{
    if (!make_room_in(&seen, shape)) {
        Py_XDECREF(function->code_ref);
        return &unrecorded;
    }
    struct function *slot = slot_for(function->key);
    seen.used += !slot->key;
    /* A forked child has its parent's code, in which a throttled function is silenced for good. */
    bool was_throttled = slot->code_ref == function->code_ref && slot->c_name == function->c_name &&
                         slot->calls.throttled;
    Py_XDECREF(slot->code_ref);
    memcpy(slot, function, sizeof *slot);
    slot->session = session;
    slot->calls.throttled = was_throttled;
    return slot;
}

/* An attribute as UTF-8 bytes, or NULL. */
static PyObject *text_of(PyObject *object, const char *attribute)
{
    PyObject *value = object ? PyObject_GetAttrString(object, attribute) : NULL;
    PyObject *bytes = value ? PyUnicode_AsEncodedString(value, "utf-8", "backslashreplace") : NULL;
    Py_XDECREF(value);
    PyErr_Clear();
    return bytes;
}

static const char *chars(PyObject *bytes)
{
    return bytes ? PyBytes_AsString(bytes) : "";
}

static const char *after_prefix(const char *text, PyObject *prefix)
{
    size_t size = (size_t)PyBytes_Size(prefix);
    return strncmp(text, chars(prefix), size) == 0 ? text + size : NULL;
}

/* The name of the module whose code is running. It is borrowed. */
static const char *running_module(void)
{
    PyObject *globals = PyEval_GetGlobals();
    PyObject *name = globals ? PyDict_GetItemString(globals, "__name__") : NULL;
    const char *text = name && PyUnicode_Check(name) ? PyUnicode_AsUTF8AndSize(name, NULL) : NULL;
    return text ? text : "";
}

long number_of(PyObject *object, const char *attribute)
{
    PyObject *value = PyObject_GetAttrString(object, attribute);
    long number = value ? PyLong_AsLong(value) : 0;
    Py_XDECREF(value);
    return number;
}

PyObject *imported_module(const char *name)
{
    return PyDict_GetItemString(PyImport_GetModuleDict(), name);
}

static const struct handoff *handoff_of(const char *file, const char *module, const char *name,
                                        const char *full_name)
{
    const char *library_file = after_prefix(file, library_prefix);
    const struct handoff *found = library_file ? find_handoff(library_file, full_name) : NULL;
    found = found || !library_file ? found : find_handoff(library_file, name);
    return found || !*module ? found : find_handoff(module, name);
}

static bool runs_hub(const char *module, const char *name)
{
    return strcmp(name, "run") == 0 &&
           (strcmp(module, "gevent.hub") == 0 || strncmp(module, "eventlet.hubs.", 14) == 0);
}

/* Code that was compiled from text, as a dataclass's is, is nobody's unless it is the script. */
static enum origin origin_of(const char *file, const char *module, const char *name)
{
    bool is_script = strcmp(module, "__main__") == 0 || strcmp(module, "__mp_main__") == 0;
    if (*file == '<' && strncmp(file, "<frozen ", 8) != 0)
        return is_script ? OF_PROGRAM : OF_LIBRARY;
    if (*file != '<' && !after_prefix(file, library_prefix) && !strstr(file, "/site-packages/") &&
        !strstr(file, "/dist-packages/"))
        return OF_PROGRAM;
    return !is_script && strcmp(name, "<module>") == 0 ? IMPORT_OF_LIBRARY : OF_LIBRARY;
}

/* The code is that of the running frame. */
LP_COLD static struct function *describe_code(PyObject *code, const struct lp_session *session)
{
    PyObject *name = text_of(code, "co_name"), *file = text_of(code, "co_filename");
    PyObject *qualname = text_of(code, "co_qualname"); /* 3.10 has none. */
    const char *module = running_module(), *full_name = chars(qualname ? qualname : name);
    long flags = number_of(code, "co_flags");
    bool is_ours = strcmp(module, "longpole") == 0 || strncmp(module, "longpole.", 9) == 0 ||
                   strncmp(module, "_longpole", 9) == 0;
    struct function function = {
        .key = code,
        .code_ref = PyWeakref_NewRef(code, NULL),
        .handoff = handoff_of(chars(file), module, chars(name), full_name),
        .is_hub = runs_hub(module, chars(name)),
        .origin = is_ours ? OF_LIBRARY : origin_of(chars(file), module, chars(name)),
        .is_coroutine = flags & COROUTINE_FLAG,
        .heat = first_heat(code, flags, chars(name)),
    };
    function.is_followed =
        is_followed(module, chars(name)) ||
        (!is_ours && (is_followed("*", chars(name)) || is_followed("*", full_name)));
    bool is_calibration = strcmp(module, "_longpole_calibration") == 0;
    if (is_calibration || (!is_ours && lp_is_included(module, full_name, false)))
        lp_define(&function.calls, "python", full_name, chars(file),
                  (uint64_t)number_of(code, "co_firstlineno"), module);
    /* The bodies of libraries' modules and classes run once, and are most of all bytecode. */
    if (lp_affords_calls() || flags & FUNCTION_FLAG || function.origin == OF_PROGRAM)
        describe_bytecode(code, function.calls.id);
    seen_coroutine |= function.is_coroutine;
    Py_XDECREF(name);
    Py_XDECREF(file);
    Py_XDECREF(qualname);
    PyErr_Clear();
    return function.code_ref ? remember(&function, session) : &unrecorded;
}

struct function *known_function(PyObject *code)
{
    struct function *known = slot_for(code);
    bool is_known = known->code_ref && known->session == lp_session() &&
                    ((struct weak_reference *)known->code_ref)->target == code;
    return lp_likely(is_known) ? known : NULL;
}

uint32_t known_id(PyObject *code)
{
    struct function *function = known_function(code);
    return function ? LP_GET(function->calls.id) : 0;
}

struct function *python_function(PyObject *code)
{
    struct function *known = known_function(code);
    return lp_likely(known) ? known : describe_code(code, lp_session());
}

static bool is_builtin(PyObject *callable)
{
    return Py_IS_TYPE(callable, &PyCFunction_Type) || Py_IS_TYPE(callable, builtin_method_type);
}

bool is_c_function(PyObject *callable)
{
    return layouts_hold && (is_builtin(callable) || Py_IS_TYPE(callable, &PyMethodDescr_Type));
}

PyMethodDef *definition_of(PyObject *callable)
{
    return is_builtin(callable) ? ((struct builtin *)callable)->definition
                                : ((struct descriptor *)callable)->definition;
}

PyObject *bound_self(PyObject *callable)
{
    return is_builtin(callable) ? ((struct builtin *)callable)->self : NULL;
}

/* The class that defines a bound method. Its instance may be of any subclass. */
static PyObject *defining_class(PyObject *self, PyMethodDef *definition)
{
    PyTypeObject *type = Py_TYPE(self);
    for (; type; type = PyType_GetSlot(type, Py_tp_base))
        for (PyMethodDef *method = PyType_GetSlot(type, Py_tp_methods); method && method->ml_name;
             method++)
            if (method == definition)
                return (PyObject *)type;
    return NULL;
}

/* What goes before the dot: `list` for list.append, `time` for time.sleep. */
static PyObject *owner_name(PyObject *callable, PyMethodDef *definition)
{
    if (!is_builtin(callable))
        return text_of(((struct descriptor *)callable)->type, "__name__");
    PyObject *self = bound_self(callable);
    PyObject *class = self ? defining_class(self, definition) : NULL;
    if (class || (self && PyType_Check(self)))
        return text_of(class ? class : self, "__name__");
    return text_of(callable, "__module__");
}

LP_COLD static struct function *describe_c_function(PyObject *callable, PyMethodDef *definition,
                                                    const struct lp_session *session)
{
    struct function function = {.key = definition, .c_name = definition->ml_name};
    if (bound_self(callable) != own_module) {
        char name[512];
        PyObject *owner = owner_name(callable, definition),
                 *module = text_of(callable, "__module__");
        bool is_plain = !owner || strcmp(chars(owner), "builtins") == 0;
        snprintf(name, sizeof name, "%s%s%s", is_plain ? "" : chars(owner), is_plain ? "" : ".",
                 definition->ml_name);
        /* A switch returns in another greenlet than the one that called it. */
        bool switches = strcmp(name, "greenlet.switch") == 0 || strcmp(name, "greenlet.throw") == 0;
        if (!switches && lp_is_included(chars(module), name, true))
            lp_define(&function.calls, "python_c", name, "", 0, chars(module));
        function.handoff = find_handoff("", name);
        function.is_followed = is_followed("", name);
        Py_XDECREF(owner);
        Py_XDECREF(module);
    }
    return remember(&function, session);
}

struct function *c_function(PyObject *callable)
{
    PyMethodDef *definition = definition_of(callable);
    struct function *known = slot_for(definition);
    const struct lp_session *session = lp_session();
    if (lp_likely(known->session == session && known->c_name == definition->ml_name))
        return known;
    return describe_c_function(callable, definition, session);
}

static bool check_layouts(void)
{
    static PyMethodDef definition = {"probe", (PyCFunction)PyObject_GetAttr, METH_O, NULL};
    PyObject *builtin = PyCFunction_NewEx(&definition, Py_None, NULL);
    PyObject *descriptor = PyDescr_NewMethod(&PyList_Type, &definition);
    bool hold = builtin && descriptor && definition_of(builtin) == &definition &&
                bound_self(builtin) == Py_None && definition_of(descriptor) == &definition &&
                ((struct descriptor *)descriptor)->type == (PyObject *)&PyList_Type;
    Py_XDECREF(builtin);
    Py_XDECREF(descriptor);
    return hold;
}

static bool can_follow_weak_references(void)
{
    PyObject *reference = PyWeakref_NewRef((PyObject *)&PyList_Type, NULL);
    bool can =
        reference && ((struct weak_reference *)reference)->target == (PyObject *)&PyList_Type;
    Py_XDECREF(reference);
    return can;
}

/* The type of a method that is told its defining class. The stable ABI does not name it. */
static PyTypeObject *find_builtin_method_type(void)
{
    static PyMethodDef definition = {"probe", (PyCFunction)PyObject_GetAttr,
                                     METH_METHOD | METH_FASTCALL | METH_KEYWORDS, NULL};
    PyObject *method = PyCMethod_New(&definition, Py_None, NULL, &PyList_Type);
    PyTypeObject *type = method ? Py_TYPE(method) : NULL;
    Py_XDECREF(method);
    return type;
}

bool set_up_functions(PyObject *module, PyObject *library_folder)
{
    own_module = module;
    for (size_t i = 0; i < seen.capacity; i++)
        ((struct function *)seen.slots)[i].calls.throttled = false;
    library_prefix = Py_NewRef(library_folder);
    builtin_method_type = find_builtin_method_type();
    layouts_hold = builtin_method_type && check_layouts();
    if (!layouts_hold)
        lp_info("problem", "c_calls", strlen("c_calls"));
    bool ok = can_follow_weak_references() && (seen.slots || make_room_in(&seen, shape));
    PyErr_Clear();
    return ok;
}
