/* The extension: bind kernels to arrays, and run programs without the GIL.

   It checks types. Shapes are checked where calls are made, in _calls.py. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "call.h"

/* After this long a program lets Python handle its signals. The calls' guesses of their
   time only decide when to read the clock, as a slow processor belies them. */
static const double SECONDS_BETWEEN_SIGNALS = 0.02, NANOSECONDS_BETWEEN_CLOCKS = 2e5;

extern const Entry baseline_float[], baseline_double[];
extern const Entry avx2_float[], avx2_double[], avx512_float[], avx512_double[];

static const struct {
    const char *name;
    const Entry *tables[2];
} SETS[] = {
    {"baseline", {baseline_float, baseline_double}},
#ifdef HAS_WIDE
    {"avx2", {avx2_float, avx2_double}},
    {"avx512", {avx512_float, avx512_double}},
#endif
};

/* How many of the sets this processor runs. */
static int n_usable(void)
{
#if defined(HAS_WIDE) && !defined(EMULATE_WIDE)
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma"))
        return 1;
    if (!__builtin_cpu_supports("avx512f") || !__builtin_cpu_supports("avx512dq"))
        return 2;
#endif
    return sizeof SETS / sizeof *SETS;
}

static PyObject *instruction_sets(PyObject *module, PyObject *unused)
{
    PyObject *names = PyTuple_New(n_usable());
    for (int i = 0; names && i < n_usable(); i++) {
        PyObject *name = PyUnicode_FromString(SETS[i].name);
        if (name)
            PyTuple_SET_ITEM(names, i, name);
        else
            Py_CLEAR(names);
    }
    return names;
}

static const Entry *find(const char *set, int is_double, const char *name)
{
    for (int i = 0; i < n_usable(); i++)
        for (const Entry *entry = SETS[i].tables[is_double]; entry->name; entry++)
            if (!strcmp(SETS[i].name, set) && !strcmp(entry->name, name))
                return entry;
    PyErr_Format(PyExc_ValueError, "There is no kernel %s for %s.", name, set);
    return NULL;
}

static int describe(PyObject *array, char type, Operand *operand)
{
    Py_buffer view;
    if (PyObject_GetBuffer(array, &view, PyBUF_RECORDS_RO))
        return -1;
    /* A prefix may name this machine's own byte order, as in arrays read from a file. */
    const char *format = view.format;
    char letter = format[format[0] && strchr(PY_LITTLE_ENDIAN ? "@=<" : "@=>", format[0])];
    int fits = view.ndim <= MAX_AXES && (uintptr_t)view.buf % view.itemsize == 0
               && (type == 'i' ? strchr("ilq", letter) && view.itemsize == sizeof(count)
                               : letter == type);
    *operand = (Operand){.data = view.buf, .size = view.len / view.itemsize};
    for (int axis = 0; fits && axis < view.ndim; axis++) {
        operand->shape[axis] = view.shape[axis];
        operand->strides[axis] = view.strides[axis] / view.itemsize;
    }
    PyBuffer_Release(&view);
    if (!fits)
        PyErr_SetString(PyExc_TypeError, "An array does not have the kernel's type.");
    return fits - 1;
}

static PyObject *bind(PyObject *module, PyObject *arguments)
{
    const char *set, *name;
    int is_double;
    PyObject *arrays, *numbers;
    Call call = {0};
    double *n = call.numbers;
    if (!PyArg_ParseTuple(arguments, "spsO!O!d", &set, &is_double, &name, &PyTuple_Type,
                          &arrays, &PyTuple_Type, &numbers, &call.nanoseconds)
        || !PyArg_ParseTuple(numbers, "|ddddd", n, n + 1, n + 2, n + 3, n + 4))
        return NULL;
    const Entry *entry = find(set, is_double, name);
    if (!entry)
        return NULL;
    if (PyTuple_GET_SIZE(arrays) != (Py_ssize_t)strlen(entry->types))
        return PyErr_Format(PyExc_TypeError, "%s takes arrays %s.", name, entry->types);
    call.kernel = entry->kernel, call.divides = entry->divides;
    for (int i = 0; entry->types[i]; i++) {
        PyObject *array = PyTuple_GET_ITEM(arrays, i);
        char type = entry->types[i] == 'r' ? "fd"[is_double] : entry->types[i];
        if (array != Py_None && describe(array, type, &call.operands[i]))
            return NULL;
    }
    return PyBytes_FromStringAndSize((const char *)&call, sizeof call);
}

static PyObject *run(PyObject *module, PyObject *arguments)
{
    const char *code;
    Py_ssize_t length, n_passes;
    int n_threads;
    if (!PyArg_ParseTuple(arguments, "y#ni", &code, &length, &n_passes, &n_threads))
        return NULL;
    const Call *calls = (const Call *)code;
    count n_calls = length / sizeof(Call), done = 0, total = n_calls * n_passes;
    while (done < total) {
        Py_BEGIN_ALLOW_THREADS
        unsigned mode = flush_denormals();
        const double end = seconds() + SECONDS_BETWEEN_SIGNALS;
        do {
            for (double spent = 0; done < total && spent < NANOSECONDS_BETWEEN_CLOCKS; done++) {
                const Call *call = &calls[done % n_calls];
                run_call(call, done / n_calls, n_threads);
                spent += call->nanoseconds + 20;
            }
        } while (done < total && seconds() < end);
        restore_denormals(mode);
        Py_END_ALLOW_THREADS
        if (PyErr_CheckSignals())
            return NULL;
    }
    Py_RETURN_NONE;
}

static PyMethodDef METHODS[] = {
    {"instruction_sets", instruction_sets, METH_NOARGS,
     "Return the sets that this processor runs, the widest last."},
    {"bind", bind, METH_VARARGS,
     "bind(set, is_double, kernel, arrays, numbers, nanoseconds) returns a call as "
     "bytes. The arrays must outlive it."},
    {"run", run, METH_VARARGS,
     "run(calls, n_passes, n_threads) runs the calls in order, once in each pass."},
    {NULL},
};

static PyModuleDef MODULE = {PyModuleDef_HEAD_INIT, "_native", NULL, -1, METHODS};

PyMODINIT_FUNC PyInit__native(void)
{
    prepare_threads();
    PyObject *module = PyModule_Create(&MODULE);
    if (module && PyModule_AddObject(module, "SOURCE_DIGEST",
                                     PyLong_FromUnsignedLong(SOURCE_DIGEST)))
        Py_CLEAR(module);
#ifdef Py_GIL_DISABLED
    /* The only shared state is that of the workers, which is atomic. */
    if (module)
        PyUnstable_Module_SetGIL(module, Py_MOD_GIL_NOT_USED);
#endif
    return module;
}
