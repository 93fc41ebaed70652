"""Sites: each output of each subgraph, with operands that it really saw and its exact value at them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from poseidon_lab.backends.arrays import evaluate
from poseidon_lab.ir.edits import typed_operations
from poseidon_lab.ir.expr import Expr
from poseidon_lab.ir.function import Value
from poseidon_lab.ir.subgraphs import Subgraph
from poseidon_lab.ir.types import Array
from poseidon_lab.profiling.profile import Profile, visits_per_call
from poseidon_lab.profiling.recorder import Observed, Recorder
from poseidon_lab.reference.exact import exact_values
from poseidon_lab.reference.metrics import Metric
from poseidon_lab.reference.sampling import Sample

# Operand tuples per site, fewer where that would take more exact operations than this in all.
_MOST_TUPLES, _FEWEST_TUPLES, _WORK = 1024, 96, 600_000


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


def observe_sites(
    parts: Sequence[Subgraph], recorder: Recorder, profile: Profile, sample: Sample, metric: Metric, seed: int
) -> dict[Subgraph, list[Site]]:
    """Each part's sites, in the order of its outputs."""
    outputs = [(part, output) for part in parts for output in part.outputs]
    work = sum(len(part.cone(output)) for part, output in outputs)
    limit = int(np.clip(_WORK // max(work, 1), _FEWEST_TUPLES, _MOST_TUPLES))
    sites: dict[Subgraph, list[Site]] = {part: [] for part in parts}
    written = {part: typed_operations(part, {}) for part in parts}
    for (part, output), seen in zip(outputs, recorder.observe(sample, metric, outputs, limit, seed)):
        visits = visits_per_call(profile, part.function.home[output])
        sites[part].append(_site(part, output, visits, seen, written[part][output]))
    return sites


def _site(part: Subgraph, output: Value, visits: float, seen: Observed, written: Expr) -> Site:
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
