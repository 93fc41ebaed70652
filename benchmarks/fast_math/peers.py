"""A kernel as gcc compiles it with fast-math, in the form that suits gcc best."""

import ctypes
import itertools
import re
import subprocess
from pathlib import Path

from poseidon_lab.ir.operators import OPERATORS

GCC = "gcc -O3 -march=native -ffast-math -fPIC -c".split()
# gcc merges a sine and a cosine of one angle into a call that it cannot vectorise. It does not if it knows only that
# the cosine is a pure function, but then it cannot vectorise one in a branch. The pass that merges them can be turned
# off, but also expands powers. So a kernel with a cosine is compiled both ways.
WITHOUT_SINCOS = (["-fno-builtin-cos", "-fno-builtin-cosf"], ["-fdisable-tree-sincos"])
HEAD = """\
#include <math.h>
double cos(double) __attribute__((const));
float cosf(float) __attribute__((const));
static inline __attribute__((always_inline))
"""
FUNCTION = re.compile(rf"\b({'|'.join(OPERATORS)}|fmin|fmax)\(")
LITERAL = re.compile(r"(?<![\w.])(\d+\.\d*(?:e[-+]?\d+)?|\d+e[-+]?\d+)")


def in_binary32(source):
    """Return C source with float variables, float literals and the library's float functions."""
    source = re.sub(r"\bdouble\b", "float", source)
    source = FUNCTION.sub(r"\1f(", source)
    return LITERAL.sub(r"\1f", source)


def loop_source(study, result_count, inside):
    """Return a C loop over binary64 arrays that computes in the type `inside`."""
    kernel = study.baseline.source("c").partition("#include <math.h>\n")[2]
    # gcc vectorises only a loop with no other inside it.
    kernel = re.sub(r"(?m)^( *(while|for) \()", r"#pragma GCC unroll 16\n\1", kernel)
    if inside == "float":
        kernel = in_binary32(kernel)
    inputs = [f"in{position}" for position in range(len(study.kernel.arguments))]
    results = [f"out{position}" for position in range(result_count)]
    operands = ", ".join(f"{array}[i]" for array in inputs)
    if result_count == 1:
        body = f"out0[i] = {study.kernel.name}({operands});"
    else:
        places = ", ".join(f"&r[{position}]" for position in range(result_count))
        stores = " ".join(f"{array}[i] = r[{position}];" for position, array in enumerate(results))
        body = f"{inside} r[{result_count}]; {study.kernel.name}({operands}, {places}); {stores}"
    arrays = ", ".join(f"double *restrict {array}" for array in inputs + results)
    return (
        f"{HEAD}{kernel}\nvoid run(long n, {arrays}) {{\n    for (long i = 0; i < n; i++) {{ {body} }}\n}}\n"
    )


class GccLoop:
    """A compiled loop, which is called with its input arrays and its result arrays."""

    def __init__(self, source, path, flags):
        path.with_suffix(".c").write_text(source)
        compiled = path.with_suffix(".o")
        command = [*GCC, *flags, "-fopt-info-vec-optimized", path.with_suffix(".c"), "-o", compiled]
        report = subprocess.run(command, check=True, capture_output=True, text=True)
        # Linking with fast-math would make this whole process flush subnormal numbers.
        subprocess.run(["gcc", "-shared", compiled, "-o", path, "-lmvec", "-lm"], check=True)
        self.is_vectorised = "loop vectorized" in report.stderr
        self._run = ctypes.CDLL(str(path)).run
        self._arrays = None

    def __call__(self, inputs, out):
        # The addresses are looked up once for the same arrays, so that the peer's time is hardly Python's.
        if self._arrays is None or self._arrays[0] is not inputs or self._arrays[1] is not out:
            self._arrays = (inputs, out)
            self._addresses = [ctypes.c_void_p(array.ctypes.data) for array in (*inputs, *out)]
        self._run(ctypes.c_long(len(out[0])), *self._addresses)


def gcc_loops(study, result_count, inside, folder):
    """Return the loop at gcc's own vector width and at the widest, in each way of keeping a cosine apart."""
    source = loop_source(study, result_count, inside)
    widths = ([], ["-mprefer-vector-width=512"])
    has_cosine = "cos(" in study.baseline.source("c")
    builds = itertools.product(widths, WITHOUT_SINCOS if has_cosine else [[]])
    return [
        GccLoop(source, Path(folder, f"{study.kernel.name}_{inside}_{number}.so"), width + apart)
        for number, (width, apart) in enumerate(builds)
    ]
