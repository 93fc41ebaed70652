"""How each operation of the IR is written for NumPy, on scalars and on arrays."""

import math
from collections.abc import Sequence
from dataclasses import replace

from poseidon_lab.emit.infix import Precedence
from poseidon_lab.emit.numpy.arrays import (
    as_numpy,
    call,
    infix,
    literal,
    mapped,
    number,
    numpy_type,
    prefixed,
    suffixed,
    unaligned,
)
from poseidon_lab.emit.numpy.code import Code, Literal, defining
from poseidon_lab.emit.tidying.constants import NamedConst
from poseidon_lab.ir.operators import COMPARISONS, INTEGER_OPS, OPERATORS
from poseidon_lab.ir.types import BOOL, I64, Type, convert
from poseidon_lab.ir.values import Const

_OPPOSITES = {"<": ">=", "<=": ">", ">": "<=", ">=": "<", "==": "!=", "!=": "=="}
# Unlike Python's operators, these ufuncs wrap around even where both operands are Python's integers.
_WRAPPING = {"iadd": "np.add", "isub": "np.subtract", "imul": "np.multiply"}
_FUNCTIONS = {"fabs": "np.abs", "maximum": "np.maximum", "minimum": "np.minimum"}
# NumPy lacks these functions, so a helper applies that of `math` to one element after another.
NOT_IN_NUMPY = frozenset({"erf", "erfc", "lgamma", "tgamma"})
# A tree has these operators too, each of which is a helper.
ERRORS_OF_SUMS = ("two_sum_error", "two_difference_error")
# An fma with this flag is printed as a call of a helper, and any other as a * b + c.
EXACT = "exact"
# This is the operator of a product that an fma adds to a sum, as in np.dot.
DOT_TERM = "dot term"


def is_neutral(code: Code) -> bool:
    return isinstance(code, Literal) and code.is_neutral


def operation(op: str, args: Sequence[Code], type_: Type) -> Code:
    """Return the code for an operator that is no cast, no select and no fma."""
    if len(args) == 2 and is_neutral(args[0]):
        return operation("neg", args[1:], type_) if op == "sub" else args[1]
    if len(args) == 2 and is_neutral(args[1]):
        return args[0]
    match op, args:
        case "neg", [operand]:
            return prefixed("-", operand, op)
        case "add", [left, right] if positive := _negative_of(right):
            return infix("-", left, positive, type_, "sub")
        case "not", [operand]:
            return negation(operand)
        case "and" | "or", [left, right]:
            if not left.axes and not right.axes:
                return infix(op, left, right, BOOL)
            return infix("&" if op == "and" else "|", left, right, BOOL)
        case "greater" | "lesser", [kept, other]:
            return selection(infix(">" if op == "greater" else "<", other, kept, BOOL), other, kept)
        case _, [left, right] if op in COMPARISONS:
            return _comparison(op, left, right)
        case _, [left, right] if op in INTEGER_OPS:
            return infix(INTEGER_OPS[op], left, right, I64)
    if op in _FUNCTIONS:
        return mapped(_FUNCTIONS[op], args, type_, op)
    if op in ERRORS_OF_SUMS:
        return mapped(f"_{op}", args, type_)
    operator = OPERATORS[op]
    if operator.symbol:
        return infix(operator.symbol, args[0], args[1], type_, op)
    if operator.numpy:
        return mapped(f"np.{operator.numpy}", args, type_, op)
    return mapped(f"_{op}", args, type_)


def wrapping(op: str, args: Sequence[Code]) -> Code:
    """Return the code for an integer operation that is taken modulo 2**64."""
    if any(arg.axes for arg in args):
        return operation(op, args, I64)
    return mapped(_WRAPPING[op], args, I64, keywords="dtype=np.int64")


def fma(a: Code, b: Code, c: Code, *, is_exact: bool) -> Code:
    negated = defining(c)
    product = defining(negated.args[0]) if negated.op == "neg" else None
    if product and product.op == "mul" and _are_same(product.args, (a, b)):
        return mapped("_product_error", [a, b], a.type)
    if is_neutral(c):
        return infix("*", a, b, a.type, DOT_TERM)
    if is_exact:
        return mapped("_fma", [a, b, c], a.type)
    if negated.op == "neg":
        return operation("sub", [operation("mul", [a, b], a.type), negated.args[0]], a.type)
    for factor, other in ((a, b), (b, a)):
        if positive := _negative_of(factor):
            return operation("sub", [c, operation("mul", [positive, other], a.type)], a.type)
    return operation("add", [operation("mul", [a, b], a.type), c], a.type)


def _negative_of(code: Code) -> Code | None:
    """Return what the expression is the negative of, if it is written with a minus."""
    source = defining(code)
    if isinstance(source, Literal) and isinstance(named := source.constant, NamedConst):
        return literal(replace(named, value=-named.value, is_negated=False)) if named.is_negated else None
    if isinstance(source, Literal) and source.constant.value < 0 and source.type.is_float:
        return literal(Const(-source.constant.value, source.type))
    return source.args[0] if source.op == "neg" else None


def _are_same(codes: Sequence[Code], others: Sequence[Code]) -> bool:
    def keys(group: Sequence[Code]) -> set[object]:
        return {code.constant if isinstance(code, Literal) else unaligned(code) for code in group}

    return keys(codes) == keys(others)


def _comparison(op: str, left: Code, right: Code) -> Code:
    source = defining(left)
    is_zero = isinstance(right, Literal) and right.constant.value == 0
    if op in ("ne", "eq") and is_zero and (truth := truth_behind(source)):
        return truth if op == "ne" else negation(truth)
    limit = (op, right.constant.value) if isinstance(right, Literal) else None
    if source.op == "fabs" and limit in (("le", left.type.format.largest), ("lt", math.inf)):
        return mapped("np.isfinite", source.args, BOOL)
    if op == "ne" and left is right and left.type.is_float:
        return mapped("np.isnan", [left], BOOL)
    return infix(COMPARISONS[op], left, right, BOOL)


def truth_behind(code: Code) -> Code | None:
    """Return the truth value that a number was converted from, if it was."""
    source = defining(code)
    return source.args[-1] if source.op == "cast" and source.args[-1].type is BOOL else None


def negation(code: Code) -> Code:
    source = defining(code)
    if source.op == "not":
        return source.args[0]
    if isinstance(source, Literal):
        return literal(Const(not source.constant.value, BOOL))
    # Where an operand is NaN, only == and != are each other's opposites.
    if source.op in _OPPOSITES and (source.args[0].type is I64 or source.op in ("==", "!=")):
        opposite = _OPPOSITES[source.op]
        return replace(source, form=f"{{0}} {opposite} {{1}}", op=opposite)
    return prefixed("~" if code.axes else "not ", code, "not")


def selection(condition: Code, if_true: Code, if_false: Code) -> Code:
    if condition.axes or if_true.axes or if_false.axes:
        return mapped("np.where", [condition, if_true, if_false], if_true.type)
    needs = (Precedence.OR, Precedence.OR, Precedence.TERNARY)
    args = (if_true, condition, if_false)
    return Code("{0} if {1} else {2}", args, if_true.type, (), Precedence.TERNARY, needs)


def cast(code: Code, type_: Type) -> Code:
    if isinstance(code, Literal) and (type_.is_float or not code.type.is_float):
        constant = Const(convert(code.constant.value, type_).item(), type_)
        return replace(literal(constant), is_neutral=code.is_neutral)
    if code.axes:
        return suffixed(code, f".astype({numpy_type(type_)})", type_, code.axes, "cast")
    if type_ is I64 and code.type.is_float:
        # Unlike np.int64(), this does not raise for a NaN.
        return suffixed(as_numpy(code) if isinstance(code, Literal) else code, ".astype(np.int64)", I64, ())
    return replace(call(numpy_type(type_), [code], type_), op="cast")


def integer_sum(terms: Sequence[tuple[int, Sequence[Code]]]) -> Code:
    """Return the code for a sum of products, each given by its coefficient and its factors."""
    total: Code | None = None
    terms = [term for term in terms if not any(map(is_neutral, term[1]))]
    # Scalars are added first, but for a lone number, and a sum does not begin with a minus if it need not.
    ordered = sorted(terms, key=lambda term: (sum(len(each.axes) for each in term[1]), not term[1]))
    if len(ordered) > 1 and not ordered[0][1]:
        ordered.append(ordered.pop(0))
    if not any(each.axes for _, factors in terms for each in factors) or ordered[0][0] < 0:
        ordered.sort(key=lambda term: term[0] < 0)
    for coefficient, factors in ordered:
        is_negated = total is None and coefficient == -1 and bool(factors)
        size = coefficient if total is None and not is_negated else abs(coefficient)
        parts = sorted(factors, key=lambda each: len(each.axes))
        product = parts.pop(0) if size == 1 and parts else number(size)
        for part in parts:
            product = infix("*", product, part, I64)
        if total is None:
            total = prefixed("-", product, "neg") if is_negated else product
        else:
            total = infix("-" if coefficient < 0 else "+", total, product, I64)
    return total or number(0)
