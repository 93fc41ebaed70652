"""The stage of `explore` that runs the kernel as written: for exact values, for matrix products and for a profile."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from poseidon_lab.candidates.candidate import INCOMPLETE, THIN_EVIDENCE, Remark
from poseidon_lab.candidates.context import Evidence
from poseidon_lab.candidates.sites import Site, observe_sites, sites_from_ranges, with_visits_of
from poseidon_lab.errors import LabError
from poseidon_lab.inputs.domain import Domain
from poseidon_lab.ir.subgraphs import Subgraph
from poseidon_lab.options import Options
from poseidon_lab.products.exploring import find_products, sampler_for
from poseidon_lab.profiling.full_size import at_full_size
from poseidon_lab.profiling.profile import Profile, attach
from poseidon_lab.profiling.recorder import Recorder
from poseidon_lab.reference.metrics import metric_for
from poseidon_lab.reference.sampling import NoExactValue, Sampler
from poseidon_lab.solve.budget import PROFILED, Budget
from poseidon_lab.solve.runs import Scoring
from poseidon_lab.solve.samples import Samples, draw_samples, profiled_points
from poseidon_lab.study.arguments import site_symbol
from poseidon_lab.study.evidence import doubts_about_sample
from poseidon_lab.targets.points import Points


class Observation:
    """What is known of a kernel on its inputs. Making one does the work.

    Without inputs, the given profile is all that is known. There are no samples then, nor if time ran out first,
    nor if no call of a function of arrays has an exact value.
    """

    def __init__(
        self, domain: Domain, given: Profile | None, options: Options, budget: Budget, *, has_inputs: bool
    ) -> None:
        self._options = options
        self._budget = budget
        self._sampler = sampler_for(domain) if has_inputs else None
        self._why_no_samples = ""
        self._samples = self._drawn(self._sampler) if self._sampler else None
        # Laying open a product may divide the kernel's loops, so this comes before the profile.
        self.products = find_products(domain.kernel, self.searched_points)
        self.domain = replace(domain, kernel=self.products.kernel)
        self.scoring = self._scoring()
        self.profile = self._attached(given) if given else self._recorded()
        self._profile_of_points = self.profile
        surrogate = self.domain.surrogate
        if surrogate and surrogate.calls and not given and not options.follows_upstream:
            self.profile = at_full_size(self.profile, self.domain.kernel.canonical, surrogate.calls)

    def _drawn(self, sampler: Sampler) -> Samples | None:
        try:
            return draw_samples(sampler, self._options.run.seed, self._budget)
        except NoExactValue as error:
            # One NaN or one tie among an array's elements spoils a whole call, though the rest is worth compiling.
            kernel = sampler.domain.kernel
            if kernel.origin is None or not any(param.rank for param in kernel.body.params):
                raise
            self._why_no_samples = str(error)
            return None

    @property
    def searched_points(self) -> Points | None:
        return self._samples.searched.points if self._samples else None

    @property
    def evidence(self) -> Evidence | None:
        if self._samples is None or self.scoring is None:
            return None
        return Evidence(self._samples.searched, self.scoring.metric)

    @cached_property
    def _recorder(self) -> Recorder:
        return self.products.recorder()

    def _scoring(self) -> Scoring | None:
        samples = self._samples
        if samples is None:
            return None
        errors = self._options.errors
        function = self.domain.kernel.body
        metric = metric_for(
            function, samples.searched.points, errors.weights, errors.atol, self.products.results
        )
        if not metric.weights.any():
            raise LabError(
                f"The results of {function.name} are empty arrays for these inputs, so there is nothing to measure."
            )
        return Scoring(samples.scored, reused=samples.scored is samples.searched, metric=metric)

    def _attached(self, given: Profile) -> Profile:
        may_lack_records = self._options.follows_upstream or self._options.profile.loose_coverage
        return attach(given, self.domain.kernel.canonical, needs_every_record=not may_lack_records)

    def _recorded(self) -> Profile:
        assert self._sampler, "without a profile there must be inputs"
        kernel = self.domain.kernel
        wanted = self._options.profile.num_samples
        batches = profiled_points(self._sampler, self._samples, wanted, self._options.run.seed, self._budget)
        launch = kernel.imported.launch if kernel.imported else None
        return self.products.with_reduction_trips(
            self._recorder.profile(batches, site_symbol(kernel), launch)
        )

    def sites(self, subgraphs: Sequence[Subgraph]) -> dict[Subgraph, list[Site]]:
        """Return each subgraph's sites with the operands that they really see, or else with upstream's samples."""
        options = self._options
        if self._samples is None or self.scoring is None or options.follows_upstream:
            return sites_from_ranges(subgraphs, self.profile, options.profile.upstream_samples)
        sites = observe_sites(
            subgraphs,
            self._recorder,
            self._profile_of_points,
            self._samples.searched,
            self.scoring.metric,
            options.run.seed,
            self._budget.deadline(PROFILED),
        )
        if self.profile is self._profile_of_points:
            return sites
        return {
            subgraph: [with_visits_of(self.profile, site) for site in sites[subgraph]] for subgraph in sites
        }

    def shortfalls(self) -> Iterator[Remark]:
        """Yield a remark if no point has an exact value, or if the time budget cut the sampling short."""
        if self._why_no_samples:
            yield Remark("", INCOMPLETE, f"{self._why_no_samples} Until then, the errors are only predicted.")
        if self._sampler and self._sampler.ran_out_of_time:
            message = "Sampling stopped because its time was up."
            if self._samples is None:
                message += " No point has its exact value, so the errors are only predicted."
            yield Remark("", INCOMPLETE, message)

    def skipped_points(self) -> Iterator[Remark]:
        """Yield a remark for each reason why drawn points are not scored."""
        if self.scoring:
            sample = self.scoring.sample
            for reason, count in sample.skipped.items():
                valid = sample.points.count
                yield Remark(
                    "",
                    "points",
                    f"{count:,} points were {reason}, beside the {valid:,} valid ones that are scored.",
                )

    def doubts(self) -> Iterator[Remark]:
        """Yield a remark for each reason why the scores may rest on too little."""
        if self.scoring:
            for doubt in doubts_about_sample(self.scoring.sample, self.domain):
                yield Remark("", THIN_EVIDENCE, doubt)
