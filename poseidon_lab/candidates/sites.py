"""Sites: each output of each subgraph, with operands that it really saw and its exact value at them."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from poseidon_lab.ir.edits import typed_operations
from poseidon_lab.ir.expr import Expr
from poseidon_lab.ir.function import Function, Location, Value
from poseidon_lab.ir.subgraphs import Subgraph
from poseidon_lab.ir.types import Array
from poseidon_lab.profiling import sweep, upstream_sampler
from poseidon_lab.profiling.profile import Profile, gradient, total, visits_per_call
from poseidon_lab.profiling.recorder import Observed, Recorder
from poseidon_lab.reference.exact import exact_values
from poseidon_lab.reference.metrics import Metric
from poseidon_lab.reference.sampling import Sample
from poseidon_lab.targets.arrays import evaluate

# Operand tuples per site, fewer where that would take more exact operations than this in all.
_MOST_TUPLES, _FEWEST_TUPLES, _WORK = 1024, 96, 600_000
# Once a time budget's share is spent, a site gets just enough tuples to be priced.
_HURRIED_TUPLES = 4


@dataclass(frozen=True, eq=False)
class Site:
    subgraph: Subgraph
    output: Value
    # How often it runs in one call of the kernel.
    visits: float
    # By name: the inputs, and the exact values of the other outputs that it reads.
    columns: dict[str, Array]
    inner_outputs: dict[str, Array]
    exact: Array
    # The relative error of the kernel's results per unit of error here.
    weights: Array

    @property
    def expr(self) -> Expr:
        return self.subgraph.expressions[self.output]

    @property
    def location(self) -> Location | None:
        return self.subgraph.function.definition[self.output].location


def observe_sites(
    parts: Sequence[Subgraph],
    recorder: Recorder,
    profile: Profile,
    sample: Sample,
    metric: Metric,
    seed: int,
    deadline: float,
) -> dict[Subgraph, list[Site]]:
    """Each part's sites, in the order of its outputs."""
    outputs = [(part, output) for part in parts for output in part.outputs]
    work = sum(len(part.cone(output)) for part, output in outputs)
    limit = int(np.clip(_WORK // max(work, 1), _FEWEST_TUPLES, _MOST_TUPLES))
    sites: dict[Subgraph, list[Site]] = {part: [] for part in parts}
    written = {part: typed_operations(part, {}) for part in parts}
    for (part, output), seen in zip(outputs, recorder.observe(sample, metric, outputs, limit, seed)):
        visits = visits_per_call(profile, part.function.home[output])
        if time.monotonic() > deadline:
            columns = {name: column[:_HURRIED_TUPLES] for name, column in seen.columns.items()}
            seen = Observed(columns, seen.weights[:_HURRIED_TUPLES])
        sites[part].append(_site(part, output, visits, seen, written[part][output]))
    return sites


def sites_from_ranges(parts: Sequence[Subgraph], profile: Profile, count: int) -> dict[Subgraph, list[Site]]:
    """With nothing but a profile: on upstream's samples, weighted by the mean adjoints."""
    sites: dict[Subgraph, list[Site]] = {part: [] for part in parts}
    size = sum(_size_in_results(part.function, profile, v) for part in parts for v in part.outputs)
    for part in parts:
        columns, written = upstream_sampler.draw(part, profile, count), typed_operations(part, {})
        for output in part.outputs:
            read = {
                part.names.get(arg) for i in part.cone(output) for arg in i.args if isinstance(arg, Value)
            }
            own = {name: column for name, column in columns.items() if name in read}
            adjoint = np.fmax(total(profile, output, sweep.SUM_ABS_GRAD), gradient(profile, output))
            # A weight of 0 lets the output's own relative error stand in.
            inner = size and not feeds_a_result(part.function, [output])
            weight = adjoint / max(1, total(profile, output, sweep.EXEC)) / size if inner else 0.0
            seen = Observed(own, np.full(max(map(len, own.values()), default=0), weight))
            visits = visits_per_call(profile, part.function.home[output])
            sites[part].append(_site(part, output, visits, seen, written[output]))
    return sites


def _size_in_results(function: Function, profile: Profile, value: Value) -> float:
    """What the value adds, in magnitude, to the results of one call."""
    stored = any(user.op == "store" for user in function.users[value])
    times = profile.calls if stored else max(profile.calls, total(profile, value, sweep.EXEC))
    return total(profile, value, sweep.SUM_SENS) / times if feeds_a_result(function, [value]) else 0.0


def feeds_a_result(function: Function, values: Iterable[Value]) -> bool:
    pending, seen = list(values), set[Value]()
    while pending:
        for user in function.users[pending.pop()]:
            if user.op in ("ret", "store"):
                return True
            if user.op in ("phi", "select", "cast") and user.value not in seen:
                seen.add(user.value)
                pending.append(user.value)
    return False


def _site(part: Subgraph, output: Value, visits: float, seen: Observed, written: Expr) -> Site:
    if not seen.columns:
        return Site(part, output, visits, {}, {}, np.zeros(0), np.zeros(0))
    finite = np.all([np.isfinite(column) for column in seen.columns.values()], axis=0)
    columns = {name: column[finite] for name, column in seen.columns.items()}
    exact = exact_values(part.expressions[output], columns, output.type)
    valid = np.isfinite(exact)
    columns, exact = {name: column[valid] for name, column in columns.items()}, exact[valid]
    read = {arg for instr in part.cone(output, part.outputs) for arg in instr.args}
    inner = {
        part.names[v]: exact_values(part.expressions[v], columns, v.type) for v in part.outputs if v in read
    }
    # Adjoints are blind to a branch, and useless where the code as written overflows. There the
    # output's own relative error stands in.
    weights = seen.weights[finite][valid]
    trusted = np.isfinite(weights) & np.isfinite(evaluate(written, columns, output.type)) & weights.any()
    own = 1 / np.maximum(np.abs(exact, dtype=np.float64), output.type.format.smallest_normal)
    return Site(part, output, visits, columns, inner, exact, np.where(trusted, weights, own))
