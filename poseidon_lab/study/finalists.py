"""Times a pick and its nearest rivals, and says where the timings contradict the predicted costs.

Timings never change what is picked, so that the same study gives the same pick on a busy machine.
"""

import os
import time
from collections.abc import Iterator, Sequence

from poseidon_lab.calls.origin import origin_of
from poseidon_lab.candidates.candidate import Picks
from poseidon_lab.study import calls
from poseidon_lab.study.entry import ORIGINAL_IS_SLOW
from poseidon_lab.study.state import StudyState
from poseidon_lab.targets.timing import is_no_faster, times_as_fast

# With this variable set to 0, nothing is timed unless that is asked for.
_SWITCH = "POSEIDON_LAB_TIMING"
# A rival is timed if it is predicted to cost at most this many times as much as the pick. The model is rarely further
# off than that.
_NEAR = 1.6
_MOST_RIVALS = 2
# Compiling is what takes the time, so no further rival is compiled after this many seconds.
_COMPILING_SECONDS = 0.4
# A rival that is this many times as fast is worth a warning. Less may be noise.
_CLEARLY_FASTER = 1.25


def timing_warnings(state: StudyState, picks: Picks, rivals: Sequence[Picks] = ()) -> list[str]:
    """Time the picks, unless they were timed before, and return a warning for each prediction that failed.

    `rivals` are other choices that would meet the user's targets, cheapest first.
    """
    if not picks or not _can_time(state):
        return []
    limit = _NEAR * state.evaluation.cost(picks)
    near = [rival for rival in rivals if rival and state.evaluation.cost(rival) <= limit][:_MOST_RIVALS]
    if picks not in state.runs.timed_here:
        try:
            finalists = _compiled_in_time(state, [picks, *near])
            beside_original = [picks] if _is_original_quick(state) else []
            calls.time(state, finalists, state.request.target, beside_original=beside_original, briefly=True)
        except Exception:
            # The user's function may raise anything, if what it reads has changed since it was explored. The pick
            # stands without a timing, and `choice.time()` shows the error.
            return []
    timed_rivals = [rival for rival in near if rival in state.runs.timed_here]
    return [*_no_faster(state, picks), *_beaten(state, picks, timed_rivals)]


def _can_time(state: StudyState) -> bool:
    """Whether timing is switched on, and this machine can run the study's own calls on its own target."""
    if os.environ.get(_SWITCH) == "0" or state.runs.scoring is None:
        return False
    surrogate = state.request.domain.surrogate
    if surrogate and surrogate.calls is None:
        return False
    return state.runs.programs.scoring_target == state.request.target


def _compiled_in_time(state: StudyState, choices: Sequence[Picks]) -> list[Picks]:
    """Compile the first choice, and as many more as there is time for. Return those that were compiled."""
    deadline = time.monotonic() + _COMPILING_SECONDS
    compiled = []
    for picks in choices:
        state.runs.programs.optimized(picks, state.request.target)
        compiled.append(picks)
        if time.monotonic() > deadline:
            break
    return compiled


def _is_original_quick(state: StudyState) -> bool:
    """Whether `explore` saw the user's function end, within seconds, on the calls that it would be timed on."""
    if state.request.domain.surrogate and origin_of(state.request.kernel) is None:
        return False
    return not any(remark.message in ORIGINAL_IS_SLOW for remark in state.findings.remarks)


def _no_faster(state: StudyState, picks: Picks) -> Iterator[str]:
    """Yield a warning if the picks are predicted to save time, and save none against the baseline or the original."""
    cost = state.evaluation.cost(picks)
    timing = state.runs.measured.timings[picks]
    speedups = {"the baseline": timing.speedup_over_baseline, "your function": timing.speedup_over_original}
    missed = [
        times_as_fast(speedup, other)
        for other, speedup in speedups.items()
        if speedup is not None and is_no_faster(cost, speedup)
    ]
    if missed:
        yield f"This choice has a predicted cost of {cost:.2f}, but it ran only {' and '.join(missed)}."


def _beaten(state: StudyState, picks: Picks, rivals: Sequence[Picks]) -> Iterator[str]:
    """Yield a warning if one of the rivals ran clearly faster than the picks."""

    def nanoseconds(choice: Picks) -> float:
        return state.runs.measured.timings[choice].median

    fastest = min([picks, *rivals], key=nanoseconds)
    lead = nanoseconds(picks) / nanoseconds(fastest)
    if lead >= _CLEARLY_FASTER:
        yield (
            f"{state.findings.label(fastest)} is predicted to cost more, but it ran "
            f"{times_as_fast(lead, 'this choice')}, and it meets the targets on the scoring sample. "
            'pick(by="measured") goes by timings.'
        )
