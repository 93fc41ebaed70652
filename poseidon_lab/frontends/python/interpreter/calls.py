"""Call expressions: finding out what is called, and evaluating the arguments."""

import ast
from collections.abc import Sequence

from poseidon_lab.frontends.python import arrays, columns, indexing, lists, sequences
from poseidon_lab.frontends.python.builtin_calls import call_builtin
from poseidon_lab.frontends.python.capture import LAB_STRICT, Builtin, Captured
from poseidon_lab.frontends.python.context import Context
from poseidon_lab.frontends.python.interpreter.frame import Frame
from poseidon_lab.frontends.python.interpreter.inlining import Closure, inline_call
from poseidon_lab.frontends.python.interpreter.reductions import REDUCTIONS, lower_reduction
from poseidon_lab.frontends.python.promotion import as_scalar
from poseidon_lab.frontends.python.values import PyValue, describe
from poseidon_lab.ir.instructions import STRICT
from poseidon_lab.ir.strictness import mark_strict


def lower_call(frame: Frame, node: ast.Call) -> PyValue:
    """Lower a call of `.copy()`, of a library function, or of one of the user's functions.

    `lab.strict` and the reductions get their arguments as syntax. Every other callee gets them evaluated.
    """
    context = frame.context
    match node:
        case ast.Call(ast.Attribute(sequence, "copy"), args=[], keywords=[]):
            return _copy(context, frame.evaluate(sequence))
    function = frame.evaluate(node.func)
    if function == LAB_STRICT:
        return _strict(frame, node)
    if isinstance(function, Builtin) and function.name in REDUCTIONS and not node.keywords:
        if function.library == "numpy":
            context.fail(f"numpy.{function.name} is not supported; use Python's own, or a loop")
        is_sum_with_start = function.name == "sum" and len(node.args) == 2
        if len(node.args) == 1 or is_sum_with_start:
            return lower_reduction(frame, function.name, *node.args)
    args = evaluate_all(frame, node.args)
    keywords = {keyword.arg or "**": frame.evaluate(keyword.value) for keyword in node.keywords}
    if isinstance(function, Builtin):
        return call_builtin(context, function, args, keywords)
    if isinstance(function, Captured | Closure):
        return inline_call(frame, function, args, keywords)
    context.fail(f"{ast.unparse(node.func)} is {describe(function)}, which cannot be called")


def evaluate_all(frame: Frame, nodes: Sequence[ast.expr]) -> list[PyValue]:
    """Evaluate the arguments of a call or the items of a tuple or list, spreading out each `*sequence`."""
    values: list[PyValue] = []
    for node in nodes:
        if isinstance(node, ast.Starred):
            values += sequences.unpack(frame.context, frame.evaluate(node.value))
        else:
            values.append(frame.evaluate(node))
    return values


def _copy(context: Context, sequence: PyValue) -> PyValue:
    """Lower `sequence.copy()` for a list or an array."""
    if lists.is_list(sequence):
        return indexing.sliced(context, sequence, slice(None))
    return arrays.copy(context, sequence, kind=None)


def _strict(frame: Frame, node: ast.Call) -> PyValue:
    """Lower `lab.strict(e)`: flag as strict the operations in `e`, and all that its value is computed from."""
    if len(node.args) != 1 or node.keywords:
        frame.context.fail("lab.strict takes one expression")
    with frame.builder.flagged(STRICT):
        result = frame.evaluate(node.args[0])
    parts = result if isinstance(result, tuple) else [result]
    numbers = [as_scalar(frame.context, columns.element(frame.variables, part)) for part in parts]
    mark_strict(frame.builder, [number.operand for number in numbers])
    return result
