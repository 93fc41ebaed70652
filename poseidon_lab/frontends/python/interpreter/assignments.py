"""Assignments, plain and augmented."""

import ast
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from poseidon_lab.frontends.python import columns, indexing, lists, matrices, sequences
from poseidon_lab.frontends.python.capture import Builtin
from poseidon_lab.frontends.python.context import Context
from poseidon_lab.frontends.python.conversions import to_element
from poseidon_lab.frontends.python.interpreter import iterators
from poseidon_lab.frontends.python.interpreter.frame import Frame
from poseidon_lab.frontends.python.interpreter.operators import BINARY_OPERATORS, lower_binary
from poseidon_lab.frontends.python.interpreter.references import infer_rank_from_shape, lower_indices
from poseidon_lab.frontends.python.syntax import assigned_names
from poseidon_lab.frontends.python.values import ArrayRef, Column, ListValue, PyValue, Scalar

_ITERATOR_BUILTINS = ("zip", "enumerate", "reversed")
# These are the subscripts that mean a whole matrix, as `ast.unparse` spells them.
_WHOLE_SLICES = (":", "(:, :)", "...")


class _Place(NamedTuple):
    """A subscript whose container and indices have been evaluated."""

    container: PyValue
    indices: list[PyValue]
    name: str


def _evaluate_place(frame: Frame, node: ast.Subscript) -> _Place:
    return _Place(frame.evaluate(node.value), lower_indices(frame, node.slice), ast.unparse(node.value))


def _store(context: Context, place: _Place, value: PyValue) -> None:
    indexing.set_item(context, place.container, place.indices, value, place.name)


def assign(frame: Frame, target: ast.expr, value: PyValue) -> None:
    """Assign the value to a name, a subscript, or a tuple or list of targets."""
    if isinstance(target, ast.Name):
        bind(frame, target.id, value)
    elif isinstance(target, ast.Tuple | ast.List):
        for part, item in zip(target.elts, sequences.unpack(frame.context, value, len(target.elts))):
            assign(frame, part, item)
    elif isinstance(target, ast.Subscript):
        _store(frame.context, _evaluate_place(frame, target), value)
    else:
        frame.context.fail(f"assigning to {ast.unparse(target)} is not supported")


def bind(frame: Frame, name: str, value: PyValue) -> None:
    """Assign the value to a variable, and give the variable's name to its IR value if that has no name yet."""
    frame.variables[name] = value
    element = columns.element(frame.variables, value)
    if isinstance(element, Scalar):
        frame.builder.name(element.operand, name)
    elif isinstance(element, ArrayRef):
        frame.builder.name(element.pointer, name)


def lower_assignment(frame: Frame, node: ast.Assign) -> None:
    """Lower `targets = value`. The form `C[:] = A @ B` writes the product in place."""
    match node:
        case ast.Assign([ast.Subscript() as target], ast.BinOp(op=ast.MatMult()) as product):
            _write_product(frame, target, product, update=None)
            return
        case ast.Assign([ast.Tuple() as target, *_]):
            infer_rank_from_shape(frame, node.value, len(target.elts))
    assign_expression(frame, node.targets, node.value)


def assign_expression(frame: Frame, targets: Sequence[ast.expr], source: ast.expr) -> None:
    """Evaluate the source once, and assign it to each of the targets.

    A new list that the function will write is put in memory, and an iterator is wrapped for its single use.
    """
    earlier_lists = frame.context.lists.count
    value = frame.evaluate(source)
    builtin = _called_builtin(frame, source)
    is_new_list = isinstance(source, ast.List | ast.ListComp | ast.BinOp) or builtin == "list"
    will_be_written = not frame.subscript_assigned.isdisjoint(assigned_names(targets))
    # Putting the list in memory before it is written saves a restart. It also lets a list of rows be one array,
    # which run-time indices can address.
    if (
        isinstance(value, ListValue)
        and is_new_list
        and will_be_written
        and lists.can_be_one_block(value, earlier_lists)
    ):
        value = lists.put_in_memory(frame.context, value, source)
    is_iterator = isinstance(source, ast.GeneratorExp) or builtin in _ITERATOR_BUILTINS
    if is_iterator and len(targets) == 1 and isinstance(targets[0], ast.Name):
        value = iterators.hold(frame, source, value)
    for target in targets:
        assign(frame, target, value)


def _called_builtin(frame: Frame, node: ast.expr) -> str | None:
    """Return the name of the function of `builtins` that the node calls, if it is such a call."""
    if not isinstance(node, ast.Call):
        return None
    callee = frame.source.free.get(ast.unparse(node.func))
    if isinstance(callee, Builtin) and callee.library == "builtins":
        return callee.name
    return None


def _write_product(frame: Frame, target: ast.expr, product: ast.BinOp, update: str | None) -> None:
    """Lower `C[:] = A @ B` or `C += A @ B` straight into C, which needs no temporary matrix.

    `update` is "add" for `+=`, "sub" for `-=`, and None for a plain assignment.
    """
    if isinstance(target, ast.Subscript) and ast.unparse(target.slice) in _WHOLE_SLICES:
        target = target.value
    left = frame.evaluate(product.left)
    right = frame.evaluate(product.right)
    matrices.product(frame.context, left, right, into=frame.evaluate(target), update=update)


def lower_augmented_assignment(frame: Frame, node: ast.AugAssign) -> None:
    """Lower `target += value` and its kin."""
    context = frame.context
    target = node.target
    match node:
        case ast.AugAssign(op=ast.Add() | ast.Sub(), value=ast.BinOp(op=ast.MatMult()) as product):
            _write_product(frame, target, product, update=BINARY_OPERATORS[type(node.op)])
            return
    # Python evaluates a subscript's container and indices once. If they have no side effects,
    # evaluating them twice does no harm.
    place = None
    if isinstance(target, ast.Subscript) and frame.may_have_effects(node):
        place = _evaluate_place(frame, target)
        old = indexing.get_item(context, place.container, place.indices, place.name)
    else:
        old = frame.evaluate(target)
    new = _operate_in_place(context, node, old, frame.evaluate(node.value))
    if isinstance(target, ast.Subscript) and (new is old or isinstance(old, ListValue)):
        # The item was changed in place, so nothing needs storing in its container.
        return
    if place:
        _store(context, place, new)
    else:
        assign(frame, target, new)


def _operate_in_place(context: Context, node: ast.AugAssign, old: PyValue, operand: PyValue) -> PyValue:
    """Apply the statement's operator and return the result. A list or an array changes under all its names."""
    is_list_in_memory = lists.is_list(old) and not isinstance(old, ListValue)
    if is_list_in_memory:
        context.fail("a list whose elements are written cannot change its length; write u = u + [...]")
    if isinstance(old, ListValue) and isinstance(node.op, ast.Add):
        if not lists.is_list_or_tuple(operand):
            context.fail("+= extends a list only by a list or a tuple; write u += list(a)")
        operand = sequences.unpack(context, operand)
    new = lists.identify_new_list(context, lower_binary(context, node.op, old, operand), node)
    if isinstance(old, ListValue):
        lists.resize_in_place(context, old, new)
    elif isinstance(old, Column):
        new = columns.update_in_place(context, old, new)
    elif isinstance(old, Scalar) and old.is_array and isinstance(new, Scalar):
        new = replace(to_element(context, new, old.kind), is_array=True)
        lists.rebind_aliases(context, old, new)
    return new
