"""The bounds on single arguments that a precondition states.

Inputs are drawn from the box that these bounds make. Rejection sampling is needed only for what the box leaves out.
"""

import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from poseidon_lab.ir import passes
from poseidon_lab.ir.expr import Expr, walk
from poseidon_lab.ir.function import Function, Param
from poseidon_lab.ir.instructions import Cast, Instr
from poseidon_lab.ir.kernel import Precondition
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.types import F64, I64, Type, round_to
from poseidon_lab.ir.values import Const, Operand, Value

# This gives the comparison that says the same with its operands swapped.
_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq"}


class _Bound(NamedTuple):
    """The closed range to which one comparison confines an argument."""

    argument: str
    low: float
    high: float


def precondition(test: Function) -> Precondition:
    """Return the precondition for `test`: a box of bounds, and `test` itself unless the box says all that it does."""
    folded = passes.fold_constants(test)
    box = {param.name: (-math.inf, math.inf) for param in folded.params}
    box_says_all = True
    for conjunct in _conjuncts(folded):
        bound = _bound_stated_by(folded, conjunct)
        if bound is None:
            box_says_all = False
            continue
        low, high = box[bound.argument]
        # Adding 0.0 turns a lower bound of -0.0 into 0.0.
        box[bound.argument] = max(low, bound.low) + 0.0, min(high, bound.high)
    return Precondition(box, None if box_says_all else test)


def _conjuncts(test: Function) -> list[Operand]:
    """Return the conditions whose conjunction the function returns."""
    final_return = test.exit_block.instrs[-1]
    pending = [_uncast(test, result) for result in final_return.args]
    conjuncts = []
    while pending:
        condition = pending.pop()
        instr = _definition(test, condition)
        if instr and instr.op == "and":
            pending += instr.args
        else:
            conjuncts.append(condition)
    return conjuncts


def _bound_stated_by(test: Function, condition: Operand) -> _Bound | None:
    """Return the bound that the condition puts on an argument, or None if it states none.

    A bound is a comparison of an argument with a constant, or a constant upper limit on an argument's absolute
    value.
    """
    comparison = _definition(test, condition)
    if comparison is None or comparison.op not in _MIRRORED:
        return None
    op = comparison.op
    subject, limit = (_uncast(test, arg) for arg in comparison.args)
    if isinstance(subject, Const):
        subject, limit = limit, subject
        op = _MIRRORED[op]
    inner = _definition(test, subject)
    limits_magnitude = False
    if inner and inner.op == "fabs" and op in ("lt", "le"):
        limits_magnitude = True
        subject = _uncast(test, inner.args[0])
    param = next((param for param in test.params if param.value == subject), None)
    if param is None or not isinstance(limit, Const):
        return None
    bound = _solve(param, op, _exact_value(limit))
    return bound._replace(low=-bound.high) if limits_magnitude else bound


def _solve(param: Param, op: str, limit: Fraction | float) -> _Bound:
    """Return the range of the values of the parameter's type for which `param op limit` holds."""
    low = -math.inf
    high = math.inf
    if op in ("lt", "le", "eq"):
        high = _greatest_up_to(limit, param.type, is_strict=op == "lt")
    if op in ("gt", "ge", "eq"):
        low = -_greatest_up_to(-limit, param.type, is_strict=op == "gt")
    return _Bound(param.name, low, high)


def _definition(function: Function, operand: Operand) -> Instr | None:
    return function.definition.get(operand) if isinstance(operand, Value) else None


def _uncast(function: Function, operand: Operand) -> Operand:
    """Return the operand as it was before any casts."""
    instr = _definition(function, operand)
    return _uncast(function, instr.operand) if isinstance(instr, Cast) else operand


def _exact_value(constant: Const) -> Fraction | float:
    """Return the real number that the constant means, if arithmetic on fractions gives it, and otherwise its float."""
    values: dict[Expr, Fraction] = {}
    for node in walk(constant.meaning):
        if node.op == "num":
            values[node] = node.value
            continue
        row = OPERATORS.get(node.op)
        divides_by_zero = node.op == "div" and values[node.args[1]] == 0
        if row is None or not row.symbol or divides_by_zero:
            return constant.value
        # `ball` is meant for intervals. For an operator with a symbol it is Python's, which takes fractions too.
        values[node] = row.ball(*(values[arg] for arg in node.args))
    return values[constant.meaning]


def _greatest_up_to(limit: Fraction | float, type_: Type, *, is_strict: bool) -> float:
    """Return the greatest value of the type that is below `limit`, or equal to it unless `is_strict`."""
    if type_ is I64:
        if -(2**63) < limit < 2**63:
            return math.ceil(limit) - 1 if is_strict else math.floor(limit)
        # No integer is near such a limit, so a float will do.
        type_ = F64
    nearest = round_to(limit, type_)
    if nearest > limit or (is_strict and nearest == limit):
        as_numpy = type_.dtype.type
        return float(np.nextafter(as_numpy(nearest), as_numpy(-math.inf)))
    return nearest
