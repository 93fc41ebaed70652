"""What a ufunc does to single numbers, which have the dtypes of its loop."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from poseidon_lab.frontends.partial import integers, numbers
from poseidon_lab.frontends.partial.arrays import loops
from poseidon_lab.frontends.partial.context import PassContext
from poseidon_lab.frontends.partial.library import names
from poseidon_lab.frontends.partial.library.complex_functions.formulas import FORMULAS
from poseidon_lab.frontends.partial.library.table import COMPLEX_ELEMENTS, REAL_ELEMENTS
from poseidon_lab.frontends.partial.obstacles import Obstacle
from poseidon_lab.frontends.partial.values import Complex, Number
from poseidon_lab.frontends.python import arithmetic, library, logic
from poseidon_lab.frontends.python.capture import Builtin
from poseidon_lab.frontends.python.values import Kind, Scalar, bool_scalar, int_scalar
from poseidon_lab.ir.expr import template
from poseidon_lab.ir.function import Formula
from poseidon_lab.ir.values import Const, Operand, Value

# This takes a ufunc's operands, and gives its result or a tuple of them.
ElementFunction = Callable[..., Any]

COMPARISONS = {
    "less": "lt",
    "less_equal": "le",
    "greater": "gt",
    "greater_equal": "ge",
    "equal": "eq",
    "not_equal": "ne",
}
_BITWISE = {
    "bitwise_and": "and",
    "bitwise_or": "or",
    "bitwise_xor": "xor",
    "left_shift": "lshift",
    "right_shift": "rshift",
}
_LOGICAL = ("logical_and", "logical_or", "logical_xor", "logical_not")
# NumPy computes a power with one of these exponents by the ufunc that is named, and not by `pow`.
_SIMPLE_POWERS = {2.0: "square", 0.5: "sqrt", -1.0: "reciprocal", 1.0: "positive"}
# These are rough costs in additions, which decide whether a formula is computed twice or stored.
_CHEAP_UFUNCS = {
    *("add", "subtract", "multiply", "negative", "positive", "square", "absolute", "fabs", "conjugate"),
    *("maximum", "minimum", "invert", "isnan", *COMPARISONS, *_BITWISE, *_LOGICAL),
}
_COST_OF_A_CALL = 20


def cost(ufunc: np.ufunc, operands: Sequence[Any], *, is_complex: bool) -> int:
    if is_complex and ufunc is np.absolute:
        return _COST_OF_A_CALL
    is_square = ufunc is np.power and isinstance(operands[1], int | float) and operands[1] == 2
    return 1 if ufunc.__name__ in _CHEAP_UFUNCS or is_square else _COST_OF_A_CALL


def element_function(context: PassContext, ufunc: np.ufunc, *, is_complex: bool) -> ElementFunction:
    """Return what emits the ufunc for one element, or fail if the ufunc is not supported."""
    name = names.name_of(ufunc) or ufunc.__name__
    short_name = name.removeprefix("numpy.")
    if short_name in _LOGICAL:
        return lambda *operands: _logical(context, short_name, operands)
    definition = (COMPLEX_ELEMENTS if is_complex else REAL_ELEMENTS).get(name)
    if definition and is_complex and name in FORMULAS:
        return functools.partial(_call_with_formulas, context, definition, FORMULAS[name])
    if definition:
        return functools.partial(_call_definition, context, definition)
    if not is_complex and name.startswith("numpy.") and (function := _real_function(context, ufunc)):
        return function
    cause = f"the lab has no definition of {names.title(ufunc)}"
    if is_complex:
        cause += " on complex numbers"
    raise Obstacle(cause, context.calls, stands_alone=True)


def _call_definition(context: PassContext, definition: ElementFunction, *operands: Number) -> Any:
    with loops.outside_element_scope(context):
        return context.call(definition, *operands)


def _call_with_formulas(
    context: PassContext, definition: ElementFunction, formulas: Sequence[str], *operands: Number
) -> Any:
    """Call a complex function's definition, and note the plain formula of each part that the definition computes."""
    first_new_id = context.builder.next_id
    result = _call_definition(context, definition, *operands)
    if not isinstance(result, Complex):
        return result
    given: list[Operand] = []
    for operand in operands:
        real, *imaginary = (part.operand for part in numbers.parts(numbers.as_number(context, operand)))
        given += [real, imaginary[0] if imaginary else Const(0.0, real.type)]
    if all(part.type.is_float for part in given):
        for part, formula in zip(numbers.parts(result), formulas):
            if isinstance(part.operand, Value) and part.operand.id >= first_new_id:
                context.builder.formulas[part.operand] = Formula(template(formula), dict(zip("abcd", given)))
    return result


def _real_function(context: PassContext, ufunc: np.ufunc) -> ElementFunction | None:
    name = ufunc.__name__
    if name in COMPARISONS:
        return lambda left, right: compare(context, COMPARISONS[name], left, right)
    if name in _BITWISE:
        return lambda left, right: arithmetic.binary(context, _BITWISE[name], left, right)
    match name:
        case "isnan" | "isinf" | "isfinite":
            return functools.partial(_classify, context, name)
        case "maximum" | "minimum":
            return functools.partial(_extremum, context, name)
        case "positive" | "conjugate":
            return lambda operand: operand
        case "negative":
            return lambda operand: arithmetic.negate(context, operand)
        case "invert":
            return lambda operand: invert(context, operand)
        case "power":
            return lambda base, exponent: _power(context, base, exponent)
    handler = library.scalar_handler(Builtin("numpy", name), ufunc.nin)
    if handler is None:
        return None
    return lambda *operands: handler(library.Call(context, "numpy", name), *operands)


def compare(context: PassContext, op: str, left: Scalar, right: Scalar) -> Scalar:
    """Emit a comparison, unless what is known of two integers decides it."""
    if left.kind is Kind.INT and right.kind is Kind.INT:
        difference = integers.size_of(context, left.operand) - integers.size_of(context, right.operand)
        known = integers.known_comparison(op, difference)
        if known is not None:
            return bool_scalar(known, "bool" if left.dtype or right.dtype else "")
    return logic.compare(context, op, left, right)


def _classify(context: PassContext, name: str, operand: Scalar) -> Any:
    if operand.kind.is_held_as_integer:
        return bool_scalar(name == "isfinite")
    handler = library.scalar_handler(Builtin("numpy", name), 1)
    assert handler
    return handler(library.Call(context, "numpy", name), operand)


def _extremum(context: PassContext, name: str, left: Scalar, right: Scalar) -> Scalar:
    """Emit `np.maximum` or `np.minimum`, which pass on a NaN.

    It is `fmax` or `fmin` and not a comparison, so that the exact value need not decide a tie, such as that of a
    correlation which is clipped to 1.
    """
    if left.kind.is_held_as_integer:
        return logic.extremum(context, name[:3], left, right)
    builder = context.builder
    result: Operand = builder.operation(f"f{name[:3]}", left.operand, right.operand)
    for operand in (right.operand, left.operand):
        if not isinstance(operand, Const) or math.isnan(operand.value):
            result = builder.operation("select", builder.operation("ne", operand, operand), operand, result)
    return replace(left, operand=result)


def _logical(context: PassContext, name: str, operands: Sequence[Number]) -> Scalar:
    truths = [numbers.truth(context, operand) for operand in operands]
    if name == "logical_not":
        return Scalar(logic.logical_not(context, truths[0]), Kind.BOOL)
    if name == "logical_xor":
        return logic.compare(context, "ne", Scalar(truths[0], Kind.BOOL), Scalar(truths[1], Kind.BOOL))
    return Scalar(numbers.logical(context, name.removeprefix("logical_"), *truths), Kind.BOOL)


def invert(context: PassContext, operand: Scalar) -> Scalar:
    """Emit `~operand`, which is `not` for one of NumPy's truth values."""
    if operand.dtype == "bool":
        return replace(operand, operand=logic.logical_not(context, operand.operand))
    all_ones = np.iinfo(operand.dtype).max if operand.dtype.startswith("uint") else -1
    return arithmetic.binary(context, "sub", numbers.as_scalar(context, all_ones), operand)


def _power(context: PassContext, base: Scalar, exponent: Scalar) -> Scalar:
    if base.kind.is_held_as_integer:
        is_nonnegative = logic.compare(context, "ge", exponent, int_scalar(0))
        context.check(is_nonnegative.operand, "an integer is raised to a negative power")
    elif isinstance(exponent.operand, Const) and exponent.operand.exact is None:
        simpler = _SIMPLE_POWERS.get(exponent.operand.value)
        if simpler:
            return element_function(context, getattr(np, simpler), is_complex=False)(base)
    return arithmetic.binary(context, "pow", base, exponent)
