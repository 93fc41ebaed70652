"""Peephole simplification: removes the needless signs, zeros and ones that generating a rewrite leaves.

Nothing is reassociated, so error-free transformations survive each of these changes.
"""

from poseidon_lab.candidates.algebra.constants import fold_node
from poseidon_lab.ir.expr import Expr, num, transform

_ZERO = num(0)
_ONE = num(1)
_MINUS_ONE = num(-1)
# Negating one of these takes no further operation.
_FREE_TO_NEGATE = ("neg", "num")


def simplified(expr: Expr) -> Expr:
    """Return `expr` with the peephole rules applied to every node, from the leaves up."""
    return transform(expr, _simplify)


def _simplify(node: Expr) -> Expr:
    """Simplify one node whose operands are simplified already."""
    node = fold_node(node)
    match node.op, node.args:
        case "neg", _:
            return _simplify_negation(node)
        case "add" | "sub", _:
            return _simplify_sum(node)
        case "mul" | "div", _:
            return _simplify_product(node)
        case "fma", (a, b, c) if c is _ZERO or {a, b} & {_ONE, _MINUS_ONE}:
            # The sum or the product is exact, so a plain operation rounds the same.
            return _simplify(_simplify(a * b) + c)
        case "fmax" | "fmin", (a, b) if a is b or (b.op == node.op and a in b.args):
            # Both max(a, a) and max(a, max(a, c)) equal their second operand.
            return b
        case "fabs" | "cos" | "cosh", (a,) if a.op in ("neg", "fabs"):
            # These functions are even, so the sign of the operand does not matter.
            return _simplify(node.with_args(a.args))
    return node


def _negated(node: Expr) -> Expr:
    """Return the negative of a number or of a negation."""
    return node.args[0] if node.op == "neg" else num(-node.value)


def _simplify_negation(node: Expr) -> Expr:
    """Let a number or another negation absorb a minus sign, also from within a product or quotient."""
    (operand,) = node.args
    if operand.op in _FREE_TO_NEGATE:
        return _negated(operand)
    if operand.op in ("mul", "div"):
        a, b = operand.args
        if a.op in _FREE_TO_NEGATE:
            return _simplify(operand.with_args([_negated(a), b]))
        if b.op in _FREE_TO_NEGATE:
            return _simplify(operand.with_args([a, _negated(b)]))
    return node


def _simplify_sum(node: Expr) -> Expr:
    """Drop a zero from a sum or difference, and turn an operand's minus sign into the other operator."""
    a, b = node.args
    is_addition = node.op == "add"
    if is_addition and a is _ZERO:
        return b
    if b is _ZERO:
        return a
    if b.op == "neg" or (b.op == "num" and b.value < 0):
        return _simplify(a - _negated(b) if is_addition else a + _negated(b))
    if is_addition and a.op == "neg":
        return b - a.args[0]
    return node


def _simplify_product(node: Expr) -> Expr:
    """Drop a factor of 1 or -1 from a product or quotient, a pair of signs, or a double reciprocal."""
    a, b = node.args
    if b is _ONE:
        return a
    if node.op == "mul":
        if b is _MINUS_ONE:
            return _simplify(-a)
        if a is _ONE:
            return b
        if a is _MINUS_ONE:
            return _simplify(-b)
    if "neg" in (a.op, b.op) and a.op in _FREE_TO_NEGATE and b.op in _FREE_TO_NEGATE:
        return _simplify(node.with_args([_negated(a), _negated(b)]))
    if node.op == "div" and a is _ONE and b.op == "div" and b.args[0] is _ONE:
        return b.args[1]
    return node
