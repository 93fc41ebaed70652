"""Regroups the factors of long products, so that those that depend on the same variables stand together.

In q * erfc(r) / (r * r), no subexpression has all that depends on r. In q * (erfc(r) / (r * r)) one does, and it can
be fitted as a whole. The numbers of a product become one number too.
"""

import functools
from collections import Counter
from collections.abc import Sequence
from fractions import Fraction

from poseidon_lab.ir.expr import Expr, num, walk

# The numbers of a product are merged only between this and its reciprocal, where that is normal even in binary32.
_MAX_MERGED = 2**60

# A factor with whether it divides.
_Factor = tuple[Expr, bool]


def regrouped(roots: Sequence[Expr]) -> list[Expr]:
    """Return the untyped `roots` with their products regrouped. A product that is read twice stays a whole."""
    nodes = walk(*roots)
    readers = Counter([*roots, *(arg for node in nodes for arg in node.args)])
    rewritten: dict[Expr, Expr] = {}
    factors: dict[Expr, list[_Factor]] = {}
    for node in nodes:
        rewritten[node] = node.with_args(rewritten[arg] for arg in node.args)
        if node.op not in ("mul", "div", "neg"):
            continue
        first, *others = (factors.get(arg, [(rewritten[arg], False)]) for arg in node.args)
        if node.op == "neg":
            own = [*first, (num(-1), False)]
        else:
            own = first + [(factor, divides != (node.op == "div")) for factor, divides in others[0]]
        rewritten[node] = _product_by_groups(own) or rewritten[node]
        if readers[node] == 1:
            factors[node] = own
    return [rewritten[root] for root in roots]


def _product_by_groups(factors: Sequence[_Factor]) -> Expr | None:
    """Return the product of the factors, or None if its numbers cannot be merged."""
    scale = Fraction(1)
    groups: dict[frozenset[str], list[_Factor]] = {}
    for factor, divides in factors:
        if factor.op != "num":
            groups.setdefault(_variables(factor), []).append((factor, divides))
        elif factor.value == 0:
            return None
        else:
            scale *= 1 / factor.value if divides else factor.value
    if not groups or not 1 / _MAX_MERGED < abs(scale) < _MAX_MERGED:
        return None
    # The number joins the largest group of one variable, where a fit may absorb it.
    host = max(
        groups, key=lambda names: (len(names) == 1, len(walk(*(factor for factor, _ in groups[names]))))
    )
    if abs(scale) != 1:
        only_divides = all(divides for _, divides in groups[host])
        has_numerator = any(not divides for group in groups.values() for _, divides in group)
        groups[host].insert(
            0, (num(1 / scale), True) if only_divides and has_numerator else (num(scale), False)
        )
    product = _quotient([_group(group) for group in groups.values()])
    return -product if scale == -1 else product


def _variables(node: Expr) -> frozenset[str]:
    return frozenset(part.value for part in walk(node) if part.op == "var")


def _group(factors: Sequence[_Factor]) -> _Factor:
    """Return the factors as one, which divides if they all do."""
    if all(divides for _, divides in factors):
        return _quotient([(factor, False) for factor, _ in factors]), True
    return _quotient(factors), False


def _quotient(factors: Sequence[_Factor]) -> Expr:
    above = [factor for factor, divides in factors if not divides] or [num(1)]
    below = [factor for factor, divides in factors if divides]
    numerator = functools.reduce(Expr.__mul__, above)
    return numerator / functools.reduce(Expr.__mul__, below) if below else numerator
