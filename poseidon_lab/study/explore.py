"""`lab.explore`: from a kernel and its inputs to a study."""

import math
import numbers
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import fields, replace
from os import PathLike
from typing import Any

import numpy as np

from poseidon_lab.backends.calibrate import host_cost_model
from poseidon_lab.backends.costs import CostModel, read_cost_model
from poseidon_lab.backends.cuda import why_no_device
from poseidon_lab.backends.points import Points
from poseidon_lab.backends.products.census import products_in
from poseidon_lab.backends.targets import checked_target
from poseidon_lab.candidates import products
from poseidon_lab.candidates.proposal import Options, Proposal, propose
from poseidon_lab.candidates.rewrites import Setting
from poseidon_lab.candidates.sites import observe_sites, sites_from_ranges
from poseidon_lab.candidates.units import Candidate, Remark
from poseidon_lab.errors import LabError, LabWarning
from poseidon_lab.frontends.loading import kernel as make_kernel
from poseidon_lab.frontends.loading import load
from poseidon_lab.inputs.domain import bind, without_inputs
from poseidon_lab.ir.kernel import Kernel
from poseidon_lab.ir.naming import function_name
from poseidon_lab.ir.products.nests import results_from
from poseidon_lab.profiling.profile import Profile, attach
from poseidon_lab.profiling.recorder import Recorder
from poseidon_lab.reference.metrics import metric_for
from poseidon_lab.reference.sampling import EXCLUDED, Sample, Sampler
from poseidon_lab.solve.drop_rules import SAMPLES, numbered
from poseidon_lab.solve.poseidon_model import PoseidonPricer
from poseidon_lab.solve.pricing import Pricer
from poseidon_lab.study.bench import Bench, Scoring
from poseidon_lab.study.evidence import doubts_about_sample
from poseidon_lab.study.options import (
    check_counts,
    checked_formats,
    launched,
    launched_as_profiled,
    operators,
    warn_of_pairs,
)
from poseidon_lab.study.original.check import Verdict, check_against_original
from poseidon_lab.study.study import Study
from poseidon_lab.upstream.dialects import ANNOTATED
from poseidon_lab.upstream.differences import differences
from poseidon_lab.upstream.profiles import read_profile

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
    profile: Profile | str | PathLike[str] | None = None,
    model: str = "measured",
    seed: int = 0,
    weights: Sequence[float] | None = None,
    atol: float | None = None,
    where: Callable[..., Any] | None = None,
    launch: Any = None,
    enable_rewrites: bool = True,
    enable_pt: bool = True,
    enable_approximations: bool | None = None,
    two_tier_step: int = 10,
    enable_three_tier: bool = True,
    enable_multifloat: bool = True,
    expansion_components: int = 2,
    formats: Iterable[str] = (),
    storage: str | None = None,
    num_samples: int | None = None,
    loose_coverage: bool = False,
    strict_mode: bool = False,
    aggressive_dce: bool = False,
    min_uses_split: int = 99,
    min_ops_split: int = 99,
    time_budget: float | None = None,
    exclude: Iterable[str] = (),
    guard: bool = True,
    progress: bool = True,
) -> Study:
    """Profile a kernel on its inputs, search for alternatives, and find the frontier.

    `inputs` maps each argument's name to a range `(lo, hi)`, a distribution, a constant or data; or it is
    a DataFrame or a file. `where` is a predicate on them. `weights` has one entry per result, and `atol` is the
    size below which a result's error counts as absolute. `num_samples` is how many points are profiled.
    `time_budget` is in seconds. Rewrites use no operator in `exclude`. With `guard=False`, a rewrite
    that holds only on the inputs' range is used outside it too. `formats` adds formats to the precision sweeps,
    such as "FP16" or "Expansion3". `storage="binary32"` allows choices that take and return such arrays.

    `profile` is one that Poseidon recorded; with it, `inputs` may be left out. `model="poseidon"` prices and
    picks as Poseidon does. `launch` is a CUDA kernel's (grid, block). The rest are Poseidon's flags.
    """
    arguments: dict[str, Any] = dict(locals())
    kept = dict(arguments)
    began = time.monotonic()
    check_counts(seed=(seed, 0), two_tier_step=(two_tier_step, 1))
    check_counts(min_uses_split=(min_uses_split, 1), min_ops_split=(min_ops_split, 1))
    check_counts(num_samples=(1 if num_samples is None else num_samples, 1))
    if time_budget is not None and not (isinstance(time_budget, numbers.Real) and float(time_budget) > 0):
        raise LabError(f"time_budget= must be a number of seconds above 0, not {time_budget!r}.")
    if model not in ("measured", "poseidon"):
        raise LabError(f"model= must be 'measured' or 'poseidon', not {model!r}.")
    excluded, weights = operators(exclude), None if weights is None else np.ravel(weights).tolist()
    kept |= checked_formats(formats, expansion_components, storage)
    kept["enable_approximations"] = (
        enable_rewrites if enable_approximations is None else enable_approximations
    )
    options = Options(**{field.name: kept[field.name] for field in fields(Options)})
    runs = inputs is not None or profile is None
    kernel = launched(load(kernel) if isinstance(kernel, PathLike) else make_kernel(kernel), launch, runs)
    given = None if profile is None else _given_profile(profile, kernel)
    kernel = kernel if runs else launched_as_profiled(kernel, given)
    domain = bind(kernel, inputs, where) if runs else without_inputs(kernel)
    warn_of_pairs(domain)
    scoring = searched = None
    verdict = Verdict()
    if runs:
        sampler = Sampler(domain)
        searched, scored = _samples(sampler, seed)
        verdict = check_against_original(sampler, searched, seed)
        if verdict.warns:
            warnings.warn(verdict.remark, LabWarning, stacklevel=2)
        if verdict.kernel:
            arguments.update(
                kernel=verdict.kernel, inputs=domain.given, exclude=excluded, formats=options.formats
            )
            study = explore(**arguments)
            study._bench.proposal.remarks.append(Remark("", "original", verdict.remark))
            return study
    kernel, nests = products.find_products(domain.kernel, searched.points if searched else None)
    domain = replace(domain, kernel=kernel)
    function, count = kernel.canonical, num_samples or SAMPLES
    # G2 keeps operations that never ran in its subgraphs, and stops at them without loose coverage.
    # Later generations leave them out, and go on.
    keep_never_run = model == "measured" or loose_coverage
    attached = given and attach(
        given, function, needs_every_record=model == "measured" and not loose_coverage
    )
    if searched:
        raised = [seen.nest for seen in products_in(nests)]
        metric = metric_for(function, searched.points, weights, atol, results_from(function, raised))
        scoring, recorder = Scoring(scored, scored is searched, metric), Recorder(function, raised)
        if not attached:
            batches, imported = _profiled_points(sampler, searched, num_samples, seed), kernel.imported
            recorded = recorder.profile(batches, _site_symbol(kernel), imported and imported.launch)
            attached = products.with_reduction_trips(recorded, kernel, nests)
    assert attached
    costs = cost_model_for(checked_target(target), cost_model, progress)
    costs, parts = (
        costs.for_kernel(function) if model == "measured" else costs,
        options.parts(function, attached, keep_never_run),
    )
    if scoring and searched and model == "measured":
        everything = [*parts.subgraphs, *parts.others]
        sites = observe_sites(everything, recorder, attached, searched, scoring.metric, seed)
    else:
        sites = sites_from_ranges([*parts.subgraphs, *parts.others], attached, count)
    deadline = began + _SEARCH_SHARE * time_budget if time_budget else math.inf
    setting = Setting(domain, attached, costs, searched.points if searched else None, excluded)
    proposal = propose(parts, sites, setting, options, deadline)
    pricer: Pricer | PoseidonPricer
    if model == "poseidon":
        pricer = PoseidonPricer(function, attached, costs, parts.subgraphs, count)
        _keep_admitted(proposal, pricer, options)
    else:
        pricer = Pricer(function, attached, costs, sites, parts.others)
    for found in products.product_candidates(
        domain.kernel, nests, attached, costs, count * (model == "poseidon")
    ):
        proposal.add(found)
    proposal.candidates[:] = numbered(proposal.candidates, attached)
    if isinstance(pricer, PoseidonPricer):
        _note_differences(proposal, pricer, keep_never_run)
    proposal.remarks.extend(_skipped_points(scoring.sample) if scoring else ())
    if verdict.remark:
        proposal.remarks.append(Remark("", "original", verdict.remark))
    doubts = list(doubts_about_sample(scoring.sample, domain)) if scoring else []
    proposal.remarks.extend(Remark("", "evidence", doubt) for doubt in doubts)
    bench = Bench(domain, target, options, weights, atol, scoring, parts, proposal, pricer)
    settings = {name: kept[name] for name in ("num_samples", "loose_coverage", "time_budget")}
    study = Study(bench, settings | {"exclude": sorted(excluded), "profile": profile is not None})
    if cut_short := [remark for remark in proposal.remarks if remark.kind == "incomplete search"]:
        warnings.warn(f"{cut_short[0].message} The study holds what was found.", LabWarning, stacklevel=2)
    if doubts:
        warnings.warn(" ".join(doubts), LabWarning, stacklevel=2)
    return study


def _site_symbol(kernel: Kernel) -> str:
    if not kernel.imported:
        return function_name(kernel.name)
    return kernel.imported.symbol + ANNOTATED * kernel.imported.annotated


def _given_profile(given: Profile | str | PathLike[str], kernel: Kernel) -> Profile:
    if not isinstance(given, Profile | str | PathLike):
        raise LabError(f"profile= must be a file, a folder or a Profile, not a {type(given).__name__}.")
    return given if isinstance(given, Profile) else read_profile(given, _site_symbol(kernel))


def _keep_admitted(proposal: Proposal, pricer: PoseidonPricer, options: Options) -> None:
    verdicts = pricer.admitted(proposal.candidates, options.strict_mode)
    proposal.candidates[:] = [verdict for verdict in verdicts if isinstance(verdict, Candidate)]
    proposal.remarks.extend(verdict for verdict in verdicts if isinstance(verdict, Remark))
    units = {candidate.unit for candidate in proposal.candidates}
    for index in range(len(pricer.judges)) if options.strict_mode and options.enable_pt else ():
        if f"PT{index}" not in units:
            raise LabError(f"Subgraph {index} has no precision candidate, which strict_mode does not allow.")


def _note_differences(proposal: Proposal, pricer: PoseidonPricer, keep_never_run: bool) -> None:
    messages = list(differences(pricer, proposal.candidates, keep_never_run))
    proposal.remarks.extend(Remark("", "differs upstream", message) for message in messages)
    if messages:
        warnings.warn(" ".join(messages), LabWarning, stacklevel=3)


def _skipped_points(sample: Sample) -> Iterator[Remark]:
    for why, count in sample.skipped.items():
        message = (
            f"{count:,} points were {why}, beside the {sample.points.count:,} valid ones that are scored."
        )
        yield Remark("", "points", message)


def cost_model_for(target: str, given: CostModel | str | PathLike[str] | None, progress: bool) -> CostModel:
    if isinstance(given, str | PathLike):
        return read_cost_model(given)
    if given is None and target == "cuda" and (reason := why_no_device()):
        raise LabError(
            "There is no GPU here to measure, so target='cuda' needs cost_model=, a CSV in Poseidon's format. "
            "On a machine with the GPU, `poseidon-lab calibrate --target cuda --output FILE` writes one.\n"
            f"{reason}"
        )
    if given is not None and not isinstance(given, CostModel):
        raise LabError(f"cost_model= must be the path of a CSV file, not a {type(given).__name__}.")
    return given or host_cost_model(progress, target)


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
