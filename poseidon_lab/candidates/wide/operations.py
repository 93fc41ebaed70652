"""Each operator on wide numbers, made safe for any operands, and a bound on the error of its result."""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

from poseidon_lab.candidates.wide import elementary, special
from poseidon_lab.candidates.wide.numbers import Wide, Width, is_finite, select
from poseidon_lab.ir.expr import Expr, call, partial_derivative, var, walk
from poseidon_lab.ir.operators import OPERATORS

# An arithmetic operation may lose this many of its width's bits, and a function this many. Both are generous, since an
# error bound that is too large only leaves a decision to the code as written.
_BITS_LOST_BY_ARITHMETIC = 6
_BITS_LOST_BY_A_FUNCTION = 14


def compare(op: str, x: Wide, y: Wide) -> Expr:
    """Return the truth of a comparison. Where the difference is not finite, the leading words settle it."""
    if len(x.words) == len(y.words) == 1:
        return call(op, x.high, y.high)
    difference = (x - y).high
    is_known = is_finite(difference)
    return call(op, call("select", is_known, difference, x.high), call("select", is_known, 0, y.high))


def _extreme(op: str, x: Wide, y: Wide) -> Wide:
    """Return the maximum for "gt", and the minimum for "lt". Like fmax and fmin, it ignores a NaN."""
    return select(call("or", compare(op, x, y), call("ne", y.high, y.high)), x, y)


# These lose nothing, and need no care for infinities.
_EXACT: dict[str, Callable[..., Wide]] = {
    "neg": operator.neg,
    "fabs": abs,
    "copysign": lambda x, y: abs(x).scaled(call("copysign", 1, y.high)),
    "fmax": functools.partial(_extreme, "gt"),
    "fmin": functools.partial(_extreme, "lt"),
}
_SUMS: dict[str, Callable[..., Wide]] = {
    "add": operator.add,
    "sub": operator.sub,
    "fma": Wide.fma,
    "fdim": lambda x, y: select(compare("le", x, y), x.width.number(0), x - y),
}
_PRODUCTS: dict[str, Callable[..., Wide]] = {"mul": operator.mul, "div": operator.truediv, "sqrt": Wide.sqrt}
_ELEMENTARY = "exp exp2 expm1 log log2 log10 log1p cbrt hypot sin cos tan asin acos atan atan2"
_HYPERBOLIC = "sinh cosh tanh asinh acosh atanh"
_FUNCTIONS: dict[str, Callable[..., Wide]] = {
    "pow": elementary.power,
    **{name: getattr(elementary, name) for name in f"{_ELEMENTARY} {_HYPERBOLIC}".split()},
    **{name: getattr(special, name) for name in ("lgamma", "tgamma", "erf", "erfc")},
}
METHODS = _EXACT | _SUMS | _PRODUCTS | _FUNCTIONS


class Result(NamedTuple):
    value: Wide
    # This is a bound on the error that the operation itself adds.
    rounding: Expr


# A function takes thousands of nodes, and a search widens the same kernel a dozen times.
@functools.lru_cache(maxsize=256)
def operate(op: str, operands: tuple[Wide, ...]) -> Result:
    """Apply an operator that is no rounding such as `floor`.

    Where the wide result is not finite, the result is that of the plain operation on the leading words. So infinities,
    NaNs and overflow behave as they do in one float. The low words of a value that is not finite mean nothing.
    """
    width = operands[0].width
    plain = call(op, *(operand.high for operand in operands))
    if width.words == 1:
        return Result(width.number(plain), _rounding(op, plain, width, width.bits))
    if op not in METHODS:
        # An operator without a method of its own is as accurate as the library, to first order in the low words.
        corrected = _corrected_library_call(op, operands, plain)
        return Result(corrected, _rounding(op, plain, width, width.carrier.format.precision))

    wide = METHODS[op](*operands)
    if op in _EXACT or wide.high is plain:
        return Result(wide, _rounding(op, wide.high, width, width.bits))
    is_usable = is_finite(wide.high)
    if op not in _SUMS:
        # Only the plain operation gives a zero its sign.
        is_usable = call("and", is_usable, call("ne", wide.high, 0))
    wide = select(is_usable, wide, plain)
    rounding = _rounding(op, wide.high, width, width.bits)
    if op in _FUNCTIONS:
        # Outside a method's range the low words were ignored, and nothing is known of the error.
        rounding = call("select", call("or", is_usable, call("eq", plain, 0)), rounding, math.inf)
    return Result(wide, rounding)


@functools.cache
def size(op: str, width: Width) -> int:
    """Return how many instructions an operator takes on operands of the full width."""
    numbers = itertools.count()

    def operand() -> Wide:
        return Wide(tuple(var(f"w{next(numbers)}") for _ in range(width.words)), width)

    operands = tuple(operand() for _ in range(OPERATORS[op].arity))
    return sum(1 for node in walk(*operate(op, operands).value.words) if node.args)


def _rounding(op: str, result: Expr, width: Width, bits: int) -> Expr:
    """Return a bound on the error of a result that was computed with so many bits. It allows for underflow."""
    lost = _BITS_LOST_BY_A_FUNCTION if OPERATORS[op].is_libm_call else _BITS_LOST_BY_ARITHMETIC
    return call("fma", call("fabs", result), 2.0 ** (lost - bits), width.carrier.format.smallest_normal)


def _corrected_library_call(op: str, operands: Sequence[Wide], plain: Expr) -> Wide:
    highs = [operand.high for operand in operands]
    result = operands[0].width.number(plain)
    for position, operand in enumerate(operands):
        if len(operand.words) > 1:
            result = result + partial_derivative(op, position, highs, plain) * operand.words[1]
    return select(is_finite(result.high), result, plain)


def error_bound(op: str, operands: Sequence[Wide], bounds: Sequence[Expr | None], result: Result) -> Expr:
    """Return a bound, to first order, on the error of a result. An operand whose bound is None is exact.

    This is a running error bound (Higham, "Accuracy and Stability of Numerical Algorithms", 2002, section 3.3).
    """
    highs = [operand.high for operand in operands]
    total = result.rounding
    for position, bound in enumerate(bounds):
        if bound is None:
            continue
        if op in _EXACT or op in ("add", "sub", "fdim"):
            total = total + bound
        else:
            slope = partial_derivative(op, position, highs, result.value.high)
            total = call("fma", call("fabs", slope), bound, total)
    return total
