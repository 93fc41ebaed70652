"""Writes a choice into its C, C++ or CUDA file. Each way of doing so is tried until one gives a text that is right."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from poseidon_lab.candidates.candidate import Picks
from poseidon_lab.candidates.change import Stage
from poseidon_lab.candidates.compensation import Compensation
from poseidon_lab.candidates.full_range import FullRange, uses_routines
from poseidon_lab.candidates.vector_reductions import VectorReduction
from poseidon_lab.emit.notes import Notes, comment_lines
from poseidon_lab.errors import LabError, warn
from poseidon_lab.ir.accumulators import accumulators, compensate
from poseidon_lab.ir.emulation import emulated
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.primitives import EXPONENT_OPS, spelled_out
from poseidon_lab.patches.c.draft import Draft, has_fast_math
from poseidon_lab.patches.c.new_body import new_body
from poseidon_lab.patches.c.overlap import pairs_that_may_overlap
from poseidon_lab.patches.c.slots import variables_of
from poseidon_lab.patches.c.source import Source, read_source
from poseidon_lab.patches.c.splicing import spliced
from poseidon_lab.patches.c.tables import changeable_tables
from poseidon_lab.patches.c.tokens import ENCODING, CannotPatch
from poseidon_lab.patches.diff import ChangedFile
from poseidon_lab.study.shipping.background import background_for
from poseidon_lab.study.shipping.c_trials import Trial, Trials
from poseidon_lab.study.shipping.local_changes import is_more_accurate
from poseidon_lab.study.shipping.notes import error_text, evidence_text, notes_for
from poseidon_lab.study.state import StudyState

# gcc computes so unless it is told of a processor that has fma.
UNFUSED = ("-ffp-contract=off",)
# This many frames lie between a warning here and the user's call of `choice.patch`.
_STACK_LEVEL = 6


@dataclass(frozen=True, eq=False)
class Patched:
    """A draft that has passed its trials: with the study's flags, and where no product is fused."""

    draft: Draft
    trials: tuple[Trial, ...]
    # Whether some of the choice's changes may be missing, since the text is as accurate without them.
    is_partial: bool
    # This says why a draft that is not spliced could not be.
    why_not_spliced: str


class _Way(NamedTuple):
    function: Function
    write: Callable[[Function], Draft]
    is_splice: bool = True
    is_partial: bool = False


def changed_files(state: StudyState, picks: Picks) -> list[ChangedFile]:
    """Return the kernel's file, or the header that defines it, with the picks written into it."""
    try:
        result = patched(state, picks)
    except CannotPatch as reason:
        raise LabError(
            f"This choice cannot be written into {state.request.kernel.name}, since {reason}. "
            'Try another choice, or take choice.source("c") or choice.package().'
        ) from None
    draft = result.draft
    _warn_of_flags(draft)
    source = draft.source
    comment = comment_for(state, picks, result, draft.comment_width)
    return [ChangedFile(source.file, source.text.text.encode(ENCODING), draft.data(comment))]


def patched(state: StudyState, picks: Picks) -> Patched:
    """Return the first draft that is as good as the choice, or raise CannotPatch."""
    require_same_signature(picks)
    source = read_source(state.request.kernel)
    trials = Trials(state, picks)
    reasons: dict[bool, str] = {}
    tried = set()
    for way in _ways(state, picks, source):
        try:
            draft = way.write(printable(way.function))
            if draft.data() in tried:
                continue
            tried.add(draft.data())
            outcomes = (trials.run(draft, like=way.function), trials.run(draft, UNFUSED))
        except CannotPatch as reason:
            if not way.is_partial:
                reasons[way.is_splice] = str(reason)
            continue
        return Patched(
            draft, outcomes, way.is_partial, reasons.get(True, "it needs a test of the whole call")
        )
    if len(set(reasons.values())) > 1:
        raise CannotPatch(f"{reasons[False]}. Nor can single statements be replaced, since {reasons[True]}")
    raise CannotPatch(reasons[False])


def require_same_signature(picks: Picks) -> None:
    stages = {pick.change.stage for pick in picks}
    if Stage.SIGNATURE in stages:
        raise CannotPatch("it stores an argument in another format, which the callers would have to know")
    if Stage.CALLS in stages:
        raise CannotPatch("it hands a matrix product to a routine of the lab")


def printable(function: Function) -> Function:
    return spelled_out(emulated(function), EXPONENT_OPS)


def _ways(state: StudyState, picks: Picks, source: Source) -> Iterator[_Way]:
    """Yield the ways of writing the choice, from the smallest diff up."""
    versions = state.versions
    local = versions.without_restart(picks)
    background = background_for(state, picks)
    fixes_globals = may_fix_globals(source, picks)
    if local and not fixes_globals:
        functions = [local]
        gains_digits = is_more_accurate(state, picks)
        # A variable has one value, so the user's comparisons may have to read the new one.
        if gains_digits and versions.guarding and versions.guarding.decisions_reached(picks):
            functions.append(versions.local(picks))
        # A trial shows what the loss of a change does to the error, but not what it does to the speed.
        may_be_partial = gains_digits and state.evaluation.cost(picks) >= 1
        for function, spells_fma in itertools.product(functions, (False, True)):
            yield _Way(function, partial(spliced, source, background=background, spells_fma=spells_fma))
        if compensated := _compensated_anew(picks, source):
            yield _Way(
                local, lambda _: spliced(source.with_plain_loops, compensated, background, spells_fma=False)
            )
        for function, spells_fma in itertools.product(functions if may_be_partial else [], (False, True)):
            yield _Way(
                function,
                partial(spliced, source, background=background, spells_fma=spells_fma, in_part=True),
                is_partial=True,
            )
    as_body = partial(new_body, source, background=background, fixes_globals=fixes_globals)
    # A call that runs again would find its input overwritten if that is also its output.
    if local and pairs_that_may_overlap(source):
        yield _Way(local, as_body, is_splice=False)
    yield _Way(versions.function(picks), as_body, is_splice=False)


def may_fix_globals(source: Source, picks: Picks) -> bool:
    """Whether a pick may have computed with the first value of a global that another file can change."""
    only_on_arithmetic = Compensation | FullRange | VectorReduction
    changes = [pick.change for pick in picks]
    return bool(changeable_tables(source)) and not all(
        each.edit or isinstance(each, only_on_arithmetic) for each in changes
    )


def _compensated_anew(picks: Picks, source: Source) -> Function | None:
    """Compensate the picks' sums in the loops as they are written, where the study saw them unrolled."""
    changes = [pick.change for pick in picks if isinstance(pick.change, Compensation)]
    if len(changes) < len(picks) or source.imported.launch:
        return None
    sums = {variable for change in changes for variable in variables_of(source.written, change.phi)[:1]}
    plain = source.with_plain_loops.written
    variables = {value: held[0] for value in plain.home if (held := variables_of(plain, value))}
    function = replace(plain, names={value.id: name for value, (name, _) in variables.items()})
    for phi in accumulators(plain):
        if variables.get(phi) in sums:
            function = compensate(function, phi)
    return function


def comment_for(state: StudyState, picks: Picks, result: Patched, width: int) -> list[str]:
    """Return the lines of the comment. Its figures are the choice's only if the text gave the choice's bits."""
    lines = _notes(state, picks, result).lines(width)
    advice = _build_advice(result.draft)
    if uses_routines(picks) or any(isinstance(pick.change, VectorReduction) for pick in picks):
        advice.append(
            "The choice was timed as vector code, so this is as fast only if the compiler vectorizes it."
        )
    return lines + comment_lines(f"Build: {' '.join(advice)}", width, "  ")


def _notes(state: StudyState, picks: Picks, result: Patched) -> Notes:
    notes = notes_for(state, picks, is_spliced=result.draft.is_spliced)
    if result.is_partial:
        notes = replace(notes, derivation=f"{notes.derivation} Changes that fit no statement are left out.")
    if all(trial.has_same_bits for trial in result.trials):
        return notes
    worst = max((trial.figures for trial in result.trials), key=lambda figures: figures.score.bits)
    most_ulps = max(trial.figures.score.max_ulp for trial in result.trials)
    evidence = evidence_text(state, worst.points) + " They are the figures of this very text"
    if len({trial.figures.score for trial in result.trials}) > 1:
        evidence += ", and the worse of those with products fused into sums and without"
    return replace(notes, error=error_text(replace(worst.score, max_ulp=most_ulps)), evidence=f"{evidence}.")


def _build_advice(draft: Draft) -> list[str]:
    source = draft.source
    if source.language == "cuda":
        sentences = ["It needs IEEE arithmetic, so do not use --use_fast_math."]
        if draft.is_delicate and not draft.has_exact_products:
            sentences.append("Use --fmad=false.")
    elif draft.is_protected:
        sentences = [
            "Pragmas keep its arithmetic as written. With clang, do not use -ffp-contract=fast, which "
            "-ffast-math implies unless -ffp-contract=on follows it."
        ]
    elif draft.is_delicate:
        sentences = ["It recovers rounding errors, so use -ffp-contract=off and do not use -ffast-math."]
    else:
        sentences = ["It needs IEEE arithmetic, so do not use -ffast-math."]
    if macros := [flag for flag in source.imported.flags if flag.startswith("-D")]:
        sentences.append(f"The new code has the values that macros had with {' '.join(macros)}.")
    return sentences


def _warn_of_flags(draft: Draft) -> None:
    """Warn if the build needs a flag that no pragma stands in for, or has one that is known to do harm."""
    is_exposed = draft.is_delicate and not draft.is_protected and not draft.has_exact_products
    if is_exposed or has_fast_math(draft.source.imported.flags):
        warn(f"Mind the flags for {draft.source.file.name}. {' '.join(_build_advice(draft))}", _STACK_LEVEL)
