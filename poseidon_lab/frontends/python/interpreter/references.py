"""The expressions that refer to something: names, attributes and subscripts."""

import ast

from poseidon_lab.frontends.python import columns, indexing, matrices, sequences
from poseidon_lab.frontends.python.integers import element_count
from poseidon_lab.frontends.python.interpreter import iterators
from poseidon_lab.frontends.python.interpreter.constants import lower_constant
from poseidon_lab.frontends.python.interpreter.frame import Frame
from poseidon_lab.frontends.python.syntax import dotted_name
from poseidon_lab.frontends.python.values import UNBOUND, ArrayRef, PyValue, Scalar, Unusable, int_scalar


def lower_reference(frame: Frame, node: ast.Name | ast.Attribute) -> PyValue:
    """Return the value of a name or an attribute: a local variable's, or one captured from outside the function.

    Reading a variable that holds an iterator uses the iterator up, and reading an unusable variable is refused.
    """
    path = dotted_name(node) or ""
    root = path.partition(".")[0]
    if path in frame.source.free and root not in frame.variables:
        return lower_constant(frame.context, frame.source.free[path], path)
    if isinstance(node, ast.Attribute):
        return _array_attribute(frame, node)
    value = frame.variables.get(node.id, UNBOUND)
    if isinstance(value, Unusable):
        frame.context.fail(f"{node.id} cannot be used here: {value.reason}")
    if isinstance(value, iterators.HeldIterator):
        return iterators.consume(frame, node.id, value)
    return value


def _array_attribute(frame: Frame, node: ast.Attribute) -> PyValue:
    """Lower `a.T`, `a.shape` or `a.size`, which are the only attributes of a run-time value."""
    context = frame.context
    array = frame.evaluate(node.value)
    if node.attr == "T":
        return matrices.transposed(context, array)
    if node.attr not in ("shape", "size"):
        context.fail(f"{ast.unparse(node)} is not supported; an array has .shape, .size and .T here")
    if not isinstance(array, ArrayRef):
        sequences.not_an_array(context, array)
    if node.attr == "shape":
        return tuple(map(int_scalar, array.shape))
    return int_scalar(element_count(context, array.shape))


def infer_rank_from_shape(frame: Frame, node: ast.expr, length: int) -> None:
    """Start lowering again with one more axis if `node` is an argument's `.shape` with fewer than `length` items."""
    if isinstance(node, ast.Attribute) and node.attr == "shape":
        array = frame.evaluate(node.value)
        if isinstance(array, ArrayRef) and array.argument and len(array.shape) < length:
            sequences.too_few_axes(frame.context, array.argument)


def lower_subscript(frame: Frame, node: ast.Subscript) -> PyValue:
    """Lower `container[indices]` for a sequence, or for a constant dict with a constant key."""
    # Python evaluates the container before the indices. Without side effects, the indices come first here.
    # The difference shows only in the order of the instructions, by which the kernel's operations are numbered.
    keeps_pythons_order = frame.may_have_effects(node)
    container = frame.evaluate(node.value) if keeps_pythons_order else None
    indices = lower_indices(frame, node.slice)
    if not indices:
        frame.context.fail("a subscript needs an index")
    constant_index = indices[0].constant if isinstance(indices[0], Scalar) else None
    infer_rank_from_shape(frame, node.value, length=(constant_index or 0) + 1)
    if not keeps_pythons_order:
        container = frame.evaluate(node.value)
    if isinstance(container, dict):
        key = indices[0] if constant_index is None else constant_index
        if not isinstance(key, str | int) or key not in container:
            frame.context.fail(f"{ast.unparse(node)} needs a constant key that the dict holds")
        return lower_constant(frame.context, container[key], ast.unparse(node))
    name = ast.unparse(node.value)

    def get_item(*index_elements: PyValue) -> PyValue:
        return indexing.get_item(frame.context, container, index_elements, name)

    # An index may be a whole array, and then so is the result.
    return columns.elementwise(frame.context, get_item, *indices)


def lower_indices(frame: Frame, node: ast.expr) -> list[PyValue]:
    """Evaluate what stands between the brackets of a subscript, to one value or `slice` for each axis."""
    parts = node.elts if isinstance(node, ast.Tuple) else [node]
    return [_lower_index(frame, part) for part in parts]


def _lower_index(frame: Frame, node: ast.expr) -> PyValue:
    if not isinstance(node, ast.Slice):
        return frame.evaluate(node)
    bounds = [
        None if bound is None else frame.evaluate(bound) for bound in (node.lower, node.upper, node.step)
    ]
    return slice(*bounds)
