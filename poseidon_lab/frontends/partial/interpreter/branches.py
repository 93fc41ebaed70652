"""Conditions: `if`, conditional expressions, `and` and `or`, and the paths of a `try`. A fixed one emits nothing."""

import ast
import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from poseidon_lab.frontends.partial import integers, numbers
from poseidon_lab.frontends.partial.arrays import creation
from poseidon_lab.frontends.partial.interpreter import flattening, layouts, natives
from poseidon_lab.frontends.partial.interpreter.alternatives import OneOf
from poseidon_lab.frontends.partial.interpreter.edges import edge_here, follow, fork_here
from poseidon_lab.frontends.partial.interpreter.joins import join
from poseidon_lab.frontends.partial.interpreter.layouts import NumberLayout, OnPath
from poseidon_lab.frontends.partial.interpreter.state import Edge, Fork, Handler, Interpreter
from poseidon_lab.frontends.partial.obstacles import Obstacle, Raised
from poseidon_lab.frontends.partial.values import UNKNOWN, Array, Complex, IndexedSequence, Stored
from poseidon_lab.frontends.python.values import Kind, Scalar
from poseidon_lab.ir.types import BOOL
from poseidon_lab.ir.values import FALSE, Const, Operand, integer

Action = Callable[[], Any]


def truth(context: Interpreter, value: Any) -> Operand:
    """Return Python's `bool(value)`, which is a constant if it is fixed."""
    if value is UNKNOWN:
        return context.builder.placeholder("unknown", BOOL)
    if isinstance(value, OneOf):
        merged = for_each_alternative(context, value, lambda each: as_bool(truth(context, each)))
        return truth(context, merged)
    if isinstance(value, Scalar | Complex):
        return numbers.truth(context, value)
    if isinstance(value, Stored):
        value = value.as_array()
    if isinstance(value, Array) and not value.is_list:
        return numbers.truth(context, creation.only_element(context, value))
    if isinstance(value, Array | IndexedSequence):
        length = value.shape[0] if isinstance(value, Array) else value.length
        return truth(context, integers.as_value(context, length))
    for name in ("__bool__", "__len__"):
        if method := natives.python_method(value, name):
            return truth(context, context.call(method, value))
    return Const(natives.run(bool, value), BOOL)


def split(context: Interpreter, condition: Operand) -> tuple[list[Edge], list[Edge]]:
    """End the present path with a branch. Return the edge on which the condition holds, and the one on which not."""
    here = edge_here(context)
    if isinstance(condition, Const):
        return ([here], []) if condition.value else ([], [here])
    expected = integers.expected_truth(context, condition)
    context.forks += 1
    edges = []
    for label, outcome in zip(context.builder.branch(condition), (True, False)):
        is_against_example = expected is not None and expected != outcome
        is_unlikely = here.is_unlikely or is_against_example
        uncertainty = here.uncertainty + (0 if expected is outcome else 1)
        edges.append(replace(here, label=label, is_unlikely=is_unlikely, uncertainty=uncertainty))
    return [edges[0]], [edges[1]]


def test(context: Interpreter, node: ast.expr) -> tuple[list[Edge], list[Edge]]:
    """Evaluate a condition, and return the edges on which it holds and those on which it does not.

    The operands of `and` and `or` lead straight to those edges, so no truth value has to be merged.
    """
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
        holds, fails = test(context, node.operand)
        return fails, holds
    if not isinstance(node, ast.BoolOp):
        return split(context, truth(context, context.evaluate(node)))
    is_and = isinstance(node.op, ast.And)
    fork = fork_here(context)
    decided: list[Edge] = []
    undecided = [edge_here(context)]

    def test_next(operand: ast.expr, edges: Sequence[Edge]) -> None:
        join(context, replace(fork, site=(fork.site, operand)), edges)
        holds, fails = test(context, operand)
        decided.extend(fails if is_and else holds)
        undecided.extend(holds if is_and else fails)

    for operand in node.values:
        edges = undecided
        undecided = []
        follow(context, functools.partial(test_next, operand, edges))
    return (undecided, decided) if is_and else (decided, undecided)


def branch(context: Interpreter, node: ast.expr, if_true: Action, if_false: Action) -> Any:
    """Run one action or the other as the condition says, and return its value."""
    fork = fork_here(context)
    return _arms(context, fork, test(context, node), (if_true, if_false))


def choose(context: Interpreter, condition: Operand, if_true: Action, if_false: Action) -> Any:
    if isinstance(condition, Const):
        return if_true() if condition.value else if_false()
    fork = fork_here(context)
    return _arms(context, fork, split(context, condition), (if_true, if_false))


def _arms(context: Interpreter, fork: Fork, entries: Sequence[list[Edge]], actions: Sequence[Action]) -> Any:
    """Run each action on the edges that lead to it, and join the two ends. A fixed condition runs only one."""
    is_run_time = all(entries)

    def run_arm(position: int) -> Any:
        join(context, replace(fork, site=(fork.site, position)), entries[position])
        try:
            return actions[position]()
        except Obstacle as obstacle:
            # The definition of a library function may leave out a rare case.
            if is_run_time and context.frame.source.is_library:
                context.stop(obstacle)
            raise

    if not is_run_time:
        return run_arm(0 if entries[0] else 1)
    first = follow(context, lambda: run_arm(0))
    second = follow(context, lambda: run_arm(1))
    return join(context, fork, first + second)


def conditional_expression(context: Interpreter, node: ast.IfExp) -> Any:
    """Evaluate `a if test else b`. If both arms are numbers that need no code, that is a selection."""
    arms = (lambda: context.evaluate(node.body), lambda: context.evaluate(node.orelse))
    are_plain = all(isinstance(arm, ast.Name | ast.Constant) for arm in (node.body, node.orelse))
    if not are_plain or isinstance(node.test, ast.BoolOp):
        return branch(context, node.test, *arms)
    condition = truth(context, context.evaluate(node.test))
    values = [_peek(context, arm) for arm in (node.body, node.orelse)]
    if isinstance(condition, Const) or not all(map(numbers.is_number, values)):
        return choose(context, condition, *arms)
    layout = layouts.common_layout(context, [OnPath(value, {}) for value in values])
    if not isinstance(layout, NumberLayout):
        return values[0]
    pairs = zip(*(flattening.operands(context, layout, value) for value in values))
    selected = [context.builder.operation("select", condition, a, b) for a, b in pairs]
    are_integers = [numbers.is_integer_in_python(context, value) for value in values]
    if layout.kind.is_float and set(are_integers) != {FALSE}:
        is_integer = context.builder.operation("select", condition, *are_integers)
        context.integer_conditions[selected[0]] = is_integer
    return flattening.number_from(layout, selected)


def _peek(context: Interpreter, node: ast.expr) -> Any:
    """Return a literal, or what a variable of the innermost scope holds, without reading it as the program does."""
    if isinstance(node, ast.Constant):
        return node.value
    assert isinstance(node, ast.Name)
    return context.frame.scopes[-1].get(node.id)


def boolean_chain(context: Interpreter, op: ast.boolop, operands: Sequence[Action]) -> Any:
    """Evaluate `a and b and ...`, or the same with `or`, for its value."""
    first = operands[0]()
    if len(operands) == 1:
        return first
    condition = truth(context, first)
    is_or = isinstance(op, ast.Or)
    if isinstance(first, Scalar) and first.kind is Kind.BOOL:
        # On the path where `first` is the result, its value is known: `or` stops at True, and `and` at False.
        first = replace(first, operand=Const(is_or, BOOL)) if first.dtype else is_or
    rest = functools.partial(boolean_chain, context, op, operands[1:])
    if is_or:
        return choose(context, condition, lambda: first, rest)
    return choose(context, condition, rest, lambda: first)


def for_each_alternative(
    context: Interpreter, value: Any, action: Callable[[Any], Any], first: int = 0
) -> Any:
    """Return `action(value)`. For a `OneOf`, the action is run for each alternative from the `first` on."""
    if not isinstance(value, OneOf):
        return action(value)

    def for_the_first() -> Any:
        alternative = value.alternatives[first]
        context.is_unlikely |= alternative.is_unlikely
        return action(alternative.value)

    if first == len(value.alternatives) - 1:
        return for_the_first()
    is_selected = context.builder.operation("eq", value.selector, integer(first))
    return choose(
        context, is_selected, for_the_first, lambda: for_each_alternative(context, value, action, first + 1)
    )


def raise_if(context: Interpreter, condition: Operand, exception: BaseException) -> None:
    def fail() -> None:
        raise Raised(exception)

    choose(context, condition, fail, lambda: None)


def catching(
    context: Interpreter,
    body: Action,
    clauses: Sequence[tuple[Any, Callable[[Any], Any]]],
    orelse: Action | None = None,
) -> Any:
    """Run a `try`, and return its value. Each clause has its types, and the action that takes the exception."""
    fork = fork_here(context)
    handlers = [Handler(types) for types, _ in clauses]
    context.handlers.append(handlers)
    try:
        ends = follow(context, body)
    finally:
        context.handlers.pop()
    if ends and orelse:
        ends = follow(context, orelse)

    def handle(position: int, text: str, edges: Sequence[Edge]) -> Any:
        site = fork.site, position, text
        join(context, replace(fork, site=site), [replace(edge, value=None) for edge in edges])
        _, action = clauses[position]
        return action(edges[0].value)

    for position, handler in enumerate(handlers):
        # A clause may ask which exception it has caught, or raise it again, so it is run once for each.
        for text in dict.fromkeys(_exception_text(edge.value) for edge in handler.edges):
            edges = [edge for edge in handler.edges if _exception_text(edge.value) == text]
            ends += follow(context, functools.partial(handle, position, text, edges))
    return join(context, fork, ends)


def _exception_text(exception: Any) -> str:
    """Return an exception's class and arguments. Its own __repr__ may need attributes that were never set."""
    return f"{type(exception)!r}{getattr(exception, 'args', exception)!r}"


def as_bool(condition: Operand) -> bool | Scalar:
    return bool(condition.value) if isinstance(condition, Const) else Scalar(condition, Kind.BOOL)
