"""Invariance under a shift of the data.

A difference of sums that stays the same when a constant is added to the data cancels badly for data far from zero. So
it is computed on the data less a pivot, which moves them close to zero. For a variance, the mean as pivot gives the
corrected two-pass algorithm of Chan, Golub and LeVeque ("Algorithms for Computing the Sample Variance", 1983).
"""

from collections.abc import Callable

from poseidon_lab.candidates.reductions import terms
from poseidon_lab.candidates.reductions.linearity import are_equal
from poseidon_lab.candidates.reductions.streams import Family, Stream, families, with_family, with_streams
from poseidon_lab.ir.expr import Expr, var

_ANY_SHIFT = var("shift")


def centred_on_mean(term: Expr) -> Expr:
    return _shifted(term, Stream.mean)


def centred_on_first(term: Expr) -> Expr:
    """Shift by the first element, which takes no further pass over the data."""
    return _shifted(term, Stream.first)


def _shifted(term: Expr, pivot_of: Callable[[Stream], Expr | None]) -> Expr:
    """Return the term with each largest invariant difference computed on shifted data."""
    if not terms.height(term):
        return term
    pivots: dict[Expr, Expr] = {}
    if term.op in ("add", "sub"):
        for family in families(term):
            pivot = pivot_of(family.leaders[0])
            if pivot and family.members.isdisjoint(pivots) and _is_invariant(term, family):
                pivots |= dict.fromkeys(family.members, pivot)
    if not pivots:
        return terms.with_children(term, lambda child: _shifted(child, pivot_of))
    return with_streams(term, lambda stream: terms.minus(stream.atom, pivots.get(stream.key, terms.ZERO)))


def _is_invariant(term: Expr, family: Family) -> bool:
    return are_equal(with_family(term, family, lambda atom: atom + _ANY_SHIFT), term)
