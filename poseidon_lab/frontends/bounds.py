"""The bounds on single arguments that a precondition states."""

import math
from fractions import Fraction

import numpy as np

from poseidon_lab.ir import passes
from poseidon_lab.ir.expr import Expr, walk
from poseidon_lab.ir.function import Const, Function, Instr, Operand, Value
from poseidon_lab.ir.kernel import Precondition
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.types import I64, Type, round_to

_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq"}


def precondition(test: Function) -> Precondition:
    """Split `test` into a box and, unless the box says it all, the test itself."""
    folded = passes.fold_constants(test)
    params = {param.value: param for param in folded.params}
    bounds = {param.name: (-math.inf, math.inf) for param in folded.params}
    is_box = True

    def source(operand: Operand) -> Instr | None:
        return folded.definition.get(operand) if isinstance(operand, Value) else None

    def uncast(operand: Operand) -> Operand:
        instr = source(operand)
        return uncast(instr.args[0]) if instr and instr.op == "cast" else operand

    conjuncts = [uncast(operand) for operand in folded.blocks[-1].instrs[-1].args]
    while conjuncts:
        instr = source(conjuncts.pop())
        if instr and instr.op == "and":
            conjuncts += instr.args
            continue
        if instr is None or instr.op not in _MIRRORED:
            is_box = False
            continue
        op, (subject, limit) = instr.op, map(uncast, instr.args)
        if isinstance(subject, Const):
            op, subject, limit = _MIRRORED[op], limit, subject
        inner = source(subject)
        two_sided = inner is not None and inner.op == "fabs" and op in ("lt", "le")
        if inner and two_sided:
            subject = uncast(inner.args[0])
        if not (isinstance(subject, Value) and subject in params and isinstance(limit, Const)):
            is_box = False
            continue
        param = params[subject]
        lo, hi = bounds[param.name]
        if op in ("lt", "le", "eq"):
            hi = min(hi, top := _greatest(_real(limit), op == "lt", param.type))
            lo = max(lo, -top) if two_sided else lo
        if op in ("gt", "ge", "eq"):
            lo = max(lo, -_greatest(-_real(limit), op == "gt", param.type))
        bounds[param.name] = lo + 0.0, hi
    return Precondition(bounds, None if is_box else test)


def _real(constant: Const) -> Fraction | float:
    """The constant's exact value where it is rational, else its float."""
    values: dict[Expr, Fraction] = {}
    for node in walk(constant.meaning):
        row = OPERATORS.get(node.op)
        if node.op == "num":
            values[node] = node.value
        elif row and row.symbol and not (node.op == "div" and values[node.args[1]] == 0):
            values[node] = row.ball(*(values[arg] for arg in node.args))
        else:
            return constant.value
    return values[constant.meaning]


def _greatest(limit: Fraction | float, strict: bool, type_: Type) -> float:
    """The greatest value of the type that is below `limit`, or equal to it unless `strict`."""
    if type_ is I64 and -(2**63) < limit < 2**63:
        return math.ceil(limit) - 1 if strict else math.floor(limit)
    type_ = Type.F64 if type_ is I64 else type_
    nearest = round_to(limit, type_)
    if nearest > limit or (strict and nearest == limit):
        return float(np.nextafter(type_.dtype.type(nearest), type_.dtype.type(-math.inf)))
    return nearest
