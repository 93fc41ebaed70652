"""Searches the cases that lose digits, and proposes candidates that rewrite all of them at once."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from poseidon_lab.candidates.algebra.peephole import simplified
from poseidon_lab.candidates.algebra.population import Population
from poseidon_lab.candidates.algebra.problem import Outcome, Problem, Rewrite, Step
from poseidon_lab.candidates.algebra.schedule import search_all
from poseidon_lab.candidates.algebra.screening import Screener
from poseidon_lab.candidates.candidate import NO_SUCH_UNIT, Candidate
from poseidon_lab.candidates.context import Context, Setting
from poseidon_lab.candidates.guards import decisions
from poseidon_lab.candidates.guards.replacements import with_nan_tests
from poseidon_lab.candidates.guards.restart import can_restart
from poseidon_lab.candidates.inlining.cases import Case
from poseidon_lab.candidates.inlining.change import Arm, Inlining
from poseidon_lab.candidates.inlining.forms import simpler_forms
from poseidon_lab.candidates.inlining.losses import covered_by, loses_digits, lossy_cases
from poseidon_lab.candidates.inlining.roots import Role
from poseidon_lab.candidates.inlining.terms import Element, all_of
from poseidon_lab.candidates.problems import known_range
from poseidon_lab.ir.display import to_infix
from poseidon_lab.ir.edits import typed
from poseidon_lab.ir.expr import Expr, call, num, size, var, variables
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import Cast, Comparison, Load, Phi, Select
from poseidon_lab.ir.naming import unique_names
from poseidon_lab.ir.types import F64, Array, Type, convert
from poseidon_lab.progress import OutOfTime, until
from poseidon_lab.reference import metrics
from poseidon_lab.reference.metrics import Metric
from poseidon_lab.reference.sampling import Sample
from poseidon_lab.targets.arrays import evaluate
from poseidon_lab.targets.cpu.program import CpuProgram
from poseidon_lab.targets.points import execute

# Each case takes a symbolic run of the kernel, and each record a copy of all its values. So a kernel with more
# instructions, or whose points take more steps in all, is left to the other kinds.
_MAX_INSTRUCTIONS = 800
_MAX_STEPS = 2**24
# In the choice of a form to start from, so many operations count as one bit of error.
_OPERATIONS_PER_BIT = 16
# The worst record adds its bits of error, divided by this, to the mean.
_WORST_CASE_DIVISOR = 16
# A case keeps the code as written unless a rewrite gains this many bits.
_LEAST_GAIN = 0.25
# There is a candidate for each of these. In it, each case has its shortest rewrite within so many bits of its best.
_TOLERANCES = (0.05, 0.75)


@dataclass(frozen=True)
class _Found:
    """A rewrite of a case, which computes in the format `type`, with its `_grade`."""

    rewrite: Rewrite
    type: Type
    bits: float


def inlined_rewrites(context: Context) -> Iterator[Candidate]:
    """Propose up to four alternatives: the most accurate and a short one, without and with a wider format."""
    cases = _cases_to_search(context)
    if not cases:
        return
    found = _search(cases, context)
    unit = ""
    known = []
    for may_widen in (False, True):
        for tolerance in _TOLERANCES:
            chosen = {
                case: best for case in cases if (best := _choose(case, found[case], may_widen, tolerance))
            }
            if chosen and chosen not in known:
                known.append(chosen)
                unit = unit or next(context.unit_names)
                yield _candidate(unit, chosen, context)


def _cases_to_search(context: Context) -> dict[Case, Role]:
    """Return no cases at once, unless the kernel is small, has a border and loses digits."""
    options = context.options
    function = context.function
    evidence = context.setting.evidence
    if options.follows_upstream or not options.rewrites.enable_rewrites or evidence is None:
        return {}
    instrs = list(function.instructions())
    has_border = any(isinstance(instr, Phi | Select | Cast | Load | Comparison) for instr in instrs)
    if len(instrs) > _MAX_INSTRUCTIONS or not (has_border or function.formulas):
        return {}
    affordable = min(evidence.sample.points.count, _MAX_STEPS // max(evidence.sample.steps, 1))
    sample = evidence.sample.take(np.arange(affordable))
    with suppress(OutOfTime), until(context.deadline):
        if affordable and loses_digits(_bits_as_written(function, sample, evidence.metric)):
            return lossy_cases(function, sample.points)
    return {}


def _bits_as_written(function: Function, sample: Sample, metric: Metric) -> Array:
    """Return the error of the kernel's results at each point."""
    outputs = execute(CpuProgram(function, optimize=False), sample.points)
    return metric.per_point(metric.errors(outputs, sample.exact.values)["bits"], sample.exact.values)


def _search(cases: Mapping[Case, Role], context: Context) -> dict[Case, list[_Found]]:
    """Search each case from its best form, and return its rewrites with their errors."""
    run = context.options.run
    starts = {case: _starting_form(case) for case in cases}
    problems = {case: _problem(case, starts[case].expr, context.setting) for case in cases}
    outcomes = search_all(
        [[problem] for problem in problems.values()], run.seed, context.deadline, run.progress
    )
    if any(outcome.was_interrupted for listed in outcomes.values() for outcome in listed):
        context.interrupt()
    found = {}
    for case, problem in problems.items():
        with_start = [*outcomes[problem], _as_it_starts(problem, run.seed)]
        found[case] = list(_measured(case, cases[case], starts[case], with_start))
    return found


def _as_it_starts(problem: Problem, seed: int) -> Outcome:
    """Return the problem's own expression, screened and guarded. Being new and short, it may be the best cure."""
    population = Population(problem, problem.type)
    screener = Screener(population, problem.expr, np.random.default_rng(seed))
    if problem.excludes(problem.expr) or screener.new_failure(problem.expr, problem.type):
        return Outcome({}, stopped="")
    start = population.score(Rewrite(problem.expr))
    guarded = screener.guarded(start.rewrite, problem.type, float(start.bits.max()))
    return Outcome({problem.type: (guarded,)}, stopped="")


def _bits(expr: Expr, type_: Type, case: Case) -> float:
    values = convert(evaluate(expr, case.columns, type_), case.root.value.type)
    return _grade(metrics.bits(values, case.exact))


def _grade(bits: Array) -> float:
    """Return the mean of the errors, with a surcharge for the worst."""
    return float(bits.mean() + bits.max() / _WORST_CASE_DIVISOR)


def _starting_form(case: Case) -> Step:
    """Return the case's expression, or a simpler form of it if one is more accurate or much shorter."""
    expr = simplified(case.term.real)
    forms = [Step(expr, ""), *(form for form in simpler_forms(expr) if variables(form.expr))]
    type_ = case.root.value.type
    return min(forms, key=lambda form: _bits(form.expr, type_, case) + size(form.expr) / _OPERATIONS_PER_BIT)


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


def _measured(case: Case, role: Role, start: Step, outcomes: Sequence[Outcome]) -> Iterator[_Found]:
    """Yield the rewrites that the case can use, in its own format or a wider one, with their whole derivations."""
    first_steps = ["follow the value through the kernel's branches, loops and casts, to one expression"]
    if start.how:
        first_steps.append(start.how)
    own_format = case.root.value.type.format
    for outcome in outcomes:
        for type_, rewrites in outcome.rewrites.items():
            for rewrite in rewrites if type_.format.bits >= own_format.bits else ():
                # The error bound that a comparison needs knows of neither a truncation nor a compensation.
                if role is Role.COMPARED and (rewrite.approximate or rewrite.compensated):
                    continue
                derived = replace(rewrite, steps=(*first_steps, *rewrite.steps))
                yield _Found(derived, type_, _bits(rewrite.expr, type_, case))


def _choose(case: Case, found: Sequence[_Found], may_widen: bool, tolerance: float) -> _Found | None:
    """Return the shortest rewrite that is nearly the best, or None if none is clearly better than what is written."""
    limit = _grade(case.bits()) - _LEAST_GAIN
    usable = [
        each for each in found if each.bits < limit and (may_widen or each.type is case.root.value.type)
    ]
    if not usable:
        return None
    best = min(each.bits for each in usable)
    nearly_best = [each for each in usable if each.bits <= best + tolerance]
    return min(nearly_best, key=lambda each: (size(each.rewrite.expr), each.bits))


def _candidate(unit: str, chosen: Mapping[Case, _Found], context: Context) -> Candidate:
    function = context.function
    names = unique_names(function)
    arms = tuple(_arm(case, found, context) for case, found in chosen.items())
    covered = frozenset(value for case in chosen for value in covered_by(case, function))
    texts = []
    steps = []
    for case, found in chosen.items():
        texts.append(f"{names[case.root.value]} = {to_infix(found.rewrite.expr, found.type)}")
        steps += [f"{names[case.root.value]}: {step}" for step in found.rewrite.steps]
    name = "; ".join(texts)
    if any(found.type is not case.root.value.type for case, found in chosen.items()):
        name += f"  [{F64.format.name}]"
    ranges = [to_infix(found.rewrite.guard) for found in chosen.values() if found.rewrite.guard]
    return Candidate(
        unit=unit,
        kind="inlined",
        name=name,
        change=Inlining(arms, covered, _may_be_followed(chosen, function)),
        location=next(filter(None, (function.definition[arm.root.value].location for arm in arms)), None),
        why_not_exportable=NO_SUCH_UNIT,
        holds_on="; ".join(dict.fromkeys(ranges)) if context.options.rewrites.guard else "",
        derivation=tuple(steps),
    )


def _may_be_followed(chosen: Mapping[Case, _Found], function: Function) -> bool:
    """Whether comparisons read the roots, and none reads a root whose rewrite is only an approximation."""

    def is_decided_on(cases: Sequence[Case]) -> bool:
        roots = [case.root.value for case in cases]
        return bool(decisions.decisions_on(function, decisions.affected(function, roots)))

    approximate = [case for case, found in chosen.items() if found.rewrite.approximate]
    return is_decided_on(list(chosen)) and not is_decided_on(approximate)


def _arm(case: Case, found: _Found, context: Context) -> Arm:
    type_ = case.root.value.type
    inputs = {
        name: next(each for each in Type if each.dtype == column.dtype)
        for name, column in case.columns.items()
    }
    expr = typed(found.rewrite.expr, found.type, inputs, type_)
    guard = None
    if context.options.rewrites.guard:
        widest = F64 if F64 in inputs.values() else type_
        guard = typed(found.rewrite.guard, widest, inputs, widest) if found.rewrite.guard else None
        guard = with_nan_tests(guard, expr, [var(name, input_type) for name, input_type in inputs.items()])
        if not can_restart(context.function):
            is_finite = Expr("lt", (Expr("fabs", (expr,), type_=type_), num(np.inf, type_)), type_=type_)
            guard = call("and", guard, is_finite) if guard else is_finite
    return case.arm(expr, guard)
