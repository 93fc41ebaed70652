"""A study's scoring points and measured figures as plain data, and back."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import astuple, replace
from typing import Any

import numpy as np

from poseidon_lab.reference.exact import Exact
from poseidon_lab.reference.metrics import metric_for
from poseidon_lab.reference.sampling import Sample
from poseidon_lab.solve.findings import Findings
from poseidon_lab.solve.runs import Measurements, Scoring
from poseidon_lab.solve.scoring import Figures, Score, Worst
from poseidon_lab.study.request import Request
from poseidon_lab.targets.points import Points
from poseidon_lab.targets.timing import Timing


def write_scoring(scoring: Scoring | None) -> dict[str, Any] | None:
    if scoring is None:
        return None
    sample = scoring.sample
    return {
        "points": list(sample.points.arrays.items()),
        "exact": [sample.exact.values, sample.exact.status, sample.exact.bits],
        "skipped": dict(sample.skipped),
        "steps": sample.steps,
        "reused": scoring.reused,
        "normwise": scoring.metric.normwise,
    }


def read_scoring(data: Mapping[str, Any] | None, request: Request) -> Scoring | None:
    if not data:
        return None
    exact = Exact(*data["exact"])
    points = Points(len(exact.values), dict(data["points"]))
    sample = Sample(points, exact, Counter(data["skipped"]), int(data["steps"]))
    errors = request.options.errors
    metric = metric_for(request.kernel.body, points, errors.weights, errors.atol, data["normwise"])
    return Scoring(sample, data["reused"], metric)


def write_measurements(measured: Measurements, findings: Findings) -> dict[str, Any]:
    """Return a list for each kind of figure, in which each entry begins with the rows of its choice."""
    rows = findings.rows
    sampled = measured.sampled.items()
    confirmed = measured.confirmed.items()
    return {
        "scores": [[rows(picks), *astuple(score)] for picks, score in measured.scores.items()],
        "sampled": [[rows(picks), _write_figures(figures, with_point=False)] for picks, figures in sampled],
        "confirmed": [
            [rows(picks), _write_figures(figures, with_point=True)] for picks, figures in confirmed
        ],
        "timings": [[rows(picks), *astuple(timing)] for picks, timing in measured.timings.items()],
    }


def read_measurements(
    document: Mapping[str, Any], findings: Findings, scoring: Scoring | None
) -> Measurements:
    measured = Measurements()
    for rows, *score in document["scores"]:
        measured.scores[findings.picks(rows)] = Score(*score)
    # Before format 4, a timing lacks the speed-up over the original.
    for rows, *timing, speedup in document["timings"]:
        measured.timings[findings.picks(rows)] = replace(Timing(*timing), speedup_over_baseline=speedup)
    if document["format"] >= 3:
        for rows, figures in document["sampled"]:
            measured.sampled[findings.picks(rows)] = _read_figures(figures, scoring)
        for rows, figures in document["confirmed"]:
            measured.confirmed[findings.picks(rows)] = _read_figures(figures, scoring)
    return measured


def _write_figures(figures: Figures, *, with_point: bool) -> dict[str, Any]:
    """Return the figures as data. Without `with_point`, the worst point is only a row of the scoring sample."""
    worst = figures.worst
    assert worst
    return {
        "score": astuple(figures.score),
        "points": figures.points,
        "interval": figures.interval,
        "worst": [worst.row, worst.output, worst.ulps],
        "failure": figures.failure,
        "worst_point": list(worst.point.arrays.items()) if with_point else None,
        "largest": figures.largest,
        "worst_at_full_size": figures.worst_at_full_size,
    }


def _read_figures(data: Mapping[str, Any], scoring: Scoring | None) -> Figures:
    if scoring is None:
        raise ValueError("it has figures but no points")
    row, output, ulps = data["worst"]
    if data["worst_point"] is None:
        point = scoring.sample.points.take(np.array([row]))
    else:
        point = Points(1, dict(data["worst_point"]))
    lo, hi = data["interval"]
    return Figures(
        score=Score(*data["score"]),
        points=int(data["points"]),
        interval=(lo, hi),
        worst=Worst(point, int(row), str(output), float(ulps)),
        failure=str(data["failure"]),
        largest=tuple(data["largest"]),
        worst_at_full_size=str(data.get("worst_at_full_size", "")),
    )
