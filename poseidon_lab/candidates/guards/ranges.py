"""Evident ranges: what interval arithmetic shows of each value, such as that a square root is not negative.

A choice that leaves such a range runs the original, so a range that is too narrow costs time and nothing else.
"""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from poseidon_lab.ir import cfg
from poseidon_lab.ir.expr import Expr, call, stamped
from poseidon_lab.ir.function import Const, Function, Instr, Operand, Value
from poseidon_lab.ir.instructions import Table
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.types import BOOL, F32, F64, Type
from poseidon_lab.targets.arrays import apply

Span: TypeAlias = tuple[float, float]
UNBOUNDED: Span = (-math.inf, math.inf)
# Their extremes lie elsewhere than at the ends of a range, 0 or 1.
_IRREGULAR = ("tan", "tgamma", "lgamma", "fmod", "remainder")
# A value that a loop carries only goes from unknown to one sign to any, and most do so in the same round.
_MAX_ROUNDS = 8


def evident_ranges(function: Function, given: Mapping[Value, Span]) -> dict[Value, Span]:
    """`given` holds ranges of arguments. That of an array is the range of its elements."""
    found = {param.value: given.get(param.value, UNBOUNDED) for param in function.params}
    headers = cfg.loops(function)
    for _ in range(_MAX_ROUNDS):
        before = dict(found)
        for block in function.blocks:
            for instr in block.instrs:
                if instr.result is None:
                    continue
                span = _range(instr, found)
                if instr.op == "phi" and block.label in headers:
                    span = sign_of(span)
                found[instr.result] = span
        if not headers or found == before:
            return found
    return dict.fromkeys(found, UNBOUNDED)


def range_of(operand: Operand, ranges: Mapping[Value, Span]) -> Span:
    if isinstance(operand, Value):
        return ranges.get(operand, UNBOUNDED)
    return UNBOUNDED if math.isnan(operand.value) else (operand.value, operand.value)


def sign_of(span: Span) -> Span:
    """The widest range that has the same sign."""
    return (0.0 if span[0] >= 0 else -math.inf), (0.0 if span[1] <= 0 else math.inf)


def hull(spans: Iterable[Span]) -> Span:
    lows, highs = zip(*spans)
    return min(lows), max(highs)


def intersection(a: Span, b: Span) -> Span:
    return max(a[0], b[0]), min(a[1], b[1])


def within(value: Expr, span: Span, type_: Type) -> list[Expr]:
    """Comparisons that all hold just where `value` is finite and in `span`."""
    largest = type_.format.largest
    lo, hi = intersection(span, (-largest, largest))
    # LLVM would turn a comparison with infinity into a test of the number's class, which is slower in vectors.
    if lo == -hi:
        return [call("le", call("fabs", value), hi)]
    return [call("ge", value, lo), call("le", value, hi)]


def within_narrowed(value: Expr, span: Span, type_: Type) -> list[Expr]:
    """For a value that is narrowed anyway. In binary32 the tests are cheaper, on some GPUs by far."""
    fits = all(not end or F32.format.smallest_normal < abs(end) < F32.format.largest for end in span)
    if type_ is F32 or not fits:
        return within(value, span, type_)
    (wide,) = stamped([value], type_)
    return stamped(within(Expr("cast", (wide,), type_=F32), span, F32), F32)


def _range(instr: Instr, found: Mapping[Value, Span]) -> Span:
    if instr.op == "phi":
        # In the first round, what a loop's last pass brings is not known yet.
        known = [arg for arg in instr.args if isinstance(arg, Const) or arg in found]
        return hull(range_of(arg, found) for arg in known)
    spans = [range_of(arg, found) for arg in instr.args]
    if instr.value.type is BOOL:
        return 0.0, 1.0
    if instr.op == "select":
        return hull(spans[1:])
    if instr.op == "load" or (instr.op == "cast" and instr.value.type.is_float):
        return spans[0]
    if isinstance(instr, Table):
        return (min(instr.values), max(instr.values)) if np.isfinite(instr.values).all() else UNBOUNDED
    if instr.op in ("sin", "cos"):
        return -1.0, 1.0
    if instr.op not in OPERATORS or instr.op in _IRREGULAR:
        return UNBOUNDED
    if instr.op == "pow" and spans[0][0] < 0 and spans[1][0] != spans[1][1]:
        return UNBOUNDED
    if instr.op == "fma":
        product = _image("mul", spans[:2], instr.args[0] == instr.args[1])
        return _image("add", [product, spans[2]], False)
    return _image(instr.op, spans, len(set(instr.args)) < len(instr.args))


def _image(op: str, spans: Sequence[Span], same_operands: bool) -> Span:
    if same_operands:
        columns = [np.array(_landmarks(spans[0]))] * len(spans)
    else:
        columns = list(np.array(list(itertools.product(*map(_landmarks, spans)))).T)
    with np.errstate(all="ignore"):
        values = apply(op, F64, *columns)
    values = values[~np.isnan(values)]
    return (float(values.min()), float(values.max())) if values.size else UNBOUNDED


def _landmarks(span: Span) -> list[float]:
    """Where in the range an operator may have an extreme, a pole or the end of its domain."""
    lo, hi = span
    points = [float(end) for end in span if end]
    points += [point for point in (-1.0, 1.0) if lo < point < hi]
    if lo <= 0 <= hi:
        points += [-0.0] if lo < 0 else []
        points += [0.0] if hi > 0 or lo == 0 else []
    return points
