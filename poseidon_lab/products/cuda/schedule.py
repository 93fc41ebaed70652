"""The order of the generated kernel's loop over K, as data."""

import math
from dataclasses import dataclass
from typing import Literal

from poseidon_lab.errors import LabError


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
    """After the prologue the segments repeat, one for each tile. Their tiles count from the trip's first."""

    pieces: int
    buffers: int
    slots: int
    prologue: tuple[Step, ...]
    segments: tuple[tuple[Step, ...], ...]


@dataclass(frozen=True)
class Pipeline:
    """Tiles are loaded `in_flight` ahead; 0 is the loop without prefetching.

    `share` of a tile's fragments are read ahead of their multiplies. `mixed` spreads loads among multiplies.
    """

    in_flight: int = 2
    share: float = 0.5
    mixed: bool = True

    def __post_init__(self) -> None:
        if self.in_flight not in range(8) or not (
            isinstance(self.share, int | float) and 0 <= self.share <= 1
        ):
            raise LabError(f"A pipeline needs in_flight from 0 to 7 and a share from 0 to 1, not {self}.")


UNPIPELINED = Pipeline(0, 0.0, False)


def plan(pipeline: Pipeline, pieces: int = 2) -> Schedule:
    ahead, early = int(pipeline.in_flight), math.ceil(pipeline.share * pieces)
    buffers, slots, barrier = ahead + 1, min(early + 1, pieces), Step("barrier")

    def loads(tile: int) -> list[Step]:
        return [Step("load", tile, piece, tile % buffers) for piece in range(pieces)]

    def fragments(tile: int) -> list[Step]:
        return [Step("fragments", tile, piece, tile % buffers, piece % slots) for piece in range(pieces)]

    def arrival(tile: int) -> list[Step]:
        commit = Step("commit", tile, buffer=tile % buffers, pending=max(ahead - 1, 0))
        return [commit, barrier, *fragments(tile)[:early]]

    def work(tile: int, among: list[Step]) -> list[Step]:
        steps = []
        for piece in range(pieces):
            steps += fragments(tile)[piece + early : piece + early + 1]
            steps += [*among[piece : piece + 1], Step("multiply", tile, piece, slot=piece % slots)]
        return steps

    def segment(tile: int) -> list[Step]:
        later = loads(tile + ahead)
        return [*(work(tile, later) if pipeline.mixed else work(tile, []) + later), *arrival(tile + 1)]

    if not ahead:
        return Schedule(pieces, 1, slots, (), ((*loads(0), *arrival(0), *work(0, []), barrier),))
    prologue = (*(step for tile in range(ahead) for step in loads(tile)), *arrival(0))
    return Schedule(pieces, buffers, slots, prologue, tuple(tuple(segment(tile)) for tile in range(buffers)))
