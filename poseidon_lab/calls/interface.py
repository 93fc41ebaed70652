"""What ties a kernel to the calls of the Python function that it was made from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

from poseidon_lab.frontends.partial import Specialized
from poseidon_lab.frontends.partial.patterns import Held, Pattern, Update, map_leaves
from poseidon_lab.ir.convention import Container, Output


class Constant(Protocol):
    """A global variable or a closure's cell whose value is built into a kernel."""

    @property
    def name(self) -> str: ...

    @property
    def read(self) -> Callable[[], Any]: ...

    @property
    def expected(self) -> Any:
        """What `read` gave when the kernel was made, or a copy of that if it can be changed in place."""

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
    # These are the lines that the example calls executed, if they are known.
    covered: set[tuple[str, int]] | None = None


def interface_of(specialized: Specialized, covered: set[tuple[str, int]] | None) -> Interface:
    result = specialized.result
    if hasattr(specialized.pattern.function, "py_func"):
        # A function that Numba has compiled hands its numbers back as Python's own.
        result = map_leaves(result, _as_python_number, lambda part: isinstance(part, Output | Held))
    return Interface(
        specialized.pattern,
        result,
        specialized.is_pointwise,
        specialized.updates,
        specialized.constants,
        specialized.needs_contiguous,
        specialized.python_may_raise,
        covered=covered,
    )


def _as_python_number(leaf: Any) -> Any:
    if isinstance(leaf, Output) and leaf.form.container is Container.SCALAR:
        return replace(leaf, form=replace(leaf.form, container=Container.PYTHON))
    return leaf
