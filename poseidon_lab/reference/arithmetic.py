"""What the evaluator asks of an arithmetic, and the ways in which an arithmetic can fail to answer."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

from poseidon_lab.ir.instructions import Cast, Comparison, Operation
from poseidon_lab.ir.routines import DECLINED, ExactRun, Routine
from poseidon_lab.ir.values import Const

Number = TypeVar("Number", covariant=True)
_Same = TypeVar("_Same")


class Arithmetic(Protocol[Number]):
    """The meaning of a function's floating-point values, which may be floats, balls, intervals or anything else.

    The evaluator itself handles integers, truth values, memory and control flow. Before any run, it asks the
    arithmetic for one function per instruction, which it then calls at each execution. So an arithmetic can look at
    an instruction's type and flags without slowing down a loop.
    """

    def number(self, value: float, /) -> Number:
        """Return the number that is exactly this float, which is an argument or an element of an array."""

    def literal(self, constant: Const, /) -> Number:
        """Return the value of a constant. It may be the real number that was meant, and not its float."""

    def operation(self, instr: Operation, /) -> Callable[..., Number]:
        """Return the function that takes the operands of this instruction to its result."""

    def comparison(self, instr: Comparison, /) -> Callable[[Any, Any], Any]:
        """Return the function that compares two numbers. Its result is used as a truth value."""

    def conversion(self, instr: Cast, /) -> Callable[[Any], Any]:
        """Return the function for a cast between two formats, from a Python integer, or to one."""

    def run_routine(self, routine: Routine, arguments: Sequence[Any], /) -> ExactRun:
        """Run the routine of a `Call`. By default it is declined, and the kernel's own loops do the work."""
        return ExactRun(DECLINED, work=0)


def unchanged(value: _Same) -> _Same:
    """Return the value. An arithmetic gives this for a cast that does nothing, and the evaluator drops the call."""
    return value


class Invalid(Exception):
    """The result depends on a value that does not exist."""


class Undecided(Exception):
    """The working precision is not enough to settle a comparison or a rounding."""


class _Undefined:
    """What sqrt(-1) and 1/0 give. It spreads like NaN, and matters only if a result or a branch needs it."""

    def _absorb(self, other: Any = None) -> "_Undefined":
        return self

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __neg__ = _absorb

    def __bool__(self) -> bool:
        raise Invalid


UNDEFINED = _Undefined()
