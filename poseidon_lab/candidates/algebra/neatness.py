"""Removes clumsy forms from a rewrite. Error-free transformations survive each of these changes."""

from poseidon_lab.candidates.algebra.constants import fold_node
from poseidon_lab.ir.expr import Expr, call, num, transform

_ZERO, _ONE, _MINUS_ONE = num(0), num(1), num(-1)


def neatened(expr: Expr) -> Expr:
    return transform(expr, _neat)


def _negation(node: Expr) -> Expr | None:
    """The negative of `node`, if it can be written with no more operations."""
    if node.op in ("neg", "num"):
        return node.args[0] if node.args else num(-node.value)
    if node.op in ("mul", "div"):
        for position, arg in enumerate(node.args):
            if arg.op in ("neg", "num") and (flipped := _negation(arg)):
                return _neat(node.with_args(flipped if i == position else a for i, a in enumerate(node.args)))
    return None


def _neat(node: Expr) -> Expr:
    node = fold_node(node)
    match node.op, node.args:
        case "neg", (a,):
            return _negation(a) or node
        case "add", (a, b) if a is _ZERO:
            return b
        case "add" | "sub", (a, b) if b is _ZERO:
            return a
        case "mul" | "div", (a, b) if b is _ONE:
            return a
        case "add" | "sub", (a, b) if b.op == "neg" or (b.op == "num" and b.value < 0):
            return _neat(call("sub" if node.op == "add" else "add", a, _negation(b) or b))
        case "add", (a, b) if a.op == "neg":
            return b - a.args[0]
        case "mul", (a, b) if a in (_ONE, _MINUS_ONE) or b is _MINUS_ONE:
            unit, other = (b, a) if b is _MINUS_ONE else (a, b)
            return other if unit is _ONE else _neat(-other)
        case "mul" | "div", (a, b) if "neg" in (a.op, b.op) and {a.op, b.op} <= {"neg", "num"}:
            return _neat(node.with_args([_negation(a) or a, _negation(b) or b]))
        case "div", (a, b) if b.op == "div" and a is _ONE and b.args[0] is _ONE:
            return b.args[1]
        case "fma", (a, b, c) if c is _ZERO or {a, b} & {_ONE, _MINUS_ONE}:
            return _neat(_neat(a * b) + c)
        case "fmax" | "fmin", (a, b) if a is b or (b.op == node.op and a in b.args):
            return b
        case "fabs" | "cos" | "cosh", (a,) if a.op in ("neg", "fabs"):
            return _neat(node.with_args(a.args))
    return node
