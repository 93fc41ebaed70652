"""Thins a population out to its finalists: a few rewrites that span the trade-off between cost and accuracy.

Accuracy is judged by three measures: the bits of error, the loss that the search minimises, and the relative error.
A grade is one of those on a logarithmic scale.
"""

import itertools
import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from poseidon_lab.candidates.algebra.population import Population, ScoredRewrite
from poseidon_lab.ir.expr import size
from poseidon_lab.ir.types import Array
from poseidon_lab.reference import metrics

# Each finalist becomes a candidate that the solver must price, for each output and format.
_MAX_FINALISTS = 8
# Costs that agree to this many decimals tie, and the smaller expression goes first.
_COST_DECIMALS = 3
# A rewrite with fewer correct bits than this on average, which is three digits, is of use only if it beats the
# original by a whole bit, and has at most this share of the original's mean relative error.
_USABLE_BITS = 10
_CLEAR_RELATIVE_GAIN = 0.9

# Accuracy is graded on logarithmic scales on which one unit is a clear difference. That is a third of a
# doubling of the bits or the loss, and three doublings of the relative error, which varies far more.
_GRADES_PER_DOUBLING = 3
_DOUBLINGS_PER_GRADE = 3
# This is added to the bits and the loss, so that differences far below one rounding count for little.
_NEGLIGIBLE_BITS = 0.15
# The worst point adds its bits of error, divided by this, to the mean.
_WORST_CASE_DIVISOR = 64
# A finalist gives way to one that costs at most this much more, and is in no respect half a grade worse.
_SIMILAR_COST = 1.1
_SIMILAR_GRADE = 0.5


class _Graded(NamedTuple):
    member: ScoredRewrite
    # There is one each for bits, loss and relative error. Lower is better.
    grades: Array


def shortlist(
    population: Population, members: Iterable[ScoredRewrite], count: int = _MAX_FINALISTS
) -> list[ScoredRewrite]:
    """Return up to `count` of the members, cheapest first, each clearly more accurate than all before it.

    It is enough to be more accurate by one measure: bits, loss, or relative error. Useless members are left out,
    and a member replaces cheaper ones that it supersedes.
    """
    by_cost = sorted(members, key=lambda member: (round(member.cost, _COST_DECIMALS), size(member.expr)))
    kept: list[_Graded] = []
    for member in by_cost:
        if _is_useless(population, member):
            continue
        graded = _Graded(member, _grades(population, member))
        if all((graded.grades < cheaper.grades - 1).any() for cheaper in kept):
            while kept and _supersedes(graded, kept[-1]):
                kept.pop()
            kept.append(graded)
    while len(kept) > count:
        # Drop the rewrite that improves least on its cheaper neighbour.
        gains = [(cheaper.grades - dearer.grades).max() for cheaper, dearer in itertools.pairwise(kept)]
        del kept[1 + int(np.argmin(gains))]
    return [graded.member for graded in kept]


def _mean_relative_error(population: Population, values: Array) -> float:
    """Return the mean relative error of `values` on the population's sample, without its counterexamples."""
    sample = slice(population.sample_size)
    smallest = population.problem.type.format.smallest_normal
    return float(metrics.relative(values[sample], population.exact[sample], smallest).mean())


def _is_useless(population: Population, member: ScoredRewrite) -> bool:
    """Return whether a rewrite has hardly a digit right on the sample, and is no clear gain on the original."""
    sample = slice(population.sample_size)
    bits = member.bits[sample].mean()
    if bits <= population.problem.type.format.precision - _USABLE_BITS:
        return False
    written_bits = metrics.bits(population.written[sample], population.exact[sample]).mean()
    if bits > written_bits - 1:
        return True
    written_error = _mean_relative_error(population, population.written)
    return _mean_relative_error(population, member.values) > _CLEAR_RELATIVE_GAIN * written_error


def _grades(population: Population, member: ScoredRewrite) -> Array:
    """Return a rewrite's bits, loss and relative error, each on a scale where 1 is a clear difference."""
    bits = member.bits[: population.sample_size].mean() + member.bits.max() / _WORST_CASE_DIVISOR
    loss = population.mean_loss(member)
    relative = _mean_relative_error(population, member.values)
    return np.array(
        [
            math.log2(bits + _NEGLIGIBLE_BITS) * _GRADES_PER_DOUBLING,
            math.log2(loss + _NEGLIGIBLE_BITS) * _GRADES_PER_DOUBLING,
            math.log2(relative + population.problem.type.format.unit_roundoff) / _DOUBLINGS_PER_GRADE,
        ]
    )


def _supersedes(dearer: _Graded, cheaper: _Graded) -> bool:
    """Return whether the dearer rewrite costs about the same as the cheaper, and is about as good in all respects."""
    if dearer.member.cost >= _SIMILAR_COST * cheaper.member.cost:
        return False
    return bool((dearer.grades < cheaper.grades + _SIMILAR_GRADE).all())
