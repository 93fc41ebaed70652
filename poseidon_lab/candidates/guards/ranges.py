"""Evident ranges: what interval arithmetic shows of each value, such as that a square root is not negative.

This is an abstract interpretation over intervals (Cousot and Cousot, "Abstract Interpretation", 1977). A value that
a loop carries is widened to its sign, so that the iteration ends.

The ranges are no proof: ends are not rounded outwards, and NaN is ignored. A choice that leaves such a range runs
the kernel as written, so a range that is too narrow costs time and nothing else.
"""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from poseidon_lab.ir import cfg
from poseidon_lab.ir.expr import Expr, call, stamped
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import Cast, Instr, Load, Operation, Phi, Select, Table
from poseidon_lab.ir.types import BOOL, F32, F64, Type
from poseidon_lab.ir.values import Const, Operand, Value
from poseidon_lab.targets.arrays import apply

# A span is a closed interval, given as its lower and its upper end.
Span: TypeAlias = tuple[float, float]
UNBOUNDED: Span = (-math.inf, math.inf)
# These operators have extremes elsewhere than at the points that `_critical_points` gives.
_IRREGULAR = ("tan", "tgamma", "lgamma", "fmod", "remainder")
# A value that a loop carries only goes from unknown to one sign to any, and most do so in the same round.
_MAX_ROUNDS = 8


def evident_ranges(function: Function, given: Mapping[Value, Span]) -> dict[Value, Span]:
    """Return a range for every value, from the ranges that are `given` for some of the arguments.

    The range of an array is that of its elements. If the iteration over loops does not settle, every value is
    unbounded.
    """
    ranges = {value: given.get(value, UNBOUNDED) for value in function.argument_values}
    headers = cfg.loops(function)
    for _ in range(_MAX_ROUNDS):
        before = dict(ranges)
        for value, instr in function.definition.items():
            span = _result_range(instr, ranges)
            if isinstance(instr, Phi) and function.home[value] in headers:
                span = sign_of(span)
            ranges[value] = span
        # Without loops, one pass is enough.
        if not headers or ranges == before:
            return ranges
    return dict.fromkeys(ranges, UNBOUNDED)


def sign_of(span: Span) -> Span:
    """Return the widest range with the sign of `span`: from 0 up, from 0 down, or unbounded."""
    lo, hi = span
    lowest = 0.0 if lo >= 0 else -math.inf
    highest = 0.0 if hi <= 0 else math.inf
    return lowest, highest


def hull(spans: Iterable[Span]) -> Span:
    """Return the narrowest range that holds all of the spans, of which there must be at least one."""
    lows, highs = zip(*spans)
    return min(lows), max(highs)


def intersection(a: Span, b: Span) -> Span:
    return max(a[0], b[0]), min(a[1], b[1])


def within(value: Expr, span: Span, type_: Type) -> list[Expr]:
    """Return comparisons that all hold just where `value` is finite and in `span`."""
    # LLVM would turn a comparison with infinity into a test of the number's class, which is slower in vectors.
    largest = type_.format.largest
    lo, hi = intersection(span, (-largest, largest))
    if lo == -hi:
        return [call("le", call("fabs", value), hi)]
    return [call("ge", value, lo), call("le", value, hi)]


def within_narrowed(value: Expr, span: Span, type_: Type) -> list[Expr]:
    """Return comparisons that hold where `value` is finite and in `span`, made in binary32 if the ends fit it.

    This is for a value that a choice narrows anyway. The tests are then cheaper, on some GPUs by far.
    """
    ends_fit = all(end == 0 or F32.format.smallest_normal < abs(end) < F32.format.largest for end in span)
    if type_ is F32 or not ends_fit:
        return within(value, span, type_)
    (wide,) = stamped([value], type_)
    narrow = Expr("cast", (wide,), type_=F32)
    return stamped(within(narrow, span, F32), F32)


def _operand_range(operand: Operand, ranges: Mapping[Value, Span]) -> Span:
    if isinstance(operand, Value):
        return ranges.get(operand, UNBOUNDED)
    if math.isnan(operand.value):
        return UNBOUNDED
    return operand.value, operand.value


def _result_range(instr: Instr, ranges: Mapping[Value, Span]) -> Span:
    """Return the range of an instruction's result, from the `ranges` that are known so far."""
    match instr:
        case Phi():
            # In the first round, what comes along a loop's back edge has no range yet.
            incoming = [arg for arg in instr.args if isinstance(arg, Const) or arg in ranges]
            return hull(_operand_range(arg, ranges) for arg in incoming)
        case _ if instr.value.type is BOOL:
            return 0.0, 1.0
        case Select():
            return hull(_operand_range(arm, ranges) for arm in (instr.if_true, instr.if_false))
        case Load():
            return _operand_range(instr.pointer, ranges)
        case Cast() if instr.value.type.is_float:
            return _operand_range(instr.operand, ranges)
        case Table() if np.isfinite(instr.values).all():
            return min(instr.values), max(instr.values)
        case Operation():
            return _operation_range(instr, [_operand_range(arg, ranges) for arg in instr.args])
        case _:
            return UNBOUNDED


def _operation_range(operation: Operation, spans: Sequence[Span]) -> Span:
    """Return the range of a floating-point operation whose operands lie in the `spans`."""
    if operation.op in ("sin", "cos"):
        return -1.0, 1.0
    if operation.op in _IRREGULAR:
        return UNBOUNDED
    if operation.op == "pow":
        (least_base, _), (least_exponent, greatest_exponent) = spans
        # A negative base changes the power's sign from one whole exponent to the next.
        if least_base < 0 and least_exponent != greatest_exponent:
            return UNBOUNDED
    if operation.op == "fma":
        left, right, _ = operation.args
        *factors, addend = spans
        product = _image("mul", factors, same_operands=left == right)
        return _image("add", [product, addend], same_operands=False)
    return _image(operation.op, spans, same_operands=len(set(operation.args)) < len(operation.args))


def _image(op: str, spans: Sequence[Span], *, same_operands: bool) -> Span:
    """Return the hull of the operator's values at all combinations of its operands' critical points.

    With `same_operands` the operands move together, which shows that x * x is not negative.
    """
    if same_operands:
        columns = [np.array(_critical_points(spans[0]))] * len(spans)
    else:
        combinations = itertools.product(*map(_critical_points, spans))
        columns = list(np.array(list(combinations)).T)
    with np.errstate(all="ignore"):
        values = apply(op, F64, *columns)
    values = values[~np.isnan(values)]
    if not values.size:
        return UNBOUNDED
    return float(values.min()), float(values.max())


def _critical_points(span: Span) -> list[float]:
    """Return where in the range an operator may have an extreme, a pole or the end of its domain.

    These are the range's ends, -1, 1 and zero. Zero comes with the sign of each side that the range has, so that a
    pole there gives the right infinities.
    """
    lo, hi = span
    points = [float(end) for end in span if end != 0]
    points += [point for point in (-1.0, 1.0) if lo < point < hi]
    if lo < 0 <= hi:
        points.append(-0.0)
    if lo <= 0 < hi or lo == hi == 0:
        points.append(0.0)
    return points
