/* Lets Python call the C library. All that depends on the kernel is in kernel.h. */

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <math.h>
#include <stdint.h>

#include "kernel.h"

#define NPY_NO_DEPRECATED_API NPY_1_22_API_VERSION
#include <numpy/arrayobject.h>

/* The operands are the kernel's parameters and then its results. */
#define OPERAND_COUNT (PARAM_COUNT + RESULT_COUNT)

typedef struct {
    int type;
    int rank;
    /* The kernel writes this array, and the array is the caller's. */
    int is_updated;
    int is_written;
} Operand;

/* Here and below, a spare entry keeps an array from being empty. */
static const Operand operands[OPERAND_COUNT + 1] = {OPERANDS};

static PyObject *unsupported_call;

static void raise_stop(int status) {
    if (status == KERNEL(NO_MEMORY)) {
        PyErr_NoMemory();
        return;
    }
    PyErr_Format(unsupported_call, "%s cannot serve this call: the kernel stopped: %s.", FUNCTION_NAME,
                 KERNEL(message)(status));
}

static void raise_not_finite(void) {
    PyErr_Format(unsupported_call,
                 "%s cannot serve this call: a result is not finite, where Python may raise an exception.",
                 FUNCTION_NAME);
}

/* One call of the library, with the objects that own its memory. */
typedef struct {
    int axes;
    npy_intp shape[NPY_MAXDIMS];
    void *data[OPERAND_COUNT + 1];
    int64_t steps[OPERAND_COUNT + 1];
    int64_t extents[EXTENT_COUNT + 1];
    int extent_count;
    union {
        double real;
        int64_t integer;
    } numbers[OPERAND_COUNT + 1];
    PyArrayObject *arrays[OPERAND_COUNT + 1];
    PyObject *backups[OPERAND_COUNT + 1];
} Call;

/* Take a parameter's value, which is one for all points, or has the call's shape in front of its own axes. */
static int take_param(Call *call, int index, PyObject *value, int needs_backup) {
    const Operand *operand = &operands[index];
    call->data[index] = &call->numbers[index];
    if (operand->rank == 0 && operand->type == NPY_FLOAT64 && PyFloat_Check(value)) {
        call->numbers[index].real = PyFloat_AS_DOUBLE(value);
        return 0;
    }
    if (operand->rank == 0 && operand->type == NPY_INT64 && PyLong_Check(value)) {
        call->numbers[index].integer = PyLong_AsLongLong(value);
        return PyErr_Occurred() ? -1 : 0;
    }

    int flags = operand->is_written ? NPY_ARRAY_INOUT_ARRAY2 : NPY_ARRAY_IN_ARRAY;
    PyArrayObject *array = (PyArrayObject *)PyArray_FROM_OTF(value, operand->type, flags | NPY_ARRAY_FORCECAST);
    if (!array) return -1;
    call->arrays[index] = array;
    call->data[index] = PyArray_DATA(array);

    int point_axes = PyArray_NDIM(array) - operand->rank;
    int has_points = point_axes == call->axes && PyArray_CompareLists(PyArray_DIMS(array), call->shape, call->axes);
    if (!has_points && (point_axes != 0 || operand->is_written)) {
        PyErr_Format(PyExc_ValueError, "Operand %d does not have the shape of the points.", index);
        return -1;
    }
    int64_t bytes = PyArray_ITEMSIZE(array);
    for (int axis = point_axes; axis < PyArray_NDIM(array); axis++) {
        call->extents[call->extent_count++] = PyArray_DIM(array, axis);
        bytes *= PyArray_DIM(array, axis);
    }
    call->steps[index] = point_axes ? bytes : 0;

    /* A copy is written back only after a success, so it needs no backup. */
    int is_copy = PyArray_CHKFLAGS(array, NPY_ARRAY_WRITEBACKIFCOPY);
    if (needs_backup && operand->is_updated && !is_copy) {
        call->backups[index] = PyArray_NewCopy(array, NPY_CORDER);
        if (!call->backups[index]) return -1;
    }
    return 0;
}

/* Make room for a result. That of a call without axes becomes a Python float if it can. */
static int make_result(Call *call, int index) {
    if (call->axes == 0 && operands[index].type == NPY_FLOAT64) {
        call->data[index] = &call->numbers[index];
        return 0;
    }
    PyArrayObject *array = (PyArrayObject *)PyArray_SimpleNew(call->axes, call->shape, operands[index].type);
    if (!array) return -1;
    call->arrays[index] = array;
    call->data[index] = PyArray_DATA(array);
    call->steps[index] = PyArray_ITEMSIZE(array);
    return 0;
}

/* Raise unless the results at these positions are finite at the first point. */
static int require_finite(const Call *call, PyObject *positions) {
    for (Py_ssize_t at = 0; at < PyTuple_GET_SIZE(positions); at++) {
        long position = PyLong_AsLong(PyTuple_GET_ITEM(positions, at));
        if (position < 0 || position >= RESULT_COUNT) {
            PyErr_SetString(PyExc_ValueError, "The kernel has no such result.");
            return -1;
        }
        int type = operands[PARAM_COUNT + position].type;
        const void *number = call->data[PARAM_COUNT + position];
        if ((type == NPY_FLOAT64 && !isfinite(*(const double *)number)) ||
            (type == NPY_FLOAT32 && !isfinite(*(const float *)number))) {
            raise_not_finite();
            return -1;
        }
    }
    return 0;
}

static PyObject *results_of(const Call *call) {
    PyObject *results = PyTuple_New(RESULT_COUNT);
    for (int index = PARAM_COUNT; results && index < OPERAND_COUNT; index++) {
        PyArrayObject *array = call->arrays[index];
        Py_XINCREF(array);
        PyObject *result = array ? PyArray_Return(array) : PyFloat_FromDouble(call->numbers[index].real);
        if (result) {
            PyTuple_SET_ITEM(results, index - PARAM_COUNT, result);
        } else {
            Py_CLEAR(results);
        }
    }
    return results;
}

/* Let go of the call's arrays. With results, the caller's arrays get what was written. Without, they are restored. */
static PyObject *finish(Call *call, PyObject *results) {
    for (int index = 0; index < OPERAND_COUNT; index++) {
        PyArrayObject *array = call->arrays[index];
        PyArrayObject *backup = (PyArrayObject *)call->backups[index];
        if (!array) continue;
        if (!results) {
            if (backup) memcpy(PyArray_DATA(array), PyArray_DATA(backup), PyArray_NBYTES(array));
            if (operands[index].is_written) PyArray_DiscardWritebackIfCopy(array);
        } else if (operands[index].is_written && PyArray_ResolveWritebackIfCopy(array) < 0) {
            Py_CLEAR(results);
        }
        Py_XDECREF(backup);
        Py_DECREF(array);
    }
    return results;
}

static PyObject *run(PyObject *module, PyObject *const *args, Py_ssize_t arg_count) {
    if (arg_count != 2 + PARAM_COUNT || !PyTuple_Check(args[0]) || !PyTuple_Check(args[1]) ||
        PyTuple_GET_SIZE(args[0]) > NPY_MAXDIMS) {
        return PyErr_Format(PyExc_TypeError, "run takes a shape, a tuple of positions and %d operands.", PARAM_COUNT);
    }
    PyObject *must_be_finite = args[1];
    Call call = {0};
    call.axes = (int)PyTuple_GET_SIZE(args[0]);
    for (int axis = 0; axis < call.axes; axis++) {
        call.shape[axis] = PyLong_AsSsize_t(PyTuple_GET_ITEM(args[0], axis));
        if (PyErr_Occurred()) return NULL;
    }
    int needs_backup = MAY_STOP_AFTER_A_WRITE || PyTuple_GET_SIZE(must_be_finite) > 0;
    for (int index = 0; index < OPERAND_COUNT; index++) {
        int failed = index < PARAM_COUNT ? take_param(&call, index, args[2 + index], needs_backup)
                                         : make_result(&call, index);
        if (failed) return finish(&call, NULL);
    }

    npy_intp count = PyArray_MultiplyList(call.shape, call.axes);
    if (count == 0) return finish(&call, results_of(&call));
    int status;
    Py_BEGIN_ALLOW_THREADS
    status = KERNEL(strided)(count, call.data, call.steps, call.extents);
    Py_END_ALLOW_THREADS
    if (status) raise_stop(status);
    if (status || require_finite(&call, must_be_finite) < 0) return finish(&call, NULL);
    return finish(&call, results_of(&call));
}

static PyObject *set_threads(PyObject *module, PyObject *args) {
    int count;
    if (!PyArg_ParseTuple(args, "i:set_threads", &count)) return NULL;
    if (count < 1) return PyErr_Format(PyExc_ValueError, "The number of threads must be 1 or more, not %d.", count);
    KERNEL(set_threads)(count);
    Py_RETURN_NONE;
}

static PyObject *threads(PyObject *module, PyObject *unused) {
    return PyLong_FromLong(KERNEL(threads)());
}

static PyObject *instruction_set(PyObject *module, PyObject *unused) {
    return PyUnicode_FromString(KERNEL(instruction_set)());
}

static PyObject *use_instruction_set(PyObject *module, PyObject *args) {
    const char *name;
    if (!PyArg_ParseTuple(args, "s:use_instruction_set", &name)) return NULL;
    if (KERNEL(use_instruction_set)(name)) {
        return PyErr_Format(PyExc_ValueError, "This CPU cannot run \"%s\". The names are avx512, avx2 and plain.", name);
    }
    Py_RETURN_NONE;
}

#ifdef UFUNC_TYPES
#include "ufunc.inc"
#endif

static PyMethodDef functions[] = {
    {"run", (PyCFunction)(void (*)(void))run, METH_FASTCALL,
     "run(shape, must_be_finite, /, *operands)\n--\n\nRun the kernel at points of this shape, and return its results."},
    {"set_threads", set_threads, METH_VARARGS,
     "set_threads(count, /)\n--\n\nLet a large call use up to so many threads. The results do not change."},
    {"threads", threads, METH_NOARGS, "threads()\n--\n\nReturn how many threads a large call may use."},
    {"instruction_set", instruction_set, METH_NOARGS,
     "instruction_set()\n--\n\nReturn which code runs: \"avx512\", \"avx2\" or \"plain\"."},
    {"use_instruction_set", use_instruction_set, METH_VARARGS,
     "use_instruction_set(name, /)\n--\n\nRun the code for another instruction set that this CPU has."},
#ifdef UFUNC_TYPES
    {"make_ufunc", make_ufunc, METH_VARARGS, "Make the ufunc, given its name, doc, keywords and adapter."},
    {"call_ufunc", (PyCFunction)(void (*)(void))call_ufunc, METH_FASTCALL | METH_KEYWORDS,
     "Call the ufunc without its adapter."},
#endif
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, MODULE_NAME "._binding", NULL, -1, functions};

static PyObject *new_error_class(void) {
    PyObject *bases = PyTuple_Pack(2, PyExc_TypeError, PyExc_ValueError);
    if (!bases) return NULL;
    PyObject *made = PyErr_NewExceptionWithDoc(MODULE_NAME ".UnsupportedCall",
                                               "The compiled code cannot serve a call.", bases, NULL);
    Py_DECREF(bases);
    return made;
}

PyMODINIT_FUNC PyInit__binding(void) {
    import_array();
#ifdef UFUNC_TYPES
    import_umath();
#endif
    unsupported_call = new_error_class();
    if (!unsupported_call) return NULL;
    PyObject *module = PyModule_Create(&definition);
    if (!module) return NULL;
    if (PyModule_AddObjectRef(module, "UnsupportedCall", unsupported_call) < 0 ||
        PyModule_AddStringConstant(module, "DIGEST", DIGEST) < 0 ||
        PyModule_AddStringConstant(module, "FUNCTION", FUNCTION_NAME) < 0) {
        Py_CLEAR(module);
    }
    return module;
}
