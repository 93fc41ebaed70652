"""Expansions, 16-bit formats and narrow storage, against exact arithmetic and other libraries."""

import ctypes
import math
import re
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from support import COSTS, ROOT, assert_same_bits, c_library, explore, python_function, upstream_file

import poseidon_lab as lab
from poseidon_lab.emit.cuda import launch_source
from poseidon_lab.emit.halves import with_native_halves
from poseidon_lab.ir import expansions
from poseidon_lab.ir.emulation import emulated
from poseidon_lab.ir.expr import stamped, var
from poseidon_lab.ir.types import F32, F64
from poseidon_lab.targets.arrays import evaluate
from poseidon_lab.targets.cuda.runtime import compile_cuda

NO_SEARCH = {"enable_rewrites": False}


def whole(study, name):
    """Every subgraph wholly in one format."""
    table = study.candidates
    return study.apply(
        table[table.name.str.endswith(f" {name}(100%)") & table.name.str.startswith("All")]
        .groupby("unit")
        .head(1)
    )


@pytest.mark.parametrize(
    ("carrier", "count", "bits"), [(F32, 2, 44), (F32, 3, 66), (F32, 4, 88), (F64, 2, 102)]
)
@pytest.mark.parametrize("op", ["add", "sub", "mul", "div", "sqrt", "fma"])
def test_an_expansion_keeps_its_bits(op, carrier, count, bits):
    rng, columns, exact, operands = np.random.default_rng(0), {}, [], []
    for name in "xyz"[: {"sqrt": 1, "fma": 3}.get(op, 2)]:
        scales = 2.0 ** (-(carrier.format.precision + 2) * np.arange(count)[:, None])
        signs = np.vstack([np.ones(100), rng.choice([-1, 1], (count - 1, 100))])
        parts = (rng.uniform(1, 2, (count, 100)) * scales * signs * 2**10).astype(carrier.dtype)
        columns |= {f"{name}{i}": part for i, part in enumerate(parts)}
        operands.append([var(f"{name}{i}", carrier) for i in range(count)])
        exact.append([sum(map(Fraction, column)) for column in parts.T.tolist()])
    parts = [evaluate(part, columns, carrier) for part in stamped(expansions.operate(op, *operands), carrier)]
    for column, (x, *rest) in zip(np.transpose(parts).tolist(), zip(*exact)):
        got, (y, z) = sum(map(Fraction, column)), [*rest, 1, 1][:2]
        wanted = {"add": x + y, "sub": x - y, "mul": x * y, "div": x / y, "sqrt": x, "fma": x * y + z}[op]
        assert abs((got * got if op == "sqrt" else got) - wanted) <= abs(wanted) / 2**bits


@pytest.mark.parametrize(("name", "real"), [("FP16", np.float16), ("BF16", ml_dtypes.bfloat16)])
def test_halves_round_as_other_libraries_do(name, real, tmp_path):
    def kernel(x, y):
        return (x * y - y) / (x + 0.3)

    choice = whole(explore(kernel, {"x": (1, 2), "y": (1, 2)}, formats=[name], **NO_SEARCH), name)
    rng = np.random.default_rng(0)
    x, y = (rng.normal(size=(2, 3000)) * 10 ** rng.uniform(-8, 5, (2, 3000))).astype(np.float32).astype(float)
    with np.errstate(all="ignore"):
        a, b = x.astype(real), y.astype(real)
        expected = ((a * b - b) / (a + real(0.3))).astype(float)
    assert_same_bits(choice.jit(guard=False)(x, y), expected)
    in_c = ctypes.CFUNCTYPE(*[ctypes.c_double] * 3)(
        ("kernel", c_library(choice.source("c", guard=False), tmp_path))
    )
    assert_same_bits(list(map(in_c, x, y)), expected)
    assert python_function(choice.source("python"), "kernel")(1.3, 1.7) == in_c(1.3, 1.7)


def orbit(x, v):
    for _ in range(40):
        v -= 0.01 * x / math.sqrt(1 + x * x) if x < 1.5 else 0.02 * math.exp(-x)
        x += 0.01 * v
    return x


@pytest.fixture(scope="module")
def orbits():
    formats = ["FP16", "BF16", "Expansion2", "Expansion3", "DoubleDouble"]
    return explore(orbit, {"x": (1, 2), "v": (0, 1)}, formats=formats, **NO_SEARCH)


@pytest.mark.parametrize(
    ("name", "lo", "hi"),
    [
        ("BF16", 1e-4, 0.2),
        ("FP16", 1e-4, 1e-2),
        ("FP32", 1e-8, 1e-6),
        ("Expansion2", 1e-16, 1e-13),
        ("Expansion3", 0, 2e-16),
    ],
)
def test_each_format_runs_on_the_cpu_and_compiles_for_the_gpu(orbits, name, lo, hi):
    choice = whole(orbits, name)
    assert lo <= choice.error < hi
    pytest.importorskip("cuda.bindings.nvrtc")
    for text in (
        choice.source("cuda"),
        launch_source(with_native_halves(orbits._state.versions.function(choice._picks))),
    ):
        halves = set(re.findall(r"fma\.rn\.(b?f16)", compile_cuda(text, "sm_80")[1]))
        assert halves == {"FP16": {"f16"}, "BF16": {"bf16"}}.get(name, set())


def test_double_double_is_carried_round_a_loop(orbits):
    table = orbits.candidates
    assert orbits.apply(table[table.kind == "double-double"]).bits < 0.05 < 1 < orbits.baseline.bits


@pytest.mark.parametrize("name", ["FP32", "Expansion2"])
def test_an_accumulator_and_a_staging_buffer_stay_narrow(name):
    def kernel(x):
        staged = np.zeros(8)
        for i in range(8):
            staged[i] = x[i]
        total = 0.0
        for i in range(8):
            total = total * staged[i] + staged[i]
        return total

    study = explore(kernel, {"x": lab.uniform(0, 1, shape=8)}, formats=[name], **NO_SEARCH)
    choice = whole(study, name)
    instrs = list(emulated(study._state.versions.speculative(choice._picks)).instructions())
    assert {i.value.type for i in instrs if i.op == "phi" and i.value.type.is_float} == {F32}
    assert {i.element_type for i in instrs if i.op == "alloca"} == {F32}
    assert choice.error < {"FP32": 1e-6, "Expansion2": 1e-13}[name]


def test_narrow_storage_is_offered_only_when_allowed():
    def kernel(x, y, out):
        out[0] = x[0] * y + x[1]
        return x[1] * y

    inputs = {"x": lab.uniform(1, 2, shape=2), "y": (1, 2), "out": lab.output(1)}
    assert "storage" not in set(explore(kernel, inputs, **NO_SEARCH).candidates.kind)
    streaming = lab.CostModel({**COSTS.rows, ("stream", "byte"): 1.0}, "tests")
    choice = explore(kernel, inputs, storage="binary32", cost_model=streaming, **NO_SEARCH).pick(tau=1e-6)
    product, out = choice.jit()(np.float32([[1.5, 3]] * 5), np.float32(2))
    assert (product.dtype, out.dtype, product[0], out[0, 0]) == (np.float32, np.float32, 6, 6)


@pytest.mark.slow
def test_expansions_are_a_gain_only_where_binary64_is_slow():
    slow = lab.read_cost_model(upstream_file("cm_sm_120_RTX5090.csv"))
    quick = {(op, "double"): 2 * cost for (op, t), cost in slow.rows.items() if t == "float"}
    inputs = {"bodies": lab.uniform(0, 1, shape=64), "out": lab.output(48), "n": 16, "softening": 0.01}
    kernel, options = lab.load(ROOT / "data/nbody.cu"), {"launch": (1, 16), "target": "cuda", **NO_SEARCH}
    study = explore(kernel, inputs, cost_model=slow, **options)
    for name in ("FP32", "Expansion2"):
        assert whole(study, name) in study.frontier and whole(study, name).cost < 0.9
    study = explore(kernel, inputs, cost_model=lab.CostModel(slow.rows | quick, "", slow.header), **options)
    assert not any("Expansion" in " ".join(c.candidates.name) for c in study.frontier if c.cost < 1)
