"""Sums of lgamma in Stirling's form: lgamma(x) = (x - 1/2) * log(x) - x + log(2 * pi) / 2 + remainder(x).

The linear terms of a sum then cancel symbolically, and its logarithms are regrouped together with those that the
sum had already. The remainder has an asymptotic series (Abramowitz and Stegun, "Handbook of Mathematical
Functions", 6.1.40). A small operand is first shifted up to where that holds, by gamma(x + 1) = x * gamma(x).
"""

import functools
import itertools
import math
from collections import Counter
from collections.abc import Callable, Container, Iterator, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from poseidon_lab.candidates.algebra.constants import fold
from poseidon_lab.candidates.algebra.peephole import simplified
from poseidon_lab.candidates.algebra.polynomials import MAX_TERMS
from poseidon_lab.candidates.algebra.special.logarithms import Weighted, regrouped, total
from poseidon_lab.candidates.algebra.special.precision import Precision
from poseidon_lab.candidates.algebra.special.sample import Sample
from poseidon_lab.ir.expr import Expr, call, num, substitute, template, walk
from poseidon_lab.ir.raising import conjunction
from poseidon_lab.ir.types import Array

_HALF = Fraction(1, 2)
_LOG_OF_ROOT_OF_TWO_PI = template("(/ (log (* 2 PI)) 2)")
_LOGARITHMS = ("lgamma", "log", "log1p")
# The series can give 9 bits for each unit of the operand. With this many it needs far fewer terms.
_BITS_PER_UNIT = 5
# A series is made for operands this many times smaller than any that was seen, since others may come.
_MARGIN = 4
# Where two operands are closer than this, their remainders cancel as well, and are subtracted symbolically.
# Compensation puts that off: half of its extra bits are spent on such cancellation.
_CLOSE = 1 / 8


class _Term(NamedTuple):
    """The term weight * factor, where the factor is a logarithm, an lgamma, or 1."""

    weight: Expr
    factor: Expr = num(1)


class _Pair(NamedTuple):
    """Two terms whose sum is weight * (lgamma(start + step) - lgamma(start)), and the test that the step is tiny."""

    terms: tuple[_Term, _Term]
    weight: Expr
    start: Expr
    step: Expr
    is_close: Expr


def least_operand(precision: Precision) -> int:
    """Return the even number from which on the remainder's series is used."""
    return 2 * math.ceil(precision.bits / _BITS_PER_UNIT / 2)


def series_start(x: Expr, sample: Sample, precision: Precision) -> float:
    """Return the least value of an operand that its series is made for. A plain form is made for no small one."""
    least = float(np.nanmin(sample.values(x))) / _MARGIN
    return least if precision.is_compensated else max(least_operand(precision), least)


def in_stirling_form(
    expr: Expr, calls: Container[Expr], sample: Sample, precision: Precision, finish: Callable[[Expr], Expr]
) -> Expr:
    """Return `expr` with the `calls` of lgamma in Stirling's form, and each sum that has one regrouped.

    If some calls are very close together at only some points, a branch tells the two cases apart. `finish` is applied
    to each of its arms, or else to the whole.
    """
    sums = _outermost_sums(expr, calls)
    pairs = {}
    for node, terms in sums.items():
        pairs[node] = _close_pairs([term for term in terms if term.factor in calls], sample, precision)

    def expanded(*, paired: bool) -> Expr:
        replacements = {}
        for node, terms in sums.items():
            replacements[node] = _Sum(sample, precision).of(terms, calls, pairs[node] if paired else [])
        return finish(simplified(substitute(expr, replacements)))

    are_close = conjunction([pair.is_close for of_one_sum in pairs.values() for pair in of_one_sum])
    if are_close is None or sample.values(are_close).all():
        return expanded(paired=True)
    return call("if", are_close, expanded(paired=True), expanded(paired=False))


def _outermost_sums(expr: Expr, calls: Container[Expr]) -> dict[Expr, list[_Term]]:
    """Return the terms of each largest subexpression that is a sum with one of the `calls` as a term's factor."""
    terms: dict[Expr, list[_Term]] = {}
    for node in walk(expr):
        found = _terms(node, [terms[arg] for arg in node.args])
        terms[node] = found if len(found) <= MAX_TERMS else [_Term(node)]
    sums = {}
    reached = {expr}
    for node in reversed(walk(expr)):
        if node not in reached:
            continue
        if any(term.factor in calls for term in terms[node]):
            sums[node] = terms[node]
        else:
            reached.update(node.args)
    return sums


def _close_pairs(terms: Sequence[_Term], sample: Sample, precision: Precision) -> list[_Pair]:
    """Return disjoint pairs of opposite terms whose operands are very close together at some point."""
    extra_bits = precision.bits - precision.type.format.precision
    closeness = _CLOSE / 2 ** (extra_bits // 2)
    pairs = []
    for a, b in itertools.combinations(terms, 2):
        if not sample.poly(a.weight + b.weight):
            start = b.factor.args[0]
            step = sample.collected(a.factor.args[0] - start)
            is_close = call("lt", call("fabs", step), call("fmin", start, 1) * closeness)
            pairs.append(_Pair((a, b), a.weight, start, step, is_close))
    chosen: list[_Pair] = []
    rows: Array = np.array(True)
    for pair in sorted(pairs, key=lambda pair: -sample.values(pair.is_close).sum()):
        is_free = all(set(pair.terms).isdisjoint(other.terms) for other in chosen)
        if is_free and (rows & sample.values(pair.is_close)).any():
            chosen.append(pair)
            rows = rows & sample.values(pair.is_close)
    return chosen


def _terms(node: Expr, operands: Sequence[list[_Term]]) -> list[_Term]:
    """Return the terms of `node`, given its operands'. A product is multiplied out only to reach a logarithm."""
    if node.op in _LOGARITHMS:
        return [_Term(num(1), node)]
    has_logarithm = [any(term.factor.args for term in terms) for terms in operands]
    match node.op, has_logarithm:
        case "add", _:
            return operands[0] + operands[1]
        case "sub", _:
            return operands[0] + [_Term(-weight, factor) for weight, factor in operands[1]]
        case "neg", _:
            return [_Term(-weight, factor) for weight, factor in operands[0]]
        case "mul" | "div", [True, False]:
            return [_Term(call(node.op, weight, node.args[1]), factor) for weight, factor in operands[0]]
        case "mul", [False, True]:
            return [_Term(node.args[0] * weight, factor) for weight, factor in operands[1]]
    return [_Term(node)]


@functools.cache
def _bernoulli(n: int) -> Fraction:
    if n == 0:
        return Fraction(1)
    return -sum((math.comb(n + 1, k) * _bernoulli(k) for k in range(n)), Fraction(0)) / (n + 1)


def _remainder_coefficients() -> Iterator[Fraction]:
    """Yield the coefficients of x * remainder(x) in 1 / x**2."""
    for even in itertools.count(2, 2):
        yield _bernoulli(even) / (even * (even - 1))


class _Sum:
    """Gathers the parts of one sum by kind, and puts them together again."""

    def __init__(self, sample: Sample, precision: Precision) -> None:
        self._sample = sample
        self._precision = precision
        self._least = least_operand(precision)
        self._logarithms: list[Weighted] = []
        self._shifts: list[Expr] = []
        # These terms may cancel each other symbolically.
        self._algebraic: list[Expr] = []
        # These are added as they are.
        self._finished: list[Expr] = []

    def of(self, terms: Sequence[_Term], calls: Container[Expr], pairs: Sequence[_Pair]) -> Expr:
        """Return the sum of the terms, with the `calls` in Stirling's form. The `pairs` are among those calls."""
        unpaired = list(terms)
        for pair in pairs:
            self._finished.append(pair.weight * self._difference(pair.start, pair.step))
            for term in pair.terms:
                unpaired.remove(term)
        for weight, factor in unpaired:
            if factor in calls:
                self._add_lgamma(weight, factor.args[0])
            elif factor.op == "log":
                self._logarithms.append(Weighted(simplified(weight), factor.args[0]))
            elif factor.op == "log1p":
                self._logarithms.append(Weighted(simplified(weight), factor.args[0] + 1))
            elif factor.op == "num":
                self._algebraic.append(weight)
            else:
                self._finished.append(weight * factor)
        parts = [
            *self._finished,
            *self._collected(),
            *regrouped(self._logarithms, self._shifts, self._sample),
        ]
        return total(sorted(parts, key=self._sample.typical_size))

    def _collected(self) -> list[Expr]:
        """Return the algebraic terms, where those that have a monomial in common are multiplied out and summed."""
        sample = self._sample
        uses = Counter(monomial for term in self._algebraic for monomial in sample.poly(term))
        shared = [term for term in self._algebraic if any(uses[m] > 1 for m in sample.poly(term))]
        separate = [term for term in self._algebraic if term not in shared]
        return [*separate, sample.ring.expr(sample.poly(total(shared)))]

    def _shift(self, x: Expr) -> tuple[Expr, Expr]:
        """Return the test whether x is too small for the series, and what must then be added to it."""
        is_small = call("lt", x, self._least)
        return is_small, call("if", is_small, self._least, 0)

    def _rising_factors(self, x: Expr) -> list[Expr]:
        """Return factors whose product is gamma(x + least) / gamma(x). Each is (x + k) * (x + least - 1 - k)."""
        last = self._least - 1
        outermost = x * (x + last)
        return [outermost + k * (last - k) for k in range(self._least // 2)]

    def _add_lgamma(self, weight: Expr, x: Expr) -> None:
        start = series_start(x, self._sample, self._precision)
        if start < self._least:
            is_small, shift = self._shift(x)
            product = functools.reduce(Expr.__mul__, self._rising_factors(x))
            self._logarithms.append(Weighted(simplified(-weight), call("if", is_small, product, 1)))
            self._shifts.append(shift)
            x = x + shift
        self._logarithms.append(Weighted(self._sample.collected(weight * (x - _HALF)), x))
        self._algebraic += [-weight * x, weight * fold(_LOG_OF_ROOT_OF_TWO_PI)]
        inverse = num(1) / x
        reach = max(self._least, start) ** -2
        series = self._precision.series(_remainder_coefficients(), inverse * inverse, reach)
        self._finished.append(weight * (series * inverse))

    def _difference(self, x: Expr, step: Expr) -> Expr:
        """Return lgamma(x + step) - lgamma(x) as terms that are each proportional to the step, however small it is."""
        start = float(np.nanmin(self._sample.values(x))) / _MARGIN
        passed = num(0)
        if start < self._least:
            is_small, shift = self._shift(x)
            # Each rising factor grows by this much. `excess` is the ratio of the two products, less 1.
            growth = step * (x * 2 + (self._least - 1) + step)
            excess = num(0)
            for factor in self._rising_factors(x):
                excess = excess + growth / factor * (excess + 1)
            passed = call("if", is_small, call("log1p", excess), 0)
            x = x + shift
        end = x + step
        leading = (x - _HALF) * call("log1p", step / x) + step * (call("log", end) - 1)
        return leading - step * self._remainder_slope(x, end, max(self._least, start)) - passed

    def _remainder_slope(self, x: Expr, y: Expr, start: float) -> Expr:
        """Return (remainder(x) - remainder(y)) / (y - x) for operands from `start` on, without subtracting them.

        The remainder is u * p(u**2) in u = 1 / x. Horner's rule gives p and its divided difference together.
        """
        u = num(1) / x
        v = num(1) / y
        coefficients = self._precision.needed_terms(_remainder_coefficients(), start**-2)
        value = num(coefficients[-1])
        divided = num(0)
        for coefficient in reversed(coefficients[:-1]):
            divided = call("fma", divided, v * v, value)
            value = call("fma", value, u * u, coefficient)
        return (value + v * (u + v) * divided) * (u * v)
