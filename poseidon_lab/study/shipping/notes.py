"""The notes on a choice, which head its printed source: its error, its ranges and its derivation."""

import math
import sys
from collections.abc import Callable

from poseidon_lab.candidates.candidate import Picks, are_unguarded_copies
from poseidon_lab.emit.notes import Notes
from poseidon_lab.inputs.distributions import Distribution
from poseidon_lab.inputs.domain import Domain
from poseidon_lab.inputs.stand_in import Kind
from poseidon_lab.ir.function import Param
from poseidon_lab.ir.instructions import Operation
from poseidon_lab.ir.types import round_to
from poseidon_lab.profiling.profile import visits_per_call
from poseidon_lab.solve.scoring import Score, score
from poseidon_lab.study import reasons
from poseidon_lab.study.evidence import doubts_about_picks
from poseidon_lab.study.state import StudyState
from poseidon_lab.targets.points import KernelStopped

_NO_BOUND = "The worst error seen is no bound."
_SOUGHT = "The worst error seen includes hard points that were sought, and is no bound."
_NOT_MEASURED = "The error was not measured there."
# The ends of a range are printed with at least this many digits, and with more until they are right to this share of
# its width.
_LEAST_DIGITS = 6
_SHARE_OF_WIDTH = 1e-3


def notes_for(state: StudyState, picks: Picks, guard: bool = True, *, is_spliced: bool = False) -> Notes:
    """Return the notes on the code that `state.versions.function(picks, guard=guard)` gives.

    With `is_spliced`, they are on the user's C statements with the changes in them, of which each has only one copy.
    """
    if picks and not guard and state.runs.scoring:
        error, evidence = _figures_without_guards(state, picks)
    else:
        error, evidence = _figures(state, picks)
    return Notes(
        error=error,
        evidence=evidence,
        ranges=_ranges(state.request.domain),
        outside=outside_text(state, picks, guard, is_spliced=is_spliced),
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
    if picks in state.runs.measured.confirmed and state.request.domain.rows is None and not stand_in:
        evidence = evidence.replace(_NO_BOUND, _SOUGHT)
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
        return f"{name} {source.kind.replace('_', '-')} in {_interval(source.lo, source.hi)}"
    lo, hi = domain.range_of(param)
    if lo == hi:
        return f"{name} = {_exactly(lo, param)}"
    if math.isinf(lo):
        return f"{name} from data"
    return f"{name} from data in {_interval(lo, hi)}"


def _interval(lo: float, hi: float) -> str:
    def spelled(end: float) -> str:
        return _shortest(end, lambda read: abs(read - end) <= _SHARE_OF_WIDTH * (hi - lo))

    return f"[{spelled(lo)}, {spelled(hi)}]"


def _exactly(value: float, param: Param) -> str:
    if not param.type.is_float:
        return str(int(value))
    return _shortest(value, lambda read: round_to(read, param.type) == round_to(value, param.type))


def _shortest(value: float, is_near: Callable[[float], bool]) -> str:
    texts = (f"{value:.{digits}g}" for digits in range(_LEAST_DIGITS, sys.float_info.dig + 2))
    return next((text for text in texts if is_near(float(text))), repr(float(value)))


def outside_text(state: StudyState, picks: Picks, guard: bool, *, is_spliced: bool = False) -> str:
    """Say what the code does with inputs outside the explored ranges."""
    text = _what_guards_do(state, picks, guard)
    lines = [] if is_spliced else _lines_with_unchanged_copies(state, picks)
    if lines:
        text += (
            f" Code of {' and '.join(f'line {line}' for line in lines)} that no explored point ran stays as written, "
            "such as the last passes of a loop that clang unrolled. To change all passes, load the file with "
            "-fno-unroll-loops."
        )
    return text


def _lines_with_unchanged_copies(state: StudyState, picks: Picks) -> list[int]:
    """Return the lines of a C file on which an operation is changed, and another of its kind was never run."""
    kernel = state.request.kernel
    if not kernel.imported:
        return []
    function = kernel.canonical
    changed = {value for pick in picks for value in pick.change.region.values}
    operations = [instr for instr in function.instructions() if isinstance(instr, Operation)]
    kinds = {(instr.op, instr.location) for instr in operations if instr.value in changed}
    lines = set()
    for instr in operations:
        is_copy = instr.value not in changed and (instr.op, instr.location) in kinds
        if (
            is_copy
            and instr.location
            and not visits_per_call(state.findings.profile, function.home[instr.value])
        ):
            lines.add(instr.location.line)
    return sorted(lines)


def _what_guards_do(state: StudyState, picks: Picks, guard: bool) -> str:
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
