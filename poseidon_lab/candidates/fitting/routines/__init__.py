"""Routines, which compute a library function without a call or a branch: reduce the range, fit, and reconstruct.

This is how libraries compute them (Muller, "Elementary Functions: Algorithms and Implementation", 2016). But a
routine here is made for one tolerance and for one span of each operand, and leaves out what those do not need.
The entry point is `inline_routine`. The spans must lie within `limits`.
"""

import math
from collections.abc import Callable, Sequence

from poseidon_lab.candidates.fitting.routines import arithmetic, exponential, special, trigonometric
from poseidon_lab.candidates.fitting.routines.builder import NoFit, RoutineBuilder
from poseidon_lab.candidates.fitting.spans import EVERYWHERE, Span
from poseidon_lab.ir.expr import Expr
from poseidon_lab.ir.types import Type

# A routine takes the builder, and then each operand followed by its span.
_UNARY: dict[str, Callable[[RoutineBuilder, Expr, Span], Expr]] = {
    "exp": exponential.exp,
    "exp2": exponential.exp2,
    "expm1": exponential.expm1,
    "log": exponential.log,
    "log2": exponential.log2,
    "log10": exponential.log10,
    "log1p": exponential.log1p,
    "sinh": exponential.sinh,
    "cosh": exponential.cosh,
    "tanh": exponential.tanh,
    "asinh": exponential.asinh,
    "acosh": exponential.acosh,
    "atanh": exponential.atanh,
    "sin": trigonometric.sin,
    "cos": trigonometric.cos,
    "tan": trigonometric.tan,
    "asin": trigonometric.asin,
    "acos": trigonometric.acos,
    "atan": trigonometric.atan,
    "erf": special.erf,
    "erfc": special.erfc,
    "lgamma": special.lgamma,
    "tgamma": special.tgamma,
    "cbrt": arithmetic.cbrt,
}
_BINARY: dict[str, Callable[[RoutineBuilder, Expr, Span, Expr, Span], Expr]] = {
    "pow": exponential.power,
    "atan2": trigonometric.atan2,
    "hypot": arithmetic.hypot,
    "fdim": arithmetic.fdim,
    "fmod": arithmetic.fmod,
    "remainder": arithmetic.remainder,
}

# An operand stays this factor away from the ends of the format, which leaves room for a reduction's steps.
_HEADROOM = 8
# An angle stays this many bits below the format's precision, so that its count of quarter turns is exact and
# three parts of pi still reduce it accurately.
_SPARE_ANGLE_BITS = 9
# Up to these operands, the gamma function is finite in binary32 and in binary64, with room to spare.
_MAX_GAMMA_OPERAND_32 = 24.0
_MAX_GAMMA_OPERAND_64 = 160.0


def inline_routine(builder: RoutineBuilder, op: str, operands: Sequence[Expr], spans: Sequence[Span]) -> Expr:
    """Return the library function `op` of operands within `spans`, as arithmetic.

    The builder collects what was fitted and what else must hold. It raises NoFit if a fit is missing, or if the
    operator has no routine.
    """
    if op in _UNARY:
        return _UNARY[op](builder, operands[0], spans[0])
    if op in _BINARY:
        return _BINARY[op](builder, operands[0], spans[0], operands[1], spans[1])
    raise NoFit


def limits(op: str, type_: Type) -> list[Span]:
    """Return the widest spans that the routine for `op` can take, for a first and a second operand."""
    if op == "pow":
        # The base goes through a logarithm. The exponent, like an operand of hypot, must have a finite square.
        return [_limit("log", type_), _limit("hypot", type_)]
    return [_limit(op, type_)] * 2


def _limit(op: str, type_: Type) -> Span:
    """Return the span within which an operand is in the function's domain, and no step overflows."""
    fmt = type_.format
    max_value = fmt.largest / _HEADROOM
    max_squared = 2.0 ** (fmt.emax // 2 - 1)
    max_angle = 2.0 ** (fmt.precision - _SPARE_ANGLE_BITS)
    max_exponentiated = (fmt.emax - 2) * math.log(2)
    below_one = 1 - fmt.unit_roundoff
    match op:
        case "log" | "log2" | "log10":
            return fmt.smallest_normal, max_value
        case "log1p":
            return -below_one, max_value
        case "expm1":
            return -math.inf, max_exponentiated
        case "sinh" | "cosh":
            return -max_exponentiated, max_exponentiated
        case "sin" | "cos" | "tan":
            return -max_angle, max_angle
        case "asin" | "acos":
            return -1.0, 1.0
        case "atanh":
            return -below_one, below_one
        case "asinh" | "hypot":
            return -max_squared, max_squared
        case "acosh":
            return 1.0, max_squared
        case "cbrt" | "atan2" | "fmod" | "remainder":
            return -max_value, max_value
        case "lgamma":
            return fmt.smallest_normal * _HEADROOM, max_squared
        case "tgamma":
            max_operand = _MAX_GAMMA_OPERAND_32 if fmt.bits < 64 else _MAX_GAMMA_OPERAND_64
            return fmt.smallest_normal * _HEADROOM, max_operand
    return EVERYWHERE
