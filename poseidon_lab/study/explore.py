"""`lab.explore`: from a kernel and its inputs to a study."""

import numbers
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import fields, replace
from os import PathLike
from typing import Any

import numpy as np

from poseidon_lab.candidates.proposal import Options, Proposal, propose
from poseidon_lab.candidates.rewrites import Setting
from poseidon_lab.candidates.sites import observe_sites, sites_from_ranges
from poseidon_lab.candidates.units import Candidate, Remark
from poseidon_lab.errors import LabError, warn
from poseidon_lab.frontends.loading import kernel as make_kernel
from poseidon_lab.frontends.loading import load
from poseidon_lab.inputs.domain import bind, without_inputs
from poseidon_lab.ir.kernel import Kernel
from poseidon_lab.ir.naming import function_name
from poseidon_lab.original.check import Verdict, check_against_original
from poseidon_lab.products import candidates as products
from poseidon_lab.products.recognition.nests import results_from
from poseidon_lab.products.survey import products_in
from poseidon_lab.profiling.profile import Profile, attach
from poseidon_lab.profiling.recorder import Recorder
from poseidon_lab.reference.metrics import metric_for
from poseidon_lab.reference.sampling import Sample, Sampler
from poseidon_lab.solve.pricing import Pricer
from poseidon_lab.study.bench import Bench, Scoring
from poseidon_lab.study.budget import PROFILED, SEARCHED, Budget
from poseidon_lab.study.evidence import doubts_about_sample
from poseidon_lab.study.options import (
    check_counts,
    checked_formats,
    launched,
    launched_as_profiled,
    operators,
    warn_of_pairs,
)
from poseidon_lab.study.samples import profiled_points, samples
from poseidon_lab.study.study import Study
from poseidon_lab.targets.calibrate import host_cost_model
from poseidon_lab.targets.costs import CostModel, read_cost_model
from poseidon_lab.targets.cuda.runtime import why_no_device
from poseidon_lab.targets.target import checked_target
from poseidon_lab.upstream.dialects import ANNOTATED
from poseidon_lab.upstream.differences import differences
from poseidon_lab.upstream.drop_rules import SAMPLES, numbered
from poseidon_lab.upstream.poseidon_model import PoseidonPricer
from poseidon_lab.upstream.profiles import read_profile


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
    kept = dict(locals())
    check_counts(seed=(seed, 0), two_tier_step=(two_tier_step, 1))
    check_counts(min_uses_split=(min_uses_split, 1), min_ops_split=(min_ops_split, 1))
    check_counts(num_samples=(1 if num_samples is None else num_samples, 1))
    if time_budget is not None and not (isinstance(time_budget, numbers.Real) and float(time_budget) > 0):
        raise LabError(f"time_budget= must be a number of seconds above 0, not {time_budget!r}.")
    budget = Budget(time_budget)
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
    scoring = searched = scored = None
    verdict = check_against_original(domain, seed) if runs else Verdict()
    if verdict.warns:
        warn(verdict.remark, stacklevel=2)
    if runs:
        domain = replace(domain, kernel=verdict.kernel or domain.kernel)
        sampler = Sampler(domain)
        searched, scored = samples(sampler, seed, budget)
    kernel, nests = products.find_products(domain.kernel, searched.points if searched else None)
    domain = replace(domain, kernel=kernel)
    function, count = kernel.canonical, num_samples or SAMPLES
    # G2 keeps operations that never ran in its subgraphs, and stops at them without loose coverage.
    # Later generations leave them out, and go on.
    keep_never_run = model == "measured" or loose_coverage
    attached = given and attach(
        given, function, needs_every_record=model == "measured" and not loose_coverage
    )
    if runs:
        raised = [seen.nest for seen in products_in(nests)]
        recorder = Recorder(function, raised)
        if searched and scored:
            metric = metric_for(function, searched.points, weights, atol, results_from(function, raised))
            scoring = Scoring(scored, scored is searched, metric)
        if not attached:
            batches, imported = profiled_points(sampler, searched, num_samples, seed, budget), kernel.imported
            recorded = recorder.profile(batches, _site_symbol(kernel), imported and imported.launch)
            attached = products.with_reduction_trips(recorded, kernel, nests)
    assert attached
    with budget.paused():
        costs = cost_model_for(checked_target(target), cost_model, progress)
    costs, parts = (
        costs.for_kernel(function) if model == "measured" else costs,
        options.parts(function, attached, keep_never_run),
    )
    if scoring and searched and model == "measured":
        everything = parts.all
        sites = observe_sites(
            everything, recorder, attached, searched, scoring.metric, seed, budget.deadline(PROFILED)
        )
    else:
        sites = sites_from_ranges(parts.all, attached, count)
    setting = Setting(domain, attached, costs, searched.points if searched else None, excluded)
    proposal = propose(parts, sites, setting, options, budget.deadline(SEARCHED))
    if proposal.was_interrupted:
        budget.end_soon()
    if runs and sampler.ran_out_of_time:
        message = "Sampling stopped because its time was up."
        if not searched:
            message += " No point has its exact value, so the errors are only predicted."
        proposal.remarks.insert(0, Remark("", "incomplete search", message))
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
    study = Study(
        bench,
        settings | {"exclude": sorted(excluded), "profile": profile is not None},
        (),
        budget.deadline_for_scoring(),
    )
    if cut_short := [remark for remark in proposal.remarks if remark.kind == "incomplete search"]:
        warn(f"{cut_short[0].message} The study holds what was found.", stacklevel=2)
    if doubts:
        warn(" ".join(doubts), stacklevel=2)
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
        warn(" ".join(messages), stacklevel=3)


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
