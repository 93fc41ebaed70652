"""Prints a function as source: Python, C, CUDA, FPCore or LLVM IR.

The entry point is `source`. For the languages with statements, `variables` takes the function out of SSA form,
and `structure` recovers its `if`s and loops. The targets compile what `llvm` and `cuda` print. A printer only
translates, so its source computes the bits that were scored.
"""

from collections.abc import Callable

from poseidon_lab.emit.c import c_source
from poseidon_lab.emit.cuda import cuda_source
from poseidon_lab.emit.fpcore import fpcore_source
from poseidon_lab.emit.llvm.source import llvm_source
from poseidon_lab.emit.python import python_source
from poseidon_lab.errors import LabError
from poseidon_lab.ir.function import Function

PRINTERS: dict[str, Callable[[Function, str], str]] = {
    "python": python_source,
    "c": c_source,
    "cuda": cuda_source,
    "fpcore": fpcore_source,
    "llvm": llvm_source,
}
# Source for whole arrays needs to know how the kernel is called, so `calls.printing` puts it together.
LANGUAGES = [*PRINTERS, "numpy", "numba"]


def source(function: Function, language: str, header: str) -> str:
    """Print a self-contained file with the function for one point.

    `header` becomes the opening comment, so it must be one line of the lab's own words.
    """
    if language not in PRINTERS:
        raise LabError(f"The language must be one of {', '.join(LANGUAGES)}, not {language!r}.")
    return PRINTERS[language](function, header)
