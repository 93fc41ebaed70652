"""Expressions: shared, immutable trees of real operators."""

import functools
import os
import sys
import threading
from collections.abc import Callable, Container, Iterable, Mapping
from fractions import Fraction
from typing import Any, ClassVar, TypeAlias
from weakref import WeakValueDictionary

from poseidon_lab.ir import sexpr
from poseidon_lab.ir.operators import COMPARISONS, OPERATORS
from poseidon_lab.ir.types import Type, round_to

NAMED_CONSTANTS = ("PI", "E", "INFINITY", "NAN")
CONDITIONS = frozenset({*COMPARISONS, "and", "or", "not"})


class Expr:
    """An operator of the table, a primitive, a condition, `if`, `cast`, `num`, `var` or a named constant.

    `select` is an `if` that computes both its arms.

    Equal expressions are one object, so comparing and hashing take constant time. A node with a
    `type` rounds to that format; one without takes the format that it is evaluated in.
    """

    __slots__ = ("__weakref__", "args", "op", "type", "value")
    _interned: ClassVar["WeakValueDictionary[Any, Expr]"] = WeakValueDictionary()
    # It is reentrant because a signal handler or a finalizer may run while it is held.
    _interning: ClassVar["threading.RLock"] = threading.RLock()

    op: str
    args: tuple["Expr", ...]
    value: Any
    type: Type | None

    def __new__(
        cls, op: str, args: tuple["Expr", ...] = (), value: Any = None, type_: Type | None = None
    ) -> "Expr":
        key = (op, args, value, type_)
        node = cls._interned.get(key)
        if node is None:
            node = object.__new__(cls)
            node.op, node.args, node.value, node.type = key
            # Another thread may have made the same node since the look-up, and then that one counts.
            with cls._interning:
                node = cls._interned.setdefault(key, node)
        return node

    def __reduce__(self) -> tuple[Any, ...]:
        return unflatten, (flatten(self),)

    def __repr__(self) -> str:
        # Written out in full, shared terms could make the text exponentially long.
        return to_sexpr(self) if size(self) <= 24 else f"<Expr of {size(self)} operations>"

    def with_args(self, args: Iterable["Expr"]) -> "Expr":
        return Expr(self.op, tuple(args), self.value, self.type)

    def __add__(self, other: "Term") -> "Expr":
        return call("add", self, other)

    def __sub__(self, other: "Term") -> "Expr":
        return call("sub", self, other)

    def __mul__(self, other: "Term") -> "Expr":
        return call("mul", self, other)

    def __truediv__(self, other: "Term") -> "Expr":
        return call("div", self, other)

    def __neg__(self) -> "Expr":
        return call("neg", self)


def _renew_lock() -> None:
    Expr._interning = threading.RLock()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_renew_lock)

Term: TypeAlias = Expr | Fraction | float
Flat: TypeAlias = list[tuple[str, list[int], str | None, str | None]]


def num(value: Fraction | float, type_: Type | None = None) -> Expr:
    if isinstance(value, float) and value - value != 0:
        special = Expr("NAN" if value != value else "INFINITY", type_=type_)
        return Expr("neg", (special,), type_=type_) if value < 0 else special
    return Expr("num", (), Fraction(value), type_)


def var(name: str, type_: Type | None = None) -> Expr:
    return Expr("var", (), name, type_)


def call(op: str, *args: Term) -> Expr:
    return Expr(op, tuple(a if isinstance(a, Expr) else num(a) for a in args))


def walk(*roots: Expr, known: Container[Expr] = ()) -> list[Expr]:
    """Each distinct node once, operands first, leaving out `known` nodes and what only they use."""
    order: list[Expr] = []
    seen: set[Expr] = set()
    stack = [(root, False) for root in reversed(roots)]
    while stack:
        node, finished = stack.pop()
        if finished:
            order.append(node)
        elif node not in seen and node not in known:
            seen.add(node)
            stack.append((node, True))
            stack.extend([(arg, False) for arg in reversed(node.args)])
    return order


def transform(expr: Expr, change: Callable[[Expr], Expr]) -> Expr:
    """Rebuild bottom-up; `change` sees each node with its operands already changed."""
    done: dict[Expr, Expr] = {}
    for node in walk(expr):
        done[node] = change(node.with_args([done[a] for a in node.args]) if node.args else node)
    return done[expr]


def stamped(roots: Iterable[Expr], type_: Type) -> list[Expr]:
    """Give `type_` to the nodes that have no type yet. Those that have one are not looked into."""
    done: dict[Expr, Expr] = {}

    def visit(node: Expr) -> Expr:
        if node.type is None and node not in done:
            value = num(round_to(node.value, type_), type_) if node.op == "num" else None
            done[node] = value or Expr(node.op, tuple(map(visit, node.args)), node.value, type_)
        return done.get(node, node)

    return list(map(visit, roots))


def substitute(expr: Expr, replacements: Mapping[Expr, Expr]) -> Expr:
    done = dict(replacements)
    for node in walk(expr, known=replacements):
        done[node] = node.with_args([done[a] for a in node.args]) if node.args else node
    return done[expr]


def variables(expr: Expr) -> list[str]:
    return [node.value for node in walk(expr) if node.op == "var"]


def size(expr: Expr) -> int:
    """The number of distinct operations."""
    return sum(1 for node in walk(expr) if node.args)


def flatten(expr: Expr) -> Flat:
    """The nodes as plain rows, the root last, for storing."""
    position = {node: i for i, node in enumerate(walk(expr))}
    return [
        (n.op, [position[a] for a in n.args], None if n.value is None else str(n.value), n.type)
        for n in position
    ]


def unflatten(rows: Flat) -> Expr:
    nodes: list[Expr] = []
    for op, args, text, type_ in rows:
        value = Fraction(text) if op == "num" and text else text
        nodes.append(Expr(op, tuple(nodes[i] for i in args), value, Type(type_) if type_ else None))
    return nodes[-1]


SYMBOLS = {row.name: row.symbol for row in OPERATORS.values() if row.symbol} | COMPARISONS
_BY_SYMBOL = {symbol: name for name, symbol in SYMBOLS.items() if name != "neg"}


def operator_named(symbol: str, arity: int) -> str:
    return "neg" if (symbol, arity) == ("-", 1) else _BY_SYMBOL.get(symbol, symbol)


@functools.cache
def template(text: str) -> Expr:
    """Parse a prefix expression from one of the lab's own tables."""

    def build(node: sexpr.Node) -> Expr:
        if isinstance(node, sexpr.Form):
            args = tuple(build(item) for item in node.items[1:])
            return Expr(operator_named(node.head, len(args)), args)
        value = sexpr.number(node.text)
        if value is not None:
            return num(value)
        return Expr(node.text) if node.text in NAMED_CONSTANTS else var(node.text)

    (node,) = sexpr.read(text)
    return build(node)


def partial_derivative(op: str, index: int, operands: Iterable[Expr], result: Expr) -> Expr:
    """The derivative of `result`, which is op(*operands), by the operand at `index`."""
    bindings = dict(zip(map(var, "abc"), operands)) | {var("r"): result}
    return substitute(template(OPERATORS[op].partials[index]), bindings)


def to_sexpr(expr: Expr) -> str:
    text: dict[Expr, str] = {}
    for node in walk(expr):
        if node.args:
            text[node] = f"({SYMBOLS.get(node.op, node.op)} {' '.join(text[a] for a in node.args)})"
        else:
            text[node] = node.op if node.value is None else str(node.value)
    return text[expr]
