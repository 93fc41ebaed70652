"""SIMD code computes the scalar code's bits, whatever the lanes do. `test_agreement` adds generated kernels."""

import math
import pickle
import re

import llvmlite.binding as llvm
import numpy as np
import pytest
from support import COSTS, assert_same_bits, explore, three_results

import poseidon_lab as lab
from poseidon_lab.targets.calling import CompiledKernel
from poseidon_lab.targets.cpu.program import CpuProgram
from poseidon_lab.targets.cpu.vectorizer.module import simd_module


def escape(x, y):
    count, a, b = 0, 0.0, 0.0
    while a * a + b * b < 4 and count < 30:
        a, b, count = a * a - b * b + x, 2 * a * b + y, count + 1
    return a, count


def looked_up(x, y):
    table = [x, y, x * y, 1.0]
    table[int(abs(x)) % 4] += 0.5
    return table[int(abs(y)) % 4]


LEVELS = (0.5, -1.25, 3.0, 7.5, 0.1, 9.0, -4.0)
STEPS = tuple(k * k / 7 for k in range(11))


def tabulated(x, y):
    return LEVELS[int(abs(x) * 5) % 7] * y, STEPS[int(abs(y) * 5) % 11]


def counted(x, y):
    return three_results(x, int(abs(y) * 3))


def in_step(x, y):
    """Loops that all lanes leave together, in and around loops that they leave one by one."""
    total, last = x, 0.0
    while abs(total) < 20:
        for i in range(3):
            last = total
            if y > i:
                continue
            total = total * 1.25
        total += math.copysign(2, total)
    if x > 0:
        for i in range(4):
            while abs(y) > 1 / (i + 1):
                y *= 0.75
    return total, last, y


@pytest.mark.parametrize("bits", [128, 256, 512])
@pytest.mark.parametrize("kernel", [escape, looked_up, tabulated, counted, in_step])
def test_lanes_that_part_ways_equal_python(kernel, bits, monkeypatch):
    monkeypatch.setattr("poseidon_lab.targets.cpu.program.vector_bits", lambda: bits)
    program = CpuProgram(lab.kernel(kernel).body)
    assert program.is_simd
    for count in (1, 31, 203):
        x, y = np.random.default_rng(count).normal(0, 1.5, (2, count))
        expected = np.transpose([kernel(*point) for point in zip(x.tolist(), y.tolist())])
        assert_same_bits(CompiledKernel(program, {})(x, y), expected)
        assert_same_bits(CompiledKernel(program, {})(x, y, threads=3), expected)


def scaled(x, scale):
    return x / math.sqrt(scale), 1 / int(x)


@pytest.mark.parametrize("bits", [128, 256, 512])
def test_results_at_any_alignment_are_whole_and_stay_in_their_array(bits, monkeypatch):
    monkeypatch.setattr("poseidon_lab.targets.cpu.program.vector_bits", lambda: bits)
    run = CompiledKernel(CpuProgram(lab.kernel(scaled).body), {})
    x = np.random.default_rng(0).uniform(1, 9, 5003)
    for offset in range(1, 9):
        memory = np.zeros((2, len(x) + 16))
        out = memory[:, offset : offset + len(x)]
        run(x, 3.0, out=tuple(out))
        assert_same_bits(out, np.array([x / math.sqrt(3), 1 / np.floor(x)]))
        assert np.count_nonzero(memory) == out.size


def wave(x):
    return math.exp(x) * math.sin(x) if x > -0.5 else math.log(2 + x)


@pytest.fixture(scope="module")
def choice():
    vectors = {(f"simd_{op}", t): cost / 8 for (op, t), cost in COSTS.rows.items() if cost < 20}
    return explore(wave, {"x": (-1, 1)}, cost_model=lab.CostModel(COSTS.rows | vectors, "vectors")).pick(
        tau=1e-6
    )


@pytest.mark.parametrize("bits", [128, 256, 512])
def test_a_guard_fails_in_just_the_lanes_where_the_scalar_code_does(choice, bits, monkeypatch):
    monkeypatch.setattr("poseidon_lab.targets.cpu.program.vector_bits", lambda: bits)
    program = pickle.loads(pickle.dumps(choice.jit()._program))
    x = np.random.default_rng(0).uniform(-1.1, 1.1, 4500)
    x[::67] = math.nan
    scalar = CompiledKernel(CpuProgram(program.function, optimize=False), {})
    assert_same_bits(CompiledKernel(program, {})(x), scalar(x))


def two_products(x, y):
    return x * y + 1, x * x - y


def test_any_result_that_is_not_finite_is_computed_as_written():
    study = explore(two_products, {"x": (1, 2), "y": (5, 6)}, enable_pt=False)
    # As written, both overflow where one fused result is finite and the other is not.
    fused = study.apply(
        list(study.candidates[study.candidates.kind == "fused"].groupby("unit").head(1).index)
    )
    x, y = np.random.default_rng(0).uniform(1, 2, (2, 300))
    x[[7, 140]], y[[7, 140]] = 1.4e154, 1.7e308
    got = fused.jit()(x, y)
    assert fused.jit()._program.is_simd
    assert np.isfinite(fused.jit(guard=False)(x, y)[1]).all()
    assert np.flatnonzero(np.isinf(got[1])).tolist() == [7, 140]


def test_points_outside_the_range_get_the_original(choice):
    x = np.random.default_rng(0).uniform(-1, 1, 500)
    x[::37] = np.resize([30.0, 700.0, -1.9, 5e3, math.nan], len(x[::37]))
    with np.errstate(all="ignore"):
        expected = np.where(x > -0.5, np.exp(x) * np.sin(x), np.log(2 + x))
    assert choice.jit()._program.is_simd
    np.testing.assert_allclose(choice.jit()(x), expected, rtol=1e-4)


@pytest.mark.parametrize(
    ("triple", "processor", "bits", "fused"),
    [
        ("x86_64-linux-gnu", "haswell", 256, r"vfmadd\w+p[sd].*%ymm"),
        ("x86_64-linux-gnu", "skylake-avx512", 512, r"vfmadd\w+p[sd].*%zmm"),
        ("aarch64-linux-gnu", "neoverse-n1", 128, r"fmla\s+v\d+\.(4s|2d)"),
    ],
)
def test_one_lowering_serves_each_instruction_set(choice, triple, processor, bits, fused):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    try:
        machine = llvm.Target.from_triple(triple).create_target_machine(cpu=processor)
    except RuntimeError:
        pytest.skip(f"this llvmlite has no back end for {triple}")
    module = llvm.parse_assembly(simd_module(choice.jit()._program._speculative, frozenset(), bits))
    assembly = machine.emit_assembly(module)
    assert re.search(fused, assembly) and not re.search(r"\b(exp|sin|log|rint|fma)f?\b", assembly)
