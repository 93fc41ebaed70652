"""What a set of picks is predicted to cost and to lose, from the cost model and the sites' samples."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from poseidon_lab.candidates.guards.guarding import Guarding
from poseidon_lab.candidates.sites import Site
from poseidon_lab.candidates.units import Candidate, Local, Retyping, applied
from poseidon_lab.ir import passes
from poseidon_lab.ir.edits import Replacement, converted, typed_operations
from poseidon_lab.ir.emulation import emulated_expr
from poseidon_lab.ir.expr import Expr, var, walk
from poseidon_lab.ir.function import FALSE, Const, Function, Operand, Value
from poseidon_lab.ir.instructions import Expect
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.subgraphs import Subgraph
from poseidon_lab.ir.types import F64, Array
from poseidon_lab.profiling.profile import Profile, visits_per_call
from poseidon_lab.reference import metrics
from poseidon_lab.solve.running_cost import block_runs, executions, function_cost
from poseidon_lab.targets.arrays import evaluate, reach
from poseidon_lab.targets.costs import CostModel
from poseidon_lab.targets.cpu import simd

# Positions in an error vector. Both add up over sites.
RELATIVE, BITS = 0, 1
# Visits per call.
_RARE = 1 / 512


@dataclass(frozen=True, eq=False)
class Way:
    """One way to compute one site."""

    # Typed operations, with the share of the site's executions that need each.
    nodes: Mapping[Expr, float]
    error: Array
    # At each of the site's operand tuples.
    values: Array

    @property
    def has_calls(self) -> bool:
        return any(node.op in OPERATORS and OPERATORS[node.op].is_libm_call for node in self.nodes)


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
        self._runs = {side: block_runs(function, function, profile, side, 0) for side in (False, True)}

        self._executions = {side: executions(function, runs) for side, runs in self._runs.items()}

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
        values = evaluate(
            expr if change is None or isinstance(change, Replacement) else emulated_expr(expr),
            site.columns | site.inner_outputs,
            type_,
            known,
        )
        nodes = reach(expr, known) | dict.fromkeys((n for n in walk(guard) if n.args) if guard else (), 1.0)
        if guard and len(site.exact) and not (holds := evaluate(guard, site.columns, type_, known)).all():
            values = np.where(
                holds, values, evaluate(typed_operations(part, {})[site.output], site.columns, type_)
            )
        if not len(site.exact):
            return Way(nodes, np.zeros(2), values)
        with np.errstate(all="ignore"):
            lost = np.fmin(1.0, site.weights * metrics.absolute(values, site.exact))
        bits = np.log2(1 + max(site.visits, 1) * lost / F64.format.unit_roundoff) * min(site.visits, 1)
        return Way(nodes, np.array([site.visits * lost.mean(), bits.mean()]), values)

    def charges(self, site: Site, way: Way, costs: CostModel) -> dict[Hashable, float]:
        """By a key that is equal for two sites exactly where one instruction serves both."""
        if (way, costs.side_by_side) in self._charges:
            return self._charges[way, costs.side_by_side]
        self.way(site, None)
        home, found = self.function.home[site.output], self._charges.setdefault((way, costs.side_by_side), {})
        part, computed = site.subgraph, self._executions[costs.side_by_side]
        counts = {var(part.names[value], value.type): computed[value] for value in part.inputs}
        for node, share in way.nodes.items():
            assert node.type
            block = self._blocks[part].get(node, home)
            runs = self._runs[costs.side_by_side][block]
            changes = (counts.get(arg, runs if arg.op == "var" else 1.0) for arg in node.args)
            counts[node] = min(runs, max(1.0, *changes))
            paid = costs.paid(node.op, node.type, share, node.args[0].type)
            found[(node, block) if share == 1 else (node, site)] = paid * counts[node]
        return found

    def ways(self, part: Subgraph, picks: Iterable[Candidate]) -> dict[Site, Way]:
        changes = [c.change for c in picks if isinstance(c.change, Local) and c.change.subgraph is part]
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

    def is_rare(self, block: int) -> bool:
        return block in self.function.block and visits_per_call(self.profile, block) < _RARE

    def speculative(self, function: Function) -> Function:
        """What SIMD code runs of a choice. Points that need a library call on a rare path are left to scalar code."""
        new: dict[Value, Operand] = {}
        for value, instr in function.definition.items() if self.costs.without_calls else ():
            if (
                instr.op in OPERATORS
                and OPERATORS[instr.op].is_libm_call
                and self.is_rare(function.home[value])
            ):
                new[value] = Const(1.0, value.type)
        marked = function.map_instructions(lambda i: [Expect((FALSE,)), i] if i.result in new else [i])
        return function if not new or not simd.suits(left := passes.replace_values(marked, new)) else left

    def cost(self, picks: Sequence[Candidate], guarding: Guarding | None = None) -> float:
        """Per call of the kernel, in the cost model's unit: the price of the instructions that are left."""
        function = guarding.applied(picks, "expect") if guarding else applied(self.function, picks, "expect")
        if picks:
            function = self.speculative(function)
        costs = self.costs.without_calls if self.costs.without_calls and simd.suits(function) else self.costs
        total = function_cost(function, self.function, self.profile, costs)
        for part in dict.fromkeys(c.change.subgraph for c in picks if isinstance(c.change, Local)):
            ways = self.ways(part, picks)
            # What another output always needs is computed whichever arm is taken.
            always = {n for way in ways.values() for n, share in way.nodes.items() if share == 1}
            for site, way in ways.items():
                skipped = ((n, share) for n, share in way.nodes.items() if n not in always)
                total -= site.visits * sum(
                    costs.paid(n.op, n.type, 1, n.args[0].type)
                    - costs.paid(n.op, n.type, share, n.args[0].type)
                    for n, share in skipped
                    if n.type
                )
        return total + (self._cost_of_failing(picks, guarding) if guarding else 0.0)

    def _cost_of_failing(self, picks: Sequence[Candidate], guarding: Guarding) -> float:
        """A call in which a changed value overflows, or leaves its evident range, runs the original too."""
        changes = [pick.change for pick in picks]
        passing = 1.0
        for part in dict.fromkeys(change.subgraph for change in changes if isinstance(change, Local)):
            for site, way in self.ways(part, picks).items():
                if len(site.exact) and way is not self.way(site, None):
                    lo, hi = guarding.allowed_range(site.output, changes)
                    passed = np.isfinite(way.values) & (way.values >= lo) & (way.values <= hi)
                    share = float(passed.mean())
                    passing *= share**site.visits if site.visits >= 1 else 1 - site.visits * (1 - share)
        if passing == 1:
            return 0.0
        return (1 - passing) * function_cost(self.function, self.function, self.profile, self.costs)
