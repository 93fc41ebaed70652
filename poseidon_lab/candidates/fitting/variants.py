"""Explores the variants of a subgraph, and keeps those that no other beats in both cost and error.

A variant starts from one form of each output, which is the expression as written or an algebraic rewrite, and
implements all of them by one recipe. A recipe sets how much error is tolerated, and which nodes are narrowed to
binary32. From that follows a method for each function: a fit or other inline arithmetic that replaces it.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from poseidon_lab.candidates.algebra.problem import Problem, all_hold
from poseidon_lab.candidates.context import Setting
from poseidon_lab.candidates.fitting.hoisting import Hoisting
from poseidon_lab.candidates.fitting.implementation import Implementation, Implementer, Recipe
from poseidon_lab.candidates.fitting.methods import MAX_GUARD_FAILURES, MethodChooser, cost_of
from poseidon_lab.candidates.fitting.node_statistics import NodeStatistics
from poseidon_lab.candidates.fitting.regrouping import regrouped
from poseidon_lab.candidates.fitting.spans import EVERYWHERE, Span, Tests, range_tests, widened
from poseidon_lab.candidates.fitting.strength_reduction import with_products, with_reciprocals
from poseidon_lab.candidates.problems import is_declared
from poseidon_lab.candidates.sites import Site
from poseidon_lab.ir.expr import Expr, converted, size, var, variables, walk
from poseidon_lab.ir.raising import conjuncts
from poseidon_lab.ir.types import F32, F64, Array
from poseidon_lab.progress import OutOfTime, pulse, until
from poseidon_lab.reference import metrics
from poseidon_lab.targets.arrays import evaluate

# Every recipe rebuilds and evaluates the whole subgraph, so a larger one than this gets no variants.
MAX_OPERATIONS = 600

# These are the tolerances of the recipes, spaced by about what one more term of a fit gains. The first are for
# binary32 throughout, the second for a mix of formats, and the third for binary64 throughout.
_NARROW_TOLERANCES = (3e-4, 3e-5, 4e-6, 2e-6, 1e-6, 5e-7, 1e-7, 0.0)
_MIXED_TOLERANCES = (1e-6, 2.5e-7, 6e-8, 1e-8)
_WIDE_TOLERANCES = (3e-7, 3e-8, 3e-10, 3e-12, 3e-14, 1e-15, 2e-16, 0.0)
# Each form but the first gets the recipes of a format only if that format's trial shows promise.
_NARROW_TRIAL = Recipe(5e-7, narrow_below=math.inf)
_WIDE_TRIAL = Recipe(0.0, narrow_below=0.0)
# These are near the format's own accuracy. In two, calls get about the most error that the functions of a vector
# library have, and the least that the lab can reach. The others stay nearer to the form, which may round better.
_FINEST_RECIPES = (
    replace(_WIDE_TRIAL, call_roundoffs=0.75),
    replace(_WIDE_TRIAL, call_roundoffs=0.0),
    replace(_WIDE_TRIAL, call_roundoffs=0.0, merge_divisions=False),
    replace(_WIDE_TRIAL, merge_divisions=False),
    replace(_WIDE_TRIAL, fuse=False),
)
# A variant shows promise unless an earlier one is within these factors of its cost and of its error.
_SIMILAR_COST = 1.02
_SIMILAR_ERROR = 1.1
# A rewrite counts as about as accurate as the code as written within this factor of its error.
_SIMILAR_FORM_ERROR = 2

# An input whose range was only observed, not declared, gets this share of its width added at each end.
_OBSERVED_MARGIN = 1 / 16
# A test of one input's range has at most this many operations: a comparison, and perhaps a magnitude.
_RANGE_TEST_SIZE = 2
# A variant with under two digits is offered only if the code as written is as bad.
_USELESS_ERROR = 1e-2
# On the sample, a merged division may use this share of the format's exponents. The rest is left for other points.
_MODERATE_EXPONENTS = 1 / 2

# A dearer variant is kept only if it has less than this share of the cheaper one's error.
_CLEAR_GAIN = 0.9
# The solver must price each variant of each output. So a subgraph gets about this many candidates in all,
# within these limits on its variants.
_CANDIDATES_PER_SUBGRAPH = 72
_MIN_VARIANTS = 6
_MAX_VARIANTS = 18


@dataclass(frozen=True)
class Form:
    """One way to write an output, from which a variant may start."""

    expr: Expr
    # The same expression with formats.
    typed: Expr
    is_rewrite: bool = False
    # A rewrite may have a guard, and has the steps that led to it.
    guard: Expr | None = None
    derivation: tuple[str, ...] = ()
    # Whether the variant multiplies its factors in another order.
    is_regrouped: bool = False


@dataclass(frozen=True)
class OutputVariant:
    """What a variant makes of one output."""

    form: Form
    implementation: Implementation
    # These are all the tests that it needs: the form's, those of the inputs' ranges, and the methods'.
    guard: Tests


@dataclass(frozen=True)
class Variant:
    outputs: Sequence[OutputVariant]
    cost: float
    # The mean relative error that it adds to the kernel's results.
    error: float


class _RatedForm(NamedTuple):
    form: Form
    error: float
    cost: float


def _added_error(site: Site, values: Array) -> float:
    """Return the mean relative error of the kernel's results if the site has these values."""
    with np.errstate(all="ignore"):
        errors = metrics.absolute(values, site.exact)
        first_order = float(np.fmin(1.0, site.weights * errors).mean())
        if site.visits <= 1:
            return site.visits * first_order
        # An iteration that corrects itself, as Newton's does, passes on the square of an error.
        second_order = float(np.fmin(1.0, (errors / np.abs(site.exact).mean()) ** 2).mean())
    return site.visits * first_order + (second_order if errors.any() else 0.0)


class VariantSearch:
    """The search for the variants of the `sites`, which are the outputs of one subgraph and pose the `problems`."""

    def __init__(self, sites: Sequence[Site], problems: Sequence[Problem], setting: Setting) -> None:
        self._sites = sites
        self._subgraph = sites[0].subgraph
        self._exclude = setting.exclude
        # A variant's calls are left to full-range routines, so the prices of vectorised code apply to it.
        self._costs = setting.costs.without_calls or setting.costs
        self._chooser = MethodChooser(self._costs)
        self._hoisting = Hoisting(sites)
        self._inputs = {self._subgraph.names[value]: value.type for value in self._subgraph.inputs}
        self._box = self._input_spans(problems, setting)
        # This has each output as written, with its error and cost.
        self._written = [
            self._rated(site, Form(site.expr, problem.written)) for site, problem in zip(sites, problems)
        ]
        self._found: list[Variant] = []
        # A second call of `best_variants` goes on where the first ended.
        self._explored: set[tuple[Expr, ...]] = set()

    def _input_spans(self, problems: Sequence[Problem], setting: Setting) -> dict[str, Span]:
        """Return the range of each input that is read, widened where it was only observed."""
        box: dict[str, Span] = {}
        for problem in problems:
            box.update(problem.box)
        for value in self._subgraph.inputs:
            name = self._subgraph.names[value]
            if name in box and not is_declared(value, self._sites[0], setting):
                box[name] = widened(box[name], _OBSERVED_MARGIN)
        return box

    def _rated(self, site: Site, form: Form) -> _RatedForm:
        """Return a form with the error that it adds at the site, and its cost."""
        error = _added_error(site, evaluate(form.typed, site.columns, site.output.type))
        return _RatedForm(form, error, cost_of(self._costs, form.typed))

    def best_variants(self, rewrites: Sequence[Sequence[Form]], deadline: float) -> list[Variant]:
        """Return the best variants that were found before `deadline`, cheapest first.

        `rewrites` has the algebraic rewrites of each output.
        """
        with suppress(OutOfTime), until(deadline):
            self._explore(rewrites)
        count = int(np.clip(_CANDIDATES_PER_SUBGRAPH // len(self._sites), _MIN_VARIANTS, _MAX_VARIANTS))
        return _thinned_frontier(self._found, count)

    def _explore(self, rewrites: Sequence[Sequence[Form]]) -> None:
        """Try recipes on each selection of forms, and record the usable variants.

        A selection is tried in four spellings: with products for powers, with its products regrouped as well, with
        reciprocals for divisions instead, and unchanged. The first spelling tried gets every recipe, and later ones
        only if a trial recipe shows promise.
        """
        explored = self._explored
        selections = self._selections_of_forms(rewrites)
        # Outside a loop this is the code as written, which is then not tried a second time.
        inverted = [replace(form, expr=self._hoisting.with_reciprocals(form.expr)) for form in selections[0]]
        for forms in [tuple(inverted), *selections]:
            unchanged = [form.expr for form in forms]
            without_powers = [with_products(expr) for expr in unchanged]
            spellings = [
                (without_powers, forms),
                (with_reciprocals(without_powers), forms),
                (unchanged, forms),
            ]
            is_regrouped = [replace(form, is_regrouped=True) for form in forms]
            spellings.insert(1, (regrouped(without_powers), tuple(is_regrouped)))
            for roots, origins in spellings:
                if tuple(roots) in explored or len(walk(*roots)) > MAX_OPERATIONS:
                    continue
                is_first = not explored
                explored.add(tuple(roots))
                self._try_spelling(roots, origins, is_first=is_first)

    def _try_spelling(self, roots: Sequence[Expr], forms: Sequence[Form], *, is_first: bool) -> None:
        """Try recipes on the `roots`, which spell the `forms`. If there are whole fits, each is tried with them too."""
        statistics = NodeStatistics(self._sites, roots, self._box)
        implementer = Implementer(roots, statistics, self._chooser, self._inputs, self._subgraph.type)
        narrow_shows_promise = self._try_recipe(implementer, forms, _NARROW_TRIAL)
        if forms[0].is_regrouped and not forms[0].is_rewrite:
            narrow_shows_promise |= self._try_recipe(
                implementer, forms, replace(_NARROW_TRIAL, whole_fits=True)
            )
        wide_shows_promise = self._try_recipe(implementer, forms, _WIDE_TRIAL)
        recipes: list[Recipe] = []
        if is_first or narrow_shows_promise:
            recipes += self._narrow_recipes()
        if is_first or wide_shows_promise or (narrow_shows_promise and implementer.whole_fits):
            recipes += self._wide_recipes()
        if recipes and implementer.whole_fits:
            recipes += [replace(recipe, whole_fits=True) for recipe in recipes]
        if is_first or wide_shows_promise:
            recipes += _FINEST_RECIPES
        for recipe in recipes:
            self._try_recipe(implementer, forms, recipe)

    def _selections_of_forms(self, rewrites: Sequence[Sequence[Form]]) -> list[tuple[Form, ...]]:
        """Return four selections, each of which has one form for every output.

        The first has the outputs as written, the second their most accurate forms, the third a balance of error and
        cost, and the fourth the cheapest forms that are about as accurate as the code as written.
        """
        per_output = []
        for site, written, forms in zip(self._sites, self._written, rewrites):
            rated = [written, *(self._rated(site, form) for form in forms)]
            most_accurate = min(rated, key=lambda option: option.error)
            balanced = min(rated, key=lambda option: option.error * option.cost**2)
            accurate_enough = [
                option for option in rated if option.error <= _SIMILAR_FORM_ERROR * written.error
            ]
            cheapest = min(accurate_enough, key=lambda option: option.cost)
            per_output.append([option.form for option in (written, most_accurate, balanced, cheapest)])
        return list(zip(*per_output))

    def _narrow_recipes(self) -> Iterator[Recipe]:
        """Yield the recipes for binary32, and for a binary64 subgraph also those for a mix of formats."""
        for tolerance in _NARROW_TOLERANCES:
            yield Recipe(tolerance, narrow_below=math.inf)
        if self._subgraph.type is F64:
            for tolerance in _MIXED_TOLERANCES:
                # A node is narrowed if one rounding of it to binary32 stays within the tolerance.
                yield Recipe(tolerance, narrow_below=tolerance / F32.format.unit_roundoff)

    def _wide_recipes(self) -> list[Recipe]:
        if self._subgraph.type is not F64:
            return []
        return [Recipe(tolerance, narrow_below=0.0) for tolerance in _WIDE_TOLERANCES]

    def _try_recipe(self, implementer: Implementer, forms: Sequence[Form], recipe: Recipe) -> bool:
        """Record the recipe's variant if it is new and usable, and return whether it shows promise.

        It shows promise if it was recorded, and no earlier variant is about as good in both cost and error.
        """
        pulse()
        implementations = implementer.implement(recipe)
        if implementations is None:
            return False
        changes_nothing = all(
            new.expr is written.form.typed for new, written in zip(implementations, self._written)
        )
        if changes_nothing:
            return False
        outputs = list(map(self._guarded, forms, implementations))
        variant = self._measured(outputs)
        if variant is None:
            has_merged = any(implementation.merged for implementation in implementations)
            return has_merged and self._try_recipe(implementer, forms, replace(recipe, merge_divisions=False))
        is_matched = any(_is_about_as_good(earlier, variant) for earlier in self._found)
        self._found.append(variant)
        return not is_matched

    def _guarded(self, form: Form, implementation: Implementation) -> OutputVariant:
        """Return an output with all the tests that it needs: its form's, its inputs' and its methods'."""
        if form.is_regrouped or implementation.merged:
            # It has new intermediate values, which may overflow outside the inputs' ranges.
            implementation = replace(implementation, relies_on=frozenset(variables(implementation.expr)))
        tests = _form_tests(form, implementation) | self._input_tests(implementation) | implementation.tests
        return OutputVariant(form, implementation, tests)

    def _input_tests(self, implementation: Implementation) -> Tests:
        """Return the tests that keep each input on which the implementation relies within its range."""
        tests: Tests = {}
        for name, span in self._box.items():
            if name not in implementation.relies_on:
                continue
            value = var(name, self._inputs[name])
            # Where the input is narrowed anyway, testing the narrow value is cheaper.
            if implementation.formats == {F32} and _fits_binary32(span):
                value = converted(value, F32)
            tests |= range_tests(value, meaning=var(name), required=span, known=EVERYWHERE)
        return tests

    def _measured(self, outputs: Sequence[OutputVariant]) -> Variant | None:
        """Return the outputs as a variant with its cost and error, or None if it must not be offered.

        It is refused if it uses a forbidden operator, fails its guard too often, comes near overflow or
        underflow in a merged division, or is uselessly inaccurate. A point that fails the guard counts with the
        error of the code as written.
        """
        exprs = [output.implementation.expr for output in outputs]
        exprs += [test for output in outputs for test in output.guard]
        if any(node.op in self._exclude for node in walk(*exprs)):
            return None
        error = 0.0
        for site, output, written in zip(self._sites, outputs, self._written):
            known: dict[Expr, Array] = {}
            values = evaluate(output.implementation.expr, site.columns, site.output.type, known)
            holds = all_hold(output.guard, site.columns, known)
            if 1 - holds.mean() >= MAX_GUARD_FAILURES:
                return None
            merged = [operand for division in output.implementation.merged for operand in division.args]
            if not all(_is_moderate(known[operand]) for operand in merged):
                return None
            if not holds.all():
                values = np.where(holds, values, evaluate(written.form.typed, site.columns, F64))
            error += _added_error(site, values)
        written_error = sum(written.error for written in self._written)
        if error <= max(_USELESS_ERROR, written_error):
            hoisted = self._hoisting.hoisted(exprs)
            return Variant(outputs, cost_of(self._costs, *exprs) - cost_of(self._costs, *hoisted), error)
        return None


def _form_tests(form: Form, implementation: Implementation) -> Tests:
    """Return the tests of a form's own guard, each of which is shown to the user as it is computed.

    A test of an input's range is left out if the implementation relies on that input, since its range is then tested
    anyway, and perhaps more cheaply. Any other test is a part of the kernel's precondition, and must stay.
    """
    if form.guard is None:
        return {}
    kept = []
    for test in conjuncts(form.guard):
        inputs_are_tested_anyway = implementation.relies_on.issuperset(variables(test))
        if not (_is_range_test(test) and inputs_are_tested_anyway):
            kept.append(test)
    return {test: test for test in kept}


def _is_range_test(test: Expr) -> bool:
    """Return whether it has a form in which the search bounds an input: x <= c, x >= c or |x| <= c."""
    if test.op not in ("le", "ge") or size(test) > _RANGE_TEST_SIZE:
        return False
    bounded, bound = test.args
    if variables(bound):
        return False
    return bounded.op in ("var", "cast") or (bounded.op == "fabs" and test.op == "le")


def _fits_binary32(span: Span) -> bool:
    """Return whether each end is 0 or a normal binary32 number, so that narrowing keeps the span."""
    return all(end == 0 or F32.format.smallest_normal < abs(end) < F32.format.largest for end in span)


def _is_moderate(values: Array) -> bool:
    """Return whether the values, apart from zeros, use only the middle of their format's exponents."""
    _, exponents = np.frexp(values)
    most = _MODERATE_EXPONENTS * np.finfo(values.dtype).maxexp
    return bool(np.isfinite(values).all() and np.abs(exponents).max() <= most)


def _is_about_as_good(a: Variant, b: Variant) -> bool:
    return a.cost <= _SIMILAR_COST * b.cost and a.error <= _SIMILAR_ERROR * b.error


def _thinned_frontier(variants: Sequence[Variant], count: int) -> list[Variant]:
    """Return up to `count` variants, cheapest first, each clearly more accurate than the one before."""
    kept: list[Variant] = []
    for variant in sorted(variants, key=lambda variant: (variant.cost, variant.error)):
        if not kept or variant.error < _CLEAR_GAIN * kept[-1].error:
            kept.append(variant)
    while len(kept) > count:
        # The cheapest and the most accurate stay. Between them, drop the variant that saves the least time
        # over its more accurate neighbour.
        ratios = [dearer.cost / (cheaper.cost or 1) for cheaper, dearer in itertools.pairwise(kept[1:])]
        del kept[1 + int(np.argmin(ratios))]
    return kept
