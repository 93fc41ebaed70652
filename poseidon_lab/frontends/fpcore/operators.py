"""FPCore's constants, and its operators on operands that have been compiled."""

from collections.abc import Sequence
from itertools import combinations, pairwise

from poseidon_lab.frontends.fpcore.scopes import Scope
from poseidon_lab.frontends.fpcore.syntax import FPCoreError
from poseidon_lab.ir.builder import Builder, named_constant, widest
from poseidon_lab.ir.expr import NAMED_CONSTANTS, template
from poseidon_lab.ir.lowering import lower
from poseidon_lab.ir.operators import COMPARISONS, OPERATORS
from poseidon_lab.ir.sexpr import Form
from poseidon_lab.ir.types import F64, I64, Type
from poseidon_lab.ir.values import FALSE, TRUE, Const, Operand

_TRUTH_VALUES = {"TRUE": TRUE, "FALSE": FALSE}
# Each of these constants has its nearest binary64 number, and a formula for its exact value.
_DERIVED_CONSTANTS = {
    "LOG2E": (1.4426950408889634, "(/ 1 (log 2))"),
    "LOG10E": (0.4342944819032518, "(/ 1 (log 10))"),
    "LN2": (0.6931471805599453, "(log 2)"),
    "LN10": (2.302585092994046, "(log 10)"),
    "PI_2": (1.5707963267948966, "(/ PI 2)"),
    "PI_4": (0.7853981633974483, "(/ PI 4)"),
    "M_1_PI": (0.3183098861837907, "(/ 1 PI)"),
    "M_2_PI": (0.6366197723675814, "(/ 2 PI)"),
    "M_2_SQRTPI": (1.1283791670955126, "(/ 2 (sqrt PI))"),
    "SQRT2": (1.4142135623730951, "(sqrt 2)"),
    "SQRT1_2": (0.7071067811865476, "(sqrt 1/2)"),
}
_PREDICATES = {
    "isnan": "(!= a a)",
    "isinf": "(== (fabs a) INFINITY)",
    "isfinite": "(< (fabs a) INFINITY)",
    "signbit": "(< (copysign 1 a) 0)",
}
# These operators take more than two operands too, and then associate to the left.
_VARIADIC = ("add", "sub", "mul", "div")


def constant(builder: Builder, name: str, type_: Type) -> Operand | None:
    """Return FPCore's constant of this name, or None if there is none. A number is rounded to the type."""
    if name in NAMED_CONSTANTS:
        return named_constant(name, type_)
    if name in _DERIVED_CONSTANTS:
        nearest, meaning = _DERIVED_CONSTANTS[name]
        return builder.cast(Const(nearest, F64, template(meaning)), type_)
    return _TRUTH_VALUES.get(name)


def rounded(builder: Builder, operand: Operand, scope: Scope) -> Operand:
    """Round the operand to the scope's precision."""
    operand = builder.cast(operand, scope.type)
    return builder.operation("rint", operand) if scope.precision is I64 else operand


def emit_logical(builder: Builder, op: str, conditions: Sequence[Operand]) -> Operand:
    """Emit `not` of one condition, or `and` or `or` of any number of them."""
    if op == "not":
        return builder.operation("not", *conditions)
    if not conditions:
        return TRUE if op == "and" else FALSE
    return _chain(builder, op, conditions)


def takes_numbers(op: str) -> bool:
    """Whether `emit_numeric` knows the operator."""
    return op in OPERATORS or op in COMPARISONS or op in _PREDICATES


def emit_numeric(builder: Builder, node: Form, op: str, operands: Sequence[Operand], scope: Scope) -> Operand:
    """Emit a comparison, a predicate or an arithmetic operator. `node` is the application, for error messages."""
    if op in COMPARISONS:
        _check_arity(node, 2, is_variadic=True)
        return _comparison(builder, op, operands)
    if op in _PREDICATES:
        _check_arity(node, 1, is_variadic=False)
        return lower(builder, template(_PREDICATES[op]), {"a": operands[0]}, operands[0].type)
    arity = OPERATORS[op].arity
    _check_arity(node, arity, is_variadic=op in _VARIADIC)
    # An operand that is wider than the scope's precision is not rounded first. Only the result is.
    type_ = widest([*operands, Const(0.0, scope.type)])
    operands = [builder.cast(operand, type_) for operand in operands]
    result = _chain(builder, op, operands) if arity == 2 else builder.operation(op, *operands)
    return rounded(builder, result, scope)


def _check_arity(node: Form, arity: int, *, is_variadic: bool) -> None:
    count = len(node.items) - 1
    if count < arity or (count > arity and not is_variadic):
        raise FPCoreError(node, f"{node.head} takes {arity} operand(s), not {count}")


def _comparison(builder: Builder, op: str, operands: Sequence[Operand]) -> Operand:
    """Emit a comparison of each operand with the next. `!=` is the exception: it compares every pair of operands."""
    type_ = widest(operands)
    operands = [builder.cast(operand, type_) for operand in operands]
    pairs = combinations(operands, 2) if op == "ne" else pairwise(operands)
    return _chain(builder, "and", [builder.operation(op, *pair) for pair in pairs])


def _chain(builder: Builder, op: str, operands: Sequence[Operand]) -> Operand:
    """Join the operands with a binary operator, from the left."""
    result = operands[0]
    for operand in operands[1:]:
        result = builder.operation(op, result, operand)
    return result
