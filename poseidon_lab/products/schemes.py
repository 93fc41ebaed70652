"""The schemes by which a matrix product can be computed, under the labels that upstream gives them."""

import difflib
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

from poseidon_lab.errors import LabError
from poseidon_lab.ir.types import BF16, F16, F32, F64, Format

Family: TypeAlias = Literal[
    "wmma",  # A generated kernel multiplies narrowed entries on tensor cores.
    "tcec",  # The same with error correction: each entry is split into several narrow parts.
    "ozaki-ii",  # cuBLAS multiplies 8-bit residues of the entries, once for each of several moduli.
    "tcec-dispatch",  # cuBLAS multiplies entries that are split into two narrow parts.
    "direct-dispatch",  # cuBLAS multiplies narrowed entries.
    "native-dgemm",  # cuBLAS multiplies in binary64.
    "blas",  # The processor's BLAS multiplies, through NumPy.
]
# The key of a row of a cost model: an operation and a type.
Row: TypeAlias = tuple[str, str]
# This row holds what one call of a library costs on a CPU, however small the product.
CALL_ROW = ("blas_call", "double")

FLOATS = {
    "f16": F16.format,
    "bf16": BF16.format,
    "tf32": Format("TensorFloat-32", "TF32", 32, 11, -126, 127, ""),
    "f32": F32.format,
    "f64": F64.format,
}


class Shape(NamedTuple):
    """The extents of the product of an m by k matrix and a k by n matrix."""

    m: int
    n: int
    k: int

    def __str__(self) -> str:
        return f"{self.m} x {self.n} x {self.k}"


@dataclass(frozen=True)
class Scheme:
    """One way to compute a matrix product."""

    family: Family
    # The formats in which it multiplies and sums. Each is a key of `FLOATS`, or "s8" and "s32" for integers.
    operand: str
    accumulator: str
    # How many narrow numbers stand for an entry: the terms of a split, or the residues of Ozaki-II.
    parts: int = 1
    # The tensor-core tile that upstream's label names, if it names one.
    tile: Shape | None = None

    @property
    def label(self) -> str:
        """The name by which upstream and the lab's users refer to the scheme."""
        formats = f"{self.operand}/{self.accumulator}"
        tiled = f"wmma {self._tile_name} {formats}"
        match self.family:
            case "wmma":
                return tiled
            case "tcec":
                return f"tcec n={self.parts} {tiled}"
            case "ozaki-ii":
                return f"ozaki-ii nm={self.parts} {tiled}"
            case "tcec-dispatch":
                return f"tcec-dispatch {tiled}"
            case "direct-dispatch" | "native-dgemm":
                return f"{self.family} cublas {formats}"
            case "blas":
                return f"blas {formats}"

    @property
    def in_kernel(self) -> bool:
        """Whether upstream emits the scheme inside the user's kernel. The other schemes call a library."""
        return self.family in ("wmma", "tcec")

    @property
    def is_oblong(self) -> bool:
        """Whether the tile is not square.

        The lab runs such a scheme as it runs the square one. It is listed only because it takes a place in
        upstream's numbering.
        """
        return self.tile is not None and self.tile.m != self.tile.n

    @property
    def row(self) -> Row:
        """The cost model's row for the scheme's time, as a share of that of a scalar FP64 product."""
        formats = f"{self.operand}_{self.accumulator}"
        return {
            "wmma": ("wmma_inkernel_rel", formats),
            "tcec": ("wmma_inkernel_rel", f"tcec_n{self.parts}_{formats}"),
            "ozaki-ii": ("ozaki_dispatch_rel", f"nm{self.parts}"),
            "tcec-dispatch": ("tcec_dispatch_rel", "fp16tcec"),
            "direct-dispatch": ("direct_dispatch_rel", formats),
            "native-dgemm": ("ozaki_dispatch_rel", "dgemm"),
            "blas": ("blas_dispatch_rel", formats),
        }[self.family]

    @property
    def shaped_row(self) -> Row | None:
        """The row for the scheme with its particular tile, or None for a scheme that calls a library.

        Where a cost model has this row, it overrides `row`.
        """
        if not self.in_kernel:
            return None
        operation, type_name = self.row
        return operation, f"{type_name}_{self._tile_name}"

    @property
    def tile_row(self) -> Row | None:
        """The row whose presence tells upstream that the device has the tile, if upstream asks for one."""
        if self.in_kernel or self.family == "ozaki-ii":
            return f"wmma_mma_{self._tile_name}", f"{self.operand}_{self.accumulator}"
        return None

    @property
    def _tile_name(self) -> str:
        if self.tile is None:
            return ""
        return f"m{self.tile.m}n{self.tile.n}k{self.tile.k}"

    def __str__(self) -> str:
        return self.label


_SQUARE_TILE = Shape(16, 16, 16)
_TF32_TILE = Shape(16, 16, 8)
# The order is the one in which upstream generates the schemes, so it decides their exported ordinals.
GPU_SCHEMES = (
    *(
        Scheme("wmma", operand, accumulator, tile=tile)
        for tile in (_SQUARE_TILE, Shape(32, 8, 16), Shape(8, 32, 16))
        for operand, accumulator in (("f16", "f16"), ("f16", "f32"), ("bf16", "f32"))
    ),
    Scheme("wmma", "tf32", "f32", tile=_TF32_TILE),
    Scheme("wmma", "f64", "f64", tile=Shape(8, 8, 4)),
    *(Scheme("tcec", "f16", "f32", parts, _SQUARE_TILE) for parts in (2, 3, 5)),
    Scheme("tcec", "bf16", "f32", parts=2, tile=_SQUARE_TILE),
    *(Scheme("tcec", "tf32", "f32", parts, _TF32_TILE) for parts in (2, 3, 5)),
    *(Scheme("ozaki-ii", "s8", "s32", moduli, _SQUARE_TILE) for moduli in range(8, 15)),
    Scheme("tcec-dispatch", "f16", "f32", parts=2, tile=_SQUARE_TILE),
    *(Scheme("direct-dispatch", operand, "f32") for operand in ("f16", "bf16", "tf32", "f32")),
    Scheme("native-dgemm", "f64", "f64"),
)
CPU_SCHEMES = (Scheme("blas", "f64", "f64"), Scheme("blas", "f32", "f32"))
_BY_LABEL = {scheme.label: scheme for scheme in (*GPU_SCHEMES, *CPU_SCHEMES)}


def scheme_named(label: str) -> Scheme:
    """Return the scheme with this label, or raise a `LabError` that lists the nearest labels."""
    if label not in _BY_LABEL:
        nearest = ", ".join(map(repr, difflib.get_close_matches(label, _BY_LABEL, cutoff=0)))
        raise LabError(f"No matrix product is labelled {label!r}. The nearest labels are {nearest}.")
    return _BY_LABEL[label]
