"""Poseidon's own prices and dynamic program, for `model="poseidon"`.

An output's error is its mean absolute error on upstream's samples, times its gradient, and divided by the sum of all
sensitivities. Costs are summed over the whole profile and rounded to whole numbers, as upstream rounds them.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from poseidon_lab.candidates.candidate import NO_SUCH_UNIT, Candidate, Picks, Remark, fits_with
from poseidon_lab.candidates.change import Edit
from poseidon_lab.errors import LabError
from poseidon_lab.ir.edits import Replacement, typed_operations
from poseidon_lab.ir.expr import Expr, converted, walk
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.subgraphs import Subgraph, exclusive_cone
from poseidon_lab.ir.types import Type
from poseidon_lab.ir.values import Value
from poseidon_lab.options import Options
from poseidon_lab.profiling import sweep
from poseidon_lab.profiling.profile import Profile, gradient, total, total_sensitivity
from poseidon_lab.solve.model import Model
from poseidon_lab.solve.pareto import Solution, pareto
from poseidon_lab.targets.costs import CostModel
from poseidon_lab.upstream.boundary_casts import cast_shares
from poseidon_lab.upstream.differences import differences
from poseidon_lab.upstream.ordinals import with_ordinal
from poseidon_lab.upstream.sampled_subgraph import NOT_FINITE, SampledSubgraph


class _Delta(NamedTuple):
    """What one edit adds. A gain is negative."""

    cost: float
    error: float


class PoseidonModel(Model):
    """Predicts costs and errors by Poseidon's formulas, and shortlists what Poseidon's solver would keep."""

    def __init__(
        self,
        function: Function,
        profile: Profile,
        costs: CostModel,
        subgraphs: Sequence[Subgraph],
        options: Options,
    ) -> None:
        self.function = function
        self.profile = profile
        self.costs = costs
        self.subgraphs = subgraphs
        self._options = options
        self._total_sensitivity = total_sensitivity(profile)
        if subgraphs and not 0 < self._total_sensitivity < math.inf:
            raise LabError(
                f"model='poseidon' divides by the sum of all sensitivities, which is {self._total_sensitivity:g} here."
            )
        samples = options.profile.upstream_samples
        self._sampled = {subgraph: SampledSubgraph(subgraph, profile, samples) for subgraph in subgraphs}
        self._errors: dict[tuple[Value, Edit | None], float] = {}
        self._deltas: dict[tuple[Edit, frozenset[Value]], _Delta] = {}

    @property
    def defers_to_runs(self) -> bool:
        return False

    def admit(self, candidates: Sequence[Candidate]) -> list[Candidate | Remark]:
        """Put a remark in the place of each candidate that upstream would drop.

        Upstream counts only those that it keeps, so the precision changes are numbered again.
        """
        results: list[Candidate | Remark] = []
        kept_sweeps = {f"PT{number}": 0 for number in range(len(self.subgraphs))}
        for candidate in candidates:
            if reason := self._objection(candidate):
                message = f"{candidate.name} was dropped, as upstream would: {reason}."
                results.append(Remark(candidate.unit, "dropped", message, candidate.location))
            elif candidate.retyping:
                results.append(with_ordinal(candidate, kept_sweeps[candidate.unit]))
                kept_sweeps[candidate.unit] += 1
            else:
                results.append(candidate)
        if self._options.pricing.strict_mode and self._options.precision.enable_pt:
            for number, count in enumerate(kept_sweeps.values()):
                if not count:
                    raise LabError(
                        f"Subgraph {number} has no precision candidate, which strict_mode does not allow."
                    )
        return results

    def _objection(self, candidate: Candidate) -> str:
        """Return why upstream would drop the candidate, or nothing if it would keep it."""
        edit = candidate.edit
        if edit is None or candidate.item is None:
            return candidate.why_not_exportable or NO_SUCH_UNIT
        sampled = self._sampled[edit.subgraph]
        if edit.replacement:
            return "; ".join(sampled.verdict(edit.replacement).objections)
        if self._options.pricing.strict_mode and sampled.overflows(edit):
            return NOT_FINITE
        return sampled.why_unpriced

    def caveats(self, candidates: Sequence[Candidate]) -> list[str]:
        keep_never_run = self._options.profile.loose_coverage
        return list(
            differences(
                self.function, self.profile, self.subgraphs, candidates, keep_never_run=keep_never_run
            )
        )

    def cost(self, picks: Sequence[Candidate]) -> float:
        return sum(self._subgraph_cost(subgraph, _edits_of(subgraph, picks)) for subgraph in self.subgraphs)

    def subgraph_cost(self, subgraph: Subgraph) -> float:
        return self._subgraph_cost(subgraph, [])

    def _subgraph_cost(self, subgraph: Subgraph, edits: Sequence[Edit]) -> float:
        """Return what the subgraph costs in one call of the kernel, once these edits of it are made."""
        written = self._cost_in_formats(subgraph, {}, frozenset())
        return (written + sum(self._delta(edit, edits).cost for edit in edits)) / self.profile.calls

    def error(self, picks: Sequence[Candidate], confidence: float | None = None) -> float:
        return sum(self.subgraph_error(subgraph, picks) for subgraph in self.subgraphs)

    def subgraph_error(self, subgraph: Subgraph, picks: Sequence[Candidate]) -> float:
        """Return the sum of the errors of the subgraph's outputs. A rewritten output ignores a precision change.

        This does not add up deltas, in which a small error would be lost beside the large one that it replaces.
        """
        edits = _edits_of(subgraph, picks)
        retyping = next((edit for edit in edits if not edit.replacement), None)
        replaced = {edit.replacement.output: edit for edit in edits if edit.replacement}
        errors = [
            self._output_error(subgraph, output, replaced.get(output, retyping))
            for output in subgraph.outputs
        ]
        return float(sum(errors))

    def _output_error(self, subgraph: Subgraph, output: Value, edit: Edit | None) -> float:
        """Return what one output adds to the kernel's error, after the edit or, with None, as written."""
        if (output, edit) not in self._errors:
            sampled = self._sampled[subgraph]
            if edit is None:
                error = sampled.written_error(output)
            elif edit.replacement:
                error = sampled.verdict(edit.replacement).error
            else:
                error = sampled.retyped_error(output, edit, on_gpu=self.costs.is_gpu)
            # Without a gradient, even an infinite error counts for nothing.
            weight = gradient(self.profile, output)
            self._errors[output, edit] = weight * error / self._total_sensitivity if weight else 0.0
        return self._errors[output, edit]

    def _delta(self, edit: Edit, others: Sequence[Edit]) -> _Delta:
        """Return what an edit adds to the cost and the error, beside `others` of the same subgraph.

        A precision change leaves out the outputs that those replace.
        """
        subgraph = edit.subgraph
        replaced: frozenset[Value] = frozenset()
        if not edit.replacement:
            replaced = frozenset(other.replacement.output for other in others if other.replacement)
        if (edit, replaced) not in self._deltas:
            if edit.replacement:
                cost = self._cost_of_replacing(edit.replacement)
            else:
                cost = self._cost_in_formats(subgraph, edit.formats, replaced)
                cost -= self._cost_in_formats(subgraph, {}, replaced)
            error = sum(
                self._output_error(subgraph, output, edit) - self._output_error(subgraph, output, None)
                for output in edit.outputs
                if output not in replaced
            )
            self._deltas[edit, replaced] = _Delta(_round_half_away(cost), error)
        return self._deltas[edit, replaced]

    def _cost_of_replacing(self, replacement: Replacement) -> float:
        """Return what a rewrite adds to the cost of the whole profile.

        The new expression is paid in full, and only operations that no other output needs are saved.
        """
        subgraph = replacement.subgraph
        erased = exclusive_cone(subgraph, replacement.output)
        gone = [instr for instr in subgraph.operations if instr.value in erased]
        saved = sum(self.costs.price(instr.op, instr.value.type) for instr in gone)
        return (self._price(walk(replacement.expr), {}) - saved) * self._executions(replacement.output)

    def _cost_in_formats(
        self, subgraph: Subgraph, formats: Mapping[Value, Type], replaced: frozenset[Value]
    ) -> float:
        """Return the cost of the outputs that are not replaced, with new `formats`, over the whole profile.

        Upstream counts every operation as often as the subgraph's first output ran.
        """
        exprs = typed_operations(subgraph, formats, list(replaced))
        roots = [
            converted(exprs[output], output.type) for output in subgraph.outputs if output not in replaced
        ]
        shares = cast_shares(subgraph, formats, exprs, self.profile)
        return self._executions(subgraph.outputs[0]) * self._price(walk(*roots), shares)

    def _price(self, nodes: Iterable[Expr], shares: Mapping[Expr, float]) -> float:
        """Return the price of computing each node once. Both arms of an `if` are paid.

        For a node that runs less often than the rest, `shares` has the part of its price that is paid.
        """
        return sum(
            self.costs.price(node.op, node.type, node.args[0].type) * shares.get(node, 1.0)
            for node in nodes
            if node.args and node.type
        )

    def _executions(self, value: Value) -> float:
        return total(self.profile, value, sweep.EXEC)

    def shortlist(self, candidates: Sequence[Candidate], deadline: float) -> list[Picks]:
        """Return upstream's table: every R unit is folded in, then every PT unit, with pruning after each."""
        rewrites = [candidate for candidate in candidates if candidate.replacement]
        sweeps = [candidate for candidate in candidates if candidate.retyping]
        units: dict[str, list[Candidate]] = {}
        for candidate in (*rewrites, *sweeps):
            units.setdefault(candidate.unit, []).append(candidate)
        table = [Solution[Candidate]((), 0.0, 0.0)]
        for alternatives in units.values():
            table = self._undominated(table + self._extended(table, alternatives))
        # A precision change alone needs nothing but the string, so it is offered even where it only ties.
        listed = [entry.picks for entry in table] + [(candidate,) for candidate in sweeps]
        # A change that overflows keeps its ordinal, but upstream never selects it.
        return [picks for picks in listed if not picks or math.isfinite(self.error(picks))]

    def _extended(
        self, table: Sequence[Solution[Candidate]], alternatives: Sequence[Candidate]
    ) -> list[Solution[Candidate]]:
        """Return each entry with each alternative that fits it, and that gains in cost or in error."""
        extended = []
        for entry in table:
            for candidate in alternatives:
                if candidate.edit and fits_with(candidate, entry.picks):
                    delta = self._delta(candidate.edit, _edits_of(candidate.edit.subgraph, entry.picks))
                    if min(delta.cost, delta.error) < 0:
                        extended.append(entry + Solution((candidate,), delta.cost, delta.error))
        return extended

    def _undominated(self, table: Sequence[Solution[Candidate]]) -> list[Solution[Candidate]]:
        """Return the entries on the Pareto front of cost and error."""
        costs = np.array([entry.cost for entry in table])
        errors = np.nan_to_num([self.error(entry.picks) for entry in table], nan=np.inf)
        return [table[position] for position in pareto(costs, errors)]


def _edits_of(subgraph: Subgraph, picks: Iterable[Candidate]) -> list[Edit]:
    return [pick.edit for pick in picks if pick.edit and pick.edit.subgraph is subgraph]


def _round_half_away(cost: float) -> float:
    """Round as C's `round` does, where Python's goes to the even number."""
    return math.copysign(math.floor(abs(cost) + 0.5), cost)
