"""Upstream's own prices and dynamic program, for `model="poseidon"`."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from poseidon_lab.candidates.units import Candidate, Remark, Retyping, conflict
from poseidon_lab.errors import LabError
from poseidon_lab.ir.edits import Replacement, converted, typed_operations
from poseidon_lab.ir.expr import Expr, walk
from poseidon_lab.ir.function import Function, Value
from poseidon_lab.ir.subgraphs import Subgraph, exclusive_cone
from poseidon_lab.ir.types import Array
from poseidon_lab.profiling import sweep
from poseidon_lab.profiling.profile import Profile, gradient, total, total_sensitivity
from poseidon_lab.solve.frontier import Solution, pareto
from poseidon_lab.targets.costs import CostModel
from poseidon_lab.upstream.boundary_casts import cast_shares
from poseidon_lab.upstream.drop_rules import NOT_FINITE, Judge


def _rounded(delta: float) -> float:
    return math.copysign(math.floor(abs(delta) + 0.5), delta)


class PoseidonPricer:
    """Errors are absolute, weighted by gradients, and divided by the sum of all sensitivities."""

    def __init__(
        self,
        function: Function,
        profile: Profile,
        costs: CostModel,
        subgraphs: Sequence[Subgraph],
        count: int,
    ) -> None:
        self.function, self.profile, self.costs = function, profile, costs
        self.count, self.scale = count, total_sensitivity(profile)
        if subgraphs and not 0 < self.scale < math.inf:
            raise LabError(
                f"model='poseidon' divides by the sum of all sensitivities, which is {self.scale:g} here."
            )
        self.judges = {subgraph: Judge(subgraph, profile, count) for subgraph in subgraphs}
        # The weighted error of each output, under a change or as written.
        self._errors: dict[tuple[Value, Replacement | Retyping | None], float] = {}
        self._deltas: dict[tuple[Candidate, frozenset[Value]], tuple[float, float]] = {}

    def admitted(self, candidates: Iterable[Candidate], strict_mode: bool) -> list[Candidate | Remark]:
        """Those that upstream would keep, numbered as it would number them, and why the others go."""
        found: list[Candidate | Remark] = []
        for candidate in candidates:
            if reason := candidate.why_not_exportable or self._objection(candidate.change, strict_mode):
                message = f"{candidate.name} was dropped, as upstream would: {reason}."
                found.append(Remark(candidate.unit, "dropped", message, candidate.location))
            elif isinstance(candidate.change, Retyping):
                ordinal = sum(isinstance(c, Candidate) and c.unit == candidate.unit for c in found)
                found.append(replace(candidate, item=f"{candidate.unit}_{ordinal}"))
            else:
                found.append(candidate)
        return found

    def _objection(self, change: object, strict_mode: bool) -> str:
        if isinstance(change, Replacement):
            return "; ".join(self.judges[change.subgraph].verdict(change).objections)
        assert isinstance(change, Retyping)
        judge = self.judges[change.subgraph]
        if strict_mode and judge.overflows(change):
            return NOT_FINITE
        return judge.why_unpriced

    def _error(self, part: Subgraph, output: Value, change: Replacement | Retyping | None) -> float:
        if (output, change) not in self._errors:
            judge = self.judges[part]
            if isinstance(change, Replacement):
                error = judge.verdict(change).error
            elif isinstance(change, Retyping):
                error = judge.retyped_error(output, change, self.costs.is_gpu)
            else:
                error = judge.written_error(output)
            weight = gradient(self.profile, output)
            self._errors[output, change] = weight * error / self.scale if weight else 0.0
        return self._errors[output, change]

    def _price(self, nodes: Iterable[Expr], shares: Mapping[Expr, float] | None = None) -> float:
        """Both arms of an `if` are paid. `shares` has the nodes that run less often than the rest."""
        return sum(
            self.costs.price(node.op, node.type, node.args[0].type) * (shares or {}).get(node, 1.0)
            for node in nodes
            if node.args and node.type
        )

    def _cone_cost(self, part: Subgraph, change: Retyping | None, rewritten: frozenset[Value]) -> float:
        formats = change.formats if change else {}
        exprs = typed_operations(part, formats, list(rewritten))
        runs = self._runs(part.outputs[0])
        roots = [converted(exprs[output], output.type) for output in part.outputs if output not in rewritten]
        return runs * self._price(walk(*roots), cast_shares(part, formats, exprs, self.profile))

    def _runs(self, value: Value) -> float:
        return total(self.profile, value, sweep.EXEC)

    def _delta(self, candidate: Candidate, earlier: Sequence[Candidate]) -> tuple[float, float]:
        """In cost and in error. A precision change leaves out the outputs that `earlier` picks rewrite."""
        change = candidate.change
        assert isinstance(change, Replacement | Retyping)
        part, others = change.subgraph, (pick.change for pick in earlier if isinstance(change, Retyping))
        rewritten = frozenset(c.output for c in others if isinstance(c, Replacement) and c.subgraph is part)
        if (candidate, rewritten) not in self._deltas:
            if isinstance(change, Replacement):
                outputs, erasable = [change.output], exclusive_cone(part, change.output)
                saved = sum(
                    self.costs.price(i.op, i.value.type) for i in part.operations if i.value in erasable
                )
                cost = (self._price(walk(change.expr)) - saved) * self._runs(change.output)
            else:
                outputs = [output for output in part.outputs if output not in rewritten]
                cost = self._cone_cost(part, change, rewritten) - self._cone_cost(part, None, rewritten)
            error = sum(
                self._error(part, output, change) - self._error(part, output, None) for output in outputs
            )
            self._deltas[candidate, rewritten] = _rounded(cost), error
        return self._deltas[candidate, rewritten]

    def part_cost(self, part: Subgraph, picks: Sequence[Candidate], costs: CostModel | None = None) -> float:
        own = [pick for pick in picks if getattr(pick.change, "subgraph", None) is part]
        return (
            self._cone_cost(part, None, frozenset()) + sum(self._delta(p, own)[0] for p in own)
        ) / self.profile.calls

    def part_error(self, part: Subgraph, picks: Sequence[Candidate]) -> Array:
        # Not from deltas, in which a small error would be lost beside the large one that it replaces.
        changes = [
            c for pick in picks if isinstance(c := pick.change, Replacement | Retyping) and c.subgraph is part
        ]
        retyping = next((change for change in changes if isinstance(change, Retyping)), None)
        replaced = {change.output: change for change in changes if isinstance(change, Replacement)}
        return np.array(
            [sum(self._error(part, output, replaced.get(output, retyping)) for output in part.outputs)]
        )

    def cost(self, picks: Sequence[Candidate]) -> float:
        return sum(self.part_cost(part, picks) for part in self.judges)

    def error(self, picks: Sequence[Candidate]) -> Array:
        return sum((self.part_error(part, picks) for part in self.judges), np.zeros(1))

    def solutions(self, candidates: Sequence[Candidate]) -> list[tuple[Candidate, ...]]:
        """Upstream's table: every R unit is folded in, then every PT unit, with pruning after each."""
        units: dict[str, list[Candidate]] = {}
        for candidate in sorted(candidates, key=lambda candidate: isinstance(candidate.change, Retyping)):
            units.setdefault(candidate.unit, []).append(candidate)
        table = [Solution[Candidate]((), 0.0, 0.0)]
        for own in units.values():
            table += [
                Solution((*entry.picks, candidate), entry.cost + delta[0], entry.error + delta[1])
                for entry in table
                for candidate in own
                if not any(conflict(candidate, pick) for pick in entry.picks)
                and min(delta := self._delta(candidate, entry.picks)) < 0
            ]
            errors = np.array([self.error(entry.picks)[0] for entry in table])
            table = [
                table[i]
                for i in pareto(np.array([entry.cost for entry in table]), np.nan_to_num(errors, nan=np.inf))
            ]
        # A precision change alone needs nothing but the string, so it is offered even where it only ties.
        alone = [(candidate,) for candidate in candidates if isinstance(candidate.change, Retyping)]
        # A change that overflows keeps its ordinal, but upstream never selects it.
        found = [entry.picks for entry in table] + alone
        return [picks for picks in found if not picks or np.isfinite(self.error(picks)[0])]
