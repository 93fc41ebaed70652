"""Sites: the outputs of subgraphs, each with a sample of its operands on which candidates are sought and priced.

The operands are tuples that the output really saw while the kernel ran, so they keep the relations between inputs.
Only a study that has a profile and no inputs draws them from ranges instead.
"""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from poseidon_lab.ir.edits import typed_operations
from poseidon_lab.ir.expr import Expr
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import Cast, Phi, Return, Select, Store
from poseidon_lab.ir.subgraphs import Subgraph
from poseidon_lab.ir.types import Array
from poseidon_lab.ir.values import Location, Value
from poseidon_lab.profiling import sweep, upstream_sampler
from poseidon_lab.profiling.profile import Profile, gradient, total, visits_per_call
from poseidon_lab.profiling.recorder import Observed, Recorder
from poseidon_lab.reference.exact import exact_values
from poseidon_lab.reference.metrics import Metric
from poseidon_lab.reference.sampling import Sample
from poseidon_lab.targets.arrays import evaluate

# More operand tuples price a candidate more reliably, but each needs an exact value, which is slow. So the sites of a
# kernel share a budget of exact operations, and each gets a number of tuples between these limits.
_EXACT_OPERATIONS_BUDGET = 600_000
_MAX_TUPLES = 1024
_MIN_TUPLES = 96
# Once this stage's share of a time budget is spent, a site gets just enough tuples to be priced at all.
_TUPLES_AFTER_DEADLINE = 4


@dataclass(frozen=True, eq=False)
class Site:
    """One output of a subgraph, with tuples of its operands. Every array has an element for each tuple."""

    subgraph: Subgraph
    output: Value
    # How often it runs in one call of the kernel.
    visits: float
    # The values of the inputs that it reads, by name.
    columns: dict[str, Array]
    # The exact values of the subgraph's other outputs that it reads, by name.
    inner_outputs: dict[str, Array]
    # Its own exact values, all of which are finite.
    exact: Array
    # The relative error of the kernel's results per unit of error here.
    weights: Array

    @property
    def expr(self) -> Expr:
        """The real function of the inputs that the output computes."""
        return self.subgraph.expressions[self.output]

    @property
    def location(self) -> Location | None:
        return self.subgraph.function.definition[self.output].location


def observe_sites(
    subgraphs: Sequence[Subgraph],
    recorder: Recorder,
    profile: Profile,
    sample: Sample,
    metric: Metric,
    seed: int,
    deadline: float,
) -> dict[Subgraph, list[Site]]:
    """Run the kernel on the sample, and return each subgraph's sites in the order of its outputs."""
    outputs = [(subgraph, output) for subgraph in subgraphs for output in subgraph.outputs]
    operations = sum(len(subgraph.cone(output)) for subgraph, output in outputs)
    affordable = _EXACT_OPERATIONS_BUDGET // max(operations, 1)
    limit = min(max(affordable, _MIN_TUPLES), _MAX_TUPLES)
    written = {subgraph: typed_operations(subgraph, {}) for subgraph in subgraphs}
    observations = recorder.observe(sample, metric, outputs, limit, seed)
    sites: dict[Subgraph, list[Site]] = {subgraph: [] for subgraph in subgraphs}
    for (subgraph, output), observed in zip(outputs, observations):
        if time.monotonic() > deadline:
            observed = _selected(observed, slice(_TUPLES_AFTER_DEADLINE))
        sites[subgraph].append(_site(subgraph, output, profile, observed, written[subgraph][output]))
    return sites


def sites_from_ranges(
    subgraphs: Sequence[Subgraph], profile: Profile, count: int
) -> dict[Subgraph, list[Site]]:
    """Return each subgraph's sites from a profile alone, with `count` tuples that are drawn as Poseidon draws them."""
    result_size = sum(
        _size_in_results(subgraph.function, profile, output)
        for subgraph in subgraphs
        for output in subgraph.outputs
    )
    sites: dict[Subgraph, list[Site]] = {subgraph: [] for subgraph in subgraphs}
    for subgraph in subgraphs:
        drawn = upstream_sampler.draw(subgraph, profile, count)
        written = typed_operations(subgraph, {})
        for output in subgraph.outputs:
            names_read = _names_read(subgraph, output)
            columns = {name: column for name, column in drawn.items() if name in names_read}
            tuples = max(map(len, columns.values()), default=0)
            weight = _mean_weight(subgraph.function, profile, output, result_size)
            observed = Observed(columns, np.full(tuples, weight))
            sites[subgraph].append(_site(subgraph, output, profile, observed, written[output]))
    return sites


def with_visits_of(profile: Profile, site: Site) -> Site:
    """Return a site that was observed on small windows, with the visits of a profile at full size.

    Each execution then weighs that much less, so that the predicted errors stay those of the windows.
    """
    visits = visits_per_call(profile, site.subgraph.function.home[site.output])
    share = site.visits / visits if visits else 1.0
    return replace(site, visits=visits, weights=share * site.weights)


def _names_read(subgraph: Subgraph, output: Value) -> set[str]:
    """Return the names of the inputs that an output depends on."""
    operands = {arg for instr in subgraph.cone(output) for arg in instr.args}
    return {subgraph.names[value] for value in subgraph.inputs if value in operands}


def _size_in_results(function: Function, profile: Profile, value: Value) -> float:
    """Estimate what a value adds to the magnitude of one call's results, which is 0 unless it becomes a result."""
    if not feeds_a_result(function, [value]):
        return 0.0
    # A result's adjoint is 1, so its sensitivity is the sum of its magnitudes.
    summed_magnitude = total(profile, value, sweep.SUM_SENS)
    if any(isinstance(user, Store) for user in function.users[value]):
        # Each execution stores another result, so those of one call add up.
        return summed_magnitude / profile.calls
    # Of the executions in one call, such as the steps of a sum, only one is returned.
    return summed_magnitude / max(profile.calls, total(profile, value, sweep.EXEC))


def _mean_weight(function: Function, profile: Profile, output: Value, result_size: float) -> float:
    """Estimate an output's weight as its mean adjoint over the magnitude of the results.

    For an output that is itself a result, this returns 0, so that its own relative error counts instead.
    """
    if not result_size or feeds_a_result(function, [output]):
        return 0.0
    # The sum of magnitudes is NaN in a profile that does not have it, and `fmax` then takes the signed sum.
    summed_adjoint = np.fmax(total(profile, output, sweep.SUM_ABS_GRAD), gradient(profile, output))
    executions = max(1, total(profile, output, sweep.EXEC))
    return summed_adjoint / executions / result_size


def feeds_a_result(function: Function, values: Iterable[Value]) -> bool:
    """Whether any of the values is returned or stored with no arithmetic on the way."""
    pending = list(values)
    visited: set[Value] = set()
    while pending:
        for user in function.users[pending.pop()]:
            if isinstance(user, Return | Store):
                return True
            if isinstance(user, Phi | Select | Cast) and user.value not in visited:
                visited.add(user.value)
                pending.append(user.value)
    return False


def _site(subgraph: Subgraph, output: Value, profile: Profile, observed: Observed, written: Expr) -> Site:
    """Make a site of those observed tuples whose operands and exact value are finite.

    `written`, the output's typed expression as written, shows where the code overflows and a weight means nothing.
    """
    visits = visits_per_call(profile, subgraph.function.home[output])
    if not observed.columns:
        # No operand was recorded for it, so the site has no tuples.
        return Site(
            subgraph, output, visits, columns={}, inner_outputs={}, exact=np.zeros(0), weights=np.zeros(0)
        )
    has_finite_operands = np.all([np.isfinite(column) for column in observed.columns.values()], axis=0)
    observed = _selected(observed, has_finite_operands)
    exact = exact_values(subgraph.expressions[output], observed.columns, output.type)
    has_finite_value = np.isfinite(exact)
    observed = _selected(observed, has_finite_value)
    exact = exact[has_finite_value]
    return Site(
        subgraph,
        output,
        visits,
        columns=observed.columns,
        inner_outputs=_inner_outputs(subgraph, output, observed.columns),
        exact=exact,
        weights=_usable_weights(observed, output, written, exact),
    )


def _selected(observed: Observed, selection: Array | slice) -> Observed:
    """Return the tuples that a mask or a slice selects."""
    columns = {name: column[selection] for name, column in observed.columns.items()}
    return Observed(columns, observed.weights[selection])


def _inner_outputs(subgraph: Subgraph, output: Value, columns: dict[str, Array]) -> dict[str, Array]:
    """Return the exact values of the other outputs that `output` reads, other than through one of those."""
    operands = {arg for instr in subgraph.cone(output, cuts=subgraph.outputs) for arg in instr.args}
    return {
        subgraph.names[other]: exact_values(subgraph.expressions[other], columns, other.type)
        for other in subgraph.outputs
        if other in operands
    }


def _usable_weights(observed: Observed, output: Value, written: Expr, exact: Array) -> Array:
    """Return the observed weights. Where one says nothing, the output's own relative error counts instead.

    Weights come from adjoints. Those are all 0 for an output that only steers a branch, and are meaningless where the
    code as written overflows.
    """
    weights = observed.weights
    as_written = evaluate(written, observed.columns, output.type)
    is_usable = np.isfinite(weights) & np.isfinite(as_written) & weights.any()
    magnitude = np.maximum(np.abs(exact, dtype=np.float64), output.type.format.smallest_normal)
    return np.where(is_usable, weights, 1 / magnitude)
