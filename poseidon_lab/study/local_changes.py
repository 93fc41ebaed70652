"""What a choice changes in the user's statements, for the patches of any language."""

from poseidon_lab.candidates.candidate import Picks
from poseidon_lab.ir.emulation import emulated
from poseidon_lab.patches.changes import Changes, NotLocal
from poseidon_lab.study.state import StudyState


def local_changes(state: StudyState, picks: Picks) -> Changes:
    """Compare the choice with the canonical body. Raise NotLocal if it is more than new expressions for some values.

    A variable has one value, so a comparison or a rounding reads the new value too. That is allowed only if the choice
    is more accurate than the code as written.
    """
    versions = state.versions
    if (
        versions.guarding
        and versions.guarding.decisions_reached(picks)
        and not is_more_accurate(state, picks)
    ):
        raise NotLocal("a comparison or a rounding must still read the value as written")
    return Changes(versions.local(()), emulated(versions.local(picks)))


def is_more_accurate(state: StudyState, picks: Picks) -> bool:
    runs = state.runs
    return bool(runs.scoring) and runs.best_score(picks).bits < runs.best_score(()).bits
