"""What ties a kernel to the calls of the Python function that it was made from."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from poseidon_lab.frontends.partial.patterns import Pattern, Update


class Constant(Protocol):
    """A global variable or a closure's cell whose value is built into a kernel."""

    @property
    def name(self) -> str: ...

    def is_unchanged(self) -> bool: ...


@dataclass(frozen=True)
class Stacked:
    """Stands in a result for a small array, each of whose rows is an `Output` or is stacked again."""

    rows: tuple[Any, ...]
    dtype: str


@dataclass(frozen=True, eq=False)
class Interface:
    """Which calls a kernel serves, and how its outputs make what the original returns and changes."""

    pattern: Pattern
    # This is the returned value, with an `Output`, a `Stacked` or a `Held` for each part that depends on the call.
    result: Any
    is_pointwise: bool
    updates: Sequence[Update] = ()
    constants: Sequence[Constant] = ()
    # The kernel took these written arrays for C-contiguous, where NumPy makes a view only of such an array.
    needs_contiguous: frozenset[str] = frozenset()
    # Where the kernel returns a number that is not finite, the original may raise an exception instead.
    python_may_raise: bool = False
    # The kernel counts on the arrays that it makes to start as zeros.
    needs_zeros: bool = False
