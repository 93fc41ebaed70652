"""`lab.explore`, and the pipeline behind it:

the user's code -> Kernel -> Profile -> subgraphs -> candidates -> prices -> Frontier
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from os import PathLike
from typing import Any

from poseidon_lab.candidates.candidate import DIFFERS_UPSTREAM, Candidate, Remark, split_remarks
from poseidon_lab.candidates.context import Context, Setting
from poseidon_lab.candidates.partition import partition_of
from poseidon_lab.candidates.precision import precision_sweeps
from poseidon_lab.candidates.proposal import propose
from poseidon_lab.errors import warn
from poseidon_lab.frontends.loading import read_kernel
from poseidon_lab.inputs.domain import without_inputs
from poseidon_lab.options import (
    ErrorOptions,
    ModelOptions,
    Options,
    PartitionOptions,
    PrecisionOptions,
    ProfileOptions,
    RewriteOptions,
    RunOptions,
    check_count,
)
from poseidon_lab.profiling.profile import Profile
from poseidon_lab.progress import provisional_display
from poseidon_lab.solve.budget import SEARCHED, Budget
from poseidon_lab.solve.evaluation import Evaluation
from poseidon_lab.solve.findings import Findings
from poseidon_lab.solve.model import Model
from poseidon_lab.study import arguments, evidence, kinds
from poseidon_lab.study.assembly import model_for, runs_for
from poseidon_lab.study.collecting import fewer_collections
from poseidon_lab.study.entry import Entry, enter
from poseidon_lab.study.last_resort import try_wide_arithmetic
from poseidon_lab.study.observation import Observation
from poseidon_lab.study.preview import Preview
from poseidon_lab.study.request import Request
from poseidon_lab.study.state import StudyState
from poseidon_lab.study.study import Study
from poseidon_lab.targets.costs import CostModel
from poseidon_lab.targets.registry import target_named
from poseidon_lab.upstream.ordinals import numbered
from poseidon_lab.workers.count import using_workers, worker_count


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
    workers: int | None = None,
) -> Study:
    """Profile a kernel on its inputs, search for alternatives, and find the frontier.

    For a Python function, `inputs` is a `lab.call` or a list of calls, such as `lab.record` gives.
    For any kernel, it may map each argument's name to a range `(lo, hi)`, a distribution, a constant or data, or be
    a DataFrame or a file. `where` is a predicate on them. `weights` has one entry per result, and `atol` is the
    size below which a result's error counts as absolute. `num_samples` is how many points are profiled.
    `time_budget` is in seconds. `workers` is how many processes may work at once, by default one for each core;
    it changes no result. Rewrites use no operator in `exclude`. With `guard=False`, a rewrite
    that holds only on the inputs' range is used outside it too. `formats` adds formats to the precision sweeps,
    such as "FP16" or "Expansion3". `storage="binary32"` allows choices that take and return such arrays.

    `profile` is one that Poseidon recorded; with it, `inputs` may be left out. `model="poseidon"` prices and
    picks as Poseidon does. `launch` is a CUDA kernel's (grid, block). The rest are Poseidon's flags.

    >>> def gap(x):
    ...     return math.sqrt(x + 1) - math.sqrt(x)
    >>> found = lab.explore(gap, {"x": lab.log_uniform(1, 1e12)})
    >>> found.baseline.bits > 10 and found.most_accurate().bits < 1
    True
    """
    if enable_approximations is None:
        enable_approximations = enable_rewrites
    options = Options(
        RunOptions(seed, time_budget, progress),
        ErrorOptions(weights, atol),
        ProfileOptions(num_samples, loose_coverage),
        PartitionOptions(min_uses_split, min_ops_split, aggressive_dce),
        RewriteOptions(enable_rewrites, enable_approximations, exclude, guard),
        PrecisionOptions(
            enable_pt,
            two_tier_step,
            enable_three_tier,
            enable_multifloat,
            expansion_components,
            formats,
            storage,
        ),
        ModelOptions(model, strict_mode),
    )
    if workers is not None:
        check_count("workers", workers, least=1)
    device = target_named(target)
    budget = Budget(time_budget)

    # The user's code becomes a kernel, which is held against the original.
    has_inputs = inputs is not None or profile is None
    if profile is None or has_inputs:
        # A profile of Poseidon's, and its model, go with the code as the user's own flags compile it.
        for_simd = profile is None and not options.follows_upstream and device.speculates
        entry = enter(kernel, inputs, where, launch, seed, for_simd=for_simd)
        given = None if profile is None else arguments.given_profile(profile, entry.domain.kernel)
    else:
        kernel = arguments.launched(read_kernel(kernel), launch, needed=False)
        given = arguments.given_profile(profile, kernel)
        entry = Entry(without_inputs(arguments.launched_as_profiled(kernel, given)))
    for message in entry.warnings:
        warn(message, stacklevel=2)
    of_original = [Remark("", "original", remark) for remark in entry.remarks]

    # The kernel is run on its inputs, for exact values and a profile.
    observation = Observation(entry.domain, given, options, budget, has_inputs=has_inputs)
    request = Request(observation.domain, device, options, has_given_profile=given is not None)

    with budget.paused():
        costs = arguments.cost_model_for(device, cost_model, progress=progress)
    with using_workers(workers), fewer_collections(), provisional_display(progress) as show:
        preview = Preview(show) if show else None
        state = _solved(request, observation, costs, budget, of_original, preview)
    state.findings = state.findings.with_remarks(*evidence.remaining_error(state))
    if time_budget is None and not state.findings.is_incomplete:
        state.confirm_baseline_at_full_size()

    for message in evidence.warnings_about(state.findings):
        warn(message, stacklevel=2)
    return Study(state, partial(explore, workers=workers))


def _solved(
    request: Request,
    observation: Observation,
    costs: CostModel,
    budget: Budget,
    of_original: list[Remark],
    preview: Preview | None,
) -> StudyState:
    """Find the candidates and their frontier."""
    options = request.options
    # The kernel is cut into subgraphs, and each kind of change proposes its candidates. The searches call the
    # user's `where`, which may not be fit to run in a forked process.
    with using_workers(1 if request.domain.where else worker_count()):
        findings = _search(request, observation, costs, budget, preview)
    products, of_products = _product_candidates(observation, findings, options)
    findings = replace(findings, candidates=(*findings.candidates, *products))

    # A model prices the candidates.
    runs = runs_for(request, findings, observation.scoring, has_product=bool(observation.products.nests))
    pricing = model_for(request, findings, runs)
    findings = _admitted(findings, pricing)
    caveats = [Remark("", DIFFERS_UPSTREAM, caveat) for caveat in pricing.caveats(findings.candidates)]
    findings = findings.with_remarks(
        *of_products, *caveats, *observation.skipped_points(), *of_original, *observation.doubts()
    )

    # The best combinations are run, and those that no other beats are the frontier.
    state = StudyState(request, findings, Evaluation(pricing, runs))
    deadline = budget.deadline_for_scoring()
    state.solve(deadline, preview.add_choice if preview else None)
    try_wide_arithmetic(state, deadline)
    return state


def _search(
    request: Request, observation: Observation, costs: CostModel, budget: Budget, preview: Preview | None
) -> Findings:
    """Return the findings with the candidates of every kind but products, none of which has been tried."""
    options = request.options
    function = request.kernel.canonical
    profile = observation.profile
    if not options.follows_upstream:
        costs = costs.for_kernel(function)
    # Poseidon's generation G2 keeps operations that never ran in its subgraphs, and stops at them without loose
    # coverage. Later generations leave them out, and go on.
    keep_never_run = options.profile.loose_coverage or not options.follows_upstream
    partition = partition_of(function, profile, options, keep_never_run=keep_never_run)
    sites = observation.sites(partition.all)

    excluded = frozenset(options.rewrites.exclude)
    setting = Setting(
        request.domain, profile, costs, observation.searched_points, excluded, observation.evidence
    )
    context = Context(setting, options, partition, sites, budget.deadline(SEARCHED))
    findings = Findings(profile, costs, partition, context.site_units, candidates=(), remarks=())
    if preview and observation.scoring and not options.follows_upstream:
        preview.begin(request, findings, observation.scoring, has_product=bool(observation.products.nests))
        context.preview = preview.add_candidates
        # The sweeps need no search, so they give the first points.
        preview.add_candidates(precision_sweeps(context))
    proposed = propose(kinds.KINDS, context)
    if context.was_interrupted:
        budget.end_soon()
    candidates, remarks = split_remarks([*observation.shortfalls(), *proposed])
    return replace(findings, candidates=tuple(candidates), remarks=tuple(remarks))


def _product_candidates(
    observation: Observation, findings: Findings, options: Options
) -> tuple[list[Candidate], list[Remark]]:
    """Return the schemes of each matrix product, and the remarks on products."""
    # With no samples of upstream's, the schemes are judged on the matrices that the kernel really saw.
    upstream_samples = options.profile.upstream_samples if options.follows_upstream else 0
    return split_remarks(
        list(observation.products.candidates(findings.profile, findings.costs, upstream_samples))
    )


def _admitted(findings: Findings, model: Model) -> Findings:
    """Keep the candidates that the model admits, and give each the ordinal that Poseidon will know it by."""
    candidates, dropped = split_remarks(model.admit(findings.candidates))
    return replace(findings, candidates=tuple(numbered(candidates, findings.profile))).with_remarks(*dropped)
