"""Turns the entries of a suite, which is the list of kernels that `explore_all` takes, into a job for each kernel."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from os import PathLike
from typing import Any

from poseidon_lab.calls.call import Call
from poseidon_lab.errors import LabError
from poseidon_lab.excerpts import excerpt
from poseidon_lab.frontends.loading import read_kernel
from poseidon_lab.frontends.partial.signatures import signature_or_none
from poseidon_lab.frontends.picking import SeveralKernels
from poseidon_lab.inputs.domain import bind
from poseidon_lab.ir.kernel import Kernel
from poseidon_lab.original.check import check_against_original
from poseidon_lab.study.entry import enter

# A source that cannot be read is named by its text, of which this much fits a table's column.
_MAX_NAME_LETTERS = 80


@dataclass(frozen=True, eq=False)
class Job:
    """All that a worker needs to explore one kernel."""

    name: str
    kernel: Kernel | None = None
    inputs: Any = None
    # These are keywords for `explore`.
    options: Mapping[str, Any] = field(default_factory=dict)
    # This is the tolerance for a pick, if one is wanted.
    tau: float | None = None
    # This says why the job cannot start. It is empty if it can.
    failure: str = ""
    # This is a warning from before the job started. It goes into the job's row of the results.
    warning: str = ""
    # This is empty for a job whose row cannot be cached.
    cache_key: str = ""


@dataclass(frozen=True)
class _Entry:
    """One entry of the user's suite. Its source may hold several kernels."""

    source: Any
    inputs: Any = None
    options: Mapping[str, Any] | None = None


def read_jobs(
    kernels: Any, shared_inputs: Mapping[str, Any], shared_options: Mapping[str, Any], tau: float | None
) -> Iterator[Job]:
    """Yield a job for each kernel of each entry, in order. The arguments are those of `explore_all`."""
    for title, entry in _entries(kernels):
        options = {**shared_options, **(entry.options or {})}
        if _has_calls(entry):
            jobs = [_job_from_calls(entry, options)]
        else:
            jobs = list(_jobs_in(entry, shared_inputs, options))
        for job in jobs:
            if title is not None:
                job = replace(job, name=str(title))
            if job.kernel:
                inputs = job.inputs or entry.inputs
                if inputs is None:
                    inputs = _inputs_for(job.kernel, shared_inputs)
                job = replace(job, inputs=inputs, options=options, tau=tau)
            yield job


def _entries(kernels: Any) -> Iterator[tuple[object, _Entry]]:
    """Yield each entry with the title that a dict gives it, or else with None."""
    if isinstance(kernels, Mapping):
        for title, given in kernels.items():
            yield title, _read_entry(given)
    elif isinstance(kernels, str | PathLike) or not isinstance(kernels, Iterable):
        yield None, _read_entry(kernels)
    else:
        for given in kernels:
            yield None, _read_entry(given)


def _read_entry(given: Any) -> _Entry:
    """Read a source alone, or a tuple of a source with its inputs and perhaps its options."""
    if not isinstance(given, tuple):
        return _Entry(given)
    if not 1 <= len(given) <= len(fields(_Entry)):
        raise LabError(
            f"An entry of the suite is a tuple of {len(given)} items. "
            "Write (kernel, inputs) or (kernel, inputs, options)."
        )
    return _Entry(*given)


def _has_calls(entry: _Entry) -> bool:
    given = entry.inputs if isinstance(entry.inputs, list | tuple) else [entry.inputs]
    return any(isinstance(each, Call) for each in given)


def _job_from_calls(entry: _Entry, options: Mapping[str, Any]) -> Job:
    """Read and check the function here, since a worker gets neither it nor its calls."""
    try:
        entered = enter(entry.source, entry.inputs, options.get("where"), None, options.get("seed", 0))
    except LabError as error:
        return Job(_name_of_source(entry.source), failure=str(error))
    kernel = entered.domain.kernel
    return Job(kernel.name, kernel, dict(entered.domain.given), warning=" ".join(entered.warnings))


def _jobs_in(
    entry: _Entry, shared_inputs: Mapping[str, Any], options: Mapping[str, Any], name: str | None = None
) -> Iterator[Job]:
    """Yield a job for the kernel `name` in the entry's source, or for each kernel if it holds several.

    Only a Python function that needs its inputs to be read gets them here. A kernel that cannot be read gives a job
    that has failed.
    """
    source = entry.source
    try:
        kernel = read_kernel(source, name)
    except SeveralKernels as several:
        for title in dict.fromkeys(several.titles):
            yield from _jobs_in(entry, shared_inputs, options, title)
    except LabError as error:
        inputs = entry.inputs
        signature = signature_or_none(error.function)
        if signature and inputs is None:
            inputs = {key: spec for key, spec in shared_inputs.items() if key in signature.parameters} or None
        if signature and inputs is not None:
            yield _job_from_calls(_Entry(error.function, inputs), options)
        else:
            yield Job(name or _name_of_source(source), failure=str(error))
    else:
        yield Job(name or kernel.name, kernel)


def _name_of_source(source: Any) -> str:
    return getattr(source, "__name__", excerpt(str(source), _MAX_NAME_LETTERS))


def _inputs_for(kernel: Kernel, shared_inputs: Mapping[str, Any]) -> dict[str, Any] | None:
    """Return the shared inputs that name an argument of the kernel, or None if there are none."""
    if not shared_inputs:
        return None
    try:
        arguments = kernel.arguments
    except LabError:
        # The same error is raised, and reported, when the kernel is bound to its inputs.
        return None
    return {name: spec for name, spec in shared_inputs.items() if name in arguments} or None


def checked_against_original(job: Job) -> Job:
    """Check the job's kernel against the Python function that it was made from, and return the updated job.

    `explore` would make this check, but the Python function is not sent to a worker. A mismatch sets the job's
    `failure`. Otherwise the check may set its `warning`, or replace its kernel by a translation that does agree. A
    job without a Python function, or without inputs to run it on, is returned unchanged.
    """
    if not job.kernel or not job.kernel.python or job.kernel.origin:
        return job
    has_only_a_profile = job.inputs is None and job.options.get("profile")
    if has_only_a_profile:
        return job
    try:
        domain = bind(job.kernel, job.inputs, job.options.get("where"))
        verdict = check_against_original(domain, seed=0)
    except LabError as error:
        return replace(job, kernel=None, failure=str(error))
    warning = verdict.remark if verdict.warns else ""
    return replace(job, kernel=verdict.kernel or job.kernel, warning=warning)
