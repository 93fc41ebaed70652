"""explore runs the user's own function beside the baseline."""

import importlib
import math
import sys
import warnings

import numpy as np
import pytest
from support import COSTS, ROOT, as_written, loaded

import poseidon_lab as lab
from poseidon_lab.frontends.python import library
from poseidon_lab.ir.kernel import Kernel

SCALE = 2.0


def remarks_on_the_original(study):
    return list(study.remarks.query("kind == 'original'").message)


def quietly(kernel, inputs, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("error", lab.LabWarning)
        study = as_written(kernel, inputs, **options)
    assert remarks_on_the_original(study) == []
    return study


def read_as(reading, original):
    """A kernel that was misread."""
    made = lab.kernel(reading)
    return Kernel("kernel", made.definition, python=original)


@pytest.mark.parametrize(
    "original",
    [
        lambda x, y: math.exp(x) * y * (1 + 1e-11),
        lambda x, y: np.exp(x) * y + (x > 1.9),
        lambda x, y: math.exp(x) * y if x != 2 else 0.0,
        lambda x, y: math.exp(x) * y if x != y else 0.0,
        lambda x, y: math.exp(x) * y if x > 0.5 else math.nan,
    ],
    ids=["slightly", "on columns", "at an end", "at equal arguments", "NaN"],
)
def test_a_difference_is_refused_with_the_point_and_both_values(original):
    kernel = read_as(lambda x, y: math.exp(x) * y, original)
    with pytest.raises(
        lab.LabError, match=r"At x=\S+, y=\S+, the original gives result = \S+, and the lab's"
    ):
        as_written(kernel, {"x": (0, 2), "y": (1, 2)})


def test_a_wrong_table_entry_is_caught(monkeypatch):
    monkeypatch.setitem(library._TABLE["math"], "expm1", "exp")
    with pytest.raises(lab.LabError, match="rounding cannot explain"):
        as_written(lambda x: math.expm1(x) + 1, {"x": (0, 1)})


def test_a_difference_in_a_buffer_names_its_element():
    def reading(x, out):
        out[0], out[1] = x, x * x

    def original(x, out):
        out[0], out[1] = x, x + x

    with pytest.raises(lab.LabError, match=r"out\[1\] = "):
        as_written(read_as(reading, original), {"x": (0, 1), "out": lab.output(2)})


def test_a_file_that_was_edited_after_its_import_is_refused(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "edited.py").write_text("def kernel(x):\n    return x * 3.0 + 1\n")
    module = importlib.import_module("edited")
    del sys.modules["edited"]
    (tmp_path / "edited.py").write_text("def kernel(x):\n    return x * 4.0 + 1\n")
    with pytest.raises(lab.LabError, match="import it again"):
        as_written(module.kernel, {"x": (0, 1)})


def cancels(x):
    return (np.exp(x) - 1 - np.sin(x)) / (x * x)


def hypot_against_its_formula(x, y):
    return math.hypot(x, y) - math.sqrt(x * x + y * y) + math.lgamma(x + 1)


def branches_on_the_last_bit(x):
    return np.where(np.exp(np.log(x)) < x * (1 + 2e-16), x, -x)


def raises_in_python(x):
    return 1 / math.floor(x) if x < 2 else math.log(x)


def chaotic(x):
    for _ in range(80):
        x = 3.9 * np.sin(x) * (1 - np.tanh(x))
    return x


def narrow(x: np.float32, y: np.float32):
    return np.exp(x) - np.exp(y) * np.float32(0.999)


def product(a, b):
    return a @ b


@pytest.mark.parametrize(
    ("kernel", "inputs"),
    [
        (cancels, {"x": lab.log_uniform(1e-12, 1)}),
        (hypot_against_its_formula, {"x": (0, 2), "y": (0, 2)}),
        (branches_on_the_last_bit, {"x": (0.1, 9)}),
        (raises_in_python, {"x": (0, 3)}),
        (chaotic, {"x": (0.1, 1)}),
        (narrow, {"x": (0, 1), "y": (0, 1)}),
        (lambda x, y: np.hypot(x, y) ** 2 / y, {"x": lab.all_floats(), "y": lab.all_floats()}),
        (product, dict.fromkeys("ab", lab.uniform(-1, 1, shape=(24, 24)))),
    ],
    ids=lambda own: getattr(own, "__name__", ""),
)
def test_rounding_alone_is_never_refused(kernel, inputs):
    quietly(kernel, inputs)


def test_the_function_gets_copies():
    def kernel(x):
        x *= 2
        return x + 1

    data = np.linspace(1, 2, 100)
    study = quietly(kernel, {"x": data})
    np.testing.assert_array_equal(data, np.linspace(1, 2, 100))
    assert study.baseline.compare().to_frame()["x"].max() <= 2


def alias_updated_in_place(x):
    y = x
    y *= 2
    return x + y


def masks_added(x):
    return x * ((x > 0) + (x > 1))


@pytest.mark.parametrize("kernel", [alias_updated_in_place, masks_added])
def test_the_meaning_on_columns_wins(kernel, tmp_path):
    data = np.linspace(1.5, 2, 100)
    study = as_written(kernel, {"x": data})
    np.testing.assert_array_equal(study.baseline.jit()(data), kernel(data.copy()))
    with pytest.warns(lab.LabWarning, match="annotate its arguments as float"):
        study = as_written(kernel, {"x": (1.5, 2)})
    study.save(tmp_path / "saved.study")
    reopened = lab.read_study(tmp_path / "saved.study")
    np.testing.assert_array_equal(reopened.baseline.jit()(data), kernel(data.copy()))


def test_an_annotation_keeps_the_meaning_for_numbers():
    def kernel(x: float):
        y = x
        y *= 2
        return x + y

    assert quietly(kernel, {"x": (1, 2)}).baseline.jit()(1.0) == kernel(1.0) == 3


def test_a_constant_that_changed_since_gives_a_warning(monkeypatch):
    kernel = lab.kernel(lambda x: math.sin(x) * SCALE)
    monkeypatch.setitem(globals(), "SCALE", 3.0)
    with pytest.warns(lab.LabWarning, match="has changed since"):
        assert as_written(kernel, {"x": (0, 1)}).baseline.jit()(1.0) == math.sin(1) * 2


def test_arguments_that_are_returned_in_another_order_give_a_warning():
    def kernel(x, first, second):
        first[0], second[0] = x, -x
        return second, first

    with pytest.warns(
        lab.LabWarning, match=r"\(second, first\), but jit\(\) gives them as \(first, second\)"
    ):
        as_written(kernel, {"x": (0, 1), "first": lab.output(1), "second": lab.output(1)})


@pytest.mark.parametrize("why", ["raised", "too long"])
def test_an_original_that_cannot_run_leaves_a_remark(why):
    def original(x):
        while why == "too long":
            x = float(x)
        raise RuntimeError("no licence")

    tracer = sys.gettrace()
    study = as_written(read_as(lambda x: x * x + 1, original), {"x": (0, 1)})
    assert why in remarks_on_the_original(study)[0] and sys.gettrace() is tracer


NATIVE = {
    "scalars": ("double kernel(double x, float y, int n, _Bool b) { return b ? x * n : x + y; }", {}),
    "arrays": (
        "void kernel(const float *v, const short *k, double *out) { out[1] = v[k[0]] * v[2]; }",
        {"v": lab.uniform(0, 1, shape=3), "k": lab.uniform(0, 2, shape=1), "out": lab.output(2)},
    ),
    "structs": (
        "typedef struct { double a, b, c; } T; typedef struct { float a, b; } P;\n"
        "T kernel(T t, P p) { T r = {t.a * p.a, t.b + p.b, t.c}; return r; }",
        {},
    ),
    "pairs": (
        "typedef struct { double a, b; } P; P kernel(P p) { P r = {p.a * p.b, p.a - 1}; return r; }",
        {},
    ),
    "globals": (
        "#include <stdio.h>\nextern double scale; double coef[2] = {1, 2}; void elsewhere(void);\n"
        "void set(int i, double v) { coef[i] = v; elsewhere(); }\n"
        'double kernel(double x) { printf("%g", x); return scale * (coef[0] + x * coef[1]); }',
        {},
    ),
}


@pytest.mark.parametrize("kind", NATIVE)
def test_c_runs_natively(kind, tmp_path, capfd):
    source, inputs = NATIVE[kind]
    kernel = loaded(tmp_path, source, name="kernel")
    quietly(kernel, {p.name: (0, 1) for p in kernel.body.params if not p.written} | inputs)
    assert capfd.readouterr().out == ""


def test_a_misread_c_kernel_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("poseidon_lab.frontends.llvm.functions._ALIASES", {"fadd": "sub", "fmul": "mul"})
    kernel = loaded(tmp_path, "double kernel(double x, double y) { return (x + y) * y; }")
    with pytest.raises(lab.LabError, match="rounding cannot explain"):
        as_written(kernel, {"x": (1, 2), "y": (1, 2)})


def test_fast_math_and_cpp_are_not_refused():
    quietly(lab.load(ROOT / "data" / "eigen3.cpp", flags="-O3 -ffast-math"), {"m": (-1, 1)})


def test_a_crash_in_native_code_leaves_a_remark(tmp_path):
    source = "double kernel(double x) { return x * x + 1; }"
    kernel = loaded(tmp_path, source)
    driver = kernel.imported.driver
    crashing = driver.text.replace("(ptr %slots) {", "(ptr %slots) {\nstore volatile i8 0, ptr null")
    object.__setattr__(driver, "text", crashing)
    assert "crashed" in remarks_on_the_original(as_written(kernel, {"x": (0, 1)}))[0]


def test_a_tie_in_a_loop_hides_no_misreading():
    def counted(factor, step):
        def kernel(x):
            t, total = 0.0, 0.0
            while t < 10 * step:
                total += math.sin(x) * factor
                t += step
            return total

        return kernel

    for step, factor in [(1.0, 2.001), (0.1, 7.0)]:
        quietly(counted(2.0, step), {"x": (1, 2)})
        with pytest.raises(lab.LabError, match="rounding cannot explain"):
            as_written(read_as(counted(factor, step), counted(2.0, step)), {"x": (1, 2)})


def test_another_number_of_results_is_refused():
    with pytest.raises(lab.LabError, match="other results than the lab read"):
        as_written(read_as(lambda x: (x * x, x + 1), lambda x: math.sin(x)), {"x": (1, 2)})


def test_unsigned_bytes_are_read_as_in_c(tmp_path):
    source = (
        "double kernel(unsigned char *o, unsigned char c, double x) {"
        " o[1] = o[0] + 1; return (o[0] < 128 ? x : -x) + (c < 128 ? 0.5 : x * x); }"
    )
    kernel = loaded(tmp_path, source)
    inputs = {"o": lab.inout(lab.uniform(0, 255, shape=3)), "c": (0, 255), "x": (1, 2)}
    assert quietly(kernel, inputs).baseline.jit()([215, 0, 0], 200, 2.0)[0] == 2
    with pytest.raises(lab.LabError, match="integer of 8 bits"):
        as_written(kernel, inputs | {"c": (0, 1000)})


def test_a_suite_checks_the_functions_that_its_workers_never_see():
    kernels = {
        "misread": read_as(lambda x: x * 3 + 1, lambda x: x * 4 + 1),
        "columns": alias_updated_in_place,
    }
    options = {"cost_model": COSTS, "enable_rewrites": False, "enable_pt": False, "progress": False}
    table = lab.explore_all(kernels, {"x": (1, 2)}, jobs=2, **options).set_index("kernel")
    assert "rounding cannot explain" in table.message["misread"]
    assert "read as for arrays" in table.message["columns"]
    assert lab.read_study(table.study["columns"]).baseline.jit()(1.0) == 4
