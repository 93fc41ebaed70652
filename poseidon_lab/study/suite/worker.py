"""Runs one job of `explore_all`, which explores one kernel. This is the code that runs in a worker's process."""

import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from poseidon_lab.candidates.candidate import INCOMPLETE, THIN_EVIDENCE
from poseidon_lab.errors import LabError
from poseidon_lab.solve.picking import Targets
from poseidon_lab.study.choice import Choice
from poseidon_lab.study.evidence import doubts_about_picks
from poseidon_lab.study.explore import explore
from poseidon_lab.study.study import Study
from poseidon_lab.study.suite.jobs import Job

# A row of the suite's table, by column. It leaves out the columns for which it has nothing.
Row: TypeAlias = dict[str, Any]


@dataclass(frozen=True)
class Outcome:
    row: Row
    # The saved study travels as bytes, since a worker may share no disk with the caller. A failure has none.
    study_file: bytes = b""


def failure(error: BaseException) -> Outcome:
    """Return the outcome of a job that ended in this error."""
    message = str(error) if isinstance(error, LabError) else f"{type(error).__name__}: {error}"
    return Outcome({"status": "failed", "message": message})


def run_job(job: Job) -> Outcome:
    """Explore the job's kernel. Any error becomes its outcome, so that the rest of the suite goes on."""
    began = time.perf_counter()
    try:
        study = explore(job.kernel, job.inputs, **job.options)
        row = _row(study, job)
        study_file = _saved(study)
    except Exception as error:
        return failure(error)
    row["seconds"] = time.perf_counter() - began
    return Outcome(row, study_file)


def _row(study: Study, job: Job) -> Row:
    """Return the study's row of the suite's table. If the job has a `tau`, also pick a choice in the study.

    A Python warning would not leave the worker's process, so the row's message holds the text of the warnings.
    """
    interruptions = _remarks(study, INCOMPLETE)
    notes = [*interruptions[:1], *_remarks(study, THIN_EVIDENCE), job.warning]
    # The errors of these two come from the scoring sample. Only the pick is worth the time that confirming takes.
    baseline = study.baseline
    # Nothing has been picked yet, so the current choice is the most accurate one.
    best = study.current
    row: Row = {
        "status": "incomplete" if interruptions else "done",
        "baseline_bits": baseline.bits,
        "baseline_error": _best_known_error(baseline),
        "best_bits": best.bits,
        "best_error": _best_known_error(best),
    }
    if job.tau is not None:
        try:
            choice, shortfall = study._pick(Targets(tau=job.tau))
            notes += [shortfall, *doubts_about_picks(study._state, choice._picks)]
            row |= _pick_columns(choice)
        except LabError as error:
            notes.append(str(error))
    row["message"] = " ".join(note for note in notes if note)
    return row


def _remarks(study: Study, kind: str) -> list[str]:
    return [remark.message for remark in study._state.findings.remarks if remark.kind == kind]


def _best_known_error(choice: Choice) -> float:
    """Return the measured error, or the predicted one where nothing could be run."""
    return choice._state.evaluation.best_known_error(choice._picks)


def _pick_columns(choice: Choice) -> Row:
    return {
        "pick": choice._state.findings.label(choice._picks),
        "pick_cost": choice.cost,
        "pick_error": _best_known_error(choice),
        "pick_worst_ulp": choice.max_ulp,
        "pick_worst_input": choice._state.runs.describe_worst(choice._picks),
    }


def _saved(study: Study) -> bytes:
    """Return the bytes of the file that `study.save` writes."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "kernel.study")
        study.save(path)
        return path.read_bytes()
