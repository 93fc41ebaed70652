"""Proposes candidates, each of which rewrites all the cases of a kernel that lose digits."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

import numpy as np

from poseidon_lab.candidates.candidate import NO_SUCH_UNIT, Candidate
from poseidon_lab.candidates.context import Context
from poseidon_lab.candidates.guards import decisions
from poseidon_lab.candidates.guards.replacements import with_nan_tests
from poseidon_lab.candidates.guards.restart import can_restart
from poseidon_lab.candidates.inlining.cases import Case
from poseidon_lab.candidates.inlining.change import Arm, Inlining
from poseidon_lab.candidates.inlining.losses import covered_by, loses_digits, lossy_cases
from poseidon_lab.candidates.inlining.roots import Role
from poseidon_lab.candidates.inlining.searching import Found, search_cases
from poseidon_lab.ir.display import to_infix
from poseidon_lab.ir.edits import typed
from poseidon_lab.ir.expr import Expr, call, num, size, var
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import Cast, Comparison, Load, Phi, Select
from poseidon_lab.ir.naming import unique_names
from poseidon_lab.ir.types import F64, Array, Type
from poseidon_lab.progress import OutOfTime, until
from poseidon_lab.reference.metrics import Metric
from poseidon_lab.reference.sampling import Sample
from poseidon_lab.targets.cpu.program import CpuProgram
from poseidon_lab.targets.points import execute

# Each case takes a symbolic run of the kernel, and each record a copy of all its values. So a kernel with more
# instructions, or whose points take more steps in all, is left to the other kinds.
_MAX_INSTRUCTIONS = 800
_MAX_STEPS = 2**24
# A short candidate has the shortest rewrite of each case whose mean error is within this many bits of the best.
_SHORT_WITHIN_BITS = 0.75
# Among the most accurate rewrites, a difference of this many bits counts as a tie.
_TIED_BITS = 0.05


def inlined_rewrites(context: Context) -> Iterator[Candidate]:
    """Propose up to four alternatives: the most accurate and a short one, without and with a wider format."""
    cases = _cases_to_search(context)
    if not cases:
        return
    found = search_cases(list(cases), context)
    unit = ""
    known = []
    for may_widen in (False, True):
        usable = {case: _usable(found[case], case, role, may_widen=may_widen) for case, role in cases.items()}
        for choose in (_most_accurate, _short):
            chosen = {case: choose(rewrites) for case, rewrites in usable.items() if rewrites}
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


def _usable(found: Sequence[Found], case: Case, role: Role, *, may_widen: bool) -> list[Found]:
    usable = [each for each in found if may_widen or each.type is case.root.value.type]
    if role is Role.COMPARED:
        # The error bound that a comparison needs knows of neither a truncation nor a compensation.
        return [each for each in usable if not each.rewrite.approximate and not each.rewrite.compensated]
    return usable


def _length(found: Found) -> int:
    """Return the operations of a rewrite and of its guard."""
    guard = found.rewrite.guard
    return size(found.rewrite.expr) + (size(guard) if guard else 0)


def _most_accurate(found: Sequence[Found]) -> Found:
    limit = min(each.grade for each in found) + _TIED_BITS
    return min((each for each in found if each.grade <= limit), key=_length)


def _short(found: Sequence[Found]) -> Found:
    limit = min(each.bits for each in found) + _SHORT_WITHIN_BITS
    return min((each for each in found if each.bits <= limit), key=lambda each: (_length(each), each.grade))


def _candidate(unit: str, chosen: Mapping[Case, Found], context: Context) -> Candidate:
    function = context.function
    names = unique_names(function)
    arms = tuple(_arm(case, found, context) for case, found in chosen.items())
    covered = frozenset(value for case in chosen for value in covered_by(case, function))
    texts = []
    steps: list[str] = []
    for case, found in chosen.items():
        texts.append(f"{names[case.root.value]} = {to_infix(found.rewrite.expr, found.type)}")
        steps += found.rewrite.steps
    is_followed = _may_be_followed(chosen, function)
    if is_followed:
        steps.append("let comparisons read the new value where their outcome is certain")
    name = "; ".join(texts)
    if any(found.type is not case.root.value.type for case, found in chosen.items()):
        name += f"  [{F64.format.name}]"
    ranges = [to_infix(found.rewrite.guard) for found in chosen.values() if found.rewrite.guard]
    return Candidate(
        unit=unit,
        kind="inlined",
        name=name,
        change=Inlining(arms, covered, is_followed),
        location=next(filter(None, (function.definition[arm.root.value].location for arm in arms)), None),
        why_not_exportable=NO_SUCH_UNIT,
        holds_on=" and ".join(dict.fromkeys(ranges)) if context.options.rewrites.guard else "",
        derivation=tuple(dict.fromkeys(steps)),
    )


def _may_be_followed(chosen: Mapping[Case, Found], function: Function) -> bool:
    """Whether comparisons read the roots, and none reads a root whose rewrite is only an approximation."""

    def is_decided_on(cases: Sequence[Case]) -> bool:
        roots = [case.root.value for case in cases]
        return bool(decisions.decisions_on(function, decisions.affected(function, roots)))

    approximate = [case for case, found in chosen.items() if found.rewrite.approximate]
    return is_decided_on(list(chosen)) and not is_decided_on(approximate)


def _arm(case: Case, found: Found, context: Context) -> Arm:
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
