"""Where the kernel as written loses its digits, in a few words, from traces of its bad points."""

from typing import NamedTuple

import numpy as np

from poseidon_lab.errors import LabError
from poseidon_lab.ir.display import to_infix
from poseidon_lab.ir.expr import Expr, var
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import Cast, Comparison, Instr, Operation
from poseidon_lab.ir.naming import unique_names
from poseidon_lab.ir.values import Operand, Value
from poseidon_lab.solve.runs import Runs
from poseidon_lab.study import tracing

# A formula may fail in different ways at the two ends of a range, so the points at these ranks among the bad ones are
# traced, from the worst on. A trace of more steps than this is slow, and is the only one.
_TRACED_SHARES = (0.0, 0.5, 0.75, 0.95)
_MANY_STEPS = 300
# A point is bad if its relative error is this many roundings.
_BAD_ROUNDINGS = 2**8
# A sentence has room for this many faults, each with a formula of this depth and length.
_MAX_FAULTS = 2
_MAX_DEPTH = 6
_MAX_LETTERS = 72
_VERBS = {
    "cancellation": "cancels",
    "absorption": "loses its smaller term",
    "overflow": "overflows",
    "underflow": "underflows",
    "ill-conditioning": "magnifies the rounding error of its operand",
    "flipped branch": "is decided by rounding errors",
    "flipped integer": "is rounded to the wrong whole number",
    "outside the domain": "gets an operand that rounding has moved out of its domain",
    "narrowing": "is rounded to a narrower format",
}


class Fault(NamedTuple):
    # A key of `causes.EXPLANATIONS`.
    cause: str
    # A clause, such as "exp(x) - 1 on line 3 cancels".
    text: str


def faults(runs: Runs) -> list[Fault]:
    """Return the faults of the operations that are to blame at bad scoring points, the worst point's first."""
    scoring = runs.needed_scoring()
    function = runs.domain.kernel.body
    errors = runs.errors_by_point(())
    roundoff = max(
        (param.type.format.unit_roundoff for param in function.params if param.type.is_float), default=0
    )
    bad_count = max(1, int(np.count_nonzero(errors > _BAD_ROUNDINGS * roundoff)))
    worst_first = np.argsort(-errors, kind="stable")
    found: dict[Value | None, Fault] = {}
    for row in dict.fromkeys(int(worst_first[int(share * bad_count)]) for share in _TRACED_SHARES):
        try:
            attribution = tracing.trace(function, scoring.sample.points, row)._attribution
        except LabError:
            break
        blame = attribution.blamed
        if blame and blame.cause in _VERBS:
            instr = attribution.steps[blame.position].instr
            found.setdefault(
                instr.result, Fault(blame.cause, f"{_place(instr, function)} {_VERBS[blame.cause]}")
            )
        if len(found) == _MAX_FAULTS or len(attribution.steps) > _MANY_STEPS:
            break
    return list(found.values())


def _place(instr: Instr, function: Function) -> str:
    """Spell an operation with as much of its operands' formulas as fits, and give its line."""
    line = f" on line {instr.location.line}" if instr.location else ""
    if not isinstance(instr, Operation | Comparison):
        return f"a value{line}"
    names = unique_names(function)

    def formula(operand: Operand, depth: int) -> Expr:
        if not isinstance(operand, Value):
            return operand.literal(operand.type)
        source = function.definition.get(operand)
        if isinstance(source, Cast):
            return formula(source.operand, depth)
        if not isinstance(source, Operation) or operand.id in function.names:
            return var(names[operand])
        if not depth:
            return var("…")
        return Expr(source.op, tuple(formula(arg, depth - 1) for arg in source.args))

    for depth in reversed(range(_MAX_DEPTH)):
        text = to_infix(Expr(instr.op, tuple(formula(arg, depth) for arg in instr.args)), repeatable=np.inf)
        if len(text) <= _MAX_LETTERS:
            break
    return text + line
