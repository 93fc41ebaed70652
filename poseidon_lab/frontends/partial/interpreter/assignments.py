"""Assignment to names, attributes, subscripts and tuples of them, and `del`."""

import ast
from typing import Any

from poseidon_lab.frontends.partial import numbers
from poseidon_lab.frontends.partial.interpreter import attributes, iteration, operators, subscripts, variables
from poseidon_lab.frontends.partial.interpreter.state import Interpreter
from poseidon_lab.frontends.partial.obstacles import Raised
from poseidon_lab.frontends.partial.values import UNBOUND, UNKNOWN, Array


def assign(context: Interpreter, target: ast.expr, value: Any) -> None:
    match target:
        case ast.Name():
            variables.bind(context, target.id, value)
        case ast.Attribute():
            owner = context.evaluate(target.value)
            if owner is not UNKNOWN:
                attributes.set_attribute(context, owner, context.frame.source.mangled(target.attr), value)
        case ast.Subscript():
            container = context.evaluate(target.value)
            key = context.evaluate(target.slice)
            if container is not UNKNOWN and key is not UNKNOWN:
                subscripts.set_item(context, container, key, value)
        case ast.Tuple() | ast.List():
            _assign_each(context, target.elts, value)
        case ast.Starred():
            assign(context, target.value, value)


def _assign_each(context: Interpreter, targets: list[ast.expr], value: Any) -> None:
    stars = [position for position, target in enumerate(targets) if isinstance(target, ast.Starred)]
    if value is UNKNOWN:
        items = [UNKNOWN] * len(targets)
    elif not stars:
        items = iteration.unpack(context, value, len(targets))
    else:
        items = iteration.unpack(context, value)
        if len(items) < len(targets) - 1:
            raise Raised(ValueError("there are not enough values to unpack"))
        targets_after_star = len(targets) - stars[0] - 1
        starred = slice(stars[0], len(items) - targets_after_star)
        items[starred] = [context.made(items[starred])]
    for target, item in zip(targets, items):
        assign(context, target, item)


def augmented(context: Interpreter, node: ast.AugAssign) -> None:
    def updated(old: Any) -> Any:
        return operators.binary(context, type(node.op), old, context.evaluate(node.value), in_place=True)

    match node.target:
        case ast.Name(id=name):
            variables.bind(context, name, updated(context.evaluate(node.target)))
        case ast.Attribute() as target:
            owner = context.evaluate(target.value)
            name = context.frame.source.mangled(target.attr)
            old = attributes.get_attribute(context, owner, name)
            attributes.set_attribute(context, owner, name, updated(old))
        case ast.Subscript() as target:
            container = context.evaluate(target.value)
            key = context.evaluate(target.slice)
            old = subscripts.get_item(context, container, key)
            is_gathered = _is_gathered(old, container)
            new = _updated_copy(context, node, old) if is_gathered else updated(old)
            # A view has been updated in place, and need not be copied onto itself.
            is_view = (
                isinstance(old, Array) and isinstance(container, Array) and old.buffer is container.buffer
            )
            if not (is_view and new is old):
                subscripts.set_item(context, container, key, new)


def _is_gathered(item: Any, container: Any) -> bool:
    """Whether a subscript has given a new array, which no name refers to."""
    if not isinstance(item, Array) or not isinstance(container, Array):
        return False
    return item.buffer is not container.buffer and not container.is_list


def _updated_copy(context: Interpreter, node: ast.AugAssign, old: Array) -> Any:
    """Return the result of an update of an array that nothing else sees. If it can, it stays a formula."""
    operand = context.evaluate(node.value)
    if isinstance(operand, Array) or numbers.is_number(operand):
        new = operators.binary(context, type(node.op), old, operand)
        if isinstance(new, Array) and (new.dtype, new.shape) == (old.dtype, old.shape):
            return new
    return operators.binary(context, type(node.op), old, operand, in_place=True)


def delete(context: Interpreter, target: ast.expr) -> None:
    match target:
        case ast.Name():
            variables.bind(context, target.id, UNBOUND)
        case ast.Subscript():
            method = attributes.get_attribute(context, context.evaluate(target.value), "__delitem__")
            context.call(method, context.evaluate(target.slice))
        case ast.Tuple() | ast.List():
            for each in target.elts:
                delete(context, each)
        case _:
            context.fail("an attribute cannot be deleted")
