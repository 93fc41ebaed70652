"""A whole study as plain data, and back."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from poseidon_lab.candidates.candidate import FOUND_PRODUCT
from poseidon_lab.errors import LabError
from poseidon_lab.ir.kernel import Kernel
from poseidon_lab.options import Options
from poseidon_lab.solve.evaluation import Evaluation
from poseidon_lab.study.assembly import model_for, runs_for
from poseidon_lab.study.request import Request
from poseidon_lab.study.saving.archive import MALFORMED, damaged, read_archive, write_archive
from poseidon_lab.study.saving.findings import read_findings, write_findings
from poseidon_lab.study.saving.kernel import read_domain, write_domain
from poseidon_lab.study.saving.runs import read_measurements, read_scoring, write_measurements, write_scoring
from poseidon_lab.study.state import StudyState
from poseidon_lab.targets.registry import target_named

# The file keeps these options at its top level, and these under "settings". The rest are under "options".
_AT_THE_TOP = ("weights", "atol")
_SETTINGS = ("num_samples", "loose_coverage", "time_budget", "exclude")


def write_study(state: StudyState, path: Path) -> None:
    findings = state.findings
    document = {
        **write_domain(state.request.domain),
        **_write_request(state.request),
        "sample": write_scoring(state.runs.scoring),
        **write_findings(findings, state.request.kernel.canonical),
        **write_measurements(state.runs.measured, findings),
        "picks": [findings.rows(picks) for picks in state.picked],
    }
    write_archive(path, document)


def read_state(path: Path, completed: Callable[[Kernel], Kernel] | None = None) -> StudyState:
    """Open a study file. Nothing is searched or run, since the file has every figure that the frontier rests on.

    `completed` gives the stored kernel back what no file holds, such as its Python function.
    """
    document = read_archive(path)
    try:
        request = _read_request(document, path.resolve().parent)
        if completed:
            request = replace(request, domain=replace(request.domain, kernel=completed(request.kernel)))
        return _read_state(document, request)
    except MALFORMED as error:
        raise damaged(path, error) from None


def _read_state(document: Mapping[str, Any], request: Request) -> StudyState:
    findings = read_findings(document, request)
    scoring = read_scoring(document["sample"], request)
    has_product = any(remark.kind == FOUND_PRODUCT for remark in findings.remarks)
    runs = runs_for(request, findings, scoring, has_product=has_product)
    runs.measured = read_measurements(document, findings, scoring)
    state = StudyState(request, findings, Evaluation(model_for(request, findings, runs), runs))
    state.frontier = state.ranking.frontier()
    state.picked = tuple(findings.picks(rows) for rows in document["picks"])
    return state


def _write_request(request: Request) -> dict[str, Any]:
    options = request.options.to_keywords()
    at_the_top = {name: options.pop(name) for name in _AT_THE_TOP}
    settings = {name: options.pop(name) for name in _SETTINGS}
    upstream_samples = request.options.profile.upstream_samples if request.options.follows_upstream else None
    return {
        "target": request.target.name,
        "options": options,
        **at_the_top,
        "settings": settings | {"profile": request.has_given_profile},
        "upstream_samples": upstream_samples,
    }


def _read_request(document: Mapping[str, Any], folder: Path) -> Request:
    at_the_top = {name: document[name] for name in _AT_THE_TOP}
    try:
        options = Options.from_keywords({**document["options"], **document["settings"], **at_the_top})
        target = target_named(document["target"])
    except LabError as error:
        # The message blames the user's keyword, but here the file is at fault.
        raise ValueError(error) from None
    return Request(
        read_domain(document, folder),
        target,
        options,
        has_given_profile=bool(document["settings"]["profile"]),
    )
