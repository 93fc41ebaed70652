"""`lab.explore`: from a kernel and its inputs to a study."""

import difflib
import math
import numbers
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from poseidon_lab.backends.calibrate import host_cost_model
from poseidon_lab.backends.costs import CostModel, read_cost_model
from poseidon_lab.backends.points import Points
from poseidon_lab.backends.targets import checked_target
from poseidon_lab.candidates.proposal import Options, Parts, propose
from poseidon_lab.candidates.rewrites import Setting
from poseidon_lab.candidates.sites import observe_sites
from poseidon_lab.candidates.units import Remark
from poseidon_lab.errors import LabError, LabWarning
from poseidon_lab.frontends.loading import kernel as make_kernel
from poseidon_lab.frontends.loading import load
from poseidon_lab.inputs.domain import Domain, bind
from poseidon_lab.ir.expr import operator_named
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.profiling.recorder import Recorder
from poseidon_lab.reference.metrics import metric_for
from poseidon_lab.reference.sampling import EXCLUDED, Sample, Sampler
from poseidon_lab.solve.pricing import Pricer
from poseidon_lab.study.bench import Bench
from poseidon_lab.study.study import Study

_SEARCHED_POINTS, _SCORED_POINTS, _PROFILED_POINTS = 1024, 4096, 8192
# Data with fewer rows is not divided between the search and the scoring.
_FEWEST_ROWS_TO_SPLIT = 64
_ELEMENTS_PER_BATCH = 2**18
# The share of a time budget that the search may use; pricing and scoring need the rest.
_SEARCH_SHARE = 0.6


def explore(
    kernel: Any,
    inputs: Any = None,
    *,
    target: str = "cpu",
    cost_model: CostModel | str | PathLike[str] | None = None,
    seed: int = 0,
    weights: Iterable[float] | None = None,
    atol: float | None = None,
    where: Callable[..., Any] | None = None,
    enable_rewrites: bool = True,
    enable_pt: bool = True,
    two_tier_step: int = 10,
    num_samples: int | None = None,
    time_budget: float | None = None,
    exclude: Iterable[str] = (),
    guard: bool = True,
    progress: bool = True,
) -> Study:
    """Profile a kernel on its inputs, search for alternatives, and find the frontier.

    `inputs` maps each argument's name to a range `(lo, hi)`, a distribution, a constant or data; or it is
    a DataFrame. `where` is a predicate on them. `weights` has one entry per result, and `atol` is the
    size below which a result's error counts as absolute. `num_samples` is how many points are profiled.
    `time_budget` is in seconds. Rewrites use no operator in `exclude`. With `guard=False`, a rewrite
    that holds only on the inputs' range is used outside it too.
    """
    kept = {name: value for name, value in locals().items() if name not in ("kernel", "inputs", "where")}
    began = time.monotonic()
    _check_numbers(seed=(seed, 0), two_tier_step=(two_tier_step, 1), num_samples=(num_samples, 1))
    if time_budget is not None and not (isinstance(time_budget, numbers.Real) and float(time_budget) > 0):
        raise LabError(f"time_budget= must be a number of seconds above 0, not {time_budget!r}.")
    excluded = kept["exclude"] = _operators(exclude)
    domain = bind(load(kernel) if isinstance(kernel, PathLike) else make_kernel(kernel), inputs, where)
    function, sampler = domain.kernel.canonical, Sampler(domain)
    searched, scored = _samples(sampler, seed)
    metric = metric_for(function, searched.points, weights, atol)
    costs = _cost_model(checked_target(target), cost_model, progress).for_kernel(function)
    recorder, parts = Recorder(function), Parts.of(function)
    profile = recorder.profile(_profiled_points(sampler, searched, num_samples, seed))
    sites = observe_sites([*parts.subgraphs, *parts.others], recorder, profile, searched, metric, seed)
    options = Options(enable_rewrites, enable_pt, two_tier_step, guard, seed, progress)
    deadline = began + _SEARCH_SHARE * time_budget if time_budget else math.inf
    proposal = propose(
        parts, sites, Setting(domain, profile, costs, searched.points, excluded), options, deadline
    )
    for why, count in scored.skipped.items():
        message = (
            f"{count:,} points were {why}, beside the {scored.points.count:,} valid ones that are scored."
        )
        proposal.remarks.append(Remark("", "points", message))
    pricer = Pricer(function, profile, costs, sites, parts.others)
    bench = Bench(
        domain, target, seed, weights, atol, metric, scored, scored is searched, parts, proposal, pricer
    )
    study = Study(bench, partial(_again, kept), progress)
    if cut_short := [remark for remark in proposal.remarks if remark.kind == "incomplete search"]:
        warnings.warn(f"{cut_short[0].message} The study holds what was found.", LabWarning, stacklevel=2)
    return study


def _again(options: Mapping[str, Any], domain: Domain, inputs: Any, changed: Mapping[str, Any]) -> Study:
    given = bind(domain.kernel, inputs, defaults=domain.given).given
    return explore(domain.kernel, {**given, **changed}, where=domain.where, **options)


def _check_numbers(**options: tuple[Any, int]) -> None:
    for name, (value, least) in options.items():
        if value is None and name == "num_samples":
            continue
        if not isinstance(value, numbers.Integral) or int(value) < least:
            raise LabError(f"{name}= must be a whole number from {least} up, not {value!r}.")


def _operators(names: Iterable[str]) -> frozenset[str]:
    found = frozenset(operator_named(str(name), 2) for name in ([names] if isinstance(names, str) else names))
    for name in sorted(found - {*OPERATORS, "if"}):
        close = difflib.get_close_matches(name, list(OPERATORS), 1)
        raise LabError(
            f"exclude= names {name!r}, which is no operator." + (f" Is it {close[0]!r}?" if close else "")
        )
    return found


def _cost_model(target: str, given: CostModel | str | PathLike[str] | None, progress: bool) -> CostModel:
    if isinstance(given, str | PathLike):
        return read_cost_model(Path(given))
    if given is None and target == "cuda":
        raise LabError(
            "target='cuda' needs cost_model=, a CSV of the GPU's prices in Poseidon's format. "
            "Without one, explore for the CPU and run the pick with choice.jit('cuda')."
        )
    if given is not None and not isinstance(given, CostModel):
        raise LabError(f"cost_model= must be the path of a CSV file, not a {type(given).__name__}.")
    return given or host_cost_model(progress)


def _samples(sampler: Sampler, seed: int) -> tuple[Sample, Sample]:
    """Points for the search, and others for scoring; or the same twice, if the data has too few."""
    domain, rngs = sampler.domain, [np.random.default_rng([seed, stream]) for stream in range(2)]
    if domain.rows is None:
        return sampler.draw(rngs[0], _SEARCHED_POINTS), sampler.draw(rngs[1], _SCORED_POINTS)
    rows = sampler.allowed(domain.draw(rngs[0], 0))
    sample = sampler.from_points(
        rows.take(rngs[1].permutation(rows.count)), _SEARCHED_POINTS + _SCORED_POINTS
    )
    sample.skipped.update({EXCLUDED: domain.rows - rows.count} if rows.count < domain.rows else {})
    count = sample.points.count
    if count < _FEWEST_ROWS_TO_SPLIT:
        return sample, sample
    cut = min(count // 2, _SEARCHED_POINTS)
    return sample.take(np.arange(cut)), sample.take(np.arange(cut, count))


def _profiled_points(sampler: Sampler, searched: Sample, wanted: int | None, seed: int) -> Iterator[Points]:
    """In batches, so that memory stays bounded however many there are."""
    domain, rng = sampler.domain, np.random.default_rng([seed, 2])
    size = max(1, _ELEMENTS_PER_BATCH // max(1, domain.elements))
    if domain.rows:
        rows = sampler.allowed(domain.draw(np.random.default_rng([seed, 0]), 0)).take(slice(wanted))
        yield from (rows.take(slice(start, start + size)) for start in range(0, rows.count, size))
        return
    # A kernel that was too slow for a full sample, or that loops forever on some inputs, gets no more.
    full = searched.points.count == _SEARCHED_POINTS and not searched.skipped["endless"]
    missing = wanted or (_PROFILED_POINTS if full else searched.points.count)
    yield (first := searched.points.take(slice(missing)))
    missing -= first.count
    while missing > 0:
        batch = sampler.runnable(domain.draw(rng, min(size, max(missing, _PROFILED_POINTS)))).take(
            slice(missing)
        )
        if not batch.count:
            break
        yield batch
        missing -= batch.count
