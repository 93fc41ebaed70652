"""Draws an even sample of the tuples of operands with which one output of a subgraph was computed.

This is reservoir sampling by random keys: every execution gets a key, and the executions with the least keys are
kept. So the tapes can be read one at a time. `sweep` is the reverse pass here, and not a precision candidate.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from poseidon_lab.ir.subgraphs import Subgraph
from poseidon_lab.ir.types import Array
from poseidon_lab.ir.values import Operand, Value
from poseidon_lab.profiling import instrument, sweep
from poseidon_lab.profiling.routines import SampledCall
from poseidon_lab.profiling.tapes import Tape


@dataclass(frozen=True, eq=False)
class Executions:
    """Some executions of an output. Every array has one entry for each."""

    keys: Array
    # The size of the output's relative adjoint.
    weights: Array
    # What each input of the output's expression held.
    inputs: dict[Value, Array]

    def followed_by(self, more: "Executions") -> "Executions":
        inputs = {
            value: np.concatenate([column, more.inputs[value]]) for value, column in self.inputs.items()
        }
        return Executions(
            np.concatenate([self.keys, more.keys]), np.concatenate([self.weights, more.weights]), inputs
        )

    def take(self, positions: Array) -> "Executions":
        inputs = {value: column[positions] for value, column in self.inputs.items()}
        return Executions(self.keys[positions], self.weights[positions], inputs)


class Reservoir:
    """Keeps at most `limit` of the executions of one output of a subgraph."""

    def __init__(self, subgraph: Subgraph, output: Value, limit: int, rng: np.random.Generator) -> None:
        self.subgraph = subgraph
        self.output = output
        self._limit = limit
        self._rng = rng
        # The cone is the subgraph's operations on which the output depends, its own included.
        self._cone = subgraph.cone(output)
        self._computed: set[Operand] = {instr.value for instr in self._cone}
        operands = [arg for instr in self._cone for arg in instr.args if isinstance(arg, Value)]
        inputs = {value: np.empty(0) for value in operands if value not in self._computed}
        self.kept = Executions(np.empty(0), np.empty(0), inputs)

    def add(self, tape: Tape, adjoints: Array, rows: Array, calls: Sequence[SampledCall]) -> None:
        """Merge more executions of the output into `kept`, which retains only those with the least keys.

        The new executions are these `rows` of the tape, and those in the samples of the tape's `calls` of routines.
        """
        offered = self.kept.followed_by(self._from_tape(tape, adjoints, rows))
        for call in calls:
            if self.output in call.nest.values:
                offered = offered.followed_by(self._from_call(call))
        self.kept = offered.take(self._with_least(offered.keys))

    def _with_least(self, keys: Array) -> Array:
        """Return the positions of the `limit` smallest keys, in ascending order of position."""
        return np.sort(np.argsort(keys)[: self._limit])

    def _from_tape(self, tape: Tape, adjoints: Array, rows: Array) -> Executions:
        """Give a random key to each of the output's `rows`, and return the executions with the least keys."""
        keys = self._rng.random(len(rows))
        chosen = self._with_least(keys)
        weights = np.abs(adjoints[rows[chosen], sweep.RELATIVE])
        return Executions(keys[chosen], weights, self._inputs_behind(tape, rows[chosen]))

    def _inputs_behind(self, tape: Tape, output_rows: Array) -> dict[Value, Array]:
        """Follow the tape's links from rows of the output back through its expression, and read the inputs."""
        rows_of: dict[Operand, Array] = {self.output: output_rows}
        inputs = {}
        for instr in reversed(self._cone):
            rows = rows_of[instr.value]
            for position, arg in enumerate(instr.args):
                if arg in self._computed:
                    rows_of[arg] = tape.rows[rows, instrument.PARENTS + position].astype(np.int64)
                elif isinstance(arg, Value):
                    inputs[arg] = tape.rows[rows, instrument.OPERANDS + position]
        return inputs

    def _from_call(self, call: SampledCall) -> Executions:
        """Draw executions from a routine's sample of the nest that holds the output."""
        chosen = np.unravel_index(self._rng.permutation(np.prod(call.shape))[: self._limit], call.shape)

        def at_chosen(array: Array) -> Array:
            return np.broadcast_to(array, call.shape)[chosen]

        weights = np.abs(at_chosen(call.adjoint(self.output, sweep.RELATIVE)))
        inputs = {}
        for instr in self._cone:
            for arg in instr.args:
                if isinstance(arg, Value) and arg not in self._computed:
                    inputs[arg] = at_chosen(call.operand(instr, arg))
        return Executions(self._rng.random(len(weights)), weights, inputs)
