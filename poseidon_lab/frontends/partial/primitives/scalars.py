"""Python's functions of single numbers: the builtins, `math` and `operator`."""

import ast
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from poseidon_lab.frontends.partial import integers, numbers, sizes
from poseidon_lab.frontends.partial.arrays import creation, ufuncs
from poseidon_lab.frontends.partial.interpreter import branches, comparisons, natives, operators, subscripts
from poseidon_lab.frontends.partial.interpreter.state import Interpreter
from poseidon_lab.frontends.partial.library import python_definitions, table
from poseidon_lab.frontends.partial.library.table import primitive
from poseidon_lab.frontends.partial.obstacles import Raised
from poseidon_lab.frontends.partial.values import Array, Complex, Number, describe, is_numpy, type_of
from poseidon_lab.frontends.python import library
from poseidon_lab.frontends.python.capture import Builtin
from poseidon_lab.frontends.python.conversions import truncate
from poseidon_lab.frontends.python.logic import logical_not
from poseidon_lab.frontends.python.values import Kind, Scalar

_MATH_FUNCTIONS = """
    acos acosh asin asinh atan atan2 atanh cbrt ceil copysign cos cosh degrees erf erfc exp exp2 expm1 fabs factorial
    floor fma fmod gamma hypot isfinite isinf isnan ldexp lgamma log log10 log1p log2 pow radians remainder sin sinh
    sqrt tan tanh trunc
"""


def _number(context: Interpreter, value: Any, method: str = "__float__") -> Number:
    """Return the number that Python takes the value for, where it expects a single one."""
    if converter := natives.python_method(value, method):
        value = context.call(converter, value)
    if type_of(value) is np.ndarray and not len(value.shape):
        return creation.only_element(context, creation.as_array(context, value))
    if not numbers.is_number(value):
        raise Raised(TypeError(f"a single number is required, not {describe(value)}"))
    return numbers.as_number(context, value)


def _real(context: Interpreter, value: Any, method: str = "__float__") -> Scalar:
    number = _number(context, value, method)
    if isinstance(number, Complex):
        if not is_numpy(number):
            raise Raised(TypeError("a real number is required, not a complex one"))
        return number.real
    return number


def _math_function(name: str) -> Callable[..., Any]:
    def emit(context: Interpreter, *args: Any) -> Any:
        if name == "factorial" and integers.is_integer(args[0]):
            # A series needs factorials beyond those that a table holds exactly, so its loop is unrolled if it can be.
            leaves = sizes.leaves(integers.as_size(context, args[0]))
            counters = {loop.counter for loop in context.loops if isinstance(loop.count, int)}
            if all(isinstance(leaf, sizes.Given) or leaf in counters for leaf in leaves):
                return natives.run(math.factorial, subscripts.fixed_key(context, args[0]))
        values: list[Any] = [numbers.as_python(context, _real(context, each)) for each in args]
        if name in ("isnan", "isinf", "isfinite") and values[0].kind.is_held_as_integer:
            return name == "isfinite"
        if name == "hypot" and len(values) == 1:
            return absolute(context, values[0])
        handler = library.scalar_handler(Builtin("math", name), len(values))
        if handler is None:
            raise Raised(TypeError(f"math.{name} does not take {len(values)} arguments"))
        result = handler(library.Call(context, "math", name), *values)
        operators.note_that_python_may_raise(context, result)
        return result

    return emit


for _name in _MATH_FUNCTIONS.split():
    primitive(f"math.{_name}")(_math_function(_name))


@primitive(f"{table.__name__}.in_own_format")
def in_own_format(context: Interpreter, function: Callable[[float], float], x: Any) -> Any:
    # NumPy's table of functions has SciPy's names.
    name = "gammaln" if function is math.lgamma else function.__name__
    handler = library.scalar_handler(Builtin("numpy", name), 1)
    assert handler
    return handler(library.Call(context, "numpy", name), _real(context, x))


@primitive("builtins.float")
def to_float(context: Interpreter, value: Any) -> Scalar:
    return numbers.as_python_float(context, _real(context, value))


@primitive("builtins.int")
def to_int(context: Interpreter, value: Any) -> Any:
    return truncate(context, _real(context, value, "__int__"))


@primitive("builtins.bool", "operator.truth")
def to_bool(context: Interpreter, value: Any) -> Any:
    return branches.as_bool(branches.truth(context, value))


@primitive("builtins.complex")
def to_complex(context: Interpreter, real: Any = 0.0, imag: Any = 0.0) -> Any:
    first = _number(context, real, "__complex__")
    second = _number(context, imag)
    if isinstance(first, Complex) or isinstance(second, Complex):
        if isinstance(imag, float) and imag == 0:
            return numbers.as_python(context, first)
        turned = operators.binary(context, ast.Mult, numbers.as_python(context, second), 1j)
        return operators.binary(context, ast.Add, numbers.as_python(context, first), turned)
    if context.frame.source.is_library and Kind.SINGLE in (first.kind, second.kind):
        # A definition's result is converted to complex64 anyway, so its parts need not be widened.
        return numbers.convert(context, Complex(first, second), np.dtype(np.complex64))
    return numbers.as_python(context, Complex(first, second))


@primitive("builtins.abs", "operator.abs")
def absolute(context: Interpreter, value: Any) -> Any:
    if method := natives.python_method(value, "__abs__"):
        return context.call(method, value)
    if not numbers.is_number(value) and type_of(value) is not np.ndarray:
        raise Raised(TypeError(f"{describe(value)} has no absolute value"))
    if isinstance(value, Scalar) and not is_numpy(value):
        handler = library.scalar_handler(Builtin("builtins", "abs"), 1)
        assert handler
        return handler(library.Call(context, "builtins", "abs"), value)
    result = ufuncs.call(context, np.absolute, value)
    if isinstance(value, Complex) and not is_numpy(value):
        return numbers.as_python(context, result)
    return result


@primitive("builtins.round")
def rounded(context: Interpreter, number: Any, ndigits: Any = None) -> Any:
    value = _real(context, number)
    if ndigits is None:
        handler = library.scalar_handler(Builtin("builtins", "round"), 1)
        assert handler
        return handler(library.Call(context, "builtins", "round"), numbers.as_python(context, value))
    if is_numpy(value):
        return context.call(np.round, value, ndigits)
    return context.call(table.DEFINITIONS["builtins.round to digits"], value, ndigits)


@primitive("operator.index")
def index(context: Interpreter, value: Any) -> Any:
    if isinstance(value, Array) and not value.rank:
        value = creation.only_element(context, value)
    return integers.as_value(context, integers.as_size(context, value))


@primitive(f"{table.__name__}.fixed")
def fixed(context: Interpreter, integer: Any) -> int:
    if isinstance(integer, Scalar) and integer.kind is Kind.BOOL:
        expected = integers.expected_truth(context, integer.operand)
        if expected is not None:
            is_as_expected = integer.operand if expected else logical_not(context, integer.operand)
            context.check(is_as_expected, integers.OTHER_SIZES)
            return expected
    return integers.fixed(context, integers.as_size(context, index(context, integer)), "this size")


def _operator_function(apply: Callable[..., Any], kind: type) -> Callable[..., Any]:
    return lambda context, *operands: apply(context, kind, *operands)


for _apply, _rows in (
    (operators.binary, operators.BINARY),
    (operators.unary, operators.UNARY),
    (comparisons.compare, comparisons.COMPARISONS),
):
    for _kind, _row in _rows.items():
        primitive(f"operator.__{_row.method}__")(_operator_function(_apply, _kind))

_in_place = functools.partial(operators.binary, in_place=True)
for _kind, _binary in operators.BINARY.items():
    primitive(f"operator.__i{_binary.method}__")(_operator_function(_in_place, _kind))

primitive(f"{python_definitions.__name__}.fused_multiply_add")(_math_function("fma"))
