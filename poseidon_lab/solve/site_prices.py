"""What edits cost and lose within their subgraphs, worked out on the operands that the profile really saw.

A subgraph costs as much as the union of its outputs' operations. So casts are paid, a shared term is paid once,
and what no output needs any more is not paid. A site's error is its absolute error times its adjoint, which is the
relative error that it brings about in the kernel's results, to first order.
"""

import enum
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from poseidon_lab.candidates.candidate import Candidate
from poseidon_lab.candidates.change import Edit
from poseidon_lab.candidates.partition import Partition
from poseidon_lab.candidates.sites import Site
from poseidon_lab.ir.edits import Replacement, typed_operations
from poseidon_lab.ir.emulation import emulated_expr
from poseidon_lab.ir.expr import Expr, converted, var, walk
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.subgraphs import Subgraph
from poseidon_lab.ir.types import F64, Array
from poseidon_lab.ir.values import Value
from poseidon_lab.profiling.profile import Profile
from poseidon_lab.reference import metrics
from poseidon_lab.solve.running_cost import block_runs, executions
from poseidon_lab.targets.arrays import evaluate, reach
from poseidon_lab.targets.costs import CostModel


class Measure(enum.IntEnum):
    """The positions in a vector of errors. Both measures add up over sites."""

    RELATIVE = 0
    BITS = 1


@dataclass(frozen=True, eq=False)
class Computation:
    """One site, computed as written or under one edit."""

    # Its typed operations, each with the share of the site's executions that need it.
    shares: Mapping[Expr, float]
    # By `Measure`.
    error: Array
    # At each of the site's operand tuples.
    values: Array
    # The share of those tuples at which a rewrite's guard holds.
    guard_share: float = 1.0

    @cached_property
    def has_calls(self) -> bool:
        return any(node.op in OPERATORS and OPERATORS[node.op].is_libm_call for node in self.shares)


class SitePrices:
    """Prices the edits of one kernel, and remembers each site's computation under each edit."""

    def __init__(
        self, function: Function, profile: Profile, partition: Partition, sites: Iterable[Site]
    ) -> None:
        self.function = function
        self.profile = profile
        subgraphs = partition.all
        self.sites: dict[Subgraph, list[Site]] = {subgraph: [] for subgraph in subgraphs}
        for site in sites:
            self.sites[site.subgraph].append(site)
        # One of the lab's own subgraphs may contain some of Poseidon's.
        self.inner = {
            outer: [inner for inner in subgraphs if inner is not outer and inner.members <= outer.members]
            for outer in partition.others
        }
        nested = {subgraph for inner in self.inner.values() for subgraph in inner}
        self.outermost = [subgraph for subgraph in subgraphs if subgraph not in nested]
        # These two are keyed by whether points run side by side.
        self._block_runs = {
            side: block_runs(function, function, profile, side_by_side=side, lanes=0)
            for side in (False, True)
        }
        self._executions = {side: executions(function, runs) for side, runs in self._block_runs.items()}
        self._computations: dict[tuple[Site, Edit | None], Computation] = {}
        self._operations: dict[tuple[Subgraph, Edit | None], dict[Value, Expr]] = {}
        # The block of each typed operation that stands for an instruction of the function.
        self._homes: dict[Subgraph, dict[Expr, int]] = {}
        self._charges: dict[tuple[Computation, bool], dict[Hashable, float]] = {}

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the caches, which are far larger than the rest."""
        return vars(self) | {"_computations": {}, "_operations": {}, "_homes": {}, "_charges": {}}

    def computations(self, subgraph: Subgraph, picks: Iterable[Candidate]) -> dict[Site, Computation]:
        """Return how the picks compute each site: by its replacement, else in the new formats, else as written."""
        edits = [pick.edit for pick in picks if pick.edit and pick.edit.subgraph is subgraph]
        retyping = next((edit for edit in edits if not edit.replacement), None)
        replaced = {edit.replacement.output: edit for edit in edits if edit.replacement}
        return {
            site: self.computation(site, replaced.get(site.output, retyping)) for site in self.sites[subgraph]
        }

    def computation(self, site: Site, edit: Edit | None) -> Computation:
        """Return the site as the edit computes it, or with None as written."""
        if (site, edit) not in self._computations:
            if edit and edit.replacement:
                computed = _replaced(site, edit.replacement)
            else:
                computed = self._in_formats(site, edit)
            self._computations[site, edit] = computed
        return self._computations[site, edit]

    def _in_formats(self, site: Site, retyping: Edit | None) -> Computation:
        """Compute the site by the operations as written, in the formats of `retyping` if there is one."""
        type_ = site.output.type
        expr = converted(self._typed_operations(site.subgraph, retyping)[site.output], type_)
        known: dict[Expr, Array] = {}
        runnable = emulated_expr(expr) if retyping else expr
        values = evaluate(runnable, site.columns | site.inner_outputs, type_, known)
        return Computation(reach(expr, known), _error(site, values), values)

    def _typed_operations(self, subgraph: Subgraph, retyping: Edit | None) -> dict[Value, Expr]:
        """Return each operation as a typed expression. An output is a variable there, so its error counts once."""
        if (subgraph, retyping) not in self._operations:
            operations = typed_operations(subgraph, retyping.formats if retyping else {}, subgraph.outputs)
            self._operations[subgraph, retyping] = operations
            homes = self._homes.setdefault(subgraph, {})
            homes.update({node: self.function.home[value] for value, node in operations.items()})
        return self._operations[subgraph, retyping]

    def charges(self, site: Site, computation: Computation, costs: CostModel) -> dict[Hashable, float]:
        """Return each operation's cost per call of the kernel.

        Two sites have the same key exactly where one instruction would serve both.
        """
        key = computation, costs.side_by_side
        if key not in self._charges:
            self._charges[key] = self._charge(site, computation, costs)
        return self._charges[key]

    def _charge(self, site: Site, computation: Computation, costs: CostModel) -> dict[Hashable, float]:
        counts = self.counts(site, computation, costs)
        charges: dict[Hashable, float] = {}
        for node, share in computation.shares.items():
            assert node.type
            # An operation in one arm of a branch cannot serve another site.
            key = (node, self._home(site, node)) if share == 1 else (node, site)
            charges[key] = costs.paid(node.op, node.type, share, node.args[0].type) * counts[node]
        return charges

    def counts(self, site: Site, computation: Computation, costs: CostModel) -> dict[Expr, float]:
        """Return how often each node's value changes in one call, which is how often it must be computed."""
        subgraph = site.subgraph
        computed = self._executions[costs.side_by_side]
        counts = {var(subgraph.names[value], value.type): computed[value] for value in subgraph.inputs}
        for node in computation.shares:
            runs = self._block_runs[costs.side_by_side][self._home(site, node)]
            # A compiler moves an operation out of a loop unless an operand changes in it. A variable that is no
            # input is another output, and a constant never changes.
            operand_counts = [counts.get(arg, runs if arg.op == "var" else 1.0) for arg in node.args]
            counts[node] = min(runs, max(1.0, *operand_counts))
        return counts

    def _home(self, site: Site, node: Expr) -> int:
        """Return the block of the instruction that a node stands for, or for a new node that of the site."""
        # A replacement may share operations with the code as written, whose homes must then be known.
        self._typed_operations(site.subgraph, None)
        return self._homes[site.subgraph].get(node, self.function.home[site.output])

    def subgraph_cost(self, subgraph: Subgraph, picks: Iterable[Candidate], costs: CostModel) -> float:
        """Return the cost per call of the subgraph's operations under the picks, each paid once."""
        union: dict[Hashable, float] = {}
        for site, computation in self.computations(subgraph, picks).items():
            union |= self.charges(site, computation, costs)
        return sum(union.values())

    def subgraph_error(self, subgraph: Subgraph, picks: Sequence[Candidate]) -> Array:
        """Return the error of its sites, plus what picks in the subgraphs inside it add or take away."""
        error = np.zeros(len(Measure))
        for computation in self.computations(subgraph, picks).values():
            error = error + computation.error
        for inner in self.inner.get(subgraph, ()):
            error = error + (self.subgraph_error(inner, picks) - self.subgraph_error(inner, []))
        return np.maximum(error, 0)

    def error(self, picks: Sequence[Candidate]) -> Array:
        """Return the whole kernel's errors. Picks that are no edits are left out of account."""
        errors = (self.subgraph_error(subgraph, picks) for subgraph in self.outermost)
        return sum(errors, np.zeros(len(Measure)))


def _replaced(site: Site, replacement: Replacement) -> Computation:
    """Compute the site by a new expression, and as written wherever its guard fails."""
    type_ = site.output.type
    known: dict[Expr, Array] = {}
    values = evaluate(replacement.expr, site.columns | site.inner_outputs, type_, known)
    shares = reach(replacement.expr, known)
    guard_share = 1.0
    if guard := replacement.guard:
        shares = shares | {node: 1.0 for node in walk(guard) if node.args}
        if len(site.exact):
            holds = evaluate(guard, site.columns, type_, known)
            guard_share = float(holds.mean())
            if not holds.all():
                written = typed_operations(site.subgraph, {})[site.output]
                values = np.where(holds, values, evaluate(written, site.columns, type_))
    return Computation(shares, _error(site, values), values, guard_share)


def _error(site: Site, values: Array) -> Array:
    """Return what these values of the site add to the error of one call, by `Measure`."""
    if not len(site.exact):
        return np.zeros(len(Measure))
    with np.errstate(all="ignore"):
        relative = np.fmin(1.0, site.weights * metrics.absolute(values, site.exact))
    # Many visits add up before the logarithm is taken. Fewer than one mean that only some calls lose those bits.
    bits = np.log2(1 + max(site.visits, 1) * relative / F64.format.unit_roundoff) * min(site.visits, 1)
    return np.array([site.visits * relative.mean(), bits.mean()])
