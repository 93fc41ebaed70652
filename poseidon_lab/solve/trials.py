"""Tries the sets of picks that the model shortlists, so that they can be ranked."""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeAlias

from poseidon_lab.candidates.candidate import INCOMPLETE, Picks, Remark
from poseidon_lab.solve.evaluation import Evaluation, Judgement
from poseidon_lab.solve.findings import Findings
from poseidon_lab.targets.points import KernelStopped
from poseidon_lab.workers.count import using_workers, worker_count
from poseidon_lab.workers.tasks import Bar, Task, run_tasks

# Scoring that ends sooner than this shows no progress bar.
_SECONDS_BEFORE_A_BAR = 1.0
# It is told each choice's cost and error as soon as they are known.
OnJudged: TypeAlias = Callable[[Picks, float, float], None]


def try_shortlist(
    findings: Findings,
    evaluation: Evaluation,
    *,
    progress: bool,
    deadline: float = math.inf,
    on_judged: OnJudged | None = None,
) -> Findings:
    """Return the findings with every new choice that could be judged, and a remark on each that could not."""
    # The baseline is judged whatever the deadline, since all else is compared with it.
    evaluation.judged_error(())
    untried = _untried(findings, evaluation, deadline)
    verdicts: dict[Picks, Judgement | str | None] = {}

    def record(picks: Picks, verdict: Judgement | str | None) -> None:
        verdicts[picks] = verdict
        if on_judged and isinstance(verdict, Judgement):
            on_judged(picks, verdict.cost, verdict.error)

    tasks = [
        Task(partial(_verdict, picks, evaluation, deadline), partial(record, picks)) for picks in untried
    ]
    endings = []
    try:
        with using_workers(worker_count() if evaluation.survives_fork else 1):
            run_tasks(tasks, Bar("Scoring", progress, _SECONDS_BEFORE_A_BAR))
        if None in verdicts.values():
            endings.append(Remark("", INCOMPLETE, "Scoring stopped because its time was up."))
    except KeyboardInterrupt:
        endings.append(Remark("", INCOMPLETE, "Scoring was interrupted."))

    considered = list(findings.considered)
    remarks = list(findings.remarks)
    for picks in untried:
        verdict = verdicts.get(picks)
        if isinstance(verdict, Judgement):
            evaluation.remember(picks, verdict)
            considered.append(picks)
        elif verdict is not None:
            remark = Remark(picks[0].unit, "dropped", f"{findings.label(picks)} was dropped: {verdict}")
            if remark not in remarks:
                remarks.append(remark)
    return replace(findings, considered=tuple(considered), remarks=(*remarks, *endings))


def _verdict(picks: Picks, evaluation: Evaluation, deadline: float) -> Judgement | str | None:
    """Return the choice's figures, or the reason why it stopped when it was run, or None if the time is up."""
    if time.monotonic() > deadline:
        return None
    try:
        return evaluation.judge(picks)
    except KernelStopped as stop:
        return str(stop)


def _untried(findings: Findings, evaluation: Evaluation, deadline: float) -> list[Picks]:
    """Return the shortlisted picks that have not been tried. Shortlisting may take half of the time left."""
    halfway = (time.monotonic() + deadline) / 2
    shortlist = evaluation.model.shortlist(findings.combinable, halfway)
    in_row_order = dict.fromkeys(findings.picks(findings.rows(picks)) for picks in shortlist)
    return [picks for picks in in_row_order if picks not in findings.considered]
