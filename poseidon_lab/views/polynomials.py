"""Long polynomials as a reader would write them: the highest term, an ellipsis, and the lowest two."""

from typing import NamedTuple

from poseidon_lab.ir.expr import Expr, call, num, substitute, var, walk

# With fewer terms, leaving some out would save no room.
_MIN_TERMS = 5
# This many digits are enough to recognise a coefficient by. The code notation shows all of them.
_DIGITS = 6
_ELLIPSIS = var("\u22ef")


class _Polynomial(NamedTuple):
    argument: Expr
    # The constant term comes first.
    coefficients: list[float]


class _HornerStep(NamedTuple):
    """A product of two factors plus a constant."""

    factors: tuple[Expr, ...]
    constant: float


def abridged(expr: Expr) -> Expr:
    """Replace each long polynomial in Horner's form, fused or not, by a short sum. This is for display only."""
    replacements: dict[Expr, Expr] = {}
    for node in walk(expr):
        polynomial = _as_polynomial(node)
        if polynomial and len(polynomial.coefficients) >= _MIN_TERMS:
            argument = substitute(polynomial.argument, replacements)
            replacements[node] = _short_sum(argument, polynomial.coefficients)
    return substitute(expr, replacements)


def _as_polynomial(node: Expr) -> _Polynomial | None:
    """Return the node as a polynomial in Horner's form, or None if it is not one.

    Either factor of the outermost step may be the polynomial's argument, so both are tried.
    """
    outermost = _as_horner_step(node)
    if outermost is None:
        return None
    for argument in outermost.factors:
        if coefficients := _coefficients(node, argument):
            return _Polynomial(argument, coefficients)
    return None


def _coefficients(node: Expr, argument: Expr) -> list[float] | None:
    """Return the node's coefficients, lowest first, if it is a polynomial of `argument` in Horner's form."""
    coefficients = []
    while not _is_number(node):
        step = _as_horner_step(node)
        if step is None or argument not in step.factors:
            return None
        coefficients.append(step.constant)
        first, second = step.factors
        node = second if first is argument else first
    return [*coefficients, _value(node)]


def _as_horner_step(node: Expr) -> _HornerStep | None:
    """Match the node against a * b + constant, fused or with the addends in either order. Return None if it fails."""
    if node.op == "fma" and _is_number(node.args[2]):
        return _HornerStep(node.args[:2], _value(node.args[2]))
    if node.op == "add":
        left, right = node.args
        if left.op == "mul" and _is_number(right):
            return _HornerStep(left.args, _value(right))
        if right.op == "mul" and _is_number(left):
            return _HornerStep(right.args, _value(left))
    return None


def _is_number(node: Expr) -> bool:
    """Whether the node is a literal or a negated one."""
    return node.op == "num" or (node.op == "neg" and node.args[0].op == "num")


def _value(number: Expr) -> float:
    if number.op == "neg":
        return -float(number.args[0].value)
    return float(number.value)


def _short_sum(argument: Expr, coefficients: list[float]) -> Expr:
    """Return c_n * x**n + ... + c_1 * x + c_0.

    The highest term comes first, since otherwise two series that begin alike would seem to share terms.
    """
    rounded = [float(f"{coefficient:.{_DIGITS}g}") for coefficient in coefficients]
    constant, slope, *_, leading = rounded
    degree = len(rounded) - 1
    highest_term = call("mul", num(leading), call("pow", argument, num(degree)))
    total = call("add", highest_term, _ELLIPSIS)
    total = call(_add_or_subtract(slope), total, call("mul", num(abs(slope)), argument))
    return call(_add_or_subtract(constant), total, num(abs(constant)))


def _add_or_subtract(coefficient: float) -> str:
    """Return the operator that carries the coefficient's sign."""
    return "sub" if coefficient < 0 else "add"
