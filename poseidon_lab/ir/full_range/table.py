"""The full-range routine of each operator that is otherwise a call of the library."""

import functools
from collections import Counter
from collections.abc import Callable

from poseidon_lab.ir import libm
from poseidon_lab.ir.expr import Expr, converted, stamped, substitute, var, walk
from poseidon_lab.ir.full_range import algebraic, exponential, logarithmic, special, trigonometric
from poseidon_lab.ir.full_range.steps import Case, Cases
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.types import F32, F64, Type

# Each takes the operands and then the format.
_ROUTINES: dict[str, Callable[..., Cases]] = {
    "exp": exponential.exp,
    "exp2": exponential.exp2,
    "expm1": exponential.expm1,
    "sinh": exponential.sinh,
    "cosh": exponential.cosh,
    "tanh": exponential.tanh,
    "log": logarithmic.log,
    "log2": logarithmic.log2,
    "log10": logarithmic.log10,
    "log1p": logarithmic.log1p,
    "pow": logarithmic.power,
    "asinh": logarithmic.asinh,
    "acosh": logarithmic.acosh,
    "atanh": logarithmic.atanh,
    "sin": trigonometric.sin,
    "cos": trigonometric.cos,
    "tan": trigonometric.tan,
    "asin": trigonometric.asin,
    "acos": trigonometric.acos,
    "atan": trigonometric.atan,
    "atan2": trigonometric.atan2,
    "erf": special.erf,
    "erfc": special.erfc,
    "lgamma": special.lgamma,
    "tgamma": special.tgamma,
    "cbrt": algebraic.cbrt,
    "hypot": algebraic.hypot,
    "fdim": algebraic.fdim,
    "fmod": algebraic.fmod,
    "remainder": algebraic.remainder,
}
# In binary32 these take operands of only moderate size, and hand larger ones to their binary64 routines.
_WIDENED = ("sin", "cos", "tan", "fmod", "remainder")


def has_routine(op: str) -> bool:
    return op in _ROUTINES


def routine_name(op: str, type_: Type) -> str:
    """Return the name of a routine in printed and compiled code, such as "lab_sinf"."""
    return f"lab_{libm.symbol(op, type_)}"


def operands_of(op: str, type_: Type) -> list[Expr]:
    """Return the variables that stand for the operands in a routine."""
    return [var(name, type_) for name in "xy"[: OPERATORS[op].arity]]


@functools.cache
def routine(op: str, type_: Type) -> Cases:
    """Return the typed cases of an operator's routine, over `operands_of`."""
    cases = []
    for holds, value in _ROUTINES[op](*operands_of(op, type_), type_):
        (typed_value,) = stamped([value], type_)
        cases.append(Case(stamped([holds], type_)[0] if holds else None, typed_value))
    if type_ is F32 and op in _WIDENED:
        cases.append(_by_binary64(op))
    return tuple(cases)


def _by_binary64(op: str) -> Case:
    """Return the usual case of the binary64 routine, for binary32 operands."""
    holds, value = routine(op, F64)[0]
    assert holds
    widened = {
        wide: converted(narrow, F64) for wide, narrow in zip(operands_of(op, F64), operands_of(op, F32))
    }
    return Case(substitute(holds, widened), converted(substitute(value, widened), F32))


@functools.cache
def usual_steps(op: str, type_: Type) -> Counter[str]:
    """Count the operations of a routine's usual case and of its test. A negation is folded into what reads it."""
    nodes = walk(*filter(None, routine(op, type_)[0]))
    return Counter(node.op for node in nodes if node.args and node.op != "neg")


@functools.cache
def as_one_expression(op: str, type_: Type) -> Expr:
    """Return a routine as a chain of `if`s, which ends in a call of the library."""
    result = Expr(op, tuple(operands_of(op, type_)), type_=type_)
    for holds, value in reversed(routine(op, type_)):
        result = Expr("if", (holds, value, result), type_=type_) if holds else value
    return result
