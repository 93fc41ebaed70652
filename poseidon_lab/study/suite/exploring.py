"""`lab.explore_all`, which makes a *job* of each kernel, runs the jobs, and returns a table with a *row* for each."""

import inspect
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from contextlib import closing
from typing import TYPE_CHECKING, Any

from poseidon_lab.errors import LabError, warn
from poseidon_lab.options import check_count
from poseidon_lab.progress import progress_bar
from poseidon_lab.study.arguments import cost_model_for
from poseidon_lab.study.explore import explore
from poseidon_lab.study.suite import cache
from poseidon_lab.study.suite.executors import run_jobs
from poseidon_lab.study.suite.jobs import Job, checked_against_original, read_jobs
from poseidon_lab.study.suite.worker import Row
from poseidon_lab.targets.registry import target_named

if TYPE_CHECKING:
    import pandas as pd

_ERROR_COLUMNS = ["baseline_bits", "baseline_error", "best_bits", "best_error"]
_PICK_COLUMNS = ["pick", "pick_error", "pick_cost", "pick_worst_ulp", "pick_worst_input"]
_COLUMNS = ["kernel", "status", *_ERROR_COLUMNS, *_PICK_COLUMNS, "seconds", "message", "study"]


def explore_all(
    kernels: Any,
    inputs: Mapping[str, Any] | None = None,
    *,
    executor: Any = None,
    jobs: int = 1,
    tau: float | None = None,
    progress: bool = True,
    **options: Any,
) -> "pd.DataFrame":
    """Explore each kernel, and return a table with a row for each. A failing kernel does not stop the rest.

    `kernels` is a list, a dict by name, or one file. Each entry is a kernel, a file, `(kernel, inputs)` or
    `(kernel, inputs, options)`. An entry without inputs takes those of `inputs` that name its arguments.
    `executor` is a `concurrent.futures.Executor` or a Dask client; `jobs` starts that many local processes.
    `tau` adds columns for each kernel's pick at that tolerance. The other options are those of `explore`.

    >>> suite = {"third": lambda x: x / 3, "unbound": lambda y: y + 1}
    >>> table = lab.explore_all(suite, {"x": (1, 2)}, enable_rewrites=False)
    >>> table[["kernel", "status"]]
        kernel  status
    0    third    done
    1  unbound  failed
    """
    check_count("jobs", jobs, least=1)
    _check_option_names(options)
    executor = _as_executor(executor, process_count=jobs)
    # The prices are measured here and once, since workers that calibrate at once would disturb one another.
    target = target_named(options.get("target", "cpu"))
    options["cost_model"] = cost_model_for(target, options.get("cost_model"), progress=progress)
    options["progress"] = False
    if (executor or jobs > 1) and options.get("workers") is None:
        # The kernels already share the cores.
        options["workers"] = 1

    all_jobs = []
    for job in read_jobs(kernels, inputs or {}, options, tau):
        all_jobs.append(cache.with_cache_key(checked_against_original(job)))
    rows = _rows_without_running(all_jobs)
    pending = [job for job in all_jobs if job not in rows]
    with closing(run_jobs(pending, executor, process_count=jobs)) as outcomes:
        try:
            for _ in progress_bar(pending, "Exploring kernels", progress):
                job, outcome = next(outcomes)
                rows[job] = cache.store(job, outcome)
        except KeyboardInterrupt:
            warn("Interrupted. Run it again to go on with the rest.", stacklevel=2)

    table = _table(all_jobs, rows)
    return table.drop(columns=_PICK_COLUMNS) if tau is None else table


def _check_option_names(options: Mapping[str, Any]) -> None:
    known = inspect.signature(explore).parameters
    for name in options:
        if name not in known:
            raise LabError(f"{name}= is no option of explore.")


def _as_executor(given: Any, process_count: int) -> Executor | None:
    """Return the user's executor, the executor of their Dask client, or None if they gave neither.

    Raise a LabError for any other value, or if they also asked for several local processes.
    """
    if given is None:
        return None
    executor = given.get_executor() if hasattr(given, "get_executor") else given
    if process_count > 1 or not isinstance(executor, Executor):
        raise LabError("executor= takes a concurrent.futures.Executor or a Dask client, in place of jobs=.")
    return executor


def _rows_without_running(jobs: Sequence[Job]) -> dict[Job, Row]:
    """Return the rows of the jobs that cannot start, and of those that the cache holds."""
    rows: dict[Job, Row] = {}
    for job in jobs:
        if job.failure:
            rows[job] = {"status": "failed", "message": job.failure}
        elif row := cache.stored_row(job):
            rows[job] = row
    return rows


def _table(jobs: Sequence[Job], rows: Mapping[Job, Row]) -> "pd.DataFrame":
    """Return the table with each job's row, in the order of `jobs`. A job without a row is marked as interrupted."""
    import pandas as pd

    records = []
    for job in jobs:
        row = rows.get(job, {"status": "interrupted"})
        records.append({"kernel": job.name, "message": "", **row})
    return pd.DataFrame(records, columns=_COLUMNS)
