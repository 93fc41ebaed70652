"""Expressions as people read them."""

import itertools
from collections import Counter, deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from poseidon_lab.ir.expr import SYMBOLS, Expr, transform, var, variables, walk
from poseidon_lab.ir.operators import COMPARISONS
from poseidon_lab.ir.types import F32, F64, HALVES, Type, round_to

# An operator of higher precedence binds more tightly. These are Python's precedences.
_CONDITIONAL = 0
_COMPARISON = 3
_NEGATION = 6
_ATOM = 7
_PRECEDENCE = {
    "if": _CONDITIONAL,
    "select": _CONDITIONAL,
    "or": 1,
    "and": 2,
    **dict.fromkeys(COMPARISONS, _COMPARISON),
    "add": 4,
    "sub": 4,
    "mul": 5,
    "div": 5,
    "neg": _NEGATION,
}
# A shared term gets a name once its text has more characters than this. A shorter one is quicker to read again
# than to look up.
_REPEATABLE = 24
# A series of 16 terms in several arms still stands whole. What is longer is not read as one formula anyway.
_MAX_OPERATIONS_IN_A_LINE = 60


@dataclass(frozen=True)
class NamedTerms:
    """A formula whose named terms are variables. Each term uses only the terms before it."""

    main: Expr
    terms: dict[str, Expr]

    def nearest_first(self) -> list[str]:
        """List the terms' names breadth first: those that the main formula uses, then those that their terms use."""
        names: dict[str, None] = {}
        pending = deque([self.main])
        while pending:
            for name in variables(pending.popleft()):
                if name in self.terms and name not in names:
                    names[name] = None
                    pending.append(self.terms[name])
        return list(names)


def name_terms(expr: Expr, letter: str = "t") -> NamedTerms:
    """Split an expression into a main formula and named terms, for display, and drop its casts.

    A term is named, with `letter` and a number, if it occurs more than once or is a large part of an overlong line.
    """
    root = transform(expr, lambda node: node.args[0] if node.op == "cast" else node)
    nodes = walk(root)
    names = _unused_names(nodes, letter)
    to_be_named = _worth_a_name(nodes)
    shown: dict[Expr, Expr] = {}
    terms = {}
    for node in nodes:
        shown[node] = node.with_args(shown[arg] for arg in node.args)
        if node in to_be_named:
            name = next(names)
            terms[name] = shown[node]
            shown[node] = var(name)
    return NamedTerms(shown[root], terms)


def _unused_names(nodes: Sequence[Expr], letter: str) -> Iterator[str]:
    """Yield the names t1, t2 and so on, for the `letter` t, skipping any that a variable among the nodes has."""
    taken = {node.value for node in nodes if node.op == "var"}
    numbered = (f"{letter}{number}" for number in itertools.count(1))
    return (name for name in numbered if name not in taken)


def _worth_a_name(nodes: Sequence[Expr]) -> set[Expr]:
    """Choose the nodes to name: shared terms, and the longest operands of a node that would not fit in a line.

    Variables, numbers and their negations are never named for being shared. `nodes` must list operands first.
    """
    uses = Counter(arg for node in nodes for arg in node.args)
    named = set()
    # This counts the operations that are written out where a node is used. A named node has none.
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
    """The shortest decimal that reads back as this float of the format, without a final ".0"."""
    if type_ in HALVES:
        # NumPy has no bfloat16, so a 16-bit float is written as the binary32 number that it equals.
        type_ = F32
    return str(type_.dtype.type(value)).removesuffix(".0")


class _Text(NamedTuple):
    """The text of a term, and the precedence of its outermost operator."""

    text: str
    precedence: int

    def at_least(self, precedence: int) -> str:
        """The text, in parentheses if it would bind less tightly than `precedence`."""
        return self.text if self.precedence >= precedence else f"({self.text})"


def to_infix(expr: Expr, type_: Type = F64, *, repeatable: float = _REPEATABLE) -> str:
    """The expression as one line in Python's syntax, without casts. Untyped numbers are shown in `type_`.

    A shared term whose text is longer than `repeatable` gets a name, which is defined after a `where`.
    """
    nodes = walk(expr)
    uses = Counter(arg for node in nodes for arg in node.args)
    names = _unused_names(nodes, "t")
    texts: dict[Expr, _Text] = {}
    definitions = []
    for node in nodes:
        if not node.args:
            texts[node] = _leaf_text(node, node.type or type_)
            continue
        texts[node] = _operation_text(node, texts)
        if uses[node] > 1 and len(texts[node].text) > repeatable:
            name = next(names)
            definitions.append(f"{name} = {texts[node].text}")
            texts[node] = _Text(name, _ATOM)
    if not definitions:
        return texts[expr].text
    return f"{texts[expr].text} where {'; '.join(definitions)}"


def _leaf_text(leaf: Expr, type_: Type) -> _Text:
    """The text of a number, which is rounded to `type_`, or of a variable or a named constant."""
    match leaf.op:
        case "num":
            precedence = _NEGATION if leaf.value < 0 else _ATOM
            return _Text(number_text(round_to(leaf.value, type_), type_), precedence)
        case "var":
            return _Text(leaf.value, _ATOM)
        case "INFINITY":
            return _Text("inf", _ATOM)
    return _Text(leaf.op.lower(), _ATOM)


def _operation_text(node: Expr, texts: Mapping[Expr, _Text]) -> _Text:
    """The text of a node that has operands, given their texts."""
    operands = [texts[arg] for arg in node.args]
    if node.op == "cast":
        return operands[0]
    precedence = _PRECEDENCE.get(node.op, _ATOM)
    if precedence == _ATOM:
        text = f"{node.op}({', '.join(operand.text for operand in operands)})"
    elif precedence == _NEGATION:
        text = f"-{operands[0].at_least(_ATOM)}"
    elif precedence == _CONDITIONAL:
        test, if_true, if_false = operands
        text = f"{if_true.at_least(precedence + 1)} if {test.at_least(precedence + 1)} else {if_false.text}"
    else:
        # Binary operators group to the left, so a right operand of the same precedence needs parentheses.
        left, right = operands
        text = f"{left.at_least(precedence)} {SYMBOLS.get(node.op, node.op)} {right.at_least(precedence + 1)}"
    return _Text(text, precedence)
