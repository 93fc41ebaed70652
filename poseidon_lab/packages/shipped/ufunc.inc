/* The kernel as a NumPy ufunc. binding.c includes this file. */

#include <fenv.h>
#include <numpy/ufuncobject.h>

#define UFUNC_ARG_COUNT (UFUNC_INPUT_COUNT + UFUNC_OUTPUT_COUNT)

/* Where an operand is among the ufunc's arguments, and its type there. An imaginary part has an offset. */
typedef struct {
    int argument;
    int offset;
    int type;
} Place;

static const Place places[OPERAND_COUNT] = {UFUNC_PLACES};
static char ufunc_types[UFUNC_ARG_COUNT] = {UFUNC_TYPES};
static const int item_sizes[UFUNC_ARG_COUNT] = {UFUNC_ITEM_SIZES};

static PyObject *ufunc;
static vectorcallfunc numpy_call;
/* A call that has one of these keywords, or inputs of other types than the loop's, goes to the adapter. */
static PyObject *adapted_keywords;
static PyObject *adapter;

/* Copy numbers from one type to another, by NumPy's own casts. The GIL must be held. */
static int convert(npy_intp count, int to_type, void *to, npy_intp to_step, int from_type, void *from,
                   npy_intp from_step) {
    PyObject *target = PyArray_New(&PyArray_Type, 1, &count, to_type, &to_step, to, 0, NPY_ARRAY_WRITEABLE, NULL);
    PyObject *source = PyArray_New(&PyArray_Type, 1, &count, from_type, &from_step, from, 0, 0, NULL);
    int status = target && source ? PyArray_CopyInto((PyArrayObject *)target, (PyArrayObject *)source) : -1;
    Py_XDECREF(target);
    Py_XDECREF(source);
    return status;
}

/* Run the points from `first` on. Return 0, or -1 once an exception is set. The GIL need not be held. */
static int run_points(char **args, const npy_intp *arg_steps, npy_intp first, npy_intp count) {
    char *theirs[OPERAND_COUNT];
    void *data[OPERAND_COUNT];
    int64_t steps[OPERAND_COUNT];
    int converts = 0;
    for (int index = 0; index < OPERAND_COUNT; index++) {
        const Place *place = &places[index];
        steps[index] = arg_steps[place->argument];
        theirs[index] = args[place->argument] + place->offset + first * steps[index];
        data[index] = theirs[index];
        converts |= place->type != operands[index].type;
    }
    int status = converts ? 0 : KERNEL(strided)(count, data, steps, NULL);
    if (!converts && !status) return 0;

    PyGILState_STATE gil = PyGILState_Ensure();
    /* NumPy may go on to further points after a failure. */
    int failed = PyErr_Occurred() != NULL;
    PyArrayObject *converted[OPERAND_COUNT] = {NULL};
    for (int index = 0; converts && !failed && index < OPERAND_COUNT; index++) {
        const Place *place = &places[index];
        if (place->type == operands[index].type) continue;
        converted[index] = (PyArrayObject *)PyArray_SimpleNew(1, &count, operands[index].type);
        failed = !converted[index];
        if (failed) break;
        data[index] = PyArray_DATA(converted[index]);
        steps[index] = PyArray_ITEMSIZE(converted[index]);
        if (index < PARAM_COUNT) {
            failed = convert(count, operands[index].type, data[index], steps[index], place->type, theirs[index],
                             arg_steps[place->argument]);
        }
    }
    if (converts && !failed) {
        Py_BEGIN_ALLOW_THREADS
        status = KERNEL(strided)(count, data, steps, NULL);
        Py_END_ALLOW_THREADS
    }
    if (status && !failed) {
        raise_stop(status);
        failed = 1;
    }
    for (int index = 0; index < OPERAND_COUNT; index++) {
        const Place *place = &places[index];
        if (converted[index] && index >= PARAM_COUNT && !failed) {
            failed = convert(count, place->type, theirs[index], arg_steps[place->argument], operands[index].type,
                             data[index], steps[index]);
        }
        Py_XDECREF(converted[index]);
    }
    PyGILState_Release(gil);
    return failed ? -1 : 0;
}

/* Whether a point may read what another one writes, as in `reduce` and `accumulate`. */
static int points_depend(char **args, const npy_intp *steps, npy_intp count) {
    char *starts[UFUNC_ARG_COUNT];
    char *ends[UFUNC_ARG_COUNT];
    for (int index = 0; index < UFUNC_ARG_COUNT; index++) {
        npy_intp span = (count - 1) * steps[index];
        starts[index] = args[index] + (span < 0 ? span : 0);
        ends[index] = args[index] + (span > 0 ? span : 0) + item_sizes[index];
    }
    for (int output = UFUNC_INPUT_COUNT; output < UFUNC_ARG_COUNT; output++) {
        if (steps[output] == 0) return 1;
        for (int input = 0; input < UFUNC_INPUT_COUNT; input++) {
            int is_in_place = args[input] == args[output] && steps[input] == steps[output];
            if (!is_in_place && starts[input] < ends[output] && starts[output] < ends[input]) return 1;
        }
    }
    return 0;
}

static void loop(char **args, const npy_intp *dimensions, const npy_intp *steps, void *unused) {
    npy_intp count = dimensions[0];
    if (count == 0) return;
    int earlier_flags = fetestexcept(FE_ALL_EXCEPT);
    if (count > 1 && points_depend(args, steps, count)) {
        for (npy_intp point = 0; point < count; point++) {
            if (run_points(args, steps, point, 1) < 0) break;
        }
    } else {
        run_points(args, steps, 0, count);
    }
    /* Vector code also computes values that it discards, so its flags say nothing about the results. */
    int new_flags = fetestexcept(FE_DIVBYZERO | FE_INVALID | FE_OVERFLOW | FE_UNDERFLOW) & ~earlier_flags;
    if (new_flags) feclearexcept(new_flags);
}

static int is_nan_or_infinite(PyObject *value) {
    int is_float = PyFloat_Check(value) || PyArray_IsScalar(value, Float);
    return is_float && !isfinite(PyFloat_AsDouble(value));
}

/* Whether a call on single finite numbers has a result that is not finite. */
static int leaves_finite_numbers(PyObject *const *args, PyObject *result) {
    for (int index = 0; index < UFUNC_INPUT_COUNT; index++) {
        if (!PyArray_IsAnyScalar(args[index]) || is_nan_or_infinite(args[index])) return 0;
    }
    if (!PyTuple_Check(result)) return is_nan_or_infinite(result);
    for (Py_ssize_t index = 0; index < PyTuple_GET_SIZE(result); index++) {
        if (is_nan_or_infinite(PyTuple_GET_ITEM(result, index))) return 1;
    }
    return 0;
}

static PyObject *checked_call(PyObject *const *args, size_t flagged_count, PyObject *keywords) {
    PyObject *result = numpy_call(ufunc, args, flagged_count, keywords);
    if (PYTHON_MAY_RAISE && result && leaves_finite_numbers(args, result)) {
        Py_CLEAR(result);
        raise_not_finite();
    }
    return result;
}

static int needs_adapter(PyObject *const *args, Py_ssize_t arg_count, PyObject *keywords) {
    if (arg_count < UFUNC_INPUT_COUNT) return 1;
    for (int index = 0; index < UFUNC_INPUT_COUNT; index++) {
        PyObject *value = args[index];
        int type = PyFloat_Check(value) ? NPY_FLOAT64 : NPY_NOTYPE;
        if (PyArray_CheckExact(value)) type = PyArray_TYPE((PyArrayObject *)value);
        if (type != ufunc_types[index]) return 1;
    }
    for (Py_ssize_t index = 0; keywords && index < PyTuple_GET_SIZE(keywords); index++) {
        if (PySet_Contains(adapted_keywords, PyTuple_GET_ITEM(keywords, index))) return 1;
    }
    return 0;
}

/* A ufunc takes its inputs only by position. This takes the place of its call, to add names and defaults. */
static PyObject *adapting_call(PyObject *self, PyObject *const *args, size_t flagged_count, PyObject *keywords) {
    if (needs_adapter(args, PyVectorcall_NARGS(flagged_count), keywords)) {
        return PyObject_Vectorcall(adapter, args, flagged_count, keywords);
    }
    return checked_call(args, flagged_count, keywords);
}

static PyObject *call_ufunc(PyObject *module, PyObject *const *args, Py_ssize_t arg_count, PyObject *keywords) {
    if (!ufunc) return PyErr_Format(PyExc_RuntimeError, "The ufunc has not been made.");
    return checked_call(args, (size_t)arg_count, keywords);
}

static PyObject *make_ufunc(PyObject *module, PyObject *args) {
    static PyUFuncGenericFunction loops[] = {loop};
    static void *loop_data[] = {NULL};
    const char *name;
    const char *doc;
    PyObject *keywords;
    PyObject *adapt;
    if (!PyArg_ParseTuple(args, "ssO!O", &name, &doc, &PyFrozenSet_Type, &keywords, &adapt)) return NULL;
    PyObject *made = PyUFunc_FromFuncAndData(loops, loop_data, ufunc_types, 1, UFUNC_INPUT_COUNT, UFUNC_OUTPUT_COUNT,
                                             PyUFunc_None, name, doc, 0);
    if (!made) return NULL;
    /* The ufunc points into the strings, so the arguments are kept for good. */
    Py_INCREF(args);
    adapted_keywords = keywords;
    adapter = adapt;
    ufunc = made;
    numpy_call = ((PyUFuncObject *)made)->vectorcall;
    ((PyUFuncObject *)made)->vectorcall = adapting_call;
    return Py_NewRef(made);
}
