"""What several test files share."""

import ctypes
import math
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import poseidon_lab as lab
from poseidon_lab.api import CostModel
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.targets.calling import CompiledKernel
from poseidon_lab.targets.cpu.program import CpuProgram

ROOT = Path(__file__).parents[1]


def upstream_file(name):
    """Poseidon's own files are not part of the project."""
    path = ROOT.parent / "shared" / "data" / "upstream" / name
    if not path.exists():
        pytest.skip("needs Poseidon's files in ../shared/data/upstream")
    return path


def seeds(numbers, quick):
    """Return parameters for a test, of which all but the first `quick` are marked as slow."""
    return [*numbers[:quick], *(pytest.param(seed, marks=pytest.mark.slow) for seed in numbers[quick:])]


def loaded(folder, source, suffix=".c", name=None, flags=None):
    (path := folder / f"kernel{suffix}").write_text(source)
    return lab.load(path, name, flags=flags)


def _costs():
    """Made-up prices, so that no test depends on how fast this machine is."""
    double = {row.cost_row: 40.0 if row.is_libm_call else 2.0 for row in OPERATORS.values()}
    double |= {"fdiv": 8.0, "sqrt": 12.0, "pow": 80.0, "fcmp": 1.0, "fneg": 1.0, "fabs": 1.0}
    rows = {(name, "double"): cost for name, cost in double.items()}
    rows |= {(name, "float"): cost / 2 for name, cost in double.items()}
    return CostModel(
        rows | {("fptrunc_double_to_float", "double"): 1.0, ("fpext_float_to_double", "float"): 1.0}, "tests"
    )


COSTS = _costs()
BLAS_COSTS = CostModel(
    {**COSTS.rows, ("blas_dispatch_rel", "f64_f64"): 0.1, ("blas_dispatch_rel", "f32_f32"): 0.05}, "tests"
)


def explore(kernel, inputs=None, **options):
    return lab.explore(kernel, inputs, **{"cost_model": COSTS, "progress": False, **options})


def as_written(kernel, inputs=None, **options):
    """A study without candidates, which is quick."""
    return explore(kernel, inputs, enable_rewrites=False, enable_pt=False, **options)


def compiled(source, **outputs):
    return CompiledKernel(CpuProgram(lab.kernel(source).body), outputs)


def assert_same_bits(got, expected):
    got, expected = np.broadcast_arrays(np.asarray(got, float), np.asarray(expected, float))
    np.testing.assert_array_equal(got, expected)
    np.testing.assert_array_equal(np.signbit(got) & ~np.isnan(got), np.signbit(expected) & ~np.isnan(got))


def c_library(source, folder, suffix=".c"):
    if not shutil.which("gcc"):
        pytest.skip("needs gcc")
    path = folder / f"source{len(list(folder.iterdir()))}{suffix}"
    path.write_text(source)
    flags = ["-O2", "-ffp-contract=off", "-fno-builtin-pow", "-Wall", "-Werror=implicit-function-declaration"]
    command = [
        "gcc",
        *flags[: 4 + (suffix == ".c")],
        "-shared",
        "-fPIC",
        path,
        "-o",
        path.with_suffix(".so"),
        "-lm",
    ]
    subprocess.run(command, check=True)
    return ctypes.CDLL(str(path.with_suffix(".so")))


def c_code(choice, **options):
    """Return a choice's printed C without its comments, which quote formulas."""
    return re.sub(r"//.*", "", choice.source("c", **options))


def python_function(source, name):
    namespace = {}
    exec(source, namespace)
    return namespace[name]


def root(b, k):
    return -b / 2 + math.sqrt(b * b - 4 * k) / 2


ROOT_INPUTS = {"b": lab.log_uniform(10, 1e10), "k": (1e-3, 10)}


def three_results(x, n):
    total, product, moment = 0.0, 1.0, 0.0
    for i in range(n):
        t = x * (i + 1)
        if t > 3.0:
            total += 1 / (t + 1) - 1 / t
        else:
            total += t * t * 0.1
        product = product * (1 + x / (i + 1))
        moment = moment + x * t
    return total, product, moment
