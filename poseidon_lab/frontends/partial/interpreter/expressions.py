"""The expressions of Python."""

import ast
import functools
from collections.abc import Callable, Sequence
from typing import Any

from poseidon_lab.frontends.partial import numbers
from poseidon_lab.frontends.partial.arrays import memory
from poseidon_lab.frontends.partial.heap import Scope
from poseidon_lab.frontends.partial.interpreter import (
    assignments,
    attributes,
    branches,
    comparisons,
    inlining,
    iteration,
    iterators,
    loops,
    natives,
    operators,
    source,
    stored_lists,
    subscripts,
    variables,
)
from poseidon_lab.frontends.partial.interpreter.state import Interpreter
from poseidon_lab.frontends.partial.values import RUN_TIME_TEXT, UNKNOWN, Array, ItemIterator
from poseidon_lab.frontends.python.syntax import assigned_names
from poseidon_lab.ir.instructions import STRICT
from poseidon_lab.ir.strictness import mark_strict, strict

_CONVERSIONS: dict[int, Callable[[Any], Any]] = {ord("s"): str, ord("r"): repr, ord("a"): ascii}


def evaluate(context: Interpreter, node: ast.expr) -> Any:
    """Evaluate the expression by the rule for its kind of node."""
    match node:
        case ast.Constant():
            return node.value
        case ast.Name():
            return variables.read(context, node.id)
        case ast.Attribute():
            name = context.frame.source.mangled(node.attr)
            return _using(context, node.value, lambda owner: attributes.get_attribute(context, owner, name))
        case ast.Subscript():
            return _using(context, node.value, lambda container: _subscript(context, container, node))
        case ast.Slice():
            bounds = [bound and context.evaluate(bound) for bound in (node.lower, node.upper, node.step)]
            return UNKNOWN if _has_unknown(bounds) else slice(*bounds)
        case ast.Call():
            return _using(context, node.func, lambda function: _call(context, function, node))
        case ast.BinOp():
            left = context.evaluate(node.left)
            return operators.binary(context, type(node.op), left, context.evaluate(node.right))
        case ast.UnaryOp():
            return operators.unary(context, type(node.op), context.evaluate(node.operand))
        case ast.Compare():
            return _using(
                context, node.left, lambda left: _comparison_chain(context, left, node.ops, node.comparators)
            )
        case ast.BoolOp():
            operands = [functools.partial(context.evaluate, operand) for operand in node.values]
            return branches.boolean_chain(context, node.op, operands)
        case ast.IfExp():
            return branches.conditional_expression(context, node)
        case ast.Tuple() | ast.List() | ast.Set():
            return _display(context, node)
        case ast.Dict():
            return _dict(context, node)
        case ast.ListComp() | ast.SetComp() | ast.DictComp():
            return _comprehension(context, node)
        case ast.GeneratorExp():
            return _generator_expression(context, node)
        case ast.Lambda():
            return inlining.define(context, node)
        case ast.NamedExpr():
            value = context.evaluate(node.value)
            assignments.assign(context, node.target, value)
            return value
        case ast.JoinedStr():
            return "".join(_text(context, part) for part in node.values)
        case ast.Yield():
            _yield(context, node.value and context.evaluate(node.value))
            return None
        case ast.YieldFrom():
            for item in iteration.unpack(context, context.evaluate(node.value)):
                _yield(context, item)
            return None
    context.fail(f"`{ast.unparse(node)}` is not supported")


def _subscript(context: Interpreter, container: Any, node: ast.Subscript) -> Any:
    item = subscripts.get_item(context, container, context.evaluate(node.slice))
    # `a.flat` is held as a view, but a slice of it is a copy.
    is_of_flat = isinstance(node.value, ast.Attribute) and node.value.attr == "flat"
    return memory.copy(context, item) if is_of_flat and isinstance(item, Array) else item


def _has_unknown(values: Sequence[Any]) -> bool:
    return any(value is UNKNOWN for value in values)


def _evaluate_all(context: Interpreter, nodes: Sequence[ast.expr]) -> list[Any]:
    """Evaluate the arguments of a call or the items of a display, spreading out each `*sequence`."""
    values = []
    for node in nodes:
        if isinstance(node, ast.Starred):
            values += iteration.unpack(context, context.evaluate(node.value))
        else:
            values.append(context.evaluate(node))
    return values


def _using(context: Interpreter, operand: ast.expr, action: Callable[[Any], Any]) -> Any:
    """Evaluate an expression's first operand, and then the rest of it, once for each kind of thing that it may be."""
    return branches.for_each_alternative(context, context.evaluate(operand), action)


def _call(context: Interpreter, function: Any, node: ast.Call) -> Any:
    if function is strict and len(node.args) == 1:
        return _strict(context, node.args[0])
    args = _evaluate_all(context, node.args)
    kwargs: dict[str, Any] = {}
    for keyword in node.keywords:
        value = context.evaluate(keyword.value)
        kwargs |= {keyword.arg: value} if keyword.arg else natives.run(dict, value)
    result = context.call(function, *args, **kwargs)
    iterators.note_result(context, result, args)
    return result


def _strict(context: Interpreter, node: ast.expr) -> Any:
    """Evaluate `lab.strict(e)`: flag as strict the operations in `e`, and all that its value is computed from."""
    builder = context.builder
    with builder.flagged(STRICT):
        result = context.evaluate(node)
        items = result if isinstance(result, tuple) else (result,)
        # An array's formula is evaluated here, so that the operations behind it get the flag too.
        items = tuple(
            memory.stored_copy(context, each) if isinstance(each, Array) else each for each in items
        )
    for item in filter(numbers.is_number, items):
        mark_strict(builder, [part.operand for part in numbers.parts(numbers.as_number(context, item))])
    return items if isinstance(result, tuple) else items[0]


def _comparison_chain(
    context: Interpreter, left: Any, ops: Sequence[ast.cmpop], rest: Sequence[ast.expr]
) -> Any:
    right = context.evaluate(rest[0])
    first = comparisons.compare(context, type(ops[0]), left, right)
    if len(ops) == 1:
        return first
    operands = [lambda: first, lambda: _comparison_chain(context, right, ops[1:], rest[1:])]
    return branches.boolean_chain(context, ast.And(), operands)


def _display(context: Interpreter, node: ast.Tuple | ast.List | ast.Set) -> Any:
    items = _evaluate_all(context, node.elts)
    if isinstance(node, ast.Tuple):
        return tuple(items)
    if isinstance(node, ast.List):
        return stored_lists.new_list(context, items)
    return context.made(natives.run(set, subscripts.fixed_key(context, items)))


def _dict(context: Interpreter, node: ast.Dict) -> dict[Any, Any]:
    entries: dict[Any, Any] = {}
    for key, value in zip(node.keys, node.values):
        if key is None:
            entries |= natives.run(dict, context.evaluate(value))
        else:
            fixed_key = subscripts.fixed_key(context, context.evaluate(key))
            entries[fixed_key] = context.evaluate(value)
    return context.made(entries)


def _append(context: Interpreter, items: Any, item: Any) -> None:
    if isinstance(items, list):
        context.will_change(items)
    items.append(item)


def _yield(context: Interpreter, item: Any) -> None:
    context.frame.yielded_states.append(iterators.Reads(context, [item]))
    _append(context, context.frame.yielded, item)


def _generator_expression(context: Interpreter, node: ast.GeneratorExp) -> Any:
    scopes = context.frame.scopes
    first, *others = node.generators
    values = [scope[name] for name in source.mentioned_in(node) for scope in scopes if name in scope]
    # The first iterable is evaluated at once, and all the rest only when an item is taken.
    late = [name for part in (node.elt, *first.ifs, *others) for name in source.mentioned_in(part)]
    late_variables = [(scope, name) for name in late for scope in scopes if name in scope]
    before = iterators.Reads(context, values)
    items = _comprehension(context, node)
    if items is UNKNOWN:
        return UNKNOWN
    reads = iterators.Reads(context, values, late_variables)
    return iterators.note_generator(context, items, reads, has_effects=before.has_changed())


def _comprehension(
    context: Interpreter, node: ast.ListComp | ast.GeneratorExp | ast.SetComp | ast.DictComp
) -> Any:
    """Evaluate a comprehension as loops that append to a list. A generator is run to its end at once."""
    frame = context.frame
    first_iterable = context.evaluate(node.generators[0].iter)
    scope = Scope(assigned_names([clause.target for clause in node.generators]))
    context.heap.add(scope, (context.site, "targets"))
    items = stored_lists.new_list(context, ())

    def element() -> Any:
        if isinstance(node, ast.DictComp):
            return subscripts.fixed_key(context, context.evaluate(node.key)), context.evaluate(node.value)
        return context.evaluate(node.elt)

    def run_clauses(clauses: Sequence[ast.comprehension], iterable: Any) -> None:
        clause, *inner = clauses

        def filtered(conditions: Sequence[ast.expr]) -> None:
            if conditions:
                branches.branch(context, conditions[0], lambda: filtered(conditions[1:]), lambda: None)
            elif inner:
                run_clauses(inner, context.evaluate(inner[0].iter))
            else:
                _append(context, items, element())

        context.enter_node(clause)
        try:
            bind = functools.partial(assignments.assign, context, clause.target)
            loops.for_loop(context, iterable, bind, lambda: filtered(clause.ifs), lambda: None)
        finally:
            context.nodes.pop()

    frame.scopes.append(scope)
    context.held.append(items)
    try:
        run_clauses(node.generators, first_iterable)
    finally:
        context.held.pop()
        frame.scopes.pop()
    if isinstance(items, list) and _has_unknown(items):
        return UNKNOWN
    if isinstance(node, ast.DictComp):
        return context.made(dict(items))
    if isinstance(node, ast.SetComp):
        return context.made(set(subscripts.fixed_key(context, iteration.unpack(context, items))))
    if isinstance(node, ast.GeneratorExp) and isinstance(items, list):
        return iter(items) if context.heap.is_fixed(items) else ItemIterator(iter(items))
    return items


def _text(context: Interpreter, part: ast.expr) -> str:
    if not isinstance(part, ast.FormattedValue):
        return str(context.evaluate(part))
    value = context.evaluate(part.value)
    specification = context.evaluate(part.format_spec) if part.format_spec else ""
    if not context.heap.is_fixed(value) or RUN_TIME_TEXT in specification:
        return RUN_TIME_TEXT
    if part.conversion in _CONVERSIONS:
        value = _CONVERSIONS[part.conversion](value)
    return str(natives.run(format, value, specification))
