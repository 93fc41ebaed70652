"""Stores the results of `explore_all` in the cache folder, so that a second run can skip them.

A *job* explores one kernel. Its results are a saved study and a *row* of the table that `explore_all` returns. Both
are stored under a hash of everything that determines them.
"""

import hashlib
import json
from dataclasses import replace
from os import PathLike
from pathlib import Path

import numpy as np

from poseidon_lab.errors import LabError
from poseidon_lab.files import cache_folder, code_digest, read_text, user_path, write_bytes, write_text
from poseidon_lab.inputs.domain import Domain, bind
from poseidon_lab.ir import stored
from poseidon_lab.study.arguments import launched
from poseidon_lab.study.suite.jobs import Job
from poseidon_lab.study.suite.worker import Outcome, Row
from poseidon_lab.targets.costs import CostModel

# A predicate is code, and a profile may be a whole folder, so no hash here would notice that they have changed.
_UNHASHABLE_OPTIONS = ("where", "profile")


def with_cache_key(job: Job) -> Job:
    """Return the job with its `cache_key` set, or with its `failure` set if its inputs do not fit its kernel.

    A job that has no kernel, or has an option that cannot be hashed, is returned unchanged.
    """
    if not job.kernel:
        return job
    if any(job.options.get(name) is not None for name in _UNHASHABLE_OPTIONS):
        return job
    try:
        kernel = launched(job.kernel, job.options.get("launch"), needed=True)
        domain = bind(kernel, job.inputs)
    except LabError as error:
        return replace(job, failure=str(error))
    return replace(job, cache_key=_key(job, domain))


def _key(job: Job, domain: Domain) -> str:
    """Hash the lab's own code, the kernel, its inputs and the options."""
    kernel = domain.kernel
    functions = [kernel.body, kernel.canonical]
    if kernel.precondition and kernel.precondition.test:
        functions.append(kernel.precondition.test)
    ingredients = [
        code_digest(),
        [stored.write_function(function) for function in functions],
        dict(domain.sources),
        job.tau,
        dict(domain.output_shapes),
        sorted((name, value) for name, value in job.options.items() if name != "workers"),
    ]
    return _sha256(json.dumps(ingredients, default=_content_of).encode())


def _content_of(value: object) -> object:
    """Return a JSON stand-in for a value that JSON cannot hold. The stand-in changes whenever the value does."""
    if isinstance(value, np.ndarray):
        return [value.shape, str(value.dtype), _sha256(value.tobytes())]
    if isinstance(value, PathLike):
        return read_text(user_path(value))
    if isinstance(value, CostModel):
        return value.to_csv()
    return repr(value)


def stored_row(job: Job) -> Row | None:
    """Return the row of an earlier run of this job, or None if the cache lacks it or holds a damaged one."""
    if not job.cache_key:
        return None
    study_path = _path(job.cache_key, ".study")
    if not study_path.exists():
        return None
    try:
        row = json.loads(read_text(_path(job.cache_key, ".json")))
        return row | {"status": "cached", "study": str(study_path)}
    except (LabError, ValueError, TypeError):
        return None


def store(job: Job, outcome: Outcome) -> Row:
    """Write a job's study to the cache, and return its row with the study's path added.

    The row is cached too only if the job has a key and its search was complete, so that any other job runs again
    next time. A failed job has no study, and its row is returned as it is. If writing fails, the reason is added to
    the row's message.
    """
    row = outcome.row
    if not outcome.study_file:
        return row
    study_path = _path(job.cache_key or _sha256(outcome.study_file), ".study")
    try:
        write_bytes(study_path, outcome.study_file)
        if job.cache_key and row["status"] == "done":
            write_text(_path(job.cache_key, ".json"), json.dumps(row))
    except LabError as error:
        return row | {"message": f"{row['message']} {error}".strip()}
    return row | {"study": str(study_path)}


def _path(key: str, suffix: str) -> Path:
    return cache_folder() / "studies" / f"{key}{suffix}"


def _sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
