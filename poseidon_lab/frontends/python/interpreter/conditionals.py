"""Branches: `if` statements, conditional expressions, `and` and `or`.

A condition that is known at compile time emits no branch, and the arm that it rules out is never lowered.
"""

import ast
from collections.abc import Callable, Sequence

from poseidon_lab.frontends.python.interpreter.frame import Frame
from poseidon_lab.frontends.python.logic import select, truth
from poseidon_lab.frontends.python.merging import Edge, join
from poseidon_lab.frontends.python.values import Kind, PyValue, Scalar, Unusable, bool_scalar
from poseidon_lab.ir.values import Const, Operand

# Evaluating these nodes costs next to nothing and cannot fail, so they need no branch around them.
_SPECULATABLE = (ast.Name, ast.Constant, ast.Compare, ast.BoolOp, ast.cmpop, ast.boolop, ast.Load)
# This hidden variable carries the value of a conditional expression through the join of its arms.
_ARM_VALUE = "<value>"


def lower_if(frame: Frame, test: ast.expr, then: Callable[[], None], otherwise: Callable[[], None]) -> None:
    """Emit an `if` statement, whose arms are emitted by `then` and `otherwise`."""
    condition = frame.condition(test)
    if isinstance(condition, Const):
        taken = then if condition.value else otherwise
        taken()
        return
    before = frame.variables
    ends: list[Edge] = []
    for label, arm in zip(frame.builder.branch(condition), (then, otherwise)):
        frame.arrive([Edge(label, before)])
        arm()
        frame.leave(ends)
    frame.arrive(ends)


def lower_if_expression(frame: Frame, node: ast.IfExp) -> PyValue:
    return _choose(
        frame,
        frame.condition(node.test),
        lambda: frame.evaluate(node.body),
        lambda: frame.evaluate(node.orelse),
        arm_syntax=[node.body, node.orelse],
    )


def lower_boolean_chain(frame: Frame, op: ast.boolop, operands: Sequence[ast.expr]) -> PyValue:
    """Lower `a and b and ...`, or the same with `or`."""
    first = frame.evaluate(operands[0])
    rest = operands[1:]
    if not rest:
        return first
    return short_circuit(frame, op, first, lambda: lower_boolean_chain(frame, op, rest), rest)


def short_circuit(
    frame: Frame, op: ast.boolop, first: PyValue, rest: Callable[[], PyValue], rest_syntax: Sequence[ast.expr]
) -> PyValue:
    """Lower `first and rest()` or `first or rest()`. `rest_syntax` is the syntax that `rest` evaluates."""
    condition = truth(frame.context, first)
    if isinstance(first, Scalar) and first.kind is Kind.BOOL and not isinstance(condition, Const):
        # On the path where `first` is the result, its value is known: `or` stops at True, and `and` at False.
        first = bool_scalar(isinstance(op, ast.Or), first.dtype)
    if isinstance(op, ast.And):
        return _choose(frame, condition, rest, lambda: first, arm_syntax=rest_syntax)
    return _choose(frame, condition, lambda: first, rest, arm_syntax=rest_syntax)


def _choose(
    frame: Frame,
    condition: Operand,
    if_true: Callable[[], PyValue],
    if_false: Callable[[], PyValue],
    *,
    arm_syntax: Sequence[ast.expr],
) -> PyValue:
    """Return the value of one arm or the other: by a selection if both are cheap numbers, and else by a branch.

    `arm_syntax` is the syntax that the arms evaluate, which tells whether they are cheap.
    """
    if isinstance(condition, Const):
        return if_true() if condition.value else if_false()
    if all(map(_is_speculatable, arm_syntax)):
        true_value = if_true()
        false_value = if_false()
        if isinstance(true_value, Scalar) and isinstance(false_value, Scalar):
            return select(frame.context, condition, true_value, false_value)
    before = frame.variables
    ends = []
    for label, arm in zip(frame.builder.branch(condition), (if_true, if_false)):
        frame.builder.current = label
        frame.variables = dict(before)
        value = arm()
        ends.append(Edge(frame.builder.current, frame.variables | {_ARM_VALUE: value}))
    frame.variables = join(frame.context, ends)
    result = frame.variables.pop(_ARM_VALUE)
    if isinstance(result, Unusable):
        frame.context.fail("the two arms of this conditional are not the same kind of thing")
    return result


def _is_speculatable(node: ast.expr) -> bool:
    return all(isinstance(part, _SPECULATABLE) for part in ast.walk(node))
