"""The checks that need no GPU. Each returns a line that says what it saw, or raises."""

import decimal
import importlib
import math
import tempfile
from pathlib import Path

import numpy as np

import poseidon_lab as lab
from poseidon_lab.doctor.outcomes import NotInstalled, require
from poseidon_lab.frontends.llvm.clang import has_clang
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.targets.calling import CompiledKernel
from poseidon_lab.targets.cpu.program import CpuProgram
from poseidon_lab.targets.registry import CPU

# This kernel loses about half of its digits on these inputs, and a rewrite wins them back.
_CANCELLING = "def gap(x):\n    return math.sqrt(x + 1) - math.sqrt(x)"
_INPUTS = (1e6, 1e12)
# A result counts as accurate within this relative error, which is a few roundings of binary64.
_ACCURATE = 1e-15
# This is not a multiple of any vector's lanes, so the code for a partial vector runs too.
_JIT_POINTS = 1001
# This many points are spread over the inputs, which is about three for each power of ten.
_STUDY_POINTS = 16
# Cancellation takes 13 of these digits at most, which leaves far more than binary64 has.
_DECIMAL_DIGITS = 60
# For each language, these are the name and the text of a file with a kernel that computes sqrt(x) / 3.
_SOURCES = {
    "C": ("kernel.c", "#include <math.h>\ndouble kernel(double x) { return sqrt(x) / 3; }"),
    "C++": ("kernel.cpp", "#include <cmath>\ndouble kernel(double x) { return std::sqrt(x) / 3; }"),
    "CUDA": ("kernel.cu", "__global__ void kernel(double x, double *y) { y[threadIdx.x] = sqrt(x) / 3; }"),
}


def jit() -> str:
    """Check that compiled arithmetic has NumPy's bits, and that compiled code can call libm."""
    x = np.linspace(1, 2, _JIT_POINTS)
    arithmetic = _compiled(lab.kernel("def f(x):\n    return math.sqrt(x) / 3 - x * x"))
    require(
        np.array_equal(arithmetic(x), np.sqrt(x) / 3 - x * x), "Compiled arithmetic differs from NumPy's."
    )
    library = _compiled(lab.kernel("def f(x):\n    return math.exp(x)"))
    require(
        np.allclose(library(x), np.exp(x), rtol=_ACCURATE, atol=0), "A compiled exp differs from NumPy's."
    )
    return f"arithmetic and libm agree with NumPy on {CPU.device_name()}"


def reference() -> str:
    """Check that the exact values from Arb agree with those of two other libraries."""
    study = _study(enable_rewrites=False)
    table = study.baseline.compare({"x": np.geomspace(*_INPUTS, _STUDY_POINTS)}).to_frame()
    require(table["mpmath_agrees"].all(), "Arb and mpmath give different exact values.")
    require(np.array_equal(table["exact"], _exact_gaps(table["x"].tolist())), "An exact value is wrong.")
    return "Arb, mpmath and Python's decimal give the same exact values"


def search() -> str:
    """Check that the search for rewrites cures a textbook cancellation."""
    study = _study(enable_rewrites=True)
    x = np.geomspace(*_INPUTS, _STUDY_POINTS)
    exact = np.array(_exact_gaps(x.tolist()))
    before = np.abs(study.baseline.jit()(x) / exact - 1).max()
    after = np.abs(study.most_accurate().jit()(x) / exact - 1).max()
    require(
        after < _ACCURATE, f"The search leaves sqrt(x + 1) - sqrt(x) with a relative error of {after:.1g}."
    )
    return f"the error of sqrt(x + 1) - sqrt(x) falls from {before:.0e} to {after:.0e}"


def clang() -> str:
    """Check that a kernel in each of clang's languages can be loaded, and computes the right number."""
    if not has_clang():
        raise NotInstalled(
            'C, C++ and CUDA files need clang. Put one on the PATH, or run pip install ".[c]".'
        )
    with tempfile.TemporaryDirectory() as folder:
        for language, (name, text) in _SOURCES.items():
            path = Path(folder, name)
            path.write_text(text + "\n", encoding="utf-8")
            kernel = lab.load(path)
            got = CompiledKernel(CpuProgram(kernel.body), output_shapes={"y": (1,)})(2.0)
            require(got == math.sqrt(2) / 3, f"A {language} kernel gives {got} for sqrt(2) / 3.")
    return "a kernel in each of C, C++ and CUDA loads and runs"


def widgets() -> str:
    """Check that JupyterLab is installed, and that a workbench can be built and operated without a browser."""
    importlib.import_module("jupyterlab")
    study = _study(enable_rewrites=False)
    workbench = study.widget()
    workbench.select(0)
    require(workbench.choice == study.frontier[0], "The workbench does not follow a pick.")
    return "JupyterLab imports, and the workbench draws and follows a pick"


def _compiled(kernel: lab.Kernel) -> CompiledKernel:
    return CompiledKernel(CpuProgram(kernel.body), output_shapes={})


def _study(*, enable_rewrites: bool) -> lab.Study:
    """Explore the cancelling kernel. Every operation has the same price, which spares the wait for a calibration."""
    names = [*(row.cost_row for row in OPERATORS.values()), "fcmp"]
    names += ["fptrunc_double_to_float", "fpext_float_to_double"]
    costs = lab.CostModel({(name, type_): 1.0 for name in names for type_ in ("double", "float")}, "doctor")
    return lab.explore(
        lab.kernel(_CANCELLING),
        {"x": lab.log_uniform(*_INPUTS)},
        cost_model=costs,
        enable_rewrites=enable_rewrites,
        enable_approximations=False,
        enable_pt=False,
        progress=False,
    )


def _exact_gaps(inputs: list[float]) -> list[float]:
    """Compute sqrt(x + 1) - sqrt(x) in decimal arithmetic, which the lab does not otherwise use."""
    with decimal.localcontext(prec=_DECIMAL_DIGITS):
        return [float((decimal.Decimal(x) + 1).sqrt() - decimal.Decimal(x).sqrt()) for x in inputs]
