"""List comprehensions and generator expressions, which are unrolled into their items.

The argument of `sum`, `math.prod`, `max` or `min` is lowered as a loop instead. See `reductions`.
"""

import ast
from collections.abc import Sequence

from poseidon_lab.frontends.python import sequences
from poseidon_lab.frontends.python.context import is_always_true
from poseidon_lab.frontends.python.interpreter.assignments import assign
from poseidon_lab.frontends.python.interpreter.frame import Frame
from poseidon_lab.frontends.python.values import ListValue, PyValue
from poseidon_lab.ir.values import Const, integer


def lower_comprehension(frame: Frame, node: ast.ListComp | ast.GeneratorExp) -> tuple[PyValue, ...]:
    with frame.comprehension_scope(node.generators):
        items = _unroll(frame, node.elt, node.generators)
    return ListValue(items) if isinstance(node, ast.ListComp) else tuple(items)


def _unroll(frame: Frame, element: ast.expr, clauses: Sequence[ast.comprehension]) -> list[PyValue]:
    """Return the values of `element` for every iteration of the nested `for` clauses."""
    if not clauses:
        frame.builder.check_size()
        return [frame.evaluate(element)]
    clause, *inner_clauses = clauses
    iterable = frame.evaluate(clause.iter)
    items = sequences.unpack(frame.context, iterable)
    # A function that the comprehension calls may overwrite later items in memory, so those are loaded anew.
    has_effects = any(map(frame.may_have_effects, [element, *clause.ifs, *inner_clauses]))
    must_reload = has_effects and not isinstance(iterable, tuple)
    values = []
    for position, item in enumerate(items):
        if must_reload:
            item = sequences.as_stream(frame.context, iterable).item(integer(position))
        assign(frame, clause.target, item)
        if _passes_filters(frame, clause.ifs):
            values += _unroll(frame, element, inner_clauses)
    return values


def _passes_filters(frame: Frame, filters: Sequence[ast.expr]) -> bool:
    """Whether all the `if` filters of a clause hold. Each must be decided at compile time."""
    conditions = [frame.condition(test) for test in filters]
    if not all(isinstance(condition, Const) for condition in conditions):
        frame.context.fail("a list whose length depends on the inputs is not supported")
    return all(map(is_always_true, conditions))
