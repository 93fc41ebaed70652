"""Wide numbers with an exponent of their own, which neither overflow nor underflow.

Such a number is a wide mantissa near 1 times two to a whole power, which is held in a float. It is the log domain
without its cost in digits, as in Smith, Olver and Lozier, "Extended-Range Arithmetic and Normalized Legendre
Polynomials", 1981. A zero, an infinity or a NaN is in the mantissa, and its exponent means nothing.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from poseidon_lab.candidates.wide import elementary, operations
from poseidon_lab.candidates.wide.numbers import Wide, is_finite, select
from poseidon_lab.ir.expr import Expr, call, num

# In a sum, a zero takes this exponent, which is below that of any other number.
_EXPONENT_OF_ZERO = -(2.0**60)
# The exponent of exp(x) is about x, and must stay a whole number that one float holds with bits to spare.
_LARGEST_LOGARITHM = 2.0**40
# A whole power up to this is multiplied out, which is cheaper than a logarithm and often exact.
_MOST_MULTIPLIED_POWER = 64
# Beyond this size, exp(-x) is nothing beside exp(x) in any width, and the plain functions do not yet overflow.
_LARGE = 150
# An operation may lose this many bits. A bound that is too large only leaves a decision as written.
_BITS_LOST = 14


class Ranged(NamedTuple):
    mantissa: Wide
    exponent: Expr

    def plain(self) -> Wide:
        """Return the wide number, which may overflow or underflow. The power takes two steps, to reach subnormals."""
        first = self._clamped(self.exponent)
        second = self._clamped(self.exponent - first)
        return self.mantissa.scaled(call("pow2", second)).scaled(call("pow2", first))

    def _clamped(self, exponent: Expr) -> Expr:
        format_ = self.mantissa.width.carrier.format
        return call("fmin", call("fmax", exponent, format_.emin), format_.emax)

    def rescaled(self, bound: Expr, shift: Expr) -> Expr:
        """Return at least bound * 2**shift, for a bound on an error in this format."""
        first = self._clamped(shift)
        rest = call("fmax", shift - first, 0)
        return bound * call("pow2", first) * call("pow2", self._clamped(rest))


def ranged(x: Wide, exponent: Expr | None = None) -> Ranged:
    """Return x * 2**exponent, with its mantissa brought near 1."""
    least = x.width.carrier.format.smallest_normal
    size = call("fmin", call("fmax", call("fabs", x.high), least), 1 / least)
    shift = call("logb", size)
    return Ranged(x.scaled(call("pow2", -shift)), exponent + shift if exponent else shift)


def aligned(x: Ranged, y: Ranged) -> tuple[Wide, Wide, Expr]:
    """Return the two mantissas for the larger exponent, and that exponent. A number that is far smaller stays tiny."""
    exponents = [
        call("select", call("eq", each.mantissa.high, 0), _EXPONENT_OF_ZERO, each.exponent) for each in (x, y)
    ]
    larger = call("fmax", *exponents)
    lowest = x.mantissa.width.carrier.format.emin
    a, b = (
        each.mantissa.scaled(call("pow2", call("fmax", exponent - larger, lowest)))
        for each, exponent in zip((x, y), exponents)
    )
    return a, b, larger


def _wide(op: str, *operands: Wide) -> Wide:
    return operations.operate(op, operands).value


def _either(condition: Expr, if_true: Ranged, if_false: Ranged) -> Ranged:
    mantissa = select(condition, if_true.mantissa, if_false.mantissa)
    return Ranged(mantissa, call("select", condition, if_true.exponent, if_false.exponent))


def _on_one_scale(op: str, x: Ranged, y: Ranged) -> Ranged:
    a, b, exponent = aligned(x, y)
    return ranged(_wide(op, a, b), exponent)


def _extreme(op: str, x: Ranged, y: Ranged) -> Ranged:
    a, b, _ = aligned(x, y)
    return _either(call("or", operations.compare(op, a, b), call("ne", b.high, b.high)), x, y)


def _multiply(x: Ranged, y: Ranged) -> Ranged:
    return ranged(_wide("mul", x.mantissa, y.mantissa), x.exponent + y.exponent)


def _divide(x: Ranged, y: Ranged) -> Ranged:
    return ranged(_wide("div", x.mantissa, y.mantissa), x.exponent - y.exponent)


def _square_root(x: Ranged) -> Ranged:
    half = call("floor", x.exponent * 0.5)
    return Ranged(_wide("sqrt", x.mantissa.scaled(call("pow2", x.exponent - half * 2))), half)


def _exp_of_plain(x: Wide) -> Ranged:
    """Return exp(x), or NaN if x is not finite or is too large even for this."""
    doublings = call("rint", x.high * (1 / math.log(2)))
    rest = x.width.number(-doublings).fma(elementary.real("log", 2), x)
    return Ranged(
        elementary.exp(rest).only_if(call("lt", call("fabs", x.high), _LARGEST_LOGARITHM)), doublings
    )


def _log(x: Ranged) -> Wide:
    """A number just below 1 has the exponent -1, and is taken as it is so that its logarithm does not cancel."""
    is_near_one = call("eq", x.exponent, -1)
    mantissa = x.mantissa.scaled(call("select", is_near_one, 0.5, 1))
    exponent = call("select", is_near_one, 0, x.exponent)
    return mantissa.width.number(exponent).fma(elementary.real("log", 2), elementary.log(mantissa))


def _power(x: Ranged, y: Wide) -> Ranged:
    """Return x**y, or NaN where that takes the plain function, as for a zero."""
    exponent = y.constant
    if exponent is not None and exponent.denominator == 1 and 0 < exponent <= _MOST_MULTIPLIED_POWER:
        return _whole_power(x, int(exponent))
    mantissa, doublings = _exp_of_plain(_log(Ranged(abs(x.mantissa), x.exponent)) * y)
    # This is 1 for a positive x, and for a negative one the sign or NaN.
    sign = call("pow", call("copysign", 1, x.mantissa.high), y.high)
    return Ranged(mantissa.scaled(sign), doublings)


def _whole_power(x: Ranged, exponent: int) -> Ranged:
    if exponent == 1:
        return x
    root = _whole_power(x, exponent // 2)
    square = _multiply(root, root)
    return _multiply(square, x) if exponent % 2 else square


def _half_exp_of_size(x: Wide, *, is_odd: bool) -> Ranged:
    """Return cosh(x), or sinh(x) if `is_odd`, for a large x. It is NaN for any other."""
    mantissa, exponent = _exp_of_plain(abs(x))
    if is_odd:
        mantissa = mantissa.scaled(call("copysign", 1, x.high))
    return Ranged(mantissa.only_if(call("gt", call("fabs", x.high), _LARGE)), exponent - 1)


def _for_large(x: Wide, result: Ranged) -> Ranged:
    return Ranged(result.mantissa.only_if(call("gt", x.high, _LARGE)), result.exponent)


_ARITHMETIC: dict[str, Callable[..., Ranged]] = {
    "neg": lambda x: Ranged(-x.mantissa, x.exponent),
    "fabs": lambda x: Ranged(abs(x.mantissa), x.exponent),
    **{op: functools.partial(_on_one_scale, op) for op in ("add", "sub", "hypot")},
    "fmax": functools.partial(_extreme, "gt"),
    "fmin": functools.partial(_extreme, "lt"),
    "mul": _multiply,
    "div": _divide,
    "fma": lambda x, y, z: _on_one_scale("add", _multiply(x, y), z),
    "sqrt": _square_root,
}
# Each takes its operands both with their exponents and plain. Where it gives NaN, the plain function holds.
_FUNCTIONS: dict[str, Callable[[Sequence[Ranged], Sequence[Wide]], Ranged]] = {
    "exp": lambda _, plain: _exp_of_plain(plain[0]),
    "exp2": lambda _, plain: _power(ranged(plain[0].width.number(2)), plain[0]),
    "log": lambda given, _: ranged(_log(given[0])),
    "log2": lambda given, _: ranged(_log(given[0]) / elementary.real("log", 2)),
    "log10": lambda given, _: ranged(_log(given[0]) / elementary.real("log", 10)),
    "pow": lambda given, plain: _power(given[0], plain[1]),
    "sinh": lambda _, plain: _half_exp_of_size(plain[0], is_odd=True),
    "cosh": lambda _, plain: _half_exp_of_size(plain[0], is_odd=False),
    "expm1": lambda _, plain: _for_large(plain[0], _exp_of_plain(plain[0])),
    "tgamma": lambda _, plain: _for_large(plain[0], _exp_of_plain(_wide("lgamma", plain[0]))),
    "log1p": lambda given, plain: ranged(_log(given[0]).only_if(call("eq", plain[0].high, math.inf))),
}
# For these, the plain function is needed only at zeros, infinities and NaNs, so one word of it is enough.
_COMPLETE = ("exp", "exp2", "log", "log2", "log10", "pow")


@functools.lru_cache(maxsize=256)
def operate(op: str, operands: tuple[Ranged, ...], plain: tuple[Wide, ...]) -> Ranged:
    """Apply an operator that is no rounding such as `floor`. `plain` has the operands as wide numbers.

    A function without a method here takes the plain operands, and so gains no range.
    """
    if op in _ARITHMETIC:
        return _ARITHMETIC[op](*operands)
    if op in _COMPLETE:
        otherwise = ranged(plain[0].width.number(call(op, *(operand.high for operand in plain))))
    else:
        otherwise = ranged(_wide(op, *plain))
    if op not in _FUNCTIONS:
        return otherwise
    result = _FUNCTIONS[op](operands, plain)
    return _either(is_finite(result.mantissa.high), result, otherwise)


def error_bound(op: str, operands: Sequence[Ranged], bounds: Sequence[Expr], result: Ranged) -> Expr | None:
    """Return a bound, to first order, on the error of the result's mantissa, given those of the operands' mantissas.

    Return None for a function whose bound must be worked out from the plain operands.
    """
    x, *_ = operands
    sizes = [call("fabs", operand.mantissa.high) for operand in operands]
    size = call("fabs", result.mantissa.high)
    # Each entry is an error, and the exponent of the unit that it is in.
    errors: list[tuple[Expr, Expr]]
    if op in ("neg", "fabs", "add", "sub", "hypot", "fmax", "fmin"):
        errors = [(bound, operand.exponent) for bound, operand in zip(bounds, operands)]
    elif op in ("mul", "fma"):
        of_product = bounds[0] * (sizes[1] + bounds[1]) + bounds[1] * sizes[0]
        errors = [(of_product, x.exponent + operands[1].exponent)]
        errors += [(bound, addend.exponent) for bound, addend in zip(bounds[2:], operands[2:])]
    elif op == "div":
        errors = [
            ((bounds[0] + bounds[1] * sizes[0] / sizes[1]) / sizes[1], x.exponent - operands[1].exponent)
        ]
    elif op == "sqrt":
        errors = [(call("select", call("eq", bounds[0], 0), 0, size * bounds[0] / sizes[0]), result.exponent)]
    elif op in ("exp", "exp2"):
        errors = [(size * bounds[0], result.exponent + x.exponent)]
    elif op in ("log", "log2", "log10"):
        errors = [(bounds[0] / sizes[0] / math.log(2), num(0))]
    elif op == "pow":
        logarithm = call("fabs", x.exponent) + 1
        relative = sizes[1] * bounds[0] / sizes[0] + logarithm * bounds[1]
        errors = [(size * relative, result.exponent + operands[1].exponent)]
    else:
        return None
    total = size * 2.0 ** (_BITS_LOST - x.mantissa.width.bits)
    if op in _FUNCTIONS:
        # The reduction of an exponential's operand loses as many bits as the exponent has.
        total = total * (call("fabs", result.exponent) + 1)
    for error, exponent in errors:
        total = total + result.rescaled(error, exponent - result.exponent)
    return total
