"""Merges divisions, each of which takes as long as 5 to 30 products: (a / b) * (c / d) becomes (a * c) / (b * d)."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from poseidon_lab.ir.expr import Expr, stamped, walk

_ARITHMETIC = ("add", "sub", "mul", "div", "neg", "fma")


class _Ratio(NamedTuple):
    """A value as a quotient that has not been computed yet. A value that needs no division has no denominator."""

    numerator: Expr
    denominator: Expr | None = None


class Merged(NamedTuple):
    # This has the new form of every node.
    nodes: dict[Expr, Expr]
    # The operands of these merged divisions may be far larger or smaller than any value was before.
    divisions: set[Expr]


def merged_divisions(roots: Sequence[Expr]) -> Merged:
    """Return the typed `roots` with one division wherever two quotients meet in arithmetic, or one in a division.

    A quotient that is read twice is computed anyway, and so takes no part. All else stays as it is.
    """
    nodes = walk(*roots)
    readers = Counter([*roots, *(arg for node in nodes for arg in node.args)])
    rewritten: dict[Expr, Expr] = {}
    ratios: dict[Expr, _Ratio] = {}
    merged = set()
    for node in nodes:
        rewritten[node] = node.with_args(rewritten[arg] for arg in node.args)
        if node.op not in _ARITHMETIC:
            continue
        parts = [ratios.get(arg) or _Ratio(rewritten[arg]) for arg in node.args]
        divisions = sum(part.denominator is not None for part in parts) + (node.op == "div")
        if not divisions:
            continue
        ratio = _applied(node.op, parts)
        if divisions > 1:
            assert node.type and ratio.denominator
            (rewritten[node],) = stamped([ratio.numerator / ratio.denominator], node.type)
            merged.add(rewritten[node])
        if readers[node] == 1:
            ratios[node] = ratio
    return Merged(rewritten, merged)


def _applied(op: str, parts: Sequence[_Ratio]) -> _Ratio:
    """Return an operation on quotients as one quotient."""
    first = parts[0]
    if op == "neg":
        return _Ratio(-first.numerator, first.denominator)
    if op == "fma":
        return _applied("add", [_applied("mul", parts[:2]), parts[2]])
    second = parts[1]
    if op == "mul":
        return _Ratio(
            _times(first.numerator, second.numerator), _product(first.denominator, second.denominator)
        )
    if op == "div":
        return _Ratio(
            _times(first.numerator, second.denominator), _times(second.numerator, first.denominator)
        )
    if first.denominator is second.denominator:
        return _Ratio(Expr(op, (first.numerator, second.numerator)), first.denominator)
    terms = (_times(first.numerator, second.denominator), _times(second.numerator, first.denominator))
    return _Ratio(Expr(op, terms), _product(first.denominator, second.denominator))


def _times(value: Expr, factor: Expr | None) -> Expr:
    if factor is None or _is_one(factor):
        return value
    return factor if _is_one(value) else value * factor


def _product(first: Expr | None, second: Expr | None) -> Expr | None:
    return second if first is None else _times(first, second)


def _is_one(node: Expr) -> bool:
    return node.op == "num" and node.value == 1
