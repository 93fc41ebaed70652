"""Hands cases to the rewrite search, each in its best form, and grades the rewrites that come back."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from poseidon_lab.candidates.algebra.peephole import simplified
from poseidon_lab.candidates.algebra.population import Population
from poseidon_lab.candidates.algebra.probes import ProbeSampler, with_exact_values
from poseidon_lab.candidates.algebra.problem import Outcome, Problem, Rewrite, Step, join
from poseidon_lab.candidates.algebra.schedule import search_all
from poseidon_lab.candidates.algebra.screening import Screener
from poseidon_lab.candidates.context import Context, Setting
from poseidon_lab.candidates.inlining.cases import Case
from poseidon_lab.candidates.inlining.forms import simpler_forms
from poseidon_lab.candidates.inlining.terms import Element, all_of
from poseidon_lab.candidates.problems import known_range
from poseidon_lab.ir.expr import Expr, size, variables
from poseidon_lab.ir.types import Type, convert
from poseidon_lab.reference import metrics
from poseidon_lab.targets.arrays import evaluate

# In the choice of a form to start from, so many operations count as one bit of error.
_OPERATIONS_PER_BIT = 16
# The worst point adds its bits of error, divided by this, to the mean.
_WORST_CASE_DIVISOR = 16
# A case keeps the code as written unless a rewrite gains this many bits.
_LEAST_GAIN = 0.25
# The worst point is also sought among probes, whose exact values may take this many operations in all.
_PROBING_WORK = 32_000
_MAX_PROBES = 2048


@dataclass(frozen=True)
class Found:
    """A rewrite of a case that is more accurate than the code as written. It computes in the format `type`."""

    rewrite: Rewrite
    type: Type
    # These are the mean bits of error, and the same with a surcharge for the worst point.
    bits: float
    grade: float


def search_cases(cases: Sequence[Case], context: Context) -> dict[Case, list[Found]]:
    """Return each case's rewrites in its own format and in wider ones, with their whole derivations."""
    run = context.options.run
    searches = {case: _CaseSearch(case, context.setting, run.seed) for case in cases}
    groups = [[search.problem] for search in searches.values()]
    outcomes = search_all(groups, run.seed, context.deadline, run.progress)
    if any(outcome.was_interrupted for listed in outcomes.values() for outcome in listed):
        context.interrupt()
    return {case: list(search.found(outcomes[search.problem])) for case, search in searches.items()}


class _CaseSearch:
    """The problem of one case, and the points on which its forms and rewrites are compared."""

    def __init__(self, case: Case, setting: Setting, seed: int) -> None:
        self._case = case
        self._rng = np.random.default_rng(seed)
        expr = simplified(case.term.real)
        forms = [Step(expr, ""), *(form for form in simpler_forms(expr) if variables(form.expr))]
        # All forms have the same exact values, and the shortest is the quickest to get them from.
        problem = _problem(case, min((form.expr for form in forms), key=size), setting)
        count = min(_MAX_PROBES, _PROBING_WORK // max(1, size(problem.expr)))
        probes = with_exact_values(problem, ProbeSampler(problem, self._rng).recombined(count))
        self._columns = join(case.columns, probes.columns)
        self._exact = np.concatenate([case.exact, probes.exact])
        self._start = min(forms, key=self._merit)
        self.problem = replace(problem, expr=self._start.expr)

    def _merit(self, form: Step) -> float:
        _, grade = self._errors(form.expr, self._case.root.value.type)
        return grade + size(form.expr) / _OPERATIONS_PER_BIT

    def _errors(self, expr: Expr, type_: Type) -> tuple[float, float]:
        """Return the mean error in the case's records, and that with a surcharge for the worst of all points."""
        values = convert(evaluate(expr, self._columns, type_), self._case.root.value.type)
        bits = metrics.bits(values, self._exact)
        mean = float(bits[: len(self._case.exact)].mean())
        return mean, mean + float(bits.max()) / _WORST_CASE_DIVISOR

    def found(self, outcomes: Sequence[Outcome]) -> Iterator[Found]:
        """Yield the rewrites of the outcomes, and the starting form, except those that gain nothing."""
        own = self.problem.type
        rewrites = [(rewrite, own) for rewrite in self._as_it_starts()]
        for outcome in outcomes:
            for type_, listed in outcome.rewrites.items():
                if type_.format.bits >= own.format.bits:
                    rewrites += [(rewrite, type_) for rewrite in listed]
        first_steps = ["follow the value through the kernel's branches, loops and casts"]
        if self._start.how:
            first_steps.append(self._start.how)
        _, as_written = self._errors(self.problem.written, own)
        for rewrite, type_ in rewrites:
            bits, grade = self._errors(rewrite.expr, type_)
            if grade < as_written - _LEAST_GAIN:
                yield Found(replace(rewrite, steps=(*first_steps, *rewrite.steps)), type_, bits, grade)

    def _as_it_starts(self) -> Iterator[Rewrite]:
        """Yield the starting form with its guard, if it passes screening. It is new, and may be the shortest cure."""
        problem = self.problem
        population = Population(problem, problem.type)
        screener = Screener(population, problem.expr, self._rng)
        if not problem.excludes(problem.expr) and not screener.new_failure(problem.expr, problem.type):
            start = population.score(Rewrite(problem.expr))
            yield screener.guarded(start.rewrite, problem.type, float(start.bits.max()))


def _problem(case: Case, expr: Expr, setting: Setting) -> Problem:
    box = {name: _range(case, name, setting) for name in case.columns}
    conditions = [test for test in case.conditions if set(variables(test)) <= box.keys()]
    return Problem(
        expr=expr,
        written=case.term.written,
        type=case.root.value.type,
        columns=case.columns,
        exact=case.exact,
        box=box,
        costs=setting.costs.for_search(),
        path=all_of(conditions),
        exclude=setting.exclude,
    )


def _range(case: Case, name: str, setting: Setting) -> tuple[float, float]:
    """Return the declared range of an input, or else the widest that the profile or the records saw."""
    source = case.variables.inputs[name]
    column = case.columns[name]
    value = source.array if isinstance(source, Element) else source
    lo, hi = known_range(value, column.dtype, setting)
    return min(lo, float(column.min())), max(hi, float(column.max()))
