"""The steps behind the methods that change a study. The caller runs each in a transaction, or under the lock."""

from dataclasses import replace
from typing import Any, NamedTuple

from poseidon_lab.candidates.candidate import Candidate, Picks
from poseidon_lab.candidates.typed import KnownRewrites, typed_candidate
from poseidon_lab.errors import LabError
from poseidon_lab.solve.picking import Picker, Targets, timed_costs
from poseidon_lab.study.state import StudyState
from poseidon_lab.upstream.ordinals import with_rewrite


class BestPicks(NamedTuple):
    picks: Picks
    # This warning is empty unless they are useless, or meet the targets only on the sample.
    shortfall: str
    # These would be picked next, if the model were wrong about their costs.
    rivals: list[Picks]


def best_picks(state: StudyState, targets: Targets, *, exportable: bool, by: str) -> BestPicks:
    """Find and confirm the picks that `Study.pick` is asked for."""
    if targets.max_ulp is not None:
        state.runs.needed_scoring()
    if by not in ("predicted", "measured"):
        raise LabError(f"by= must be 'predicted' or 'measured', not {by!r}.")
    ranking = state.ranking
    choices = ranking.cheapest_first()
    if exportable:
        choices = state.numbering.exportable(choices)
    if by == "measured":
        costs = timed_costs(ranking, choices)
    else:
        costs = {picks: state.evaluation.cost(picks) for picks in choices}
    noun = "exportable choice" if exportable else "choice"
    picker = Picker(ranking, costs, targets)
    picks, shortfall = picker.pick(noun)
    if state.evaluation.by_runs:
        ranking.confirm(picks)
    return BestPicks(picks, shortfall, picker.rivals_of(picks) if by == "predicted" else [])


def offer_rewrite(state: StudyState, rewrite: Any, unit: str | None) -> tuple[Candidate, str]:
    """Make the user's rewrite a candidate, and return it with a warning, which may be empty.

    A rewrite that equals a candidate is that candidate, and gets its row back if it had been removed.
    """
    findings = state.findings
    roundings = state.versions.guarding.roundings if state.versions.guarding else ()
    known = KnownRewrites(findings.site_units, findings.candidates)
    candidate, warning = typed_candidate(known, rewrite, unit, roundings)
    if candidate in findings.row_of:
        state.findings = findings.with_restored_row(findings.row_of[candidate])
        return candidate, warning
    # What is appended is a copy of the candidate that has its item for Poseidon.
    state.findings = with_rewrite(findings, candidate)
    return state.findings.candidates[-1], warning


def consider(state: StudyState, picks: Picks) -> None:
    """Let the picks compete for the frontier. If they are new, combinations with them may be worth scoring too."""
    findings = state.findings
    if picks not in findings.considered:
        state.findings = replace(findings, considered=(*findings.considered, picks))
        state.solve()


def remove_rewrite(state: StudyState, row: int) -> None:
    """Take a rewrite that the user added out of the candidates, the frontier and the user's picks."""
    candidate = state.findings.candidates[row]
    if not candidate.is_typed:
        raise LabError(f"Row {row} is one of the lab's own. Only a rewrite that you added can be removed.")
    state.findings = state.findings.without_row(row)
    state.picked = tuple(picks for picks in state.picked if candidate not in picks)
    # Combinations that it had beaten may now be worth scoring.
    state.solve()
