"""Loops that run as SIMD code give the bits and the stops of scalar code."""

import ctypes
import mmap
import os
from dataclasses import replace

import numpy as np
import pytest
from generated_loops import C, Python, loop_source
from support import as_written, assert_same_bits, explore, loaded, seeds

import poseidon_lab as lab
from poseidon_lab.errors import LabError
from poseidon_lab.ir import cfg
from poseidon_lab.ir.builder import Builder
from poseidon_lab.ir.kernel import ArgumentType
from poseidon_lab.ir.types import F32, F64, I64
from poseidon_lab.ir.values import Const, Value
from poseidon_lab.targets.calling import CompiledKernel
from poseidon_lab.targets.cpu import program
from poseidon_lab.targets.cpu.program import CpuProgram
from poseidon_lab.targets.points import MAX_STEPS, Points
from poseidon_lab.targets.simd_loops.planning import simd_loops

FIRST_SEED, LAST_SEED = map(int, os.environ.get("POSEIDON_LAB_SEEDS", "0:12").split(":"))
SEEDS = range(FIRST_SEED, LAST_SEED)


def python_body(source, real=F64):
    types = {
        "n": ArgumentType(I64),
        "k": ArgumentType(I64),
        "a": ArgumentType(real),
        "picks": ArgumentType(I64, 1),
    }
    types |= dict.fromkeys("xyz", ArgumentType(real, 1))
    return lab.kernel(source).specialized(types).body


def outcome(compiled, arguments, steps):
    """Run one call, and return its results, or the message with which it stopped, and its arrays afterwards."""
    function = compiled.function
    arrays = {param.name: np.array([arguments[param.name]], param.type.dtype) for param in function.params}
    results = [np.zeros(1, type_.dtype) for type_ in function.results]
    message = ""
    try:
        compiled.launch(Points(1, arrays), results, steps)
    except LabError as stop:
        message = str(stop)
    return message, [*results, *arrays.values()]


def calls(seed):
    """Yield arguments and steps for calls that end well, that leave an array, and that run out of steps."""
    rng = np.random.default_rng(seed)
    for n in [0, 1, 3, 4, 9, 16, 33, 70, 101, 101, 101, 150, 150, 150]:
        arguments = {"n": n, "k": rng.choice([0, 1, 2, 3, 5, 40, -1, -3]), "a": 0.75}
        for name in "xyz":
            arguments[name] = rng.normal(size=rng.choice([8 * n + 50] * 8 + [n + 1, n // 2 + 1]))
        arguments["picks"] = rng.integers(0, n + 1, n + 5)
        if rng.random() < 0.15:
            arguments["picks"][n // 2] = 10**6
        yield arguments, rng.choice([MAX_STEPS] * 5 + [10 * n + 1, 40 * n + 1])


def assert_agrees_with_scalar_code(function, seed=0):
    scalar = CpuProgram(function, optimize=False)
    vectorised = CpuProgram(function, obeys_steps=True)
    vectorised.has_simd_loops = True
    for arguments, steps in calls(seed):
        expected_message, expected = outcome(scalar, arguments, steps)
        message, got = outcome(vectorised, arguments, steps)
        assert message == expected_message
        for one, other in zip(got, expected):
            assert_same_bits(one, other)


def with_a_simd_loop(make, seed):
    """Return the first generated function from this seed on that has a SIMD loop."""
    functions = (make(1000 * seed + attempt) for attempt in range(100))
    return next(function for function in functions if simd_loops(function, 256))


def with_guards(function):
    """Return the function with a guard on each product, whose rare arm computes something else."""
    builder = Builder.extending(function)

    def visit(instr):
        if instr.op != "mul" or not isinstance(instr.args[0], Value):
            builder.append(instr)
            return
        factor = instr.args[0]
        is_usual = builder.operation("le", builder.operation("fabs", factor), Const(2.5, factor.type))
        builder.guard(
            is_usual,
            lambda: [builder.operation("mul", *instr.args)],
            lambda: [builder.operation("atan", factor)],
        )
        merge = builder.blocks[builder.current].pop()
        builder.append(replace(merge, result=instr.value))

    builder.copy(function, visit)
    return builder.finish(function.name, function.results)


@pytest.mark.parametrize("seed", seeds(SEEDS[::2], quick=2))
def test_generated_loops_with_guards_agree_with_scalar_code(seed, monkeypatch):
    monkeypatch.setattr(program, "vector_bits", lambda: (256, 512)[seed % 4 // 2])
    real = F32 if seed % 3 == 2 else F64
    function = with_a_simd_loop(
        lambda number: with_guards(python_body(loop_source(number, Python()), real)), seed + 1
    )
    assert_agrees_with_scalar_code(function, seed)


@pytest.mark.parametrize("seed", seeds(SEEDS, quick=3))
def test_generated_python_loops_agree_with_scalar_code(seed, monkeypatch):
    monkeypatch.setattr(program, "vector_bits", lambda: (256, 512, 128)[seed % 3])
    real = F32 if seed % 4 == 3 else F64
    function = with_a_simd_loop(lambda number: python_body(loop_source(number, Python()), real), seed)
    assert_agrees_with_scalar_code(function, seed)


@pytest.mark.parametrize("seed", seeds(SEEDS[::4], quick=1))
def test_generated_c_loops_agree_with_scalar_code(seed, tmp_path):
    language = C("float" if seed % 8 else "double")

    def body(number):
        kernel = loaded(tmp_path, loop_source(number, language))
        return kernel.body if seed % 3 == 2 else kernel.with_plain_loops

    assert_agrees_with_scalar_code(with_a_simd_loop(body, seed), seed)


def python_loop(*lines):
    return python_body("def loop(n, k, a, x, y, z, picks):\n" + "".join(f"    {line}\n" for line in lines))


def depths_of_simd_loops(function):
    """Return how many loops lie round each SIMD loop."""
    bodies = cfg.loops(function).values()
    return [sum(header in body for body in bodies) - 1 for header in simd_loops(function, 256)]


EACH = "for i in range(n):"
ROW = ["    t = 0.0", "    for j in range(k):"]


@pytest.mark.parametrize(
    ("lines", "depths"),
    [
        ([EACH, "    y[i] += a * x[i]"], [0]),
        ([EACH, "    y[i] = y[i + 1] * a"], [0]),
        ([EACH, "    y[i + k] = y[i] * a"], [0]),
        ([EACH, "    y[i] = x[picks[i]] - x[(i + 1) % n]"], [0]),
        ([EACH, "    if x[i] > 0:", "        y[i] = math.sqrt(x[i])"], [0]),
        ([EACH, "    for j in range(k):", "        y[i * k + j] = x[j] * a"], [1]),
        ([EACH, *ROW, "        t += x[i * k + j]", "    y[i] = t"], [0]),
        ([EACH, "    t = x[i]", "    while t > 1:", "        t /= 2", "    y[i] = t"], [0]),
        ([EACH, "    y[i + 1] = y[i] * a"], []),
        ([EACH, "    y[picks[i]] += x[i]"], []),
        ([EACH, "    y[i] = math.exp(x[i])"], []),
        ([EACH, "    if x[i] > 3:", "        break", "    y[i] = a"], []),
    ],
)
def test_which_loops_run_as_simd_code(lines, depths):
    assert depths_of_simd_loops(python_loop(*lines)) == depths


def test_a_loop_longer_than_one_stretch_agrees_with_numpy():
    function = python_loop(EACH, "    y[i] = x[i - 1] * a + x[(i + k) % n] + i")
    x = np.random.default_rng(0).normal(size=150_001)
    arguments = {"n": len(x), "k": 70_000, "a": 0.75, "x": x, "y": np.zeros_like(x), "z": [0.0], "picks": [0]}
    _, arrays = outcome(CpuProgram(function), arguments, MAX_STEPS)
    assert_same_bits(arrays[4][0], np.roll(x, 1) * 0.75 + np.roll(x, -70_000) + np.arange(len(x)))


def at_the_end_of_memory(values):
    """Return a copy of the values that is followed by a page which nothing may read."""
    pages = np.frombuffer(mmap.mmap(-1, 2 * mmap.PAGESIZE), np.uint8)
    fence = ctypes.c_void_p(pages.ctypes.data + mmap.PAGESIZE)
    assert ctypes.CDLL(None).mprotect(fence, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    copy = pages[mmap.PAGESIZE - values.nbytes : mmap.PAGESIZE].view(values.dtype)
    copy[:] = values
    return copy


BINS = """
void bins(long n, const double *x, const double *w, double *y) {{
    double b[{length}] = {{0}};
    for (long i = 0; i < n; i++) b[i & 15] += x[i] * w[i & 15];
    y[0] = b[n - 1];
}}
"""


def test_an_index_that_goes_round_reads_nothing_beyond_an_argument(tmp_path):
    function = loaded(tmp_path, BINS.format(length=16)).with_plain_loops
    assert simd_loops(function, 256)
    x = np.arange(5.0)
    y = np.zeros(1)
    arrays = {"n": np.array([5]), "x": x[None], "w": at_the_end_of_memory(x + 1)[None], "y": y[None]}
    CpuProgram(function).launch(Points(1, arrays), [])
    assert y[0] == 20


def test_a_local_array_shorter_than_its_cycle_is_not_written_in_whole_vectors(tmp_path):
    function = loaded(tmp_path, BINS.format(length=5)).with_plain_loops
    assert not any(loop.dependences.cycles for loop in simd_loops(function, 256).values())


RING = """
void ring(long n, const double *x, double *y) {
    double b[32] = {0};
    for (long i = 0; i < n; i++) b[i & 15] = 2 * x[i];
    for (long i = 0; i < n; i++) y[i] = b[i];
}
"""


def test_the_last_passes_do_not_run_past_the_end_of_a_ring(tmp_path):
    function = loaded(tmp_path, RING).with_plain_loops
    x = np.arange(1.0, 19.0)
    _, (_, _, y) = outcome(CpuProgram(function), {"n": 18, "x": x, "y": np.zeros(18)}, MAX_STEPS)
    assert y[0].tolist() == [*(2 * x[16:]), *(2 * x[2:16]), 0, 0]


def test_a_flag_that_no_pass_raises_is_not_touched():
    function = python_loop(EACH, "    y[i] = x[i] * a", "    if x[i] > 1:", "        picks[1] |= x[i] > 2")
    (loop,) = simd_loops(function, 256).values()
    assert loop.dependences.flags
    arrays = {"n": np.array([40]), "k": np.array([0]), "a": np.array([3.0])}
    arrays |= {name: np.ones((1, 40)) for name in "xyz"}
    arrays["picks"] = at_the_end_of_memory(np.zeros(1, np.int64))[None]
    CpuProgram(function).launch(Points(1, arrays), [])
    assert (arrays["y"] == 3).all()


ELU = """
#include <math.h>
void elu(int n, float *x) {
    for (int i = 0; i < n; i++)
        if (x[i] < 0) x[i] = expf(x[i]) - 1.0f;
}
"""
MEAN_OF_FOUR = """
void smooth(int n, const double *x, double *y) {
    for (int i = 0; i < n; i++) y[i] = 0.25 * (x[i] + x[i + 1] + x[i + 2] + x[i + 3]);
}
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "kind"),
    [(ELU, "approximation"), (MEAN_OF_FOUR, "algebraic")],
    ids=["guards in the loop", "a guard on the call"],
)
def test_choices_for_a_c_loop_give_the_bits_of_their_scalar_code(source, kind, tmp_path):
    kernel = loaded(tmp_path, source)
    rng = np.random.default_rng(0)
    arguments = {"n": 300, "x": rng.uniform(-3, 3, 303), "y": np.zeros(300)}
    study = explore(kernel, {name: arguments[name] for name in kernel.arguments})
    # These lie outside what was explored, so that guards fail.
    arguments["x"][[40, 41, 42, 170, 299]] = [1e308, 1e308, -1e308, -80, np.nan]
    rows = study.candidates.index[study.candidates.kind == kind]
    for row in (rows[0], rows[-1]):
        compiled = study.apply([row]).jit()._program
        assert simd_loops(compiled.function, 256)
        with np.errstate(over="ignore"):
            _, expected = outcome(CpuProgram(compiled.function, optimize=False), arguments, MAX_STEPS)
            _, got = outcome(compiled, arguments, MAX_STEPS)
        for one, other in zip(got, expected):
            assert_same_bits(one, other)


def test_a_c_loop_is_read_without_unrolling_and_both_readings_export(tmp_path):
    kernel = loaded(tmp_path, MEAN_OF_FOUR)
    long, short = (as_written(kernel, {"n": n, "x": np.ones(n + 3), "y": np.zeros(n)}) for n in (64, 8))
    assert short.kernel.canonical_hash == kernel.canonical_hash
    assert sum(instr.op == "mul" for instr in long.kernel.canonical.instructions()) == 1
    with pytest.warns(lab.LabWarning, match="not marked"):
        short.baseline.export(tmp_path / "unrolled")
    with pytest.warns(lab.LabWarning, match="new study of that reading"):
        assert long.apply(tmp_path / "unrolled").rows == ()


def test_jit_updates_an_array_in_place_and_reports_a_stop_once(tmp_path):
    kernel = loaded(tmp_path, "void twice(int n, double *x) { for (int i = 0; i < n; i++) x[i] *= 2; }")
    twice = CompiledKernel(CpuProgram(kernel.body), {})
    x = np.ones(50)
    for _ in range(5):
        twice(50, x, out=x)
    assert (x == 32).all()
    with pytest.raises(LabError, match="n=51"):
        twice(51, x, out=x)
    assert x.max() <= 64


@pytest.mark.slow
@pytest.mark.parametrize(
    "body",
    [
        "for (int i = 0; i < n; i++) for (int c = 0; c < 3; c++) y[3 * i + c] += x[3 * i + (c + 1) % 3] * a;",
        "for (int i = 0; i < n; i++) { y[2 * i] = x[4 * i + 3]; y[2 * i + 1] = x[4 * i + 1] * a; }",
        "const float *end = x + n; while (x < end) *y++ = a * *x++;",
        "for (unsigned i = 0; i < n; i++) y[i] = x[(i + n - 1) % n] * i;",
        "for (int i = 0; i < n; i++) { y[i] = 0; for (int j = 0; j < k; j++) y[i] += x[i * k + j] * a; }",
    ],
    ids=["x, y and z", "some fields", "pointers", "unsigned", "a sum in memory"],
)
def test_idioms_of_c_agree_with_scalar_code(body, tmp_path):
    kernel = loaded(tmp_path, f"void loop(int n, int k, float a, const float *x, float *y) {{ {body} }}")
    function = kernel.imported.for_simd().body
    assert simd_loops(function, 256)
    assert_agrees_with_scalar_code(function)
