"""The notes on a choice, which head its printed source: its error, its ranges and its derivation."""

import math

from poseidon_lab.candidates.candidate import Picks, are_unguarded_copies
from poseidon_lab.emit.notes import Notes
from poseidon_lab.inputs.distributions import Distribution
from poseidon_lab.inputs.domain import Domain
from poseidon_lab.inputs.stand_in import Kind
from poseidon_lab.ir.function import Param
from poseidon_lab.solve.scoring import Score, score
from poseidon_lab.study import reasons
from poseidon_lab.study.evidence import doubts_about_picks
from poseidon_lab.study.state import StudyState
from poseidon_lab.targets.points import KernelStopped

_NO_BOUND = "The worst error seen is no bound."
_NOT_MEASURED = "The error was not measured there."


def notes_for(state: StudyState, picks: Picks, guard: bool = True) -> Notes:
    """Return the notes on the code that `state.versions.function(picks, guard=guard)` gives."""
    if picks and not guard and state.runs.scoring:
        error, evidence = _figures_without_guards(state, picks)
    else:
        error, evidence = _figures(state, picks)
    return Notes(
        error=error,
        evidence=evidence,
        ranges=_ranges(state.request.domain),
        outside=outside_text(state, picks, guard),
        derivation=reasons.why(state, picks),
    )


def error_text(measured: Score) -> str:
    """Return a score in the words of `Notes.error`."""
    return (
        f"mean relative error {measured.relative:.2g}, {measured.bits:.2f} bits, "
        f"worst seen {measured.max_ulp:.3g} ULPs"
    )


def evidence_text(state: StudyState, points: int, *, at_full_size: bool = False) -> str:
    """Return `Notes.evidence` for figures from so many of the study's points, or from its real calls."""
    stand_in = state.request.domain.stand_in
    counted = "1 point" if points == 1 else f"{points:,} points"
    if at_full_size:
        counted = "the explored calls"
    elif stand_in and stand_in.kind is Kind.SURROGATE:
        counted += ", which are small windows of the explored calls"
    elif stand_in:
        counted += ", which are the explored call and slightly changed copies of it"
    elif state.runs.needed_scoring().reused:
        counted += " that the search also used"
    else:
        counted += " that the search never saw"
    if state.runs.programs.scoring_target != state.request.target:
        counted += ", with a CPU standing in for the GPU"
    return f"Compared with exact values on {counted}. {_NO_BOUND}"


def _figures(state: StudyState, picks: Picks) -> tuple[str, str]:
    """Return the error and the evidence that the study has for the choice."""
    if state.runs.scoring is None:
        error = f"predicted error {state.evaluation.predicted_error(picks):.2g}, not measured"
        return error, "The study has a profile, but no points to run."
    figures = state.runs.figures(picks)
    stand_in = state.request.domain.stand_in
    at_full_size = bool(figures.worst_at_full_size and stand_in and not stand_in.reduced_to)
    evidence = evidence_text(state, figures.points, at_full_size=at_full_size)
    return error_text(state.runs.best_score(picks)), " ".join([evidence, *doubts_about_picks(state, picks)])


def _figures_without_guards(state: StudyState, picks: Picks) -> tuple[str, str]:
    """Score the choice without its guards, since the study's figures are those of other code."""
    scoring = state.runs.needed_scoring()
    try:
        figures, _ = score(
            state.runs.programs.for_scoring(picks, guard=False), scoring.sample, scoring.metric
        )
    except KernelStopped:
        return "error not measured", "Without its guards, the code stops at one of the study's points."
    evidence = evidence_text(state, figures.points)
    if figures.failure:
        evidence += f" It is NaN or infinite at {figures.failure}, where the exact value is finite."
    return error_text(figures.score), evidence


def _ranges(domain: Domain) -> str:
    if domain.kernel.body.params and not domain.sources:
        return "those of the profile"
    inputs = [param for param in domain.kernel.body.params if param.name not in domain.output_shapes]
    parts = [_range(domain, param) for param in inputs]
    if domain.where is not None:
        parts.append("only points that meet the study's where=")
    if domain.kernel.precondition and domain.kernel.precondition.test:
        parts.append("only points that meet the kernel's :pre")
    return "; ".join(parts)


def _range(domain: Domain, param: Param) -> str:
    """Describe where one argument's values came from, as in "x uniform in [0, 1]"."""
    source = domain.sources[param.name]
    name = param.name
    if shape := domain.real_shape(name):
        name += f"[{', '.join(map(str, shape))}]"
    if isinstance(source, Distribution):
        return f"{name} {source.kind.replace('_', '-')} in [{source.lo:g}, {source.hi:g}]"
    lo, hi = domain.range_of(param)
    if lo == hi:
        return f"{name} = {lo:g}"
    if math.isinf(lo):
        return f"{name} from data"
    return f"{name} from data in [{lo:g}, {hi:g}]"


def outside_text(state: StudyState, picks: Picks, guard: bool) -> str:
    """Say what the code does with inputs outside the explored ranges."""
    if not picks:
        return _NOT_MEASURED
    if not guard:
        return (
            "The guards are missing (guard=False), so nothing falls back on the original. "
            "A result may be wrong, NaN or infinite where the original's is not."
        )
    condition = reasons.valid_on(state, picks)
    if state.versions.guarding is None or are_unguarded_copies(picks):
        tests = [pick.holds_on for pick in picks if pick.holds_on]
        condition = " and ".join(dict.fromkeys(tests)) or reasons.EVERYWHERE
        caveat = "No guard tests the result, so it may be NaN or infinite where the original's is not."
    else:
        caveat = "Guards keep a result finite wherever the original's and the exact value are."
    if condition == reasons.EVERYWHERE:
        return f"{_NOT_MEASURED} {caveat}"
    return (
        f"{_NOT_MEASURED} The changes are used where {condition}, and elsewhere the original code. {caveat}"
    )
