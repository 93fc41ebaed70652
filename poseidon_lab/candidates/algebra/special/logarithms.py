"""Regroups a sum of logarithms with symbolic weights, so that those which cancel become one logarithm.

The weights are polynomials. Each is written in a basis of the smallest weights, and the logarithms that share an
element of the basis are merged. So a * log(a) + b * log(b) - (a + b) * log(a + b) becomes
-a * log1p(b / a) - b * log1p(a / b).
"""

import functools
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple, TypeAlias

import numpy as np

from poseidon_lab.candidates.algebra import polynomials
from poseidon_lab.candidates.algebra.peephole import simplified
from poseidon_lab.candidates.algebra.polynomials import Poly
from poseidon_lab.candidates.algebra.special.sample import Sample
from poseidon_lab.ir.expr import Expr, call, num

# Two weights are close, and their difference may join the basis, if it is at most this share of either.
_CLOSE = 1 / 4
# Logarithms are merged only if no operand must be raised to a higher power than this.
_MAX_POWER = 4
# Between the reciprocal of this and this, a logarithm magnifies the rounding of its operand, and log1p is used.
_NEAR_ONE = 2

# The multiple of each element of a basis.
_Coordinates: TypeAlias = dict[Expr, Fraction]


class Weighted(NamedTuple):
    """The term weight * log(operand)."""

    weight: Expr
    operand: Expr


def total(terms: Iterable[Expr]) -> Expr:
    return functools.reduce(Expr.__add__, terms, num(0))


def regrouped(terms: Sequence[Weighted], small_weights: Sequence[Expr], sample: Sample) -> list[Expr]:
    """Return terms with the same sum as `terms`. `small_weights` may join the basis, if the weights hold them."""
    weights = list(dict.fromkeys(term.weight for term in terms))
    candidates = [*weights, *_close_differences(weights, sample)]
    basis = _Basis(sample, [num(1), *small_weights, *sorted(candidates, key=sample.typical_size)])
    groups: defaultdict[Expr, defaultdict[Expr, Fraction]] = defaultdict(lambda: defaultdict(Fraction))
    for weight, operand in terms:
        for element, multiple in basis.coordinates(weight).items():
            groups[element][operand] += multiple
    # Several elements may have the same logarithm, which is then computed and multiplied once.
    factors: defaultdict[Expr, list[Expr]] = defaultdict(list)
    for element, group in groups.items():
        for multiple, logarithm in _merged(group, sample):
            factors[logarithm].append(element * multiple)
    return [sample.collected(total(parts)) * logarithm for logarithm, parts in factors.items()]


def _close_differences(weights: Sequence[Expr], sample: Sample) -> list[Expr]:
    """Return the differences of weights that nearly cancel, with either sign."""
    differences = []
    for a, b in itertools.combinations(weights, 2):
        for difference in (a - b, a + b):
            if sample.typical_size(difference / a) < _CLOSE:
                differences.append(sample.collected(difference))
    return differences


class _Basis:
    """Those of the `candidates` that are linearly independent of all before them, found by Gaussian elimination."""

    def __init__(self, sample: Sample, candidates: Iterable[Expr]) -> None:
        self._sample = sample
        # Each row is a polynomial whose first monomial no later row has, and its coordinates.
        self._rows: list[tuple[Poly, _Coordinates]] = []
        for candidate in candidates:
            rest, coordinates = self._reduce(candidate)
            if rest:
                negated = {element: -multiple for element, multiple in coordinates.items()}
                self._rows.append((rest, {**negated, candidate: Fraction(1)}))

    def coordinates(self, expr: Expr) -> _Coordinates:
        """Return the coordinates of an expression that is a combination of the candidates."""
        _, coordinates = self._reduce(expr)
        return coordinates

    def _reduce(self, expr: Expr) -> tuple[Poly, _Coordinates]:
        """Return the part of `expr` that the rows so far cannot express, and the coordinates of the other part."""
        rest = self._sample.poly(expr)
        coordinates: defaultdict[Expr, Fraction] = defaultdict(Fraction)
        for row, row_coordinates in self._rows:
            pivot = next(iter(row))
            if pivot in rest:
                ratio = rest[pivot] / row[pivot]
                rest = polynomials.add(rest, polynomials.scale(row, -ratio))
                for element, multiple in row_coordinates.items():
                    coordinates[element] += ratio * multiple
        return rest, dict(coordinates)


def _merged(group: Mapping[Expr, Fraction], sample: Sample) -> list[tuple[Fraction, Expr]]:
    """Return multiples of logarithms whose sum is that of multiple * log(operand) over the group: one if it can."""
    group = {operand: multiple for operand, multiple in group.items() if multiple}
    if not group:
        return []
    numerators = [multiple.numerator for multiple in group.values()]
    denominators = [multiple.denominator for multiple in group.values()]
    unit = Fraction(math.gcd(*numerators), math.lcm(*denominators))
    powers = {operand: int(multiple / unit) for operand, multiple in group.items()}
    if max(map(abs, powers.values())) <= _MAX_POWER:
        above, below = _as_quotient(powers, sample)
        if all(map(sample.stays_in_range, (above, below, above / below))):
            return [_log_of_quotient(unit, above, below, sample)]
    return [_log_of_quotient(multiple, operand, num(1), sample) for operand, multiple in group.items()]


def _as_quotient(powers: Mapping[Expr, int], sample: Sample) -> tuple[Expr, Expr]:
    """Return the product of the operands' powers as a numerator and a denominator that share no factor."""
    exponents: Counter[Hashable] = Counter()
    factors: dict[Hashable, Expr] = {}
    pending = list(powers.items())
    while pending:
        factor, power = pending.pop()
        if factor.op in ("mul", "div"):
            first, second = factor.args
            pending += [(first, power), (second, power if factor.op == "mul" else -power)]
            continue
        key: Hashable = frozenset(sample.poly(factor).items())
        factors.setdefault(key, factor)
        exponents[key] += power
    above = below = num(1)
    for key, exponent in exponents.items():
        for _ in range(exponent):
            above = above * factors[key]
        for _ in range(-exponent):
            below = below * factors[key]
    return simplified(above), simplified(below)


def _log_of_quotient(multiple: Fraction, above: Expr, below: Expr, sample: Sample) -> tuple[Fraction, Expr]:
    """Return multiple * log(above / below) as a multiple and a logarithm, which is log1p if that is ever needed."""
    with np.errstate(all="ignore"):
        ratios = sample.values(above / below)
    is_small = ratios < 1 / _NEAR_ONE
    is_large = ratios > _NEAR_ONE
    if (is_small | is_large).all():
        if is_small.all():
            return -multiple, call("log", below / above)
        return multiple, call("log", above / below)
    excess = sample.collected(above - below)
    if np.count_nonzero(ratios < 1) > np.count_nonzero(ratios > 1) and not is_large.any():
        return -multiple, call("log1p", sample.collected(below - above) / above)
    if not is_small.any():
        return multiple, call("log1p", excess / below)
    # log1p is ill-conditioned near -1, so the larger of the two is divided by the smaller.
    magnitude = call("log1p", call("fabs", excess) / call("fmin", above, below))
    return multiple, call("copysign", 1, excess) * magnitude
