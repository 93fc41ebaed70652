"""The order of the generated kernel's loop over K, as data.

The loop is software-pipelined: while one tile is multiplied, later ones are already on their way from global to
shared memory, and from there to registers. See Lam, "Software pipelining: an effective scheduling technique for
VLIW machines" (1988). Buffers are used in rotation, so the loop is unrolled once for each buffer, which makes
every buffer's number a constant.

A tile is the stretch of K that one buffer holds, and a piece is the part of a tile that one tensor-core instruction
takes. A piece in registers is called fragments. A slot here is a set of registers for them, and no profile's slot.
"""

import math
from dataclasses import dataclass
from typing import Literal

from poseidon_lab.errors import LabError

# Each tile in flight takes a buffer of shared memory, and unrolls the loop once more.
_MAX_IN_FLIGHT = 7


@dataclass(frozen=True)
class Step:
    """What every thread of a block does next. A tile of K is loaded, read and multiplied in pieces.

    - load: start copying a piece from global memory to `buffer`. The last piece closes a group of copies.
    - commit: wait until the tile is in shared memory, by waiting for all but the `pending` newest groups.
    - barrier: wait for the other threads.
    - fragments: read a piece from `buffer` into the registers of `slot`.
    - multiply: wait for the fragments in `slot`, and add their product.
    """

    kind: Literal["load", "commit", "barrier", "fragments", "multiply"]
    tile: int = 0
    piece: int = 0
    buffer: int = 0
    slot: int = 0
    pending: int = 0


@dataclass(frozen=True)
class Schedule:
    """A prologue, and the segments that then repeat. Each segment multiplies one tile.

    One trip of the loop runs all the segments, and their steps count tiles from the trip's first.
    """

    # How many pieces a tile has, how many tiles shared memory holds, and how many pieces the registers hold.
    pieces: int
    buffers: int
    slots: int
    prologue: tuple[Step, ...]
    segments: tuple[tuple[Step, ...], ...]


@dataclass(frozen=True)
class Pipeline:
    """How far the loop works ahead of its multiplies."""

    # Tiles are loaded this many ahead. With 0, the loop does not prefetch.
    in_flight: int = 2
    # This share of a tile's fragments is read ahead of their multiplies.
    share: float = 0.5
    # Whether the loads are spread among the multiplies, or follow them.
    mixed: bool = True

    def __post_init__(self) -> None:
        is_share = isinstance(self.share, int | float) and 0 <= self.share <= 1
        if self.in_flight not in range(_MAX_IN_FLIGHT + 1) or not is_share:
            raise LabError(
                f"A pipeline needs in_flight from 0 to {_MAX_IN_FLIGHT} and a share from 0 to 1, not {self}."
            )


UNPIPELINED = Pipeline(in_flight=0, share=0.0, mixed=False)


def plan(pipeline: Pipeline, pieces: int = 2) -> Schedule:
    """Lay out the loop for tiles of `pieces` pieces."""
    planner = _Planner(pipeline, pieces)
    if pipeline.in_flight:
        prologue = planner.prologue()
        segments = tuple(planner.pipelined_segment(tile) for tile in range(planner.buffers))
    else:
        prologue = ()
        segments = (planner.unpipelined_segment(),)
    return Schedule(pieces, planner.buffers, planner.slots, prologue, segments)


class _Planner:
    """Makes the steps of a pipeline, and assigns their buffers and slots in rotation."""

    def __init__(self, pipeline: Pipeline, pieces: int) -> None:
        self._pieces = pieces
        self._mixed = pipeline.mixed
        self._tiles_ahead = int(pipeline.in_flight)
        self._pieces_ahead = math.ceil(pipeline.share * pieces)
        self.buffers = self._tiles_ahead + 1
        self.slots = min(self._pieces_ahead + 1, pieces)

    def prologue(self) -> tuple[Step, ...]:
        """Fill the pipeline, and wait for the first tile."""
        steps = []
        for tile in range(self._tiles_ahead):
            steps += self._loads(tile)
        return (*steps, *self._arrival(0))

    def pipelined_segment(self, tile: int) -> tuple[Step, ...]:
        """Multiply `tile`, start loading the tile that is furthest ahead, and wait for the next one."""
        loads = self._loads(tile + self._tiles_ahead)
        if self._mixed:
            steps = self._multiplies(tile, interleaved=loads)
        else:
            steps = self._multiplies(tile, interleaved=[]) + loads
        return (*steps, *self._arrival(tile + 1))

    def unpipelined_segment(self) -> tuple[Step, ...]:
        """Load a tile, wait for it, multiply it, and wait until no thread reads the one buffer any more."""
        return (*self._loads(0), *self._arrival(0), *self._multiplies(0, interleaved=[]), Step("barrier"))

    def _loads(self, tile: int) -> list[Step]:
        return [Step("load", tile, piece, buffer=tile % self.buffers) for piece in range(self._pieces)]

    def _fragments(self, tile: int, piece: int) -> Step:
        return Step("fragments", tile, piece, buffer=tile % self.buffers, slot=piece % self.slots)

    def _arrival(self, tile: int) -> list[Step]:
        """Return the steps that wait until `tile` is in shared memory, and read its first pieces ahead of time."""
        commit = Step("commit", tile, buffer=tile % self.buffers, pending=max(self._tiles_ahead - 1, 0))
        reads = [self._fragments(tile, piece) for piece in range(self._pieces_ahead)]
        return [commit, Step("barrier"), *reads]

    def _multiplies(self, tile: int, interleaved: list[Step]) -> list[Step]:
        """Return the steps that multiply each piece of `tile`.

        Each multiply is preceded by the read of the next unread piece, and by one of the `interleaved` steps, if
        any.
        """
        steps = []
        for piece in range(self._pieces):
            next_read = piece + self._pieces_ahead
            if next_read < self._pieces:
                steps.append(self._fragments(tile, next_read))
            if interleaved:
                steps.append(interleaved[piece])
            steps.append(Step("multiply", tile, piece, slot=piece % self.slots))
        return steps
