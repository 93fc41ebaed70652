"""Expressions as people read them."""

from collections import Counter

from poseidon_lab.ir.expr import SYMBOLS, Expr, walk
from poseidon_lab.ir.types import F64, Type, round_to

_BINDING = {"if": 0, "select": 0, "or": 1, "and": 2, "add": 4, "sub": 4, "mul": 5, "div": 5, "neg": 6}
_COMPARISON, _ATOM = 3, 7
# A subexpression that is used twice gets a name once its text is longer than this.
_REPEATABLE = 24


def number_text(value: float, type_: Type = F64) -> str:
    return str(type_.dtype.type(value)).removesuffix(".0")


def to_infix(expr: Expr, type_: Type = F64) -> str:
    """One line in Python's syntax, without casts. Long shared terms follow after `where`."""
    nodes = walk(expr)
    uses = Counter(arg for node in nodes for arg in node.args)
    taken = {node.value for node in nodes if node.op == "var"}
    names = (f"t{i}" for i in range(1, 2 * len(nodes) + 2) if f"t{i}" not in taken)
    texts: dict[Expr, tuple[str, int]] = {}
    definitions = []

    def operand(node: Expr, binding: int = 0) -> str:
        text, own = texts[node]
        return text if own >= binding else f"({text})"

    for node in nodes:
        args, binding = node.args, _BINDING.get(node.op, _COMPARISON if node.op in SYMBOLS else _ATOM)
        if node.op == "num":
            text = number_text(round_to(node.value, node.type or type_), node.type or type_)
            binding = _BINDING["neg"] if node.value < 0 else _ATOM
        elif not args:
            text = node.value or {"INFINITY": "inf"}.get(node.op, node.op.lower())
        elif node.op == "cast":
            text, binding = texts[args[0]]
        elif node.op == "neg":
            text = f"-{operand(args[0], _ATOM)}"
        elif node.op in ("if", "select"):
            text = f"{operand(args[1], 1)} if {operand(args[0], 1)} else {operand(args[2])}"
        elif binding < _ATOM:
            text = (
                f"{operand(args[0], binding)} {SYMBOLS.get(node.op, node.op)} {operand(args[1], binding + 1)}"
            )
        else:
            text = f"{node.op}({', '.join(map(operand, args))})"
        if args and uses[node] > 1 and len(text) > _REPEATABLE:
            name = next(names)
            definitions.append(f"{name} = {text}")
            text, binding = name, _ATOM
        texts[node] = text, binding
    return texts[expr][0] + (f" where {'; '.join(definitions)}" if definitions else "")
