"""Python's comparisons, `is` and `in`."""

import ast
import operator
import os
from collections.abc import KeysView
from typing import Any

import numpy as np

from poseidon_lab.frontends.partial import numbers
from poseidon_lab.frontends.partial.arrays import elements, ufuncs
from poseidon_lab.frontends.partial.interpreter import branches, iteration, natives, surroundings
from poseidon_lab.frontends.partial.interpreter.operators import (
    Operator,
    by_methods,
    can_run,
    is_numeric,
    is_numpys,
)
from poseidon_lab.frontends.partial.interpreter.state import Interpreter
from poseidon_lab.frontends.partial.obstacles import Raised
from poseidon_lab.frontends.partial.values import (
    TEXT_IS_ONLY_FOR_MESSAGES,
    UNKNOWN,
    Array,
    Complex,
    IndexedSequence,
    Stored,
    describe,
    is_run_time_text,
    type_of,
)
from poseidon_lab.frontends.python.logic import logical_not
from poseidon_lab.frontends.python.values import Scalar
from poseidon_lab.ir.types import BOOL
from poseidon_lab.ir.values import FALSE, TRUE, Const, Operand

COMPARISONS: dict[type, Operator] = {
    ast.Lt: Operator("lt", np.less, "lt"),
    ast.LtE: Operator("le", np.less_equal, "le"),
    ast.Gt: Operator("gt", np.greater, "gt"),
    ast.GtE: Operator("ge", np.greater_equal, "ge"),
    ast.Eq: Operator("eq", np.equal, "eq"),
    ast.NotEq: Operator("ne", np.not_equal, "ne"),
}
_REFLECTED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}


def compare(context: Interpreter, kind: type, left: Any, right: Any) -> Any:
    if left is UNKNOWN or right is UNKNOWN:
        return UNKNOWN
    if kind not in (ast.Is, ast.IsNot) and (is_run_time_text(left) or is_run_time_text(right)):
        context.fail(TEXT_IS_ONLY_FOR_MESSAGES)
    if kind in (ast.Is, ast.IsNot):
        holds = _is(context, left, right)
        return branches.as_bool(holds if kind is ast.Is else logical_not(context, holds))
    if kind in (ast.In, ast.NotIn):
        holds = _contains(context, right, left)
        return branches.as_bool(holds if kind is ast.In else logical_not(context, holds))
    row = COMPARISONS[kind]
    if can_run(context, left, right):
        return natives.run(getattr(operator, row.method), left, right)
    result = by_methods(context, [(left, row.method, right), (right, _REFLECTED[row.method], left)])
    if result is not NotImplemented:
        return result
    if kind is ast.NotEq and any(natives.python_method(each, "__eq__") for each in (left, right)):
        return branches.as_bool(logical_not(context, equals(context, left, right)))
    if all(is_numeric(each) or _is_sequence(each) for each in (left, right)):
        if is_numpys(left) or is_numpys(right):
            return ufuncs.call(context, row.ufunc, left, right)
        if is_numeric(left) and is_numeric(right):
            return _compare_python_numbers(context, row, left, right)
    if kind not in (ast.Eq, ast.NotEq):
        if _is_sequence(left) and _is_sequence(right):
            return _order(context, kind, iteration.unpack(context, left), iteration.unpack(context, right))
        raise Raised(TypeError(f"{describe(left)} and {describe(right)} cannot be ordered"))
    are_equal = _are_equal(context, left, right)
    return branches.as_bool(are_equal if kind is ast.Eq else logical_not(context, are_equal))


def _compare_python_numbers(context: Interpreter, row: Operator, left: Any, right: Any) -> Any:
    if isinstance(left, Complex | complex) or isinstance(right, Complex | complex):
        if row.op not in ("eq", "ne"):
            raise Raised(TypeError("complex numbers cannot be ordered"))
        return numbers.as_python(context, ufuncs.call(context, row.ufunc, left, right))
    scalars = numbers.as_scalar(context, left), numbers.as_scalar(context, right)
    return branches.as_bool(elements.compare(context, row.op, *scalars).operand)


def _is_sequence(value: Any) -> bool:
    return issubclass(type_of(value), list | tuple | range)


def _are_equal(context: Interpreter, left: Any, right: Any) -> Operand:
    """Compare two values that are not both numbers or arrays."""
    for each, other in ((left, right), (right, left)):
        if other is None or isinstance(other, str | type | slice | type(Ellipsis)):
            if not isinstance(each, slice):
                return FALSE
        elif is_numeric(each) and (isinstance(other, dict) or _is_sequence(other)):
            return FALSE
    if not _is_sequence(left) or not _is_sequence(right):
        context.fail(f"{describe(left)} and {describe(right)} cannot be compared at run time")
    if isinstance(left, tuple) != isinstance(right, tuple):
        return FALSE
    first = iteration.unpack(context, left)
    second = iteration.unpack(context, right)
    if len(first) != len(second):
        return FALSE
    result: Operand = TRUE
    for a, b in zip(first, second):
        if a is not b:
            result = numbers.logical(context, "and", result, equals(context, a, b))
    return result


def equals(context: Interpreter, left: Any, right: Any) -> Operand:
    return branches.truth(context, compare(context, ast.Eq, left, right))


def _order(context: Interpreter, kind: type, first: list[Any], second: list[Any]) -> Any:
    """Order two sequences by the first items that differ, and by their lengths if there are none."""
    if not first or not second:
        return compare(context, kind, len(first), len(second))
    return branches.choose(
        context,
        equals(context, first[0], second[0]),
        lambda: _order(context, kind, first[1:], second[1:]),
        lambda: compare(context, kind, first[0], second[0]),
    )


def _is(context: Interpreter, left: Any, right: Any) -> Operand:
    for each, other in ((left, right), (right, left)):
        if isinstance(each, Scalar) and type_of(each) is bool and isinstance(other, bool):
            return each.operand if other else logical_not(context, each.operand)
    if isinstance(left, Array) and isinstance(right, Array) and right.buffer in left.buffer.possible_aliases:
        context.fail("whether these two are the same array depends on the path taken")
    return Const(left is right, BOOL)


def _contains(context: Interpreter, container: Any, item: Any) -> Operand:
    if container is os.environ:
        surroundings.watch_environment(context, [item])
    is_keyed = isinstance(container, dict | set | frozenset | KeysView)
    if context.heap.is_fixed(item) and (is_keyed or context.heap.is_fixed(container)):
        return Const(natives.run(operator.contains, container, item), BOOL)
    if method := natives.python_method(container, "__contains__"):
        return branches.truth(context, context.call(method, container, item))
    if isinstance(container, np.ndarray | Array | Stored | IndexedSequence | range):
        if not is_numeric(item):
            return FALSE
        return branches.truth(context, context.call(np.any, ufuncs.call(context, np.equal, container, item)))
    found: Operand = FALSE
    for each in iteration.unpack(context, container):
        matches = TRUE if each is item else equals(context, each, item)
        found = numbers.logical(context, "or", found, matches)
    return found
