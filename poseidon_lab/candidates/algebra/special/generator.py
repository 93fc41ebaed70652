"""The generator that splits special functions: it chooses the cases, and makes a rewrite for each.

A case is a set of points at which the same calls have large operands, or operands of the same signs. Its rewrites
hold only there, so they count as approximate, and regime inference keeps each to its points.
"""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from poseidon_lab.candidates.algebra import truncation
from poseidon_lab.candidates.algebra.constants import fold
from poseidon_lab.candidates.algebra.peephole import simplified
from poseidon_lab.candidates.algebra.polynomials import TooLarge
from poseidon_lab.candidates.algebra.population import FAILING_BITS, Population, ScoredRewrite
from poseidon_lab.candidates.algebra.powers import as_arithmetic
from poseidon_lab.candidates.algebra.problem import Rewrite, take
from poseidon_lab.candidates.algebra.special.erfcx import erfcx, erfcx_at_infinity
from poseidon_lab.candidates.algebra.special.exponents import in_tails, with_exponents_apart
from poseidon_lab.candidates.algebra.special.precision import Precision, fully_compensated, precisions
from poseidon_lab.candidates.algebra.special.sample import Sample
from poseidon_lab.candidates.algebra.special.stirling import in_stirling_form, least_operand, series_start
from poseidon_lab.ir.display import to_infix
from poseidon_lab.ir.expr import Expr, call, size, walk
from poseidon_lab.ir.raising import conjunction
from poseidon_lab.ir.types import Array

_ERROR_FUNCTIONS = ("erf", "erfc")
_GAMMA_FUNCTIONS = ("lgamma", "tgamma")
# Only the cases with most failing points get rewrites.
_MAX_CASES = 3
# Each call becomes hundreds of operations once it is compensated, so a larger expression is left to its pieces.
_MAX_CALLS = 12
_MAX_SIZE = 120
# A compensated rewrite with at most this error, which is one ULP, needs no dearer one after it.
_ACCURATE_BITS = 1
# Series at infinity are slow to compute, so only this many variables get one.
_MAX_SERIES_VARIABLES = 2


def split_special_functions(population: Population, parent: ScoredRewrite) -> Iterator[Rewrite]:
    """Yield `parent` with its gamma and error functions split into leading factors, which cancel, and small rests."""
    expr = as_arithmetic(parent.expr)
    special = _calls(expr, _ERROR_FUNCTIONS + _GAMMA_FUNCTIONS)
    fails = parent.bits > FAILING_BITS
    if not special or not fails.any() or len(special) > _MAX_CALLS or size(expr) > _MAX_SIZE:
        return
    error_calls = _calls(expr, _ERROR_FUNCTIONS)
    is_positive = [population.values(node.args[0]) >= 0 for node in error_calls]
    for pattern, rows in _cases(is_positive, fails):
        case = _Case(population, rows, fails)
        signs = {node: 1 if positive else -1 for node, positive in zip(error_calls, pattern)}
        with suppress(TooLarge), np.errstate(all="ignore"):
            rewrites = case.rewrites(
                parent.rewrite.then(expr, approximate=True, no_further_rewrites=True), signs
            )
            yield from rewrites


def _calls(expr: Expr, ops: Sequence[str]) -> list[Expr]:
    return [node for node in walk(expr) if node.op in ops]


def _cases(masks: Sequence[Array], fails: Array) -> Iterator[tuple[tuple[bool, ...], Array]]:
    """Yield the commonest patterns of the masks at failing points, each with a mask of all points that have it."""
    table = np.array(masks, bool).reshape(len(masks), len(fails)).T
    counts = Counter(tuple(row) for row in table[fails].tolist())
    for pattern, _ in counts.most_common(_MAX_CASES):
        yield pattern, (table == pattern).all(axis=1)


class _Case:
    """Makes the rewrites for the population's points in the mask `rows`. The parent `fails` at some of them."""

    def __init__(self, population: Population, rows: Array, fails: Array) -> None:
        self._population = population
        self._rows = rows
        self._fails = fails & rows
        self._sample = self._sample_at(rows)

    def _sample_at(self, rows: Array) -> Sample:
        return Sample(take(self._population.columns, rows), self._population.type)

    def rewrites(self, parent: Rewrite, signs: dict[Expr, int]) -> Iterator[Rewrite]:
        """Yield rewrites of more and more precision, until one is accurate at every point of the case.

        `signs` has the sign of the operand of each error function.
        """
        in_erfc = in_tails(parent.expr, signs, self._sample)
        steps = []
        for operand in dict.fromkeys(node.args[0] for node in _calls(in_erfc, ["erfc"])):
            steps.append(f"erfc(x) is erfcx(x) * exp(-x * x), at a positive x = {to_infix(operand)}")
        if _calls(in_erfc, ["tgamma"]):
            steps.append("tgamma(x) is exp(lgamma(x))")
        if steps:
            steps.append("add the exponents, and cancel them")
        for precision in precisions(self._population.type):
            apart = with_exponents_apart(in_erfc, self._sample, partial(erfcx, precision=precision))
            rewrite = parent.then(apart, *steps)
            if precision.is_compensated:
                rewrite = self._compensated(rewrite, precision)
                yield rewrite
                if self._population.score(rewrite).bits[self._rows].max() <= _ACCURATE_BITS:
                    return
            else:
                yield rewrite
                yield from self._for_large_operands(rewrite, precision)
        if signs:
            asymptotic = with_exponents_apart(in_erfc, self._sample, erfcx_at_infinity)
            yield from self._at_infinity(parent.then(asymptotic, *steps))

    def _for_large_operands(self, rewrite: Rewrite, precision: Precision) -> Iterator[Rewrite]:
        """Yield `rewrite` with Stirling's form for each set of calls whose operands are large together.

        The last rewrite has all of these as arms, and tests the operands themselves. Regime inference would only
        estimate those tests.
        """
        calls = _calls(rewrite.expr, ["lgamma"])
        is_large = [self._population.values(node.args[0]) >= least_operand(precision) for node in calls]
        piecewise = rewrite.expr
        # The arm that expands most calls is wrapped round the others, and so is tested first.
        for pattern, rows in sorted(_cases(is_large, self._fails), key=lambda case: sum(case[0])):
            large = list(itertools.compress(calls, pattern))
            sample = self._sample_at(rows & self._rows)
            operands = [node.args[0] for node in large]
            holds = conjunction([call("ge", x, series_start(x, sample, precision)) for x in operands])
            if holds:
                expr = in_stirling_form(rewrite.expr, large, sample, precision, finish=simplified)
                yield rewrite.then(expr, _describe_stirling(large))
                piecewise = call("if", holds, expr, piecewise)
        if piecewise is not rewrite.expr:
            how = "Stirling's form of each lgamma whose operand is large, with the logarithms that cancel merged"
            # The tests keep Stirling's series to where it holds, but not the polynomial of erfcx.
            has_erfcx = bool(_calls(self._population.problem.expr, _ERROR_FUNCTIONS))
            yield replace(rewrite.then(piecewise, how), branches=not has_erfcx)

    def _compensated(self, rewrite: Rewrite, precision: Precision) -> Rewrite:
        """Return `rewrite` with Stirling's form for each lgamma whose operand is mostly positive, and compensated."""
        finish = partial(self._corrected, precision=precision)
        how = f"compensate the rounding errors to {precision.bits} bits, those of exp and log too"
        calls = [node for node in _calls(rewrite.expr, ["lgamma"]) if self._sample.is_positive(node.args[0])]
        rows = self._rows.copy()
        for node in calls:
            rows &= self._population.values(node.args[0]) > 0
        if not calls or not rows.any():
            return rewrite.then(finish(rewrite.expr), how, compensated=True)
        expr = in_stirling_form(rewrite.expr, calls, self._sample_at(rows), precision, finish)
        return rewrite.then(expr, _describe_stirling(calls), how, compensated=True)

    def _corrected(self, expr: Expr, precision: Precision) -> Expr:
        value, correction = fully_compensated(expr, precision)
        if correction is None:
            return value
        values = self._population.values
        # Near overflow a correction can be NaN while the value is fine, and it is then left out.
        if (np.isfinite(values(value)) & ~np.isfinite(values(correction)) & self._rows).any():
            return call("if", call("lt", call("fabs", correction), math.inf), value + correction, value)
        return value + correction

    def _at_infinity(self, rewrite: Rewrite) -> Iterator[Rewrite]:
        """Yield series at infinity, in which the terms of erfcx cancel exactly, if all rewrites so far fail."""
        all_fail = self._rows & (self._population.least_bits() > FAILING_BITS)
        if not all_fail.any():
            return
        expr = fold(rewrite.expr)
        for variable in truncation.expansion_variables(expr)[:_MAX_SERIES_VARIABLES]:
            values = self._population.values(variable)[all_fail]
            for series, _ in truncation.at_zero_and_infinity(expr, variable, values[np.abs(values) > 1]):
                yield rewrite.then(series, f"series in {to_infix(variable)} at infinity")


def _describe_stirling(calls: Sequence[Expr]) -> str:
    return f"Stirling's form of {', '.join(map(to_infix, calls))}, with the logarithms that cancel merged"
