"""What a set of picks is predicted to cost and to lose, from the cost model and the sites' samples."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from poseidon_lab.backends.arrays import evaluate, reach
from poseidon_lab.backends.costs import CostModel
from poseidon_lab.candidates.sites import Site
from poseidon_lab.candidates.units import Candidate, Compensation, Retyping
from poseidon_lab.ir.accumulators import compensate
from poseidon_lab.ir.edits import Replacement, converted, typed_operations
from poseidon_lab.ir.expr import Expr, walk
from poseidon_lab.ir.function import Function, Instr
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.subgraphs import Subgraph
from poseidon_lab.ir.types import F64, Array
from poseidon_lab.profiling.profile import Profile, visits_per_call
from poseidon_lab.reference import metrics

# Positions in an error vector. Both add up over sites.
RELATIVE, BITS = 0, 1


@dataclass(frozen=True, eq=False)
class Way:
    """One way to compute one site."""

    # Typed operations, with the share of the site's executions that need each.
    nodes: Mapping[Expr, float]
    error: Array


class Pricer:
    """The cost of a part is that of the union of its outputs' operations.

    So casts are paid, shared terms are paid once, and what no output needs any more is not paid.
    """

    def __init__(
        self,
        function: Function,
        profile: Profile,
        costs: CostModel,
        sites: Mapping[Subgraph, list[Site]],
        others: Sequence[Subgraph],
    ) -> None:
        self.function, self.profile, self.costs, self.sites = function, profile, costs, sites
        # The subgraphs inside each region that is no subgraph; and the parts that lie in no other.
        self.inner = {r: [s for s in sites if s is not r and s.members <= r.members] for r in others}
        nested = {subgraph for inner in self.inner.values() for subgraph in inner}
        self.outermost = [part for part in sites if part not in nested]
        self._ways: dict[tuple[Site, Replacement | Retyping | None], Way] = {}
        self._typed: dict[Subgraph | Retyping, dict[Any, Expr]] = {}
        self._charges: dict[tuple[Way, bool], dict[Hashable, float]] = {}
        self._blocks: dict[Subgraph, dict[Expr, int]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_ways": {}, "_typed": {}, "_blocks": {}, "_charges": {}}

    def way(self, site: Site, change: Replacement | Retyping | None) -> Way:
        if (site, change) not in self._ways:
            self._ways[site, change] = self._way(site, change)
        return self._ways[site, change]

    def _way(self, site: Site, change: Replacement | Retyping | None) -> Way:
        part, type_, guard = site.subgraph, site.output.type, None
        if isinstance(change, Replacement):
            expr, guard = change.expr, change.guard
        else:
            if (change or part) not in self._typed:
                self._typed[change or part] = typed_operations(
                    part, change.formats if change else {}, part.outputs
                )
                blocks = self._blocks.setdefault(part, {})
                blocks |= {
                    node: self.function.home[value] for value, node in self._typed[change or part].items()
                }
            expr = converted(self._typed[change or part][site.output], type_)
        known: dict[Expr, Array] = {}
        values = evaluate(expr, site.columns | site.inner_outputs, type_, known)
        nodes = reach(expr, known) | dict.fromkeys((n for n in walk(guard) if n.args) if guard else (), 1.0)
        if not len(site.exact):
            return Way(nodes, np.zeros(2))
        with np.errstate(all="ignore"):
            lost = np.fmin(1.0, site.weights * metrics.absolute(values, site.exact))
        bits = np.log2(1 + max(site.visits, 1) * lost / F64.format.unit_roundoff) * min(site.visits, 1)
        return Way(nodes, np.array([site.visits * lost.mean(), bits.mean()]))

    def charges(self, site: Site, way: Way, costs: CostModel) -> dict[Hashable, float]:
        """By a key that is equal for two sites exactly where one instruction serves both."""
        if (way, costs.side_by_side) in self._charges:
            return self._charges[way, costs.side_by_side]
        self.way(site, None)
        home, found = self.function.home[site.output], self._charges.setdefault((way, costs.side_by_side), {})
        for node, share in way.nodes.items():
            assert node.type
            block = self._blocks[site.subgraph].get(node, home)
            paid = costs.paid(node.op, node.type, share, node.args[0].type)
            found[(node, block) if share == 1 else (node, site)] = paid * visits_per_call(self.profile, block)
        return found

    def ways(self, part: Subgraph, picks: Iterable[Candidate]) -> dict[Site, Way]:
        changes = [
            c.change for c in picks if not isinstance(c.change, Compensation) and c.change.subgraph is part
        ]
        retyping = next((change for change in changes if isinstance(change, Retyping)), None)
        replaced = {change.output: change for change in changes if isinstance(change, Replacement)}
        return {site: self.way(site, replaced.get(site.output, retyping)) for site in self.sites[part]}

    def part_cost(self, part: Subgraph, picks: Iterable[Candidate], costs: CostModel) -> float:
        union: dict[Hashable, float] = {}
        for site, way in self.ways(part, picks).items():
            union |= self.charges(site, way, costs)
        return sum(union.values())

    def part_error(self, part: Subgraph, picks: Sequence[Candidate]) -> Array:
        own = sum((way.error for way in self.ways(part, picks).values()), np.zeros(2))
        inner = (self.part_error(s, picks) - self.part_error(s, []) for s in self.inner.get(part, ()))
        return np.maximum(sum(inner, own), 0)

    def error(self, picks: Sequence[Candidate]) -> Array:
        return sum((self.part_error(part, picks) for part in self.outermost), np.zeros(2))

    def cost(self, picks: Sequence[Candidate]) -> float:
        """Per call of the kernel, in the cost model's unit."""
        touched = dict.fromkeys(c.change.subgraph for c in picks if not isinstance(c.change, Compensation))
        changed = {value for part in touched for value in part.members}
        ops = [instr.op for instr in self.function.instructions() if instr.result not in changed]
        ops += [node.op for part in touched for way in self.ways(part, picks).values() for node in way.nodes]
        costs = self.costs.given(ops)
        total = written = self._function_cost(self.function, costs)
        for part in touched:
            total += self.part_cost(part, picks, costs) - self.part_cost(part, [], costs)
        for change in (candidate.change for candidate in picks):
            if isinstance(change, Compensation):
                total += self._function_cost(compensate(self.function, change.phi), costs) - written
        return total

    def _function_cost(self, function: Function, costs: CostModel) -> float:
        return sum(
            visits_per_call(self.profile, block.label) * _price(instr, costs)
            for block in function.blocks
            for instr in block.instrs
        ) + self._traffic(costs)

    def _traffic(self, costs: CostModel) -> float:
        """Reading the scalar arguments and writing the results, which no candidate saves."""
        reads = sum(costs.price("load", param.type) for param in self.function.params if not param.rank)
        return reads + sum(costs.price("store", type_) for type_ in self.function.results)


def _price(instr: Instr, costs: CostModel) -> float:
    if instr.op in OPERATORS or instr.op in ("cast", "load"):
        return costs.price(instr.op, instr.value.type, instr.args[0].type)
    return costs.price(instr.op, instr.args[-1].type) if instr.args else 0.0
