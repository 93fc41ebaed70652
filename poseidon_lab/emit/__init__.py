"""Prints a function as source: Python, C, CUDA, FPCore or LLVM IR.

The entry point is `source`. For the languages with statements, `tidying` first makes the function easier to read.
`variables` then takes it out of SSA form, `structure` recovers its `if`s and loops, and `loop_heads` makes `for` and
`while` of those. `infix` spells what C and Python share, and `reader` adds comments, helpers and named constants.
The targets compile what `llvm` and `cuda` print. A printer only translates, so its source computes the bits that were
scored.
"""

from collections.abc import Callable

from poseidon_lab.emit.c_file import c_source
from poseidon_lab.emit.cuda import cuda_source
from poseidon_lab.emit.fpcore import fpcore_source
from poseidon_lab.emit.llvm.source import llvm_source
from poseidon_lab.emit.python import python_source
from poseidon_lab.emit.tidying.preparing import NO_BACKGROUND, Background
from poseidon_lab.errors import LabError
from poseidon_lab.ir.function import Function

PRINTERS: dict[str, Callable[[Function, str, Background], str]] = {
    "python": python_source,
    "c": c_source,
    "cuda": cuda_source,
    "fpcore": fpcore_source,
    "llvm": llvm_source,
}
# Source for whole arrays needs to know how the kernel is called, so `calls.printing` puts it together.
LANGUAGES = [*PRINTERS, "numpy", "numba"]


def source(function: Function, language: str, header: str, background: Background = NO_BACKGROUND) -> str:
    """Print a self-contained file with the function for one point.

    The lines of `header` become the opening comment.
    """
    if language not in PRINTERS:
        raise LabError(f"The language must be one of {', '.join(LANGUAGES)}, not {language!r}.")
    return PRINTERS[language](function, header, background)
