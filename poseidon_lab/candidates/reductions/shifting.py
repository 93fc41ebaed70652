"""Invariance under a shift of the data.

A difference of sums that stays the same when a constant is added to the data cancels badly for data far from zero. So
it is computed on the data less a pivot, which moves them close to zero. For a variance, the mean as pivot gives the
corrected two-pass algorithm of Chan, Golub and LeVeque ("Algorithms for Computing the Sample Variance", 1983).
"""

from collections.abc import Callable

from poseidon_lab.candidates.reductions import terms
from poseidon_lab.candidates.reductions.linearity import are_equal
from poseidon_lab.candidates.reductions.streams import Family, Stream, families, with_family, with_streams
from poseidon_lab.ir.expr import Expr, minus, var

_ANY_SHIFT = var("shift")


def centred_on_mean(term: Expr) -> Expr:
    return terms.with_largest_parts(term, lambda part: _shifted(part, Stream.mean))


def centred_on_first(term: Expr) -> Expr:
    """Shift by the first element, which takes no further pass over the data."""
    return terms.with_largest_parts(term, lambda part: _shifted(part, Stream.first))


def _shifted(term: Expr, pivot_of: Callable[[Stream], Expr | None]) -> Expr | None:
    """Return the term computed on shifted data, if it is a difference that a shift leaves the same."""
    if term.op not in ("add", "sub"):
        return None
    pivots: dict[Expr, Expr] = {}
    for family in families(term):
        leader = family.leaders[0]
        pivot = pivot_of(leader)
        if pivot and family.members.keys().isdisjoint(pivots) and _is_invariant(term, family):
            pivots |= dict.fromkeys(family.members, _zero_if_any_range_is_empty(pivot, leader, term))
    if not pivots:
        return None
    return with_streams(term, lambda stream: minus(stream.atom, pivots.get(stream.key, terms.ZERO)))


def _zero_if_any_range_is_empty(pivot: Expr, leader: Stream, term: Expr) -> Expr:
    """Return a pivot that shifts nothing if a count is negative, since the proof does not hold then.

    The pivot is 0 already if one of the leader's own ranges is empty.
    """
    own = [each.count for each in leader.ranges]
    for count in dict.fromkeys(node.args[0] for node in terms.reductions_in(term)):
        if count not in own and not terms.depends_on_a_bound_index(count):
            pivot = terms.reduction("first", terms.fresh_index(pivot), count, pivot)
    return pivot


def _is_invariant(term: Expr, family: Family) -> bool:
    return are_equal(with_family(term, family, lambda atom: atom + _ANY_SHIFT), term)
