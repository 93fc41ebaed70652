"""The ways to compute a matrix product, under upstream's labels."""

import difflib
from dataclasses import dataclass
from typing import Literal, TypeAlias

from poseidon_lab.errors import LabError
from poseidon_lab.ir.types import BF16, F16, F32, F64, Format

Family: TypeAlias = Literal[
    "wmma", "tcec", "ozaki-ii", "tcec-dispatch", "direct-dispatch", "native-dgemm", "blas"
]
Row: TypeAlias = tuple[str, str]
# What one call of a library costs on a CPU, however small the product.
CALL_ROW = ("blas_call", "double")

FLOATS = {
    "f16": F16.format,
    "bf16": BF16.format,
    "tf32": Format("TensorFloat-32", "TF32", 32, 11, -126, 127, ""),
    "f32": F32.format,
    "f64": F64.format,
}


@dataclass(frozen=True)
class Scheme:
    """`operand` and `accumulator` are keys of `FLOATS`, or "s8" and "s32".

    `parts` is how many narrow numbers stand for an entry: the terms of a split, or Ozaki-II's residues.
    `tile` is the M, N and K in upstream's label.
    """

    family: Family
    operand: str
    accumulator: str
    parts: int = 1
    tile: tuple[int, int, int] | None = None

    @property
    def label(self) -> str:
        formats = f"{self.operand}/{self.accumulator}"
        if self.tile is None:
            return f"blas {formats}" if self.family == "blas" else f"{self.family} cublas {formats}"
        prefix = {"wmma": "", "tcec": f"tcec n={self.parts} ", "ozaki-ii": f"ozaki-ii nm={self.parts} "}
        return f"{prefix.get(self.family, self.family + ' ')}wmma {self._shape} {formats}"

    @property
    def in_kernel(self) -> bool:
        """Whether upstream emits it inside the user's kernel. The others are calls to a library."""
        return self.family in ("wmma", "tcec")

    @property
    def is_oblong(self) -> bool:
        """Such a tile is the square one's kernel again. It matters only to upstream's numbering."""
        return self.tile is not None and self.tile[0] != self.tile[1]

    @property
    def row(self) -> Row:
        """The cost model's row for its time over that of a scalar FP64 product."""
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
        """The row for this tile alone, which wins over `row` where a model has it."""
        return (self.row[0], f"{self.row[1]}_{self._shape}") if self.in_kernel else None

    @property
    def tile_row(self) -> Row | None:
        """The row whose presence tells upstream that the device has the tile."""
        needed = self.in_kernel or self.family == "ozaki-ii"
        return (f"wmma_mma_{self._shape}", f"{self.operand}_{self.accumulator}") if needed else None

    @property
    def _shape(self) -> str:
        return "".join(f"{axis}{size}" for axis, size in zip("mnk", self.tile or ()))

    def __str__(self) -> str:
        return self.label


_SQUARE, _TF32 = (16, 16, 16), (16, 16, 8)
# In the order in which upstream generates them.
GPU_SCHEMES = (
    *(
        Scheme("wmma", operand, accumulator, tile=tile)
        for tile in (_SQUARE, (32, 8, 16), (8, 32, 16))
        for operand, accumulator in (("f16", "f16"), ("f16", "f32"), ("bf16", "f32"))
    ),
    Scheme("wmma", "tf32", "f32", tile=_TF32),
    Scheme("wmma", "f64", "f64", tile=(8, 8, 4)),
    *(Scheme("tcec", "f16", "f32", parts, _SQUARE) for parts in (2, 3, 5)),
    Scheme("tcec", "bf16", "f32", 2, _SQUARE),
    *(Scheme("tcec", "tf32", "f32", parts, _TF32) for parts in (2, 3, 5)),
    *(Scheme("ozaki-ii", "s8", "s32", moduli, _SQUARE) for moduli in range(8, 15)),
    Scheme("tcec-dispatch", "f16", "f32", 2, _SQUARE),
    *(Scheme("direct-dispatch", operand, "f32") for operand in ("f16", "bf16", "tf32", "f32")),
    Scheme("native-dgemm", "f64", "f64"),
)
CPU_SCHEMES = (Scheme("blas", "f64", "f64"), Scheme("blas", "f32", "f32"))
_BY_LABEL = {scheme.label: scheme for scheme in (*GPU_SCHEMES, *CPU_SCHEMES)}


def scheme_named(label: str) -> Scheme:
    if label not in _BY_LABEL:
        nearest = ", ".join(map(repr, difflib.get_close_matches(label, _BY_LABEL, cutoff=0)))
        raise LabError(f"No matrix product is labelled {label!r}. The nearest labels are {nearest}.")
    return _BY_LABEL[label]
