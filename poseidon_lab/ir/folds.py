"""The folds that InstCombine makes without fast-math, so that the lab counts the slots that upstream will.

None of them changes a bit of any result but the sign of a NaN.
"""

import math
from dataclasses import replace

from poseidon_lab.ir import passes
from poseidon_lab.ir.expr import num
from poseidon_lab.ir.function import Const, Function, Instr, Operand, Value
from poseidon_lab.ir.instructions import Operation


def _negative(constant: Const) -> Const:
    return Const(-constant.value, constant.type, constant.exact and -constant.exact)


def fold_operations(function: Function) -> Function:
    latest: dict[Operand, Instr] = {}
    same: dict[Value, Operand] = {}

    def negated(operand: Operand) -> Operand | None:
        source = latest.get(operand)
        return source.args[0] if source and source.op == "neg" and source.is_free else None

    def step(instr: Instr) -> tuple[str, Operand, Operand] | Operand | None:
        op, a, b = instr.op, instr.args[0], instr.args[-1]
        x, y, source = negated(a), negated(b), latest.get(a)
        if (
            op == "neg"
            and source
            and source.is_free
            and source.op in ("mul", "div")
            and len(function.users[source.value]) == 1
        ):
            x, y = source.args
            return (
                (source.op, x, _negative(y))
                if isinstance(y, Const)
                else (source.op, _negative(x), y)
                if isinstance(x, Const)
                else None
            )
        if op == "neg":
            return x
        if op in ("add", "mul") and isinstance(a, Const) and not isinstance(b, Const):
            return op, b, a
        if op in ("add", "sub") and (y or (op == "sub" and isinstance(b, Const))):
            return "sub" if op == "add" else "add", a, _negative(b) if isinstance(b, Const) else y or b
        if op == "add" and x:
            return "sub", b, x
        if op in ("mul", "div") and (x or y) and (x or isinstance(a, Const)) and (y or isinstance(b, Const)):
            return (
                op,
                _negative(a) if isinstance(a, Const) else x or a,
                _negative(b) if isinstance(b, Const) else y or b,
            )
        if op in ("mul", "div") and isinstance(b, Const) and b.meaning is num(1):
            return a
        is_scaling = isinstance(b, Const) and not b.exact and abs(math.frexp(b.value)[0]) == 0.5
        if op == "div" and isinstance(b, Const) and is_scaling and 2.0**-126 <= abs(b.value) <= 2.0**126:
            return "mul", a, Const(1 / b.value, b.type)
        return None

    def change(instr: Instr) -> list[Instr]:
        instr = instr.with_args(same.get(arg, arg) if isinstance(arg, Value) else arg for arg in instr.args)
        while isinstance(instr, Operation) and instr.is_free and (folded := step(instr)):
            if not isinstance(folded, tuple):
                same[instr.value] = folded
                break
            instr = replace(instr, op=folded[0], args=folded[1:])
        if instr.result:
            latest[instr.result] = instr
        return [instr]

    return passes.replace_values(function.map_instructions(change), same)
