"""Expressions: immutable trees of real operators, in which equal subtrees are shared.

Shared subtrees can make a tree exponentially larger than its graph, so code that visits an expression goes
through `walk`, which meets each node once and needs no recursion.
"""

import functools
import math
import os
import sys
import threading
import weakref
from collections.abc import Callable, Container, Iterable, Mapping
from fractions import Fraction
from typing import Any, ClassVar, TypeAlias

from poseidon_lab.ir import sexpr
from poseidon_lab.ir.operators import COMPARISONS, LOGIC_OPS, OPERATORS
from poseidon_lab.ir.types import Type, round_to

NAMED_CONSTANTS = ("PI", "E", "INFINITY", "NAN")
CONDITIONS = frozenset({*COMPARISONS, *LOGIC_OPS})
# A larger expression's repr gives only its size. Written out, its shared terms could make the text exponentially long.
_MAX_OPERATIONS_IN_REPR = 24


class _Entry(weakref.ref["Expr"]):
    """A weak reference to a node, with the key under which the node is interned."""

    __slots__ = ("key",)
    key: tuple[Any, ...]


class Expr:
    """An operator of the table, a primitive, a condition, `if`, `cast`, `num`, `var` or a named constant.

    A `select` node is an `if` that computes both arms. `value` is the Fraction of a `num`, or the name of a `var`.

    Equal expressions are one object (hash-consing), so comparing and hashing take constant time. A node with a
    `type` rounds to that format, and one without takes the format that it is evaluated in.
    """

    __slots__ = ("__weakref__", "args", "op", "type", "value")
    # A search makes millions of nodes, and a WeakValueDictionary would take twice as long for each.
    _interned: ClassVar[dict[tuple[Any, ...], _Entry]] = {}
    # The lock is reentrant because a signal handler or a finalizer may run while it is held.
    _interning: ClassVar["threading.RLock"] = threading.RLock()

    op: str
    args: tuple["Expr", ...]
    value: Any
    type: Type | None

    def __new__(
        cls, op: str, args: tuple["Expr", ...] = (), value: Any = None, type_: Type | None = None
    ) -> "Expr":
        # A Fraction is slow to hash and to compare, and its two integers are not.
        key = (op, args, value.as_integer_ratio() if op == "num" else value, type_)
        entry = cls._interned.get(key)
        if entry is not None and (known := entry()) is not None:
            return known
        node = object.__new__(cls)
        node.op = op
        node.args = args
        node.value = value
        node.type = type_
        entry = _Entry(node, cls._forget)
        entry.key = key
        with cls._interning:
            # Another thread may have made the same node since the look-up. If so, its node is the one kept.
            kept = cls._interned.setdefault(key, entry)()
            if kept is not None:
                return kept
            cls._interned[key] = entry
        return node

    @classmethod
    def _forget(cls, entry: _Entry) -> None:
        """Remove the entry of a node that has died, unless a new node has taken its place."""
        with cls._interning:
            if cls._interned.get(entry.key) is entry:
                del cls._interned[entry.key]

    def __reduce__(self) -> tuple[Any, ...]:
        # Pickle would recurse into a deep tree, and would not intern its nodes again.
        return unflatten, (flatten(self),)

    def __repr__(self) -> str:
        operations = size(self)
        return (
            to_sexpr(self) if operations <= _MAX_OPERATIONS_IN_REPR else f"<Expr of {operations} operations>"
        )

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
    """Give a forked process a new lock. A thread of the parent may have held the old lock, and cannot release it."""
    Expr._interning = threading.RLock()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_renew_lock)

Term: TypeAlias = Expr | Fraction | float
# Each row has a node's operator, the positions of its operands' rows, its value as text, and its type.
Flat: TypeAlias = list[tuple[str, list[int], str | None, str | None]]


def num(value: Fraction | float, type_: Type | None = None) -> Expr:
    """The node for a number. An infinity or a NaN becomes a named constant."""
    if isinstance(value, float) and not math.isfinite(value):
        special = Expr("NAN" if math.isnan(value) else "INFINITY", type_=type_)
        return Expr("neg", (special,), type_=type_) if value < 0 else special
    return Expr("num", (), value if type(value) is Fraction else Fraction(value), type_)


def var(name: str, type_: Type | None = None) -> Expr:
    return Expr("var", (), name, type_)


def call(op: str, *args: Term) -> Expr:
    """An untyped node, whose operands may be given as plain numbers."""
    return Expr(op, tuple(arg if isinstance(arg, Expr) else num(arg) for arg in args))


def plus(a: Expr, b: Expr) -> Expr:
    """The untyped sum, without a term that is 0."""
    if b is num(0):
        return a
    return b if a is num(0) else a + b


def minus(a: Expr, b: Expr) -> Expr:
    """The untyped difference, without a term that is 0. That of equal terms is 0."""
    if b is num(0):
        return a
    if a is b:
        return num(0)
    return -b if a is num(0) else a - b


def converted(node: Expr, type_: Type) -> Expr:
    """The node with a cast to `type_` on top, unless it has that type already."""
    return node if node.type is type_ else Expr("cast", (node,), type_=type_)


def walk(*roots: Expr, known: Container[Expr] = ()) -> list[Expr]:
    """Each distinct node once, operands first, leaving out `known` nodes and what only they use."""
    order: list[Expr] = []
    visited: set[Expr] = set()
    # None on the stack says that the node beneath it has had all its operands visited.
    stack: list[Any] = list(reversed(roots))
    while stack:
        node = stack.pop()
        if node is None:
            order.append(stack.pop())
        elif node not in visited and node not in known:
            visited.add(node)
            if node.args:
                stack += (node, None)
                stack += node.args[::-1]
            else:
                order.append(node)
    return order


def transform(expr: Expr, change: Callable[[Expr], Expr]) -> Expr:
    """Rebuild the expression from the leaves up. `change` sees each node with its operands already changed."""
    changed: dict[Expr, Expr] = {}
    for node in walk(expr):
        changed[node] = change(_rebuilt(node, changed))
    return changed[expr]


def substitute(expr: Expr, replacements: Mapping[Expr, Expr]) -> Expr:
    """Put each replacement in place of its key. The replacements themselves are not looked into."""
    changed = dict(replacements)
    for node in walk(expr, known=replacements):
        changed[node] = _rebuilt(node, changed)
    return changed[expr]


def _rebuilt(node: Expr, changed: Mapping[Expr, Expr]) -> Expr:
    """The node with each operand swapped for its entry in `changed`."""
    args = tuple(map(changed.__getitem__, node.args))
    return node if args == node.args else Expr(node.op, args, node.value, node.type)


def stamped(roots: Iterable[Expr], type_: Type) -> list[Expr]:
    """Give `type_` to the nodes that have no type yet, and round numbers to it. Typed nodes are not looked into."""
    done: dict[Expr, Expr] = {}
    return [_stamped(root, type_, done) for root in roots]


def _stamped(node: Expr, type_: Type, done: dict[Expr, Expr]) -> Expr:
    if node.type is not None:
        return node
    if node not in done:
        if node.op == "num":
            done[node] = num(round_to(node.value, type_), type_)
        else:
            args = tuple([_stamped(arg, type_, done) for arg in node.args])
            done[node] = Expr(node.op, args, node.value, type_)
    return done[node]


def variables(expr: Expr) -> list[str]:
    """The names of the variables, in order of first use."""
    return [node.value for node in walk(expr) if node.op == "var"]


@functools.lru_cache(maxsize=4096)
def size(expr: Expr) -> int:
    """The number of distinct operations."""
    return sum(1 for node in walk(expr) if node.args)


def flatten(expr: Expr) -> Flat:
    """The nodes as plain rows, the root last, for storing."""
    position = {node: i for i, node in enumerate(walk(expr))}
    rows: Flat = []
    for node in position:
        text = None if node.value is None else str(node.value)
        rows.append((node.op, [position[arg] for arg in node.args], text, node.type))
    return rows


def unflatten(rows: Flat) -> Expr:
    """The expression that `flatten` made the rows from."""
    nodes: list[Expr] = []
    for op, positions, text, type_name in rows:
        args = tuple(nodes[position] for position in positions)
        value = Fraction(text) if op == "num" and text else text
        nodes.append(Expr(op, args, value, Type(type_name) if type_name else None))
    return nodes[-1]


SYMBOLS = {row.name: row.symbol for row in OPERATORS.values() if row.symbol} | COMPARISONS
_BY_SYMBOL = {symbol: name for name, symbol in SYMBOLS.items() if name != "neg"}


def operator_named(symbol: str, arity: int) -> str:
    """The lab's name for an operator that is written as `symbol`, with so many operands."""
    if symbol == "-" and arity == 1:
        return "neg"
    return _BY_SYMBOL.get(symbol, symbol)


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
    # The operator table writes derivatives over the operands a, b and c, and the result r.
    bindings = dict(zip(map(var, "abc"), operands))
    bindings[var("r")] = result
    return substitute(template(OPERATORS[op].partials[index]), bindings)


def to_sexpr(expr: Expr) -> str:
    """The expression in the prefix syntax that `template` reads, with shared terms written out and no types."""
    text: dict[Expr, str] = {}
    for node in walk(expr):
        if node.args:
            text[node] = f"({SYMBOLS.get(node.op, node.op)} {' '.join(text[a] for a in node.args)})"
        else:
            text[node] = node.op if node.value is None else str(node.value)
    return text[expr]
