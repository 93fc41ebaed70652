"""How a routine takes part in profiling, where it stands in for a nest that is too long to tape.

A routine is library code, such as a matrix product, and a nest is a loop with the loops inside it. The routine
writes one row for each element of its result, and none for the operations that lead to those elements. So it must
carry the adjoints back across its rows itself, and estimate the operations' totals from a sample. `sweep` is the
reverse pass here, and not a precision candidate.
"""

from collections.abc import Mapping
from typing import Protocol

import numpy as np

from poseidon_lab.ir.instructions import Instr
from poseidon_lab.ir.nests import LoopNest, NestRoutine
from poseidon_lab.ir.types import Array
from poseidon_lab.ir.values import Operand, Value


class SampledCall(Protocol):
    """Some of the executions that a nest's operations would have had in one call of its routine.

    All the arrays broadcast to `shape`, and have one entry for each sampled execution.
    """

    @property
    def nest(self) -> LoopNest: ...

    @property
    def shape(self) -> tuple[int, ...]: ...

    def operand(self, instr: Instr, arg: Operand) -> Array:
        """Return what `arg` holds when the nest's instruction `instr` uses it."""

    def adjoint(self, value: Value, column: int) -> Array:
        """Return a value's adjoints of the kind `sweep.PLAIN` or `sweep.RELATIVE`."""

    def add_to_totals(self, totals: Mapping[Value, Array]) -> None:
        """Add to each operation's totals an estimate of what the whole call would have added."""


class TapedCall(Protocol):
    """One call in which a routine did its nest's work."""

    @property
    def rows(self) -> slice:
        """The rows of the tape that stand for the elements of its result."""

    @property
    def block_visits(self) -> Mapping[int, int]:
        """How often each block of the nest would have run."""

    def pull_back(self, adjoints: Array) -> None:
        """Pass the adjoints of the call's own rows back to the rows that produced its inputs, in place."""

    def sample(self, adjoints: Array, rng: np.random.Generator) -> SampledCall:
        """Draw some of the executions that the nest would have had. `adjoints` are those of the whole tape."""


class TapingRoutine(NestRoutine, Protocol):
    """A routine for an instrumented function.

    After its nest's inputs, it is passed the shadow of each input, and then the address of the cursor.
    """

    def start_tape(self, rows: Array, calls: list[TapedCall]) -> None:
        """From here on, write to the tape `rows`, and append each call that does the nest's work to `calls`."""
