"""The lab's own model, `model="measured"`.

The cost of picks is the price of the instructions that are left once they are applied, so it needs to know no
kind of change. Their error comes from the sites' samples, and is known only for edits.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from poseidon_lab.candidates.candidate import Candidate, Picks, Remark
from poseidon_lab.candidates.guards.guarding import Guarding
from poseidon_lab.candidates.sites import Site
from poseidon_lab.candidates.versions import Versions
from poseidon_lab.ir.expr import Expr, walk
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import Expect
from poseidon_lab.ir.lowering import copies_emitted
from poseidon_lab.ir.subgraphs import Subgraph
from poseidon_lab.solve.cpu_time.estimate import block_times, operand_wideness
from poseidon_lab.solve.model import Model
from poseidon_lab.solve.running_cost import block_runs, function_cost, planned_loops
from poseidon_lab.solve.shortlist import shortlist
from poseidon_lab.solve.site_prices import Computation, Measure, SitePrices
from poseidon_lab.targets import simd
from poseidon_lab.targets.costs import CostModel
from poseidon_lab.targets.simd_loops.planning import SimdLoop


@dataclass(frozen=True, eq=False)
class MeasuredModel(Model):
    prices: SitePrices
    costs: CostModel
    versions: Versions
    # False where there is only a profile, and so no point to run a choice on.
    has_points: bool
    # Whether a cost includes the guards.
    prices_guards: bool = True

    @property
    def defers_to_runs(self) -> bool:
        return self.has_points

    def admit(self, candidates: Sequence[Candidate]) -> list[Candidate | Remark]:
        return list(candidates)

    def caveats(self, candidates: Sequence[Candidate]) -> list[str]:
        return []

    def cost(self, picks: Sequence[Candidate]) -> float:
        guarding = self.versions.guarding
        if guarding is None or not self.prices_guards:
            return self.cost_without_guards(picks)
        return self._cost_of_common_path(self.versions, picks) + self._cost_of_failed_guards(picks, guarding)

    def cost_without_guards(self, picks: Sequence[Candidate]) -> float:
        """Return the cost of the bare picks. This is far quicker than `cost`, which must put in the guards."""
        return self._cost_of_common_path(replace(self.versions, guarding=None), picks)

    def _cost_of_common_path(self, versions: Versions, picks: Sequence[Candidate]) -> float:
        """Return the cost of a call in which no guard fails, at the prices of SIMD code if it can be that."""
        function = versions.speculative(picks)
        counted = {label: visits for pick in picks for label, visits in pick.change.block_visits.items()}
        side_by_side = self.costs.without_calls is not None and simd.suits(function)
        loops = {} if side_by_side else self._simd_loops(function, versions, picks)
        # A price includes both arms of each branch in a replacement, but scalar code skips one.
        in_vectors = {label for loop in loops.values() for label in loop.blocks}
        saving = 0.0
        for subgraph in [] if side_by_side else _edited_subgraphs(picks):
            if self.prices.function.home[subgraph.outputs[0]] not in in_vectors:
                saving += sum(self._savings_by_branches(subgraph, picks, self.costs))
        if not self.costs.has_latencies:
            return self._sum_of_prices(function, counted, loops, side_by_side=side_by_side) - saving
        time = sum(self._block_times(function, counted, loops, side_by_side=side_by_side).values())
        if saving:
            time *= 1 - saving / self._sum_of_prices(function, counted, loops)
        return time

    def _simd_loops(
        self, speculative: Function, versions: Versions, picks: Sequence[Candidate]
    ) -> dict[int, SimdLoop]:
        """Return the loops of the common path that are SIMD code. The guards that really run may rule one out."""
        loops = planned_loops(speculative, self.costs)
        if loops and any(isinstance(instr, Expect) for instr in speculative.instructions()):
            guarded = planned_loops(versions.function(picks), self.costs)
            return {header: loop for header, loop in loops.items() if header in guarded}
        return loops

    def _sum_of_prices(
        self,
        function: Function,
        counted: Mapping[int, float],
        loops: Mapping[int, SimdLoop],
        *,
        side_by_side: bool = False,
    ) -> float:
        costs = self.costs.in_vectors if side_by_side else self.costs
        return function_cost(function, self.prices.function, self.prices.profile, costs, counted, loops)

    def _block_times(
        self,
        function: Function,
        counted: Mapping[int, float],
        loops: Mapping[int, SimdLoop],
        *,
        side_by_side: bool = False,
    ) -> dict[int, float]:
        prices = self.prices
        visits = block_runs(function, prices.function, prices.profile, False, lanes=0, counted=counted)
        return block_times(function, visits, self.costs, self._wideness, loops, side_by_side=side_by_side)

    @cached_property
    def loops_as_written(self) -> dict[int, SimdLoop]:
        """The loops that run as SIMD code in the kernel as written, for one point alone."""
        return planned_loops(self.prices.function, self.costs)

    @cached_property
    def times_as_written(self) -> dict[int, float]:
        """The time of that kernel by block, for a cost model that has latencies."""
        return self._block_times(self.prices.function, {}, self.loops_as_written)

    @cached_property
    def _wideness(self) -> dict[str, float]:
        return operand_wideness(self.prices.function, self.prices.profile)

    @cached_property
    def _cost_of_a_rerun(self) -> float:
        """The cost of the kernel as written, for one point alone."""
        if self.costs.has_latencies:
            return sum(self.times_as_written.values())
        return self._sum_of_prices(self.prices.function, {}, self.loops_as_written)

    def _savings_by_branches(
        self, subgraph: Subgraph, picks: Sequence[Candidate], costs: CostModel
    ) -> list[float]:
        """Return, for each site with branches, the cost per call of the operations in the arms that are not taken."""
        computations = self.prices.computations(subgraph, picks)
        replacements = {pick.replacement.output: pick.replacement for pick in picks if pick.replacement}
        order = [instr.value for instr in subgraph.in_program_order]
        # What an earlier output or a guard always needs is not computed again in an arm.
        computed: set[Expr] = set()
        savings = []
        for site in sorted(computations, key=lambda site: order.index(site.output)):
            computation = computations[site]
            replacement = replacements.get(site.output)
            if (
                replacement
                and replacement.subgraph is subgraph
                and min(computation.shares.values(), default=1) < 1
            ):
                guard_nodes = walk(replacement.guard) if replacement.guard else []
                copies = copies_emitted(replacement.expr, computed.union(guard_nodes))
                savings.append(self._saving(site, computation, copies, costs))
            computed.update(node for node, share in computation.shares.items() if share == 1)
        return savings

    def _saving(
        self, site: Site, computation: Computation, copies: Mapping[Expr, int], costs: CostModel
    ) -> float:
        """Return what all the copies of the site's operations cost, less what is paid for those that run."""
        counts = self.prices.counts(site, computation, costs)
        saving = 0.0
        for node, share in computation.shares.items():
            if node.type and copies.get(node):
                source = node.args[0].type
                in_full = copies[node] * costs.paid(node.op, node.type, 1, source)
                # An operation that a loop does not change was paid for only in front of that loop.
                times = min(site.visits, counts[node])
                saving += times * (in_full - costs.paid(node.op, node.type, share, source))
        return saving

    def _cost_of_failed_guards(self, picks: Sequence[Candidate], guarding: Guarding) -> float:
        """Return the mean cost of running the original too, in calls where a changed value fails its guard."""
        passing = self._share_of_passing_calls(picks, guarding)
        if passing == 1:
            return 0.0
        return (1 - passing) * self._cost_of_a_rerun

    def _share_of_passing_calls(self, picks: Sequence[Candidate], guarding: Guarding) -> float:
        """Return the chance that every changed site meets its guard, and stays finite and in its range, at each visit.

        The visits are taken to be independent.
        """
        edits = [pick.edit for pick in picks if pick.edit]
        passing = 1.0
        for subgraph in _edited_subgraphs(picks):
            for site, computation in self.prices.computations(subgraph, picks).items():
                if not len(site.exact) or computation is self.prices.computation(site, None):
                    continue
                lo, hi = guarding.allowed_range(site.output, edits)
                values = computation.values
                share = float((np.isfinite(values) & (values >= lo) & (values <= hi)).mean())
                # Unless points run side by side, only the visit that misses a rewrite's guard is computed again.
                passing *= computation.guard_share ** (
                    site.visits if self.costs.without_calls else min(1, site.visits)
                )
                if site.visits >= 1:
                    passing *= share**site.visits
                else:
                    passing *= 1 - site.visits * (1 - share)
        return passing

    def error(self, picks: Sequence[Candidate], confidence: float | None = None) -> float:
        if not all(pick.edit for pick in picks):
            return math.nan
        return min(1.0, sum(self.subgraph_error(subgraph, picks) for subgraph in self.prices.outermost))

    def subgraph_cost(self, subgraph: Subgraph) -> float:
        costs = self.costs.given(instr.op for instr in self.prices.function.instructions())
        return self.prices.subgraph_cost(subgraph, [], costs)

    def subgraph_error(self, subgraph: Subgraph, picks: Sequence[Candidate]) -> float:
        return float(self.prices.subgraph_error(subgraph, picks)[Measure.RELATIVE])

    def shortlist(self, candidates: Sequence[Candidate], deadline: float) -> list[Picks]:
        return shortlist(self.prices, self.costs, self.effective(candidates), deadline)

    def effective(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        """Return the candidates that can change a result, and whose choices can be judged."""
        candidates = [candidate for candidate in candidates if not candidate.change.is_last_resort]
        if not self.has_points:
            # Only a run could judge the others.
            candidates = [candidate for candidate in candidates if candidate.edit]
        if guarding := self.versions.guarding:
            candidates = [candidate for candidate in candidates if guarding.has_effect(candidate.change)]
        return candidates


def _edited_subgraphs(picks: Sequence[Candidate]) -> list[Subgraph]:
    return list(dict.fromkeys(pick.edit.subgraph for pick in picks if pick.edit))
