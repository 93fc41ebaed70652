"""Rescaling: each value is carried as m * 2**e, so that no intermediate overflows or underflows.

Scaling by a power of two is exact, so the digits are those of a format with an unbounded exponent.
"""

import math
from collections.abc import Container
from dataclasses import dataclass
from fractions import Fraction

from poseidon_lab.candidates.algebra.constants import fold, fold_node
from poseidon_lab.candidates.algebra.polynomials import integer_power
from poseidon_lab.ir.expr import Expr, call, num, transform, walk
from poseidon_lab.ir.types import Type, round_to

_ZERO = num(0)
# Near 0 these equal their operand, which may be too small to be a float.
_LIKE_IDENTITY = ("sin", "tan", "asin", "atan", "sinh", "tanh", "asinh", "atanh", "expm1", "log1p")
_MAX_POWER = 16
_TAIL_TERMS = 7


@dataclass(frozen=True)
class _Scaled:
    mantissa: Expr
    exponent: Expr = _ZERO
    # Half of the exponent, where that is known to be whole.
    half: Expr | None = _ZERO


def as_arithmetic(expr: Expr) -> Expr:
    """Small powers as products, and fused operations apart, for passes that know only arithmetic."""

    def change(node: Expr) -> Expr:
        n = node.args[1].value if node.op == "pow" and node.args[1].op == "num" else 0
        if 0 < abs(n) <= _MAX_POWER and n.denominator <= 2:
            base = node.args[0] if n.denominator == 1 else call("sqrt", node.args[0])
            power = integer_power(base, abs(n.numerator))
            return power if n > 0 else num(1) / power
        return node.args[0] * node.args[1] + node.args[2] if node.op == "fma" else node

    return transform(expr, change)


def _plus(a: Expr, b: Expr, sign: int = 1) -> Expr:
    if b is _ZERO or (a is b and sign < 0):
        return a if b is _ZERO else _ZERO
    return (b if a is _ZERO else a + b) if sign > 0 else (-b if a is _ZERO else a - b)


def _times_two_to(mantissa: Expr, exponent: Expr) -> Expr:
    return mantissa if exponent is _ZERO else mantissa * call("exp2", exponent)


def _clamped(value: Expr, limit: int) -> Expr:
    return call("fmax", call("fmin", value, limit), -limit)


class _Scaler:
    def __init__(self, type_: Type) -> None:
        self.type, self.limit = type_, type_.format.emax - 1

    def split(self, value: Expr) -> _Scaled:
        # In two halves, since 2**-e itself is out of range for the smallest values.
        half = _clamped(call("floor", call("log2", call("fabs", value)) * 0.5), self.limit)
        return _Scaled(_times_two_to(_times_two_to(value, -half), -half), half + half, half)

    def join(self, x: _Scaled) -> Expr:
        if x.exponent is _ZERO:
            return x.mantissa
        exponent = _clamped(x.exponent, 2 * self.limit)
        half = call("floor", exponent * 0.5)
        return _times_two_to(_times_two_to(x.mantissa, half), exponent - half)

    def apply(self, op: str, args: list[_Scaled]) -> _Scaled:
        a, b = args[0], args[-1]
        if op in ("neg", "fabs"):
            return _Scaled(call(op, a.mantissa), a.exponent, a.half)
        if op in ("mul", "div"):
            sign = 1 if op == "mul" else -1
            half = a.half and b.half and _plus(a.half, b.half, sign)
            exponent = _plus(half, half) if half else _plus(a.exponent, b.exponent, sign)
            return _Scaled(call(op, a.mantissa, b.mantissa), exponent, half)
        if op in ("add", "sub", "hypot", "fmax", "fmin", "atan2"):
            half = a.half and b.half and (a.half if a.half is b.half else call("fmax", a.half, b.half))
            exponent = _plus(half, half) if half else call("fmax", a.exponent, b.exponent)
            aligned = call(op, *(_times_two_to(x.mantissa, _plus(x.exponent, exponent, -1)) for x in args))
            return self.split(aligned) if op == "atan2" else _Scaled(aligned, exponent, half)
        if op == "sqrt" and a.half:
            return _Scaled(call(op, a.mantissa), a.half, _ZERO if a.half is _ZERO else None)
        if op in ("sqrt", "cbrt"):
            degree = 2 if op == "sqrt" else 3
            whole = call("floor", a.exponent / degree)
            return _Scaled(call(op, _times_two_to(a.mantissa, a.exponent - whole * degree)), whole, None)
        if op == "exp":
            return self.exponential(self.join(a))
        plain = call(op, *map(self.join, args))
        if op in ("log", "log2", "log10", "log1p") and a.exponent is not _ZERO:
            base = op.removesuffix("1p")
            far = call("fma", a.exponent, fold(call(base, 2)), call(base, a.mantissa))
            extreme = call(
                "gt", a.exponent if op == "log1p" else call("fabs", a.exponent), self.limit * 3 // 4
            )
            plain = call("if", extreme, far, plain)
        result = self.split(plain)
        if op in _LIKE_IDENTITY and a.exponent is not _ZERO:
            result = _either(call("lt", a.exponent, -self.limit // 2), a, result)
        if op == "expm1":
            result = _either(
                call("gt", self.join(a), self.limit // 2), self.exponential(self.join(a)), result
            )
        x = self.join(a)
        if op in ("sinh", "cosh"):
            large = self.exponential(call("fabs", x))
            half = large.mantissa * (call("copysign", 0.5, x) if op == "sinh" else 0.5)
            far = call("gt", call("fabs", x), self.limit // 2)
            result = _either(far, _Scaled(half, large.exponent, None), result)
        if op == "erfc":
            result = _either(call("gt", x, math.isqrt(self.limit // 2)), self.erfc_tail(x), result)
        return result

    def erfc_tail(self, x: Expr) -> _Scaled:
        """By its asymptotic series, which is exact to the last digit long before erfc underflows."""
        series, small, decay = num(1), num(Fraction(-1, 2)) / (x * x), self.exponential(-(x * x))
        for odd in range(2 * _TAIL_TERMS - 1, 0, -2):
            series = call("fma", series, small * odd, 1)
        root_pi = fold(call("sqrt", Expr("PI")))
        return _Scaled(decay.mantissa * series / (x * root_pi), decay.exponent, None)

    def exponential(self, x: Expr) -> _Scaled:
        log2 = fold_node(call("log", 2)).value
        high = Fraction(round_to(log2, self.type))
        x = _clamped(x, 2 ** (self.type.format.precision - 8))
        whole = call("rint", x * (1 / log2))
        return _Scaled(
            call("exp", call("fma", whole, high - log2, call("fma", whole, -high, x))), whole, None
        )


def _either(condition: Expr, yes: _Scaled, no: _Scaled) -> _Scaled:
    return _Scaled(
        call("if", condition, yes.mantissa, no.mantissa),
        call("if", condition, yes.exponent, no.exponent),
        None,
    )


def rescaled(expr: Expr, type_: Type, moderate: Container[Expr]) -> Expr:
    """`moderate` nodes stay far from both ends of the format, and so need no exponent of their own."""
    scaler, parts = _Scaler(type_), dict[Expr, _Scaled]()
    for node in walk(expr):
        args = [parts[arg] for arg in node.args]
        if node in moderate and all(arg.exponent is _ZERO for arg in args):
            parts[node] = _Scaled(node.with_args(arg.mantissa for arg in args))
        else:
            parts[node] = scaler.apply(node.op, args) if args else scaler.split(node)
    return fold(scaler.join(parts[expr]))
