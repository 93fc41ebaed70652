"""The variants of the generated kernel: how a block of threads tiles the product, and how it pipelines its loop."""

from dataclasses import dataclass

from poseidon_lab.products.cuda.schedule import Pipeline, Schedule, plan
from poseidon_lab.products.schemes import Scheme

WARP_THREADS = 32
# A piece takes this much of every row, which is one tensor-core instruction's K in each format.
PIECE_BYTES = 32
# Operands are padded to multiples of these, which the block and the tile of every tiling divide.
PADDED_ROWS = 256
PADDED_BYTES = 4 * PIECE_BYTES


@dataclass(frozen=True)
class Tiling:
    """How a block's part of the result is dealt out to its warps, and how much of K it takes at a time."""

    # How many warps a block has, down and across.
    warps: tuple[int, int]
    # How many rows and columns of the result one warp computes.
    warp: tuple[int, int]
    # How many pieces deep a tile of K is.
    pieces: int

    @property
    def block(self) -> tuple[int, int]:
        """How many rows and columns of the result one block computes."""
        return self.warps[0] * self.warp[0], self.warps[1] * self.warp[1]

    @property
    def threads(self) -> int:
        return WARP_THREADS * self.warps[0] * self.warps[1]


@dataclass(frozen=True)
class Variant:
    """One form of the generated kernel. The variants of a scheme differ in speed, and compute the same bits."""

    tiling: Tiling
    pipeline: Pipeline

    @property
    def schedule(self) -> Schedule:
        return plan(self.pipeline, self.tiling.pieces)

    def shared_bytes(self, scheme: Scheme) -> int:
        """Return how much shared memory a block needs. Each buffer holds a tile of every part of both operands."""
        rows, columns = self.tiling.block
        tile_bytes = (rows + columns) * self.tiling.pieces * PIECE_BYTES
        return self.schedule.buffers * scheme.parts * tile_bytes


def tilings(scheme: Scheme) -> list[Tiling]:
    """List the tilings that are worth trying for a scheme, from the one that needs least shared memory."""
    warp = _warp_shape(scheme)
    # Each part of a split entry takes shared memory, so such a scheme gets only the shallower tile.
    depths = (2,) if scheme.parts > 1 else (2, 4)
    return [Tiling(warps, warp, pieces) for pieces in depths for warps in ((2, 2), (2, 4))]


def _warp_shape(scheme: Scheme) -> tuple[int, int]:
    """Return how many rows and columns of the result one warp computes.

    The shape is as large as lets a thread's sums, and its share of two pieces of the operands, fit in 255
    registers.
    """
    if scheme.parts > 2:
        return 32, 32
    if scheme.parts == 2 or scheme.operand == "f64":
        return 64, 32
    return 64, 64


def default_variant(scheme: Scheme) -> Variant:
    """Return a variant that fits the 99 KiB of shared memory that every device since Ampere gives a block."""
    in_flight = 1 if scheme.parts > 3 else 2
    return Variant(tilings(scheme)[0], Pipeline(in_flight))
