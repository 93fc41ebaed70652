"""Tries the sets of picks that the model shortlists, so that they can be ranked."""

import math
import time
from dataclasses import replace

from poseidon_lab.candidates.candidate import INCOMPLETE, Picks, Remark
from poseidon_lab.progress import progress_bar
from poseidon_lab.solve.evaluation import Evaluation
from poseidon_lab.solve.findings import Findings
from poseidon_lab.targets.points import KernelStopped

# Scoring that ends sooner than this shows no progress bar.
_SECONDS_BEFORE_A_BAR = 1.0


def try_shortlist(
    findings: Findings, evaluation: Evaluation, *, progress: bool, deadline: float = math.inf
) -> Findings:
    """Return the findings with every new choice that could be judged, and a remark on each that could not."""
    considered = list(findings.considered)
    remarks = list(findings.remarks)
    # The baseline is judged whatever the deadline, since all else is compared with it.
    evaluation.judged_error(())
    untried = _untried(findings, evaluation, deadline)
    try:
        for picks in progress_bar(untried, "Scoring", progress, delay=_SECONDS_BEFORE_A_BAR):
            if time.monotonic() > deadline:
                remarks.append(Remark("", INCOMPLETE, "Scoring stopped because its time was up."))
                break
            try:
                # Ranking needs both figures, and the time that they take must count against the deadline.
                evaluation.judged_error(picks)
                evaluation.cost(picks)
                considered.append(picks)
            except KernelStopped as stop:
                remark = Remark(picks[0].unit, "dropped", f"{findings.label(picks)} was dropped: {stop}")
                if remark not in remarks:
                    remarks.append(remark)
    except KeyboardInterrupt:
        remarks.append(Remark("", INCOMPLETE, "Scoring was interrupted."))
    return replace(findings, considered=tuple(considered), remarks=tuple(remarks))


def _untried(findings: Findings, evaluation: Evaluation, deadline: float) -> list[Picks]:
    """Return the shortlisted picks that have not been tried. Shortlisting may take half of the time left."""
    halfway = (time.monotonic() + deadline) / 2
    shortlist = evaluation.model.shortlist(findings.combinable, halfway)
    in_row_order = dict.fromkeys(findings.picks(findings.rows(picks)) for picks in shortlist)
    return [picks for picks in in_row_order if picks not in findings.considered]
