"""Records a kernel's profile, and the operands that its subgraphs really see.

`sweep` is the module of the reverse pass, and has nothing to do with the precision candidate of that name.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from poseidon_lab.ir.canonical import canonical_hash, slots
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.kernel import Launch
from poseidon_lab.ir.naming import function_name
from poseidon_lab.ir.subgraphs import Subgraph
from poseidon_lab.ir.types import Array
from poseidon_lab.ir.values import Value
from poseidon_lab.profiling import instrument, sweep
from poseidon_lab.profiling.operand_tuples import Reservoir
from poseidon_lab.profiling.profile import Profile
from poseidon_lab.profiling.routines import TapingRoutine
from poseidon_lab.profiling.tapes import TapingProgram
from poseidon_lab.reference.metrics import Metric
from poseidon_lab.reference.sampling import Sample
from poseidon_lab.targets.points import Points

# Operand tuples are drawn from this many of a tape's calls of routines. More would vary them, and take longer.
_SAMPLED_CALLS = 16


@dataclass(frozen=True, eq=False)
class Observed:
    """Operand tuples that one output's expression really saw, drawn evenly from its executions."""

    # A column for each input of the expression, by the input's name.
    columns: dict[str, Array]
    # How much relative error of the kernel's results one unit of error in the output causes.
    weights: Array


class Recorder:
    """Runs a function with a tape. It is compiled once, for any number of recordings."""

    def __init__(self, function: Function, routines: Sequence[TapingRoutine] = ()) -> None:
        """Instrument and compile the function. `routines` stand in for loop nests that are too long to tape."""
        self.function = function
        self._operations = instrument.operations(function)
        self._program = TapingProgram(function, routines)

    def profile(self, batches: Iterable[Points], symbol: str = "", launch: Launch | None = None) -> Profile:
        """Record the profile over all the batches' points.

        `symbol` is the profile's name, if not the function's. For a CUDA kernel, `launch` goes into the header.
        """
        function = self.function
        totals = self._empty_totals()
        # The rows are views of `totals`, so the reverse pass and the routines add to the same numbers.
        totals_by_value = {instr.value: row for instr, row in zip(self._operations, totals)}
        visits = np.zeros(len(function.blocks), np.int64)
        calls = 0
        rng = np.random.default_rng(0)
        for points in batches:
            calls += points.count
            for tape in self._program.tapes(points):
                adjoints = tape.reverse_pass(totals, relative_seeds=0.0)
                visits += tape.block_visits
                with np.errstate(all="ignore"):
                    for call in tape.calls:
                        call.sample(adjoints, rng).add_to_totals(totals_by_value)
        slotted = [instr.value for instr in slots(function)]
        # Popping leaves the totals of the operations that have no slot.
        records = {slot: totals_by_value.pop(value) for slot, value in enumerate(slotted)}
        return Profile(
            name=symbol or function_name(function.name),
            header=_header(function, launch, calls),
            _records=records,
            calls=calls,
            _function=function,
            _slotless=totals_by_value,
            _visits=dict(zip(function.block, visits.tolist())),
        )

    def observe(
        self, sample: Sample, metric: Metric, outputs: Sequence[tuple[Subgraph, Value]], limit: int, seed: int
    ) -> list[Observed]:
        """Draw at most `limit` operand tuples for each of `outputs`, from its executions at the sample's points."""
        rng = np.random.default_rng(seed)
        seeds = _relative_seeds(sample, metric, rng)
        operation_index = {instr.value: index for index, instr in enumerate(self._operations)}
        reservoirs = [Reservoir(subgraph, output, limit, rng) for subgraph, output in outputs]
        for tape in self._program.tapes(sample.points):
            adjoints = tape.reverse_pass(self._empty_totals(), relative_seeds=seeds[tape.points])
            with np.errstate(all="ignore"):
                calls = [call.sample(adjoints, rng) for call in tape.calls[:_SAMPLED_CALLS]]
            taped = tape.rows[instrument.FIRST_ROW :, instrument.OPERATION].astype(np.int32)
            for reservoir in reservoirs:
                rows = instrument.FIRST_ROW + np.flatnonzero(taped == operation_index[reservoir.output])
                reservoir.add(tape, adjoints, rows, calls)
        return [_observed(reservoir) for reservoir in reservoirs]

    def _empty_totals(self) -> Array:
        return sweep.empty_totals([len(instr.args) for instr in self._operations])


def _header(function: Function, launch: Launch | None, calls: int) -> tuple[tuple[str, str], ...]:
    """Return the lines that upstream expects above a profile's records."""
    lines = [("WrittenBy", "poseidon-lab")]
    if launch:
        lines.append(("MaxBlockDims", " ".join(map(str, launch.block))))
        lines.append(("MaxGridDims", " ".join(map(str, launch.grid))))
        lines.append(("LaunchCount", str(calls)))
    lines.append(("SiteId", "0"))
    lines.append(("CanonicalHash", canonical_hash(function)))
    return tuple(lines)


def _relative_seeds(sample: Sample, metric: Metric, rng: np.random.Generator) -> Array:
    """Return the derivative of the metric's relative error by each result, with a random sign.

    The signs keep the errors of different results from cancelling on average.
    """
    signs = rng.choice([-1.0, 1.0], sample.exact.values.shape)
    weights = metric.over_used_elements(signs * metric.weights, sample.exact.values)
    with np.errstate(over="ignore"):
        return weights / metric.sizes(sample.exact.values)


def _observed(reservoir: Reservoir) -> Observed:
    """Return a reservoir's tuples as named columns, each converted from the tape's binary64 to its input's format."""
    subgraph = reservoir.subgraph
    kept = reservoir.kept
    used = [value for value in subgraph.inputs if value in kept.inputs]
    columns = {subgraph.names[value]: kept.inputs[value].astype(value.type.dtype) for value in used}
    return Observed(columns, kept.weights)
