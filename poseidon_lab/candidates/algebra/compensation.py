"""Error-free transformations: each value carries what rounding took from it, and the result gets it back."""

import functools
from fractions import Fraction

from poseidon_lab.candidates.algebra.constants import fold, is_power_of_two
from poseidon_lab.ir.accumulators import TWO_SUM
from poseidon_lab.ir.expr import Expr, call, num, partial_derivative, substitute, var, walk
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.types import Type, round_to

_ROUNDING = ("floor", "ceil", "trunc", "rint", "round")
_KEEP_WHOLE = ("neg", "add", "sub", "mul", "fmax", "fmin", "fabs")


def _sum(*terms: Expr | None) -> Expr | None:
    present = [term for term in terms if term]
    return functools.reduce(Expr.__add__, present) if present else None


def _add_product(total: Expr | None, factor: Expr, error: Expr | None) -> Expr | None:
    if error is None or factor is num(0):
        return total
    return call("fma", factor, error, total) if total else factor * error


def compensated(expr: Expr, type_: Type) -> tuple[Expr, Expr | None]:
    """The value and its correction, if any. `expr` holds no fma.

    Arithmetic and roots come out as in about twice the precision. A library function's own rounding
    stays, but that of its operands is undone to first order.
    """
    nodes = walk(expr)
    nonlinear = {arg for node in nodes if node.op not in ("add", "sub", "neg") for arg in node.args}
    values: dict[Expr, Expr] = {}
    errors: dict[Expr, Expr | None] = {}
    whole: set[Expr] = set()
    for node in nodes:
        value, error = node.with_args(values[arg] for arg in node.args), None
        known = [errors[arg] for arg in node.args]
        if node.op == "num" and abs(node.value) <= type_.format.largest:
            value = num(Fraction(round_to(node.value, type_)))
            error = num(node.value - value.value) if value is not node else None
        # Exponents are small whole numbers, on which arithmetic is exact.
        if (
            node.op in _ROUNDING
            or (node.op == "num" and node.value.denominator == 1 and error is None)
            or (node.op in (*_KEEP_WHOLE, "if") and whole.issuperset(value.args[node.op == "if" :]))
        ):
            whole.add(value)
        elif node.op == "if" and any(known[1:]):
            error = call("if", value.args[0], *(part or num(0) for part in known[1:]))
        elif node.op in OPERATORS:
            error = _error(value, known, whole, type_)
            if node.op in ("add", "sub") and any(known) and node in nonlinear and error:
                # After cancellation the correction may be the larger part, and first order would fail.
                value, error = value + error, error - ((value + error) - value)
        values[node], errors[node] = value, error
    correction = errors[expr]
    return values[expr], correction and fold(correction)


def _error(r: Expr, errors: list[Expr | None], whole: set[Expr], type_: Type) -> Expr | None:
    op, a, b, ea, eb = r.op, r.args[0], r.args[-1], errors[0], errors[-1]

    def scales(x: Expr) -> bool:
        return (x.op == "num" and is_power_of_two(x.value)) or (x.op == "exp2" and x.args[0] in whole)

    def nonzero(x: Expr) -> Expr:
        return call("fmax", x, type_.format.smallest_normal)

    match op:
        case "neg":
            return ea and -ea
        case "add" | "sub":
            lost = substitute(TWO_SUM[op], {var("a"): a, var("b"): b, var("r"): r})
            inherited = _sum(ea, eb) if op == "add" or not eb else ea - eb if ea else -eb
            return _sum(lost, inherited)
        case "mul":
            own = None if scales(a) or scales(b) else call("fma", a, b, -r)
            return _add_product(own, a + a, ea) if a is b else _add_product(_add_product(own, a, eb), b, ea)
        case "div":
            remainder = _add_product(_sum(None if scales(b) else call("fma", -r, b, a), ea), -r, eb)
            return remainder and remainder / b
        case "sqrt":
            return (_sum(call("fma", -r, r, a), ea) or a) / nonzero(r + r)
        case "cbrt":
            remainder = call("fma", -r, call("fma", r, r, -(r * r)), call("fma", -r, r * r, a))
            return (_sum(remainder, ea) or a) / nonzero(r * r * 3)
    total = None
    for index, error in enumerate(errors):
        total = _add_product(total, partial_derivative(op, index, r.args, r), error)
    return total
