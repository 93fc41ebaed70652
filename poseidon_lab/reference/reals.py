"""Arithmetic over the reals, and its usual form here: balls, which carry a proved bound on their own error.

The balls are Arb's, through python-flint. See Johansson, "Arb: Efficient Arbitrary-Precision Midpoint-Radius
Interval Arithmetic" (2017).
"""

import math
import operator
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from fractions import Fraction
from typing import Any, TypeAlias

from poseidon_lab.forks import ProcessLock
from poseidon_lab.ir.expr import Expr, walk
from poseidon_lab.ir.instructions import Cast, Comparison, Operation
from poseidon_lab.ir.operators import COMPARISONS, OPERATORS, Operator
from poseidon_lab.ir.routines import ExactRun, Routine
from poseidon_lab.ir.types import F64, I64, Type, round_to
from poseidon_lab.ir.values import Const
from poseidon_lab.reference.arithmetic import UNDEFINED, Arithmetic, Invalid, Undecided, unchanged

# A number of one of the real arithmetics, or UNDEFINED. Their libraries give the type checker nothing to go by.
Real: TypeAlias = Any
# A `flint.arb`, or UNDEFINED.
Ball: TypeAlias = Any

# UNDEFINED absorbs these by itself, and they are defined everywhere, so they need no test of their operands.
_PYTHON_OPERATORS = {"add": operator.add, "sub": operator.sub, "mul": operator.mul}
_OPPOSITE = {"lt": "ge", "le": "gt", "gt": "le", "ge": "lt", "eq": "ne", "ne": "eq"}
# A number beyond this size, or below its reciprocal, is far outside the range of every format but binary64.
_EXTREME = 1e300
# Arb's precision is one setting for the whole process.
_ARB_LOCK = ProcessLock()


class Reals(Arithmetic[Real]):
    """An arithmetic in which no operation rounds to a format, and a constant is the number that was meant.

    A value that does not exist is UNDEFINED. Compute only inside `with reals.precision(bits)`.
    """

    def __init__(self) -> None:
        # The operators and the comparisons, by name.
        self.functions: dict[str, Callable[..., Any]] = {
            **{name: self._operator(row) for name, row in OPERATORS.items()},
            **{name: _comparison(name) for name in COMPARISONS},
        }

    @abstractmethod
    def precision(self, bits: int) -> AbstractContextManager[None]:
        """Return a context in which operations work with so many bits."""

    @abstractmethod
    def ratio(self, value: Fraction) -> Real:
        """Return a rational number, to the working precision."""

    @abstractmethod
    def named(self, name: str) -> Real:
        """Return the constant "PI" or "E"."""

    @abstractmethod
    def truncated(self, value: Real) -> int:
        """Round a number towards zero, or raise Invalid or Undecided."""

    @abstractmethod
    def rounded(self, value: Real, type_: Type) -> float:
        """Round a number to the nearest float of a format, or raise Undecided."""

    @abstractmethod
    def matrix_product(self, a: list[list[Real]], b: list[list[Real]]) -> list[Real]:
        """Multiply two matrices that are given as lists of rows, and return the elements row by row."""

    @abstractmethod
    def _operator(self, row: Operator) -> Callable[..., Real]:
        """Return the function that computes an operator, and gives UNDEFINED outside its domain."""

    def constant(self, expr: Expr) -> Real:
        """Return the value of an expression that has no variables."""
        values: dict[Expr, Real] = {}
        for node in walk(expr):
            if node.args:
                values[node] = self.functions[node.op](*(values[arg] for arg in node.args))
            else:
                values[node] = self._leaf(node)
        return values[expr]

    def _leaf(self, node: Expr) -> Real:
        match node.op:
            case "num":
                return self.ratio(node.value)
            case "INFINITY":
                return self.number(math.inf)
            case "NAN":
                return UNDEFINED
        return self.named(node.op)

    def literal(self, constant: Const) -> Real:
        return self.constant(constant.meaning)

    def operation(self, instr: Operation) -> Callable[..., Real]:
        return _PYTHON_OPERATORS.get(instr.op, self.functions[instr.op])

    def comparison(self, instr: Comparison) -> Callable[[Real, Real], Any]:
        """Return the function that compares two numbers. For x != x and x == x, it tests whether x exists."""
        # A kernel tests for NaN by comparing a value with itself, and UNDEFINED is the reals' NaN.
        if instr.op == "ne" and instr.left == instr.right:
            return lambda value, _: value is UNDEFINED
        if instr.op == "eq" and instr.left == instr.right:
            return lambda value, _: value is not UNDEFINED
        return self.functions[instr.op]

    def conversion(self, instr: Cast) -> Callable[[Any], Any]:
        if instr.value.type is I64:
            return self.truncated
        return unchanged if instr.operand.type.is_float else self.number

    def run_routine(self, routine: Routine, arguments: Sequence[Any]) -> ExactRun:
        return routine.run_exactly(self, arguments)


def _comparison(name: str) -> Callable[[Real, Real], Any]:
    """Return the function that compares two numbers, and raises Undecided if their balls allow both answers."""
    certainly_holds = getattr(operator, name)
    certainly_fails = getattr(operator, _OPPOSITE[name])
    holds_for_equals = certainly_holds(0, 0)

    def compare(a: Real, b: Real) -> Any:
        if a is UNDEFINED or b is UNDEFINED:
            return UNDEFINED
        # Arb cannot prove an inexact ball equal to itself, but one object always stands for one number.
        if a is b:
            return holds_for_equals
        if certainly_holds(a, b):
            return True
        if certainly_fails(a, b):
            return False
        raise Undecided

    return compare


class Balls(Reals):
    """Each number is a midpoint and a radius, so that a result says whether the precision was enough."""

    def __init__(self) -> None:
        import flint

        self.flint = flint
        super().__init__()

    @contextmanager
    def precision(self, bits: int) -> Iterator[None]:
        with _ARB_LOCK, self.flint.ctx.workprec(bits):
            yield

    def number(self, value: float) -> Ball:
        # Only NaN differs from itself. `math.isnan` would overflow on a huge integer.
        return self.flint.arb(value) if value == value else UNDEFINED

    def ratio(self, value: Fraction) -> Ball:
        return self.flint.arb(self.flint.fmpq(value.numerator, value.denominator))

    def named(self, name: str) -> Ball:
        return self.flint.arb.pi() if name == "PI" else self.flint.arb.const_e()

    def _operator(self, row: Operator) -> Callable[..., Ball]:
        on_balls = row.ball
        is_outside_domain = row.undefined

        def compute(*operands: Ball) -> Ball:
            for operand in operands:
                if operand is UNDEFINED:
                    return UNDEFINED
            if is_outside_domain and is_outside_domain(*operands):
                return UNDEFINED
            return on_balls(*operands)

        return compute

    def matrix_product(self, a: list[list[Ball]], b: list[list[Ball]]) -> list[Ball]:
        return (self.flint.arb_mat(a) * self.flint.arb_mat(b)).entries()

    def truncated(self, value: Ball) -> int:
        whole = self.functions["trunc"](value)
        if whole is UNDEFINED:
            raise Invalid
        fits_64_bits = abs(whole) < 2**63
        if not fits_64_bits:
            raise Undecided
        only_integer = self.flint.arb(whole).unique_fmpz()
        if only_integer is None:
            raise Undecided
        return int(only_integer)

    def rounded(self, value: Ball, type_: Type) -> float:
        """Return the one float that every number in the ball rounds to, or raise Undecided."""
        if type_ is F64:
            lower = float(value.lower())
            upper = float(value.upper())
        else:
            lower = _round_to_narrow_format(value.lower(), type_)
            upper = _round_to_narrow_format(value.upper(), type_)
        if lower != upper:
            raise Undecided
        return upper


def _round_to_narrow_format(end: Ball, type_: Type) -> float:
    """Round an end of a ball to a format narrower than binary64, without rounding to binary64 first.

    Only an extreme value does go through binary64. It ends as 0 or infinity anyway, and its Fraction could be huge.
    """
    nearest = float(end)
    if 1 / _EXTREME < abs(nearest) < _EXTREME:
        mantissa, exponent = end.man_exp()
        return round_to(dyadic(int(mantissa), int(exponent)), type_)
    return round_to(nearest, type_)


def dyadic(mantissa: int, exponent: int) -> Fraction:
    """Return mantissa * 2**exponent."""
    if exponent >= 0:
        return Fraction(mantissa << exponent)
    return Fraction(mantissa, 1 << -exponent)
