"""What a `Call` instruction calls: Python code that takes over a piece of a kernel, such as a matrix product.

The back ends and the evaluator know a routine only through these protocols.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from poseidon_lab.ir.expr import Expr

# These are the statuses that a call gives. After DECLINED, the kernel's own instructions do the work.
DONE = 1
DECLINED = 0
FAILED = -1


class ExactArithmetic(Protocol):
    """What a routine may ask of an arithmetic over the reals."""

    @property
    def functions(self) -> Mapping[str, Callable[..., Any]]:
        """The operators, by their names."""

    def constant(self, expr: Expr, /) -> Any:
        """Return the value of an expression that has no variables."""

    def matrix_product(self, a: list[list[Any]], b: list[list[Any]], /) -> Sequence[Any]:
        """The elements of the product, row after row."""


class ExactRun(NamedTuple):
    status: int
    # The routine's work, counted as so many instructions of the evaluator.
    work: int


class Routine(Hashable, Protocol):
    def run(self, arguments: Sequence[Any]) -> int:
        """Run on the host's floats, and return a status. A pointer among the arguments is an address."""

    def run_exactly(self, arithmetic: ExactArithmetic, arguments: Sequence[Any]) -> ExactRun:
        """Run over the reals. A pointer among the arguments is a flat list of the arithmetic's numbers."""
