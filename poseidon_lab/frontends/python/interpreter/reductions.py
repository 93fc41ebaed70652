"""`sum`, `math.prod`, `max` and `min` of a sequence.

Each is lowered as the loop that it stands for, fused with a comprehension if that is its argument. So the length
of the sequence need not be known at compile time.
"""

import ast
import math
from collections.abc import Callable, Sequence
from functools import partial

from poseidon_lab.frontends.python.arithmetic import binary
from poseidon_lab.frontends.python.interpreter.assignments import bind
from poseidon_lab.frontends.python.interpreter.conditionals import lower_if
from poseidon_lab.frontends.python.interpreter.frame import Frame
from poseidon_lab.frontends.python.interpreter.loops import ForLoop, lower_for
from poseidon_lab.frontends.python.interpreter.operators import lower_on_numbers
from poseidon_lab.frontends.python.logic import beats, logical_not, select
from poseidon_lab.frontends.python.promotion import as_scalar
from poseidon_lab.frontends.python.syntax import assigned_names, mentioned_names
from poseidon_lab.frontends.python.values import PyValue, Scalar, bool_scalar, float_scalar, int_scalar

REDUCTIONS = ("sum", "prod", "max", "min")


def lower_reduction(frame: Frame, name: str, sequence: ast.expr, start: ast.expr | None = None) -> PyValue:
    """Lower a call of one of `REDUCTIONS`. Only `sum` may have a `start`."""
    if name == "sum":
        first = frame.evaluate(start) if start else int_scalar(0)
        return _fold(frame, sequence, first, partial(lower_on_numbers, frame.context, "add"))
    if name == "prod":
        return _fold(frame, sequence, int_scalar(1), partial(lower_on_numbers, frame.context, "mul"))
    return _extremum(frame, name, sequence)


def _extremum(frame: Frame, name: str, sequence: ast.expr) -> Scalar:
    """Lower `max` or `min` as Python does: keep the first item until a later one beats it. Nothing beats a NaN.

    For an empty sequence of floats the result is an infinity, and for one of integers the kernel stops.
    """
    context = frame.context

    def step(state: tuple[Scalar, Scalar], item: PyValue) -> tuple[Scalar, Scalar]:
        best, is_empty = state
        number = as_scalar(context, item)
        if is_empty.constant is True:
            return number, bool_scalar(False)
        replaces_best = beats(context, name, number, best)
        if is_empty.constant is None:
            # Whether this is the first item is known only at run time.
            replaces_best = binary(context, "or", is_empty, replaces_best)
        return select(context, replaces_best.operand, number, best), bool_scalar(False)

    # The first value of `best` is never used. As a truth value, it leaves the kind of the result to the items.
    unused_best = bool_scalar(False)
    best, is_empty = _fold(frame, sequence, (unused_best, bool_scalar(True)), step)
    if best.kind.is_held_as_float or is_empty.constant:
        identity = float_scalar(-math.inf if name == "max" else math.inf)
        return select(context, is_empty.operand, identity, best)
    context.check(logical_not(context, is_empty.operand), f"{name} of an empty sequence")
    return best


def _fold(
    frame: Frame, sequence: ast.expr, start: PyValue, step: Callable[[PyValue, PyValue], PyValue]
) -> PyValue:
    """Emit `total = start; for item in sequence: total = step(total, item)`, and return the total."""
    total = _unused_name(frame, "total", sequence)
    if isinstance(sequence, ast.GeneratorExp | ast.ListComp):
        element = sequence.elt
        clauses = sequence.generators
    else:
        # Any other sequence is treated as `(item for item in sequence)`.
        element = ast.copy_location(ast.Name(f"{total}_item", ast.Store()), sequence)
        clauses = [ast.comprehension(target=element, iter=sequence, ifs=[], is_async=0)]
    walrus_targets = [part.target for part in ast.walk(sequence) if isinstance(part, ast.NamedExpr)]

    def accumulate() -> None:
        item = frame.evaluate(element)
        bind(frame, total, step(frame.variables[total], item))

    frame.variables[total] = start
    with frame.comprehension_scope(clauses):
        _emit_clauses(frame, clauses, [total, *assigned_names(walrus_targets)], accumulate)
    return frame.variables.pop(total)


def _unused_name(frame: Frame, name: str, node: ast.expr) -> str:
    """Add underscores to the name until it is neither a variable nor mentioned in the node."""
    taken = frame.variables.keys() | mentioned_names(node)
    while name in taken:
        name += "_"
    return name


def _emit_clauses(
    frame: Frame, clauses: Sequence[ast.comprehension], assigned: Sequence[str], innermost: Callable[[], None]
) -> None:
    """Emit the clauses of a comprehension as nested loops and `if` statements around `innermost`."""
    if not clauses:
        innermost()
        return
    clause, *inner_clauses = clauses

    def emit_filters(filters: Sequence[ast.expr]) -> None:
        if filters:
            lower_if(frame, filters[0], then=lambda: emit_filters(filters[1:]), otherwise=lambda: None)
        else:
            _emit_clauses(frame, inner_clauses, assigned, innermost)

    lower_for(frame, ForLoop(clause.target, clause.iter, lambda: emit_filters(clause.ifs), assigned))
