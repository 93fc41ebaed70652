"""Expressions as people read them."""

import itertools
from collections import Counter, deque
from dataclasses import dataclass

from poseidon_lab.ir.expr import SYMBOLS, Expr, transform, var, variables, walk
from poseidon_lab.ir.types import F64, Type, round_to

_BINDING = {"if": 0, "select": 0, "or": 1, "and": 2, "add": 4, "sub": 4, "mul": 5, "div": 5, "neg": 6}
_COMPARISON, _ATOM = 3, 7
# A subexpression that is used twice gets a name once its text is longer than this.
_REPEATABLE = 24
# A series of 16 terms in several arms still stands whole. What is longer is not read as one formula anyway.
_MAX_OPERATIONS_IN_A_LINE = 60


@dataclass(frozen=True)
class NamedTerms:
    """A formula whose named terms are variables. Each term uses only those before it."""

    main: Expr
    terms: dict[str, Expr]

    def nearest_first(self) -> list[str]:
        """The names in the main formula, then the names in those terms, and so on."""
        names: dict[str, None] = {}
        pending = deque([self.main])
        while pending:
            for name in variables(pending.popleft()):
                if name in self.terms and name not in names:
                    names[name] = None
                    pending.append(self.terms[name])
        return list(names)


def name_terms(expr: Expr, letter: str = "t") -> NamedTerms:
    """Without casts. Each term that occurs more than once gets a name, as do the parts of an overlong line."""
    root = transform(expr, lambda node: node.args[0] if node.op == "cast" else node)
    nodes = walk(root)
    taken = {node.value for node in nodes if node.op == "var"}
    numbered = (f"{letter}{number}" for number in itertools.count(1))
    names = (name for name in numbered if name not in taken)
    named = _worth_a_name(nodes)
    shown: dict[Expr, Expr] = {}
    terms = {}
    for node in nodes:
        shown[node] = node.with_args(shown[arg] for arg in node.args)
        if node in named:
            name = next(names)
            terms[name] = shown[node]
            shown[node] = var(name)
    return NamedTerms(shown[root], terms)


def _worth_a_name(nodes: list[Expr]) -> set[Expr]:
    uses = Counter(arg for node in nodes for arg in node.args)
    named = set()
    # This counts the operations that are written where a node is used, so none for a name.
    written: dict[Expr, int] = {}
    for node in nodes:
        if not node.args:
            written[node] = 0
            continue
        while sum(written[arg] for arg in node.args) >= _MAX_OPERATIONS_IN_A_LINE:
            longest = max(node.args, key=written.__getitem__)
            named.add(longest)
            written[longest] = 0
        written[node] = 1 + sum(written[arg] for arg in node.args)
        is_only_a_sign = node.op == "neg" and written[node] == 1
        if uses[node] > 1 and not is_only_a_sign:
            named.add(node)
            written[node] = 0
    return named


def number_text(value: float, type_: Type = F64) -> str:
    return str(type_.dtype.type(value)).removesuffix(".0")


def to_infix(expr: Expr, type_: Type = F64, *, repeatable: float = _REPEATABLE) -> str:
    """One line in Python's syntax, without casts. Shared terms longer than `repeatable` follow after `where`."""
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
        if args and uses[node] > 1 and len(text) > repeatable:
            name = next(names)
            definitions.append(f"{name} = {text}")
            text, binding = name, _ATOM
        texts[node] = text, binding
    return texts[expr][0] + (f" where {'; '.join(definitions)}" if definitions else "")
