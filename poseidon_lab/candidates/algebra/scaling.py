"""Rescaling: each value is carried as m * 2**e, so that no intermediate overflows or underflows.

Scaling by a power of two is exact, so the digits are those of a format with an unbounded exponent. This is
extended-range arithmetic (Smith, Olver and Lozier, "Extended-Range Arithmetic and Normalized Legendre
Polynomials", 1981), written out as one expression in which m and e are both floats.
"""

import math
from collections.abc import Container, Sequence
from dataclasses import dataclass
from fractions import Fraction

from poseidon_lab.candidates.algebra.constants import fold, fold_node
from poseidon_lab.ir.expr import Expr, call, minus, num, plus, walk
from poseidon_lab.ir.types import Type, round_to

_ZERO = num(0)
# The operands of these are brought to one exponent first.
_ALIGNED = ("add", "sub", "hypot", "fmax", "fmin")
# Near 0 these equal their operand, which may be too small to be a float.
_LIKE_IDENTITY = ("sin", "tan", "asin", "atan", "sinh", "tanh", "asinh", "atanh", "expm1", "log1p")
# With this many terms, the asymptotic series of erfc is exact to the last digit long before erfc underflows.
_ERFC_TERMS = 7
# The operand of exp is clamped this many bits below the precision, so that its multiple of log(2) is a whole
# number with room to spare for sums of such exponents.
_SPARE_EXPONENT_BITS = 8


@dataclass(frozen=True)
class _Scaled:
    """The value mantissa * 2**exponent."""

    mantissa: Expr
    exponent: Expr
    # This is exponent / 2 where that is known to be whole, which makes a square root cheap.
    half_exponent: Expr | None = None

    @property
    def is_plain(self) -> bool:
        """Whether the exponent is 0, so that the mantissa is the value itself."""
        return self.exponent is _ZERO


def _with_even_exponent(mantissa: Expr, half_exponent: Expr) -> _Scaled:
    return _Scaled(mantissa, plus(half_exponent, half_exponent), half_exponent)


def rescaled(expr: Expr, type_: Type, moderate: Container[Expr]) -> Expr:
    """Return `expr` with the exponents carried apart, and applied only to the result.

    `moderate` nodes stay far from both ends of the format, and so need no exponent of their own.
    """
    arithmetic = _ScaledArithmetic(type_)
    scaled: dict[Expr, _Scaled] = {}
    for node in walk(expr):
        operands = [scaled[arg] for arg in node.args]
        if node in moderate and all(operand.is_plain for operand in operands):
            plain = node.with_args(operand.mantissa for operand in operands)
            scaled[node] = _with_even_exponent(plain, _ZERO)
        elif operands:
            scaled[node] = arithmetic.apply(node.op, operands)
        else:
            scaled[node] = arithmetic.split(node)
    return fold(arithmetic.join(scaled[expr]))


def _times_two_to(mantissa: Expr, exponent: Expr) -> Expr:
    """Return mantissa * 2**exponent."""
    return mantissa if exponent is _ZERO else mantissa * call("exp2", exponent)


def _clamped(value: Expr, limit: int) -> Expr:
    return call("fmax", call("fmin", value, limit), -limit)


def _either(condition: Expr, if_true: _Scaled, if_false: _Scaled) -> _Scaled:
    return _Scaled(
        call("if", condition, if_true.mantissa, if_false.mantissa),
        call("if", condition, if_true.exponent, if_false.exponent),
    )


def _product(op: str, a: _Scaled, b: _Scaled) -> _Scaled:
    """Return a * b or a / b, whose exponent is the sum or the difference of theirs."""
    combine = plus if op == "mul" else minus
    mantissa = call(op, a.mantissa, b.mantissa)
    if a.half_exponent and b.half_exponent:
        return _with_even_exponent(mantissa, combine(a.half_exponent, b.half_exponent))
    return _Scaled(mantissa, combine(a.exponent, b.exponent))


def _aligned(op: str, a: _Scaled, b: _Scaled) -> _Scaled:
    """Apply `op` to the mantissas, once both are scaled to the larger of the two exponents."""
    if a.half_exponent and b.half_exponent:
        half = a.half_exponent
        if b.half_exponent is not half:
            half = call("fmax", half, b.half_exponent)
        exponent = plus(half, half)
    else:
        half = None
        exponent = call("fmax", a.exponent, b.exponent)
    mantissas = [_times_two_to(x.mantissa, minus(x.exponent, exponent)) for x in (a, b)]
    return _Scaled(call(op, *mantissas), exponent, half)


def _root(op: str, a: _Scaled) -> _Scaled:
    """Return a square or cube root. What is left of the exponent after division goes under the root."""
    if op == "sqrt" and a.half_exponent:
        # The exponent is even, so it is simply halved. That half is known to be even in turn only if it is 0.
        quarter_exponent = _ZERO if a.half_exponent is _ZERO else None
        return _Scaled(call(op, a.mantissa), a.half_exponent, quarter_exponent)
    degree = 2 if op == "sqrt" else 3
    exponent = call("floor", a.exponent / degree)
    return _Scaled(call(op, _times_two_to(a.mantissa, a.exponent - exponent * degree)), exponent)


class _ScaledArithmetic:
    """Builds the expressions that compute on scaled values, with floats of the format `type_`."""

    def __init__(self, type_: Type) -> None:
        self._type = type_
        # Both 2**e and 2**-e are normal numbers up to this e.
        self._max_exponent = type_.format.emax - 1
        # Functions change to their asymptotic forms half way to the end of the range, where those are
        # already exact to the last digit and the functions have not yet overflowed.
        self._asymptotic = self._max_exponent // 2

    def split(self, value: Expr) -> _Scaled:
        """Return a float as a mantissa near 1 and an even exponent."""
        half = _clamped(call("floor", call("log2", call("fabs", value)) * 0.5), self._max_exponent)
        # It is scaled in two steps, since 2**-e itself is out of range for the smallest values.
        mantissa = _times_two_to(_times_two_to(value, -half), -half)
        return _with_even_exponent(mantissa, half)

    def join(self, x: _Scaled) -> Expr:
        """Return `x` as one float. It is scaled in two steps, so that it overflows only if its value does."""
        if x.is_plain:
            return x.mantissa
        exponent = _clamped(x.exponent, 2 * self._max_exponent)
        half = call("floor", exponent * 0.5)
        return _times_two_to(_times_two_to(x.mantissa, half), exponent - half)

    def apply(self, op: str, operands: Sequence[_Scaled]) -> _Scaled:
        """Return the result of `op` on scaled values.

        A function with no rule of its own is computed on plain floats, and its result is split again.
        """
        a = operands[0]
        if op in ("neg", "fabs"):
            return _Scaled(call(op, a.mantissa), a.exponent, a.half_exponent)
        if op in ("mul", "div"):
            return _product(op, *operands)
        if op in _ALIGNED:
            return _aligned(op, *operands)
        if op == "atan2":
            # The angle does not depend on the exponent that both operands share.
            return self.split(_aligned(op, *operands).mantissa)
        if op in ("sqrt", "cbrt"):
            return _root(op, a)
        if op == "exp":
            return self._exp(self.join(a))
        if op in ("log", "log2", "log10", "log1p"):
            result = self.split(self._logarithm(op, a))
        else:
            result = self.split(call(op, *map(self.join, operands)))
        return self._with_asymptotes(op, a, result)

    def _logarithm(self, op: str, a: _Scaled) -> Expr:
        """Return the logarithm, as e * log(2) + log(m) where `a` is near or past an end of the range."""
        direct = call(op, self.join(a))
        if a.is_plain:
            return direct
        log = op.removesuffix("1p")
        from_parts = call("fma", a.exponent, fold(call(log, 2)), call(log, a.mantissa))
        # log1p is the same as log for huge operands only.
        extent = a.exponent if op == "log1p" else call("fabs", a.exponent)
        is_extreme = call("gt", extent, self._max_exponent * 3 // 4)
        return call("if", is_extreme, from_parts, direct)

    def _with_asymptotes(self, op: str, a: _Scaled, result: _Scaled) -> _Scaled:
        """Return op(a), using an asymptotic form of `op` where a plain float would overflow or underflow.

        `result` is op(a) as computed on plain floats. It is used everywhere else, and for an operator without such
        a form.
        """
        x = self.join(a)
        if op in _LIKE_IDENTITY and not a.is_plain:
            result = _either(call("lt", a.exponent, -self._asymptotic), a, result)
        if op == "expm1":
            return _either(call("gt", x, self._asymptotic), self._exp(x), result)
        if op in ("sinh", "cosh"):
            growth = self._exp(call("fabs", x))
            half = call("copysign", 0.5, x) if op == "sinh" else num(0.5)
            is_large = call("gt", call("fabs", x), self._asymptotic)
            return _either(is_large, _Scaled(growth.mantissa * half, growth.exponent), result)
        if op == "erfc":
            return _either(call("gt", x, math.isqrt(self._asymptotic)), self._erfc_tail(x), result)
        return result

    def _erfc_tail(self, x: Expr) -> _Scaled:
        """Return erfc(x) as exp(-x**2) / (x * sqrt(pi)) * (1 + u + 1*3*u**2 + ...), with u = -1 / (2 * x**2)."""
        u = num(Fraction(-1, 2)) / (x * x)
        series = num(1)
        for odd in range(2 * _ERFC_TERMS - 1, 0, -2):
            series = call("fma", series, u * odd, 1)
        decay = self._exp(-(x * x))
        root_of_pi = fold(call("sqrt", Expr("PI")))
        return _Scaled(decay.mantissa * series / (x * root_of_pi), decay.exponent)

    def _exp(self, x: Expr) -> _Scaled:
        """Return exp(x) as exp(x - n * log(2)) * 2**n. log(2) is taken off in two parts, after Cody and Waite."""
        log_2 = fold_node(call("log", 2)).value
        log_2_high = Fraction(round_to(log_2, self._type))
        x = _clamped(x, 2 ** (self._type.format.precision - _SPARE_EXPONENT_BITS))
        n = call("rint", x * (1 / log_2))
        reduced = call("fma", n, log_2_high - log_2, call("fma", n, -log_2_high, x))
        return _Scaled(call("exp", reduced), n)
