"""`lab.explore_all`: many kernels, here or on an executor, with each finished study kept in the cache."""

import hashlib
import inspect
import json
import multiprocessing
import sys
import tempfile
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from concurrent.futures import BrokenExecutor, Executor, Future, ProcessPoolExecutor, as_completed
from contextlib import suppress
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from poseidon_lab.errors import LabError, warn
from poseidon_lab.excerpts import excerpt
from poseidon_lab.files import cache_folder, code_digest, read_text, user_path, write_bytes, write_text
from poseidon_lab.frontends.loading import kernel as make_kernel
from poseidon_lab.frontends.loading import load
from poseidon_lab.frontends.picking import SeveralKernels
from poseidon_lab.inputs.domain import bind
from poseidon_lab.ir import stored
from poseidon_lab.ir.kernel import Kernel
from poseidon_lab.options import check_count
from poseidon_lab.original.check import check_against_original
from poseidon_lab.progress import progress_bar
from poseidon_lab.solve.picking import Targets
from poseidon_lab.study.arguments import cost_model_for, launched
from poseidon_lab.study.evidence import doubts_about_picks
from poseidon_lab.study.explore import explore
from poseidon_lab.targets.costs import CostModel
from poseidon_lab.targets.registry import target_named

if TYPE_CHECKING:
    import pandas as pd

_OF_THE_PICK = ["pick", "pick_error", "pick_cost", "pick_worst_ulp", "pick_worst_input"]
_FIGURES = ["baseline_bits", "baseline_error", "best_bits", "best_error", *_OF_THE_PICK, "seconds"]
_COLUMNS = ["kernel", "status", *_FIGURES, "message", "study"]
_DIED = "Its process died. A script that uses jobs= must call explore_all under `if __name__ == '__main__':`."
# ProcessPoolExecutor refuses more than this on Windows.
_MAX_WINDOWS_PROCESSES = 61
# A row of the table, and the saved study.
Outcome: TypeAlias = tuple[dict[str, Any], bytes]


@dataclass(frozen=True, eq=False)
class _Job:
    name: str
    kernel: Kernel | None = None
    inputs: Any = None
    options: Mapping[str, Any] = field(default_factory=dict)
    # Why it cannot start.
    failure: str = ""
    warning: str = ""
    digest: str = ""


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
    """Explore each kernel, and return a table with a row for each. One that fails does not stop the rest.

    `kernels` is a list, a dict by name, or one file. Each entry is a kernel, a file, `(kernel, inputs)` or
    `(kernel, inputs, options)`. An entry without inputs takes those of `inputs` that name its arguments.
    `executor` is a `concurrent.futures.Executor` or a Dask client; `jobs` starts that many local processes.
    `tau` adds each kernel's pick. The other options are those of `explore`.
    """
    import pandas as pd

    check_count("jobs", jobs, least=1)
    for unknown in options.keys() - inspect.signature(explore).parameters.keys():
        raise LabError(f"{unknown}= is no option of explore.")
    executor = executor.get_executor() if hasattr(executor, "get_executor") else executor
    if executor is not None and (jobs > 1 or not isinstance(executor, Executor)):
        raise LabError("executor= takes a concurrent.futures.Executor or a Dask client, in place of jobs=.")
    # Measured here and once: workers that calibrate side by side would disturb one another.
    target = target_named(options.get("target", "cpu"))
    options |= {
        "cost_model": cost_model_for(target, options.get("cost_model"), progress=progress),
        "progress": False,
    }
    work = [_prepared(_checked(job), tau) for job in _jobs(kernels, inputs or {}, options)]
    rows = {job: row for job in work if (row := _known(job))}
    left = [job for job in work if job not in rows]
    finished = (
        _on_executor(executor, left, tau)
        if executor
        else _on_processes(left, jobs, tau)
        if jobs > 1
        else ((job, _run(job, tau)) for job in left)
    )
    try:
        for _ in progress_bar(left, "Exploring kernels", progress):
            job, outcome = next(finished)
            rows[job] = _kept(job, outcome)
    except KeyboardInterrupt:
        warn("Interrupted. Run it again to go on with the rest.", stacklevel=2)
    finally:
        finished.close()
    table = [{"kernel": job.name, "message": ""} | rows.get(job, {"status": "interrupted"}) for job in work]
    frame = pd.DataFrame(table, columns=_COLUMNS)
    return frame.drop(columns=_OF_THE_PICK) if tau is None else frame


def _jobs(kernels: Any, inputs: Mapping[str, Any], options: Mapping[str, Any]) -> Iterator[_Job]:
    if isinstance(kernels, str | PathLike) or not isinstance(kernels, Iterable):
        kernels = [kernels]
    for title, entry in kernels.items() if isinstance(kernels, Mapping) else ((None, k) for k in kernels):
        source, given, own = (*entry, None, None)[:3] if isinstance(entry, tuple) else (entry, None, None)
        for name, made in _kernels_in(source):
            name = name if title is None else str(title)
            if isinstance(made, str):
                yield _Job(name, failure=made)
            else:
                shared = {key: inputs[key] for key in inputs if key in _arguments(made)} or None
                yield _Job(name, made, shared if given is None else given, {**options, **(own or {})})


def _arguments(kernel: Kernel) -> tuple[str, ...]:
    with suppress(LabError):  # Binding the inputs reports it.
        return kernel.arguments
    return ()


def _kernels_in(source: Any, name: str | None = None) -> Iterator[tuple[str, Kernel | str]]:
    """Each with its name. In place of one that cannot be read stands the reason."""
    try:
        made = load(source, name) if isinstance(source, PathLike) else make_kernel(source, name=name)
        yield name or made.name, made
    except SeveralKernels as several:
        for title in dict.fromkeys(several.titles):
            yield from _kernels_in(source, title)
    except LabError as error:
        yield name or getattr(source, "__name__", excerpt(str(source), 80)), str(error)


def _checked(job: _Job) -> _Job:
    """A Python function does not reach a worker, so it is run beside its kernel here."""
    if not (job.kernel and job.kernel.python) or (job.inputs is None and job.options.get("profile")):
        return job
    try:
        domain = bind(job.kernel, job.inputs, job.options.get("where"))
        verdict = check_against_original(domain, seed=0)
    except LabError as error:
        return replace(job, kernel=None, failure=str(error))
    return replace(job, kernel=verdict.kernel or job.kernel, warning=verdict.remark if verdict.warns else "")


def _prepared(job: _Job, tau: float | None) -> _Job:
    """With a digest of all that decides its row, unless something there has no fixed content."""
    options = job.options
    if not job.kernel or any(options.get(name) is not None for name in ("where", "profile")):
        return job
    try:
        domain = bind(launched(job.kernel, options.get("launch"), needed=True), job.inputs)
    except LabError as error:
        return replace(job, failure=str(error))

    def content(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return value.shape, str(value.dtype), hashlib.sha256(value.tobytes()).hexdigest()
        if isinstance(value, PathLike):
            return read_text(user_path(value))
        return value.to_csv() if isinstance(value, CostModel) else repr(value)

    kernel, pre = domain.kernel, domain.kernel.precondition
    functions = [kernel.body, kernel.canonical, *([pre.test] if pre and pre.test else [])]
    parts: list[Any] = [code_digest(), list(map(stored.write_function, functions)), dict(domain.sources), tau]
    parts += [dict(domain.output_shapes), sorted(options.items())]
    return replace(job, digest=hashlib.sha256(json.dumps(parts, default=content).encode()).hexdigest())


def _path(digest: str, suffix: str) -> Path:
    return cache_folder() / "studies" / f"{digest}{suffix}"


def _known(job: _Job) -> dict[str, Any] | None:
    if job.failure:
        return {"status": "failed", "message": job.failure}
    with suppress(LabError, ValueError, TypeError):
        if job.digest and (study := _path(job.digest, ".study")).exists():
            return json.loads(read_text(_path(job.digest, ".json"))) | {
                "status": "cached",
                "study": str(study),
            }
    return None


def _kept(job: _Job, outcome: Outcome) -> dict[str, Any]:
    row, data = outcome
    if not data:
        return row
    study = _path(job.digest or hashlib.sha256(data).hexdigest(), ".study")
    try:
        write_bytes(study, data)
        if job.digest and row["status"] == "done":
            write_text(_path(job.digest, ".json"), json.dumps(row))
    except LabError as error:
        return row | {"message": f"{row['message']} {error}".strip()}
    return row | {"study": str(study)}


def _failed(error: BaseException) -> Outcome:
    message = str(error) if isinstance(error, LabError) else f"{type(error).__name__}: {error}"
    return {"status": "failed", "message": message}, b""


def _run(job: _Job, tau: float | None) -> Outcome:
    """It returns the study's bytes, since a worker may share no disk with the caller."""
    began = time.perf_counter()
    try:
        study = explore(job.kernel, job.inputs, **job.options)
        remarks = study._state.findings.remarks
        notes = [remark.message for remark in remarks if remark.kind == "incomplete search"][:1]
        row: dict[str, Any] = {"status": "incomplete" if notes else "done"}
        # A warning would stay in the worker, so the table says what it would have said.
        notes += [remark.message for remark in remarks if remark.kind == "evidence"]
        notes += filter(None, [job.warning])
        # These two rest on the scoring sample. Only the pick is worth the time of confirming it.
        for name, choice in (("baseline", study.baseline), ("best", study.current)):
            row |= {f"{name}_bits": choice.bits, f"{name}_error": choice._shown_error}
        try:
            if tau is not None:
                choice, shortfall = study._pick(Targets(tau))
                notes += filter(None, [shortfall, *doubts_about_picks(study._state, choice._picks)])
                row |= {"pick": study._state.findings.label(choice._picks), "pick_cost": choice.cost}
                row |= {"pick_error": choice._shown_error, "pick_worst_ulp": choice.max_ulp}
                row["pick_worst_input"] = choice._worst_text
        except LabError as error:
            notes.append(str(error))
        with tempfile.TemporaryDirectory() as folder:
            study.save(path := Path(folder, "kernel.study"))
            return row | {
                "seconds": time.perf_counter() - began,
                "message": " ".join(notes),
            }, path.read_bytes()
    except Exception as error:
        return _failed(error)


def _on_executor(
    executor: Executor, work: list[_Job], tau: float | None, lost: Callable[[_Job], None] | None = None
) -> Generator[tuple[_Job, Outcome], None, None]:
    """`lost` takes the jobs that went down with the executor, which are otherwise failures."""
    futures: dict[Future[Outcome], _Job] = {}
    try:
        for job in work:
            try:
                futures[executor.submit(_run, job, tau)] = job
            except Exception as error:
                futures[(refused := Future[Outcome]())] = job
                refused.set_exception(error)
        for future in as_completed(futures):
            if (failure := future.exception()) and lost and isinstance(failure, BrokenExecutor):
                lost(futures[future])
            else:
                yield futures[future], _failed(failure) if failure else future.result()
    finally:
        for future in futures:
            future.cancel()


def _on_processes(
    work: list[_Job], count: int, tau: float | None
) -> Generator[tuple[_Job, Outcome], None, None]:
    """A process that dies breaks its pool. What was lost is tried again in halves, so only the cause fails."""
    if sys.platform == "win32":
        count = min(count, _MAX_WINDOWS_PROCESSES)
    lost: list[_Job] = []
    with ProcessPoolExecutor(count, multiprocessing.get_context("spawn")) as pool:
        yield from _on_executor(pool, work, tau, lost.append)
    if len(work) == 1 and lost:
        yield lost[0], _failed(LabError(_DIED))
    elif lost:
        half = (len(lost) + 1) // 2
        yield from _on_processes(lost[:half], min(count, half), tau)
        yield from _on_processes(lost[half:], count, tau)
