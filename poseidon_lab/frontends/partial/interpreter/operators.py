"""Python's arithmetic operators, on numbers, arrays, sequences and instances."""

import ast
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from poseidon_lab.frontends.partial import integers, numbers, sizes
from poseidon_lab.frontends.partial.arrays import elements, ufuncs
from poseidon_lab.frontends.partial.interpreter import (
    branches,
    edges,
    iteration,
    jax_calls,
    natives,
    stored_lists,
)
from poseidon_lab.frontends.partial.interpreter.state import Interpreter
from poseidon_lab.frontends.partial.obstacles import Raised
from poseidon_lab.frontends.partial.sizes import Given, Size
from poseidon_lab.frontends.partial.values import (
    RUN_TIME_TEXT,
    UNKNOWN,
    Array,
    Complex,
    Number,
    describe,
    is_numpy,
    type_of,
)
from poseidon_lab.frontends.python import arithmetic, logic
from poseidon_lab.frontends.python.formulas import emit_formula
from poseidon_lab.frontends.python.values import Kind, Scalar, int_scalar


class Operator(NamedTuple):
    # This is the name of its special method, without the underscores.
    method: str
    ufunc: Any
    # This is what `frontends.python.arithmetic` or the IR calls it.
    op: str


BINARY: dict[type, Operator] = {
    ast.Add: Operator("add", np.add, "add"),
    ast.Sub: Operator("sub", np.subtract, "sub"),
    ast.Mult: Operator("mul", np.multiply, "mul"),
    ast.Div: Operator("truediv", np.divide, "div"),
    ast.FloorDiv: Operator("floordiv", np.floor_divide, "floordiv"),
    ast.Mod: Operator("mod", np.remainder, "mod"),
    ast.Pow: Operator("pow", np.power, "pow"),
    ast.LShift: Operator("lshift", np.left_shift, "lshift"),
    ast.RShift: Operator("rshift", np.right_shift, "rshift"),
    ast.BitAnd: Operator("and", np.bitwise_and, "and"),
    ast.BitOr: Operator("or", np.bitwise_or, "or"),
    ast.BitXor: Operator("xor", np.bitwise_xor, "xor"),
    ast.MatMult: Operator("matmul", np.matmul, ""),
}
UNARY: dict[type, Operator] = {
    ast.USub: Operator("neg", np.negative, "neg"),
    ast.UAdd: Operator("pos", np.positive, ""),
    ast.Invert: Operator("invert", np.invert, ""),
}
# The result of these, on fixed floats, keeps the real number that it stands for.
_MEANINGFUL = ("add", "sub", "mul", "div", "pow", "neg")
# An extent is below 2**40, so a few terms with coefficients below this one cannot overflow 64 bits.
_SMALL_COEFFICIENT = 2**20


def can_run(context: Interpreter, *operands: Any) -> bool:
    """Whether Python itself can do an operation on these operands."""
    return context.site not in context.decisions.computed and context.heap.is_fixed(*operands)


def is_numeric(value: Any) -> bool:
    return numbers.is_number(value) or type_of(value) is np.ndarray


def is_numpys(value: Any) -> bool:
    if isinstance(value, Scalar | Complex):
        return is_numpy(value)
    return isinstance(value, np.generic) or type_of(value) is np.ndarray


def by_methods(context: Interpreter, attempts: list[tuple[Any, str, Any]]) -> Any:
    """Call the special methods that are written in Python in turn, and return the first result, or NotImplemented."""
    for receiver, name, other in attempts:
        method = None if isinstance(receiver, Scalar) else natives.python_method(receiver, f"__{name}__")
        if method:
            result = context.call(method, receiver, other)
            if result is not NotImplemented:
                return result
    return NotImplemented


def binary(context: Interpreter, kind: type, left: Any, right: Any, *, in_place: bool = False) -> Any:
    if left is UNKNOWN or right is UNKNOWN:
        return UNKNOWN
    if not context.uses_jax or context.frame.source.is_library:
        return _binary(context, kind, left, right, in_place=in_place)
    in_place = in_place and not jax_calls.is_immutable(left)
    return jax_calls.narrowed(context, _binary(context, kind, left, right, in_place=in_place))


def _binary(context: Interpreter, kind: type, left: Any, right: Any, *, in_place: bool) -> Any:
    row = BINARY[kind]
    native: Callable[..., Any] = getattr(operator, f"__{'i' if in_place else ''}{row.method}__")
    if in_place and isinstance(left, list | dict | set):
        context.will_change(left)
    if can_run(context, left, right):
        if in_place:
            result = natives.run_with_effects(context, native, left, right)
        else:
            result = natives.run(native, left, right)
        if row.op in _MEANINGFUL:
            numbers.note_meaning(context, result, row.op, [left, right])
        return stored_lists.new_list(context, result) if type(result) is list and not in_place else result

    attempts = [(left, row.method, right), (right, f"r{row.method}", left)]
    if in_place:
        attempts.insert(0, (left, f"i{row.method}", right))
    result = by_methods(context, attempts)
    if result is not NotImplemented:
        return result
    is_array_arithmetic = is_numpys(left) or is_numpys(right)
    repeats_a_sequence = kind is ast.Mult and np.ndarray not in (type_of(left), type_of(right))
    # Beside one of NumPy's values a sequence counts as an array, even in `items += array`. NumPy's scalars leave
    # only the repetition of a sequence to Python.
    converts_a_sequence = is_array_arithmetic and not repeats_a_sequence
    are_numeric = is_numeric(left) and is_numeric(right)
    if not are_numeric and not converts_a_sequence:
        return _on_sequences(context, kind, native, left, right, in_place=in_place)
    if in_place and type_of(left) is np.ndarray:
        if kind is ast.MatMult:
            ufuncs.store_result(context, context.call(np.matmul, left, right), left)
            return left
        return ufuncs.call(context, row.ufunc, left, right, out=left)
    if kind is ast.MatMult:
        return context.call(np.matmul, left, right)
    if is_array_arithmetic:
        return ufuncs.call(context, row.ufunc, left, right)
    return _on_python_numbers(
        context, row, numbers.as_number(context, left), numbers.as_number(context, right)
    )


def _on_sequences(
    context: Interpreter, kind: type, native: Callable[..., Any], left: Any, right: Any, *, in_place: bool
) -> Any:
    if isinstance(left, str) and kind is ast.Mod:
        return f"{left} % {RUN_TIME_TEXT}"
    if in_place and kind is ast.Add and isinstance(left, list | stored_lists.StoredList):
        for item in iteration.unpack(context, right):
            left.append(item)
        return left
    if kind is ast.Mult and not in_place and (stored := _repeated_item(context, left, right)):
        return stored

    def plain(operand: Any) -> Any:
        if isinstance(operand, Scalar) and integers.is_integer(operand):
            return integers.fixed(context, integers.as_size(context, operand), "the number of repetitions")
        if type_of(operand) is list and not isinstance(operand, list):
            return iteration.unpack(context, operand)
        if is_numeric(operand) and not context.heap.is_fixed(operand):
            raise Raised(TypeError(f"{describe(left)} and {describe(right)} cannot be combined like this"))
        return operand

    for operand in (left, right):
        is_container = issubclass(type_of(operand), list | tuple | dict | set | str | type(None))
        if not is_container and not is_numeric(operand):
            context.fail(f"arithmetic on {describe(operand)} and a run-time value is not supported")
    if in_place and isinstance(left, Array):
        context.fail("a list that is an argument, or is made from an array, cannot be extended")
    result = natives.run(native, plain(left), plain(right))
    return stored_lists.new_list(context, result) if type(result) is list and not in_place else result


def _repeated_item(context: Interpreter, left: Any, right: Any) -> stored_lists.StoredList | None:
    """Return `[item] * count` for a run-time count, or None if the product is not one that an array can hold."""
    sequence, count = (right, left) if integers.is_integer(left) else (left, right)
    if isinstance(count, Scalar) and type(sequence) is list and len(sequence) == 1:
        return stored_lists.repeated(context, sequence[0], integers.as_size(context, count))
    return None


def _on_python_numbers(context: Interpreter, row: Operator, left: Number, right: Number) -> Any:
    if isinstance(left, Complex) or isinstance(right, Complex):
        context.python_may_raise |= row.op in ("div", "pow")
        return numbers.as_python(context, ufuncs.call(context, row.ufunc, left, right))
    if left.kind is Kind.INT and right.kind is Kind.INT and row.op in ("add", "sub"):
        first = integers.as_size(context, left)
        second = integers.as_size(context, right)
        total = first + second if row.op == "add" else first - second
        if _cannot_overflow(total):
            return integers.as_value(context, total)
    if row.op in ("div", "floordiv", "mod") and edges.is_caught(context, ZeroDivisionError):
        is_zero = logic.logical_not(context, numbers.truth(context, right))
        branches.raise_if(context, is_zero, ZeroDivisionError("division by zero"))
    result = arithmetic.binary(context, row.op, left, right)
    if row.op in ("div", "floordiv", "mod", "pow"):
        note_that_python_may_raise(context, result, may_be_caught=row.op == "pow")
    return result


def _cannot_overflow(size: Size) -> bool:
    """Whether the size is a modest sum of extents and counters, which needs no check."""
    terms = [((), size)] if isinstance(size, int) else size.terms
    if any(len(monomial) > 1 or abs(coefficient) >= _SMALL_COEFFICIENT for monomial, coefficient in terms):
        return False
    return all(map(_is_bounded, sizes.leaves(size)))


def _is_bounded(atom: Given | sizes.Computed) -> bool:
    """Whether the atom is an extent, or a computed integer that has an upper bound."""
    if isinstance(atom, Given):
        return atom.axis is not None
    return atom.most is not None


def note_that_python_may_raise(context: Interpreter, result: Any, *, may_be_caught: bool = True) -> None:
    """Note an operation at which Python raises an exception where IEEE 754 gives an infinity or a NaN.

    If an `except` clause would see that exception, such a result stops the kernel.
    """
    if not isinstance(result, Scalar) or not result.kind.is_held_as_float or context.frame.source.is_library:
        return
    context.python_may_raise = True
    if may_be_caught and edges.is_caught(context, ValueError, OverflowError, ZeroDivisionError):
        is_finite = emit_formula(context, "(< (fabs a) INFINITY)", [result])
        context.check(is_finite.operand, "Python may raise an exception here, which the function catches")


def unary(context: Interpreter, kind: type, operand: Any) -> Any:
    if operand is UNKNOWN:
        return UNKNOWN
    if kind is ast.Not:
        return branches.as_bool(logic.logical_not(context, branches.truth(context, operand)))
    row = UNARY[kind]
    if can_run(context, operand):
        result = natives.run(getattr(operator, row.method), operand)
        if row.op:
            numbers.note_meaning(context, result, row.op, [operand])
        return result
    if method := natives.python_method(operand, f"__{row.method}__"):
        return context.call(method, operand)
    if not is_numeric(operand):
        raise Raised(TypeError(f"{describe(operand)} has no such unary operator"))
    if is_numpys(operand):
        return ufuncs.call(context, row.ufunc, operand)
    if isinstance(operand, Complex):
        return numbers.as_python(context, ufuncs.call(context, row.ufunc, operand))
    if kind is ast.UAdd:
        if operand.kind is Kind.BOOL:
            return arithmetic.binary(context, "add", operand, int_scalar(0))
        return operand
    return arithmetic.negate(context, operand) if kind is ast.USub else elements.invert(context, operand)
