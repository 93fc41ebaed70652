"""The expressions that a kernel may contain."""

import ast

from poseidon_lab.frontends.python.interpreter import (
    assignments,
    calls,
    comprehensions,
    conditionals,
    constants,
    inlining,
    operators,
    references,
)
from poseidon_lab.frontends.python.interpreter.frame import Frame
from poseidon_lab.frontends.python.logic import logical_not
from poseidon_lab.frontends.python.values import Kind, ListValue, PyValue, Scalar


def lower_expression(frame: Frame, node: ast.expr) -> PyValue:
    """Emit the expression by the rule for its kind of node, and return its value."""
    context = frame.context
    match node:
        case ast.Constant():
            return constants.lower_constant(context, node.value, repr(node.value))
        case ast.Name() | ast.Attribute():
            return references.lower_reference(frame, node)
        case ast.Subscript():
            return references.lower_subscript(frame, node)
        case ast.Tuple():
            return tuple(calls.evaluate_all(frame, node.elts))
        case ast.List():
            return ListValue(calls.evaluate_all(frame, node.elts))
        case ast.ListComp() | ast.GeneratorExp():
            return comprehensions.lower_comprehension(frame, node)
        case ast.UnaryOp(op=ast.USub() | ast.UAdd()):
            return operators.lower_sign(context, node.op, frame.evaluate(node.operand))
        case ast.UnaryOp(op=ast.Not()):
            return Scalar(logical_not(context, frame.condition(node.operand)), Kind.BOOL)
        case ast.BinOp():
            return operators.lower_binary(
                context, node.op, frame.evaluate(node.left), frame.evaluate(node.right)
            )
        case ast.Compare():
            return operators.lower_comparison_chain(
                frame, frame.evaluate(node.left), node.ops, node.comparators
            )
        case ast.BoolOp():
            return conditionals.lower_boolean_chain(frame, node.op, node.values)
        case ast.IfExp():
            return conditionals.lower_if_expression(frame, node)
        case ast.Call():
            return calls.lower_call(frame, node)
        case ast.Lambda():
            return inlining.define_closure(frame, node)
        case ast.NamedExpr():
            value = frame.evaluate(node.value)
            assignments.assign(frame, node.target, value)
            return value
    context.fail(f"{ast.unparse(node)} is not supported in a kernel")
