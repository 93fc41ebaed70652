"""Python's own functions that loop over a sequence or call a function, written out."""

import math
from fractions import Fraction
from typing import Any

import numpy as np

from poseidon_lab.frontends.partial.library.table import Unsupported, defines

_MISSING: Any = object()
# Up to this exponent, a power of ten is a binary64 number.
_MOST_EXACT_DIGITS = 22
# From this magnitude on, every binary64 number is whole.
_ALL_WHOLE = 2.0**52


@defines("builtins.sum", "math.fsum")
def total_of(items: Any, /, start: Any = 0) -> Any:
    total = start
    for item in items:
        total = total + item
    return total


@defines("math.prod")
def product_of(items: Any, /, *, start: Any = 1) -> Any:
    product = start
    for item in items:
        product = product * item
    return product


@defines("builtins.any")
def any_of(items: Any, /) -> bool:
    for item in items:  # noqa: SIM110
        if item:
            return True
    return False


@defines("builtins.all")
def all_of(items: Any, /) -> bool:
    for item in items:  # noqa: SIM110
        if not item:
            return False
    return True


def _extreme(args: tuple[Any, ...], key: Any, default: Any, *, is_largest: bool) -> Any:
    items = list(args[0]) if len(args) == 1 else args
    if len(items) == 0:
        if default is _MISSING:
            raise ValueError("the sequence is empty")
        return default
    best = items[0]
    best_key = best if key is None else key(best)
    for item in items[1:]:
        item_key = item if key is None else key(item)
        is_better = item_key > best_key if is_largest else item_key < best_key
        best = item if is_better else best
        best_key = item_key if is_better else best_key
    return best


@defines("builtins.max")
def largest(*args: Any, key: Any = None, default: Any = _MISSING) -> Any:
    return _extreme(args, key, default, is_largest=True)


@defines("builtins.min")
def smallest(*args: Any, key: Any = None, default: Any = _MISSING) -> Any:
    return _extreme(args, key, default, is_largest=False)


@defines("builtins.sorted")
def in_order(items: Any, /, *, key: Any = None, reverse: bool = False) -> list[Any]:
    """Sort by exchanging neighbours, which is stable and needs no run-time index."""
    result = list(items)
    for end in range(1, len(result)):
        for position in range(end, 0, -1):
            left = result[position - 1]
            right = result[position]
            left_key = left if key is None else key(left)
            right_key = right if key is None else key(right)
            is_out_of_order = left_key < right_key if reverse else right_key < left_key
            result[position - 1] = right if is_out_of_order else left
            result[position] = left if is_out_of_order else right
    return result


@defines("builtins.list.sort")
def sort_list(items: list[Any], /, *, key: Any = None, reverse: bool = False) -> None:
    items[:] = sorted(items, key=key, reverse=reverse)


@defines("builtins.list.index", "builtins.tuple.index")
def position_of(items: Any, wanted: Any, /) -> int:
    for position, item in enumerate(items):
        if item == wanted:
            return position
    raise ValueError("the value is not in the sequence")


@defines("builtins.list.count", "builtins.tuple.count")
def count_of(items: Any, wanted: Any, /) -> int:
    return sum(1 if item == wanted else 0 for item in items)


@defines("builtins.map")
def mapped(function: Any, /, *sequences: Any) -> Any:
    return (function(*items) for items in zip(*sequences))


@defines("builtins.filter")
def filtered(test: Any, items: Any, /) -> Any:
    return (item for item in items if (item if test is None else test(item)))


@defines("functools.reduce")
def reduced(function: Any, items: Any, initial: Any = _MISSING, /) -> Any:
    rest = list(items)
    total = initial
    if initial is _MISSING:
        total = rest[0]
        rest = rest[1:]
    for item in rest:
        total = function(total, item)
    return total


@defines("itertools.accumulate")
def accumulated(items: Any, func: Any = None, *, initial: Any = None) -> Any:
    total = initial
    if total is not None:
        yield total
    for item in items:
        if total is None:
            total = item
        else:
            total = total + item if func is None else func(total, item)
        yield total


@defines("builtins.next of a run-time length")
def first_item(items: Any, default: Any = _MISSING) -> Any:
    if len(items):
        return items[0]
    if default is _MISSING:
        raise StopIteration
    return default


@defines("bisect.bisect_left")
def count_below(items: Any, value: Any) -> int:
    return sum(1 if item < value else 0 for item in items)


@defines("bisect.bisect_right")
def count_up_to(items: Any, value: Any) -> int:
    return sum(0 if value < item else 1 for item in items)


@defines("builtins.divmod")
def quotient_and_remainder(dividend: Any, divisor: Any, /) -> tuple[Any, Any]:
    return dividend // divisor, dividend % divisor


@defines("builtins.pow")
def power(base: Any, exp: Any) -> Any:
    return base**exp


@defines("math.isclose")
def is_close(a: Any, b: Any, *, rel_tol: float = 1e-9, abs_tol: float = 0.0) -> bool:
    if a == b:
        return True
    if math.isinf(a) or math.isinf(b):
        return False
    return bool(abs(a - b) <= max(rel_tol * max(abs(a), abs(b)), abs_tol))


@defines("math.dist")
def distance(p: Any, q: Any, /) -> float:
    return math.hypot(*[a - b for a, b in zip(p, q, strict=True)])


@defines("math.modf")
def fraction_and_whole(x: Any, /) -> tuple[float, float]:
    whole = float(np.trunc(float(x)))
    return math.copysign(0.0 if math.isinf(x) else x - whole, x), whole


@defines("builtins.float.is_integer")
def is_whole(x: Any, /) -> bool:
    return math.isfinite(x) and bool(np.trunc(x) == x)


@defines("statistics.fmean")
def mean_of(items: Any, /) -> float:
    values = list(items)
    return float(math.fsum(values) / len(values))


@defines("builtins.round to digits")
def round_to_digits(x: Any, digits: Any) -> Any:
    """Round as Python does, which looks at the exact value of x where the scaled one seems to be a tie."""
    if isinstance(x, int):
        if digits < 0:
            raise Unsupported("an integer cannot be rounded to tens")
        return x
    if not 0 <= digits <= _MOST_EXACT_DIGITS:
        raise Unsupported(f"round() takes 0 to {_MOST_EXACT_DIGITS} digits")
    scale = 10.0**digits
    scaled = x * scale
    if not abs(scaled) < _ALL_WHOLE:
        return x
    nearest = np.rint(scaled)
    if abs(scaled - nearest) == 0.5:
        lost = fused_multiply_add(x, scale, -scaled)
        if lost != 0:
            nearest = scaled + math.copysign(0.5, lost)
    return float(nearest / scale)


def fused_multiply_add(a: float, b: float, c: float) -> float:
    """Return a * b + c with one rounding. Python has `math.fma` only from 3.13 on."""
    return float(Fraction(a) * Fraction(b) + Fraction(c))


@defines("builtins.list of a run-time length")
def listed(items: Any) -> list[Any]:
    # `list(items)` would come back to this definition.
    return [item for item in items]  # noqa: C416
