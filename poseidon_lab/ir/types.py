"""Value types, and the floating-point formats among them."""

import functools
import math
from dataclasses import dataclass
from enum import StrEnum
from fractions import Fraction
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]


class Type(StrEnum):
    """A scalar type, under its LLVM name."""

    F64 = "double"
    F32 = "float"
    I64 = "i64"
    BOOL = "i1"
    PTR = "ptr"
    # Only a candidate brings these in. See `EMULATED`.
    F16 = "half"
    BF16 = "bf16"
    EXPANSION2 = "expansion2"
    EXPANSION3 = "expansion3"
    EXPANSION4 = "expansion4"
    DOUBLE_DOUBLE = "double_double"

    @property
    def is_float(self) -> bool:
        return self in _ALL_FORMATS

    @property
    def format(self) -> "Format":  # type: ignore[override]
        return _ALL_FORMATS[self]

    @property
    def dtype(self) -> np.dtype[Any]:
        return _DTYPES[self]


F64, F32, I64, BOOL, PTR = Type.F64, Type.F32, Type.I64, Type.BOOL, Type.PTR
F16, BF16, DOUBLE_DOUBLE = Type.F16, Type.BF16, Type.DOUBLE_DOUBLE
HALVES = (F16, BF16)
EXPANSIONS = {Type.EXPANSION2: 2, Type.EXPANSION3: 3, Type.EXPANSION4: 4}
# A value of one of these formats is held in so many floats of another.
EMULATED = {F16: (F32, 1), BF16: (F32, 1), DOUBLE_DOUBLE: (F64, 2)} | {
    t: (F32, n) for t, n in EXPANSIONS.items()
}


@dataclass(frozen=True)
class Format:
    name: str
    upstream: str
    bits: int
    precision: int
    emin: int
    emax: int
    libm_suffix: str

    @property
    def unit_roundoff(self) -> float:
        return 2.0**-self.precision

    @property
    def smallest_normal(self) -> float:
        return 2.0**self.emin

    @property
    def smallest(self) -> float:
        return math.ldexp(1.0, self.emin - self.precision + 1)

    @property
    def largest(self) -> float:
        return math.ldexp(2.0 - 2.0 ** (1 - min(self.precision, 53)), self.emax)


FORMATS = {
    F64: Format("binary64", "FP64", 64, 53, -1022, 1023, ""),
    F32: Format("binary32", "FP32", 32, 24, -126, 127, "f"),
}
_ALL_FORMATS = {
    **FORMATS,
    F16: Format("binary16", "FP16", 16, 11, -14, 15, ""),
    BF16: Format("bfloat16", "BF16", 16, 8, -126, 127, ""),
    **{
        t: Format(f"{n} x binary32", f"Expansion{n}", 32 * n, 24 * n, -126, 127, "")
        for t, n in EXPANSIONS.items()
    },
    DOUBLE_DOUBLE: Format("double-double", "DoubleDouble", 128, 106, -1022, 1023, ""),
}
BY_UPSTREAM_NAME = {fmt.upstream: type_ for type_, fmt in _ALL_FORMATS.items()}
BY_FORMAT_NAME = {fmt.name: type_ for type_, fmt in FORMATS.items()}
_DTYPES: dict[Type, np.dtype[Any]] = {
    F64: np.dtype("float64"),
    F32: np.dtype("float32"),
    I64: np.dtype("int64"),
    BOOL: np.dtype("bool"),
}


def round_to(value: Fraction | float, type_: Type) -> float:
    """The nearest float of the format, ties to even, in one rounding."""
    if isinstance(value, float) and (type_ in (F64, DOUBLE_DOUBLE) or value == 0 or not math.isfinite(value)):
        return value
    if isinstance(value, Fraction) and type_ is F64 and abs(value) < 2**1023:
        return float(value)
    return _rounded(Fraction(value), type_)


@functools.lru_cache(maxsize=4096)
def _rounded(value: Fraction, type_: Type) -> float:
    fmt, size = type_.format, abs(value)
    exponent = size.numerator.bit_length() - size.denominator.bit_length()
    if size < Fraction(2) ** exponent:
        exponent -= 1
    quantum = Fraction(2) ** (max(exponent, fmt.emin) - fmt.precision + 1)
    rounded = round(size / quantum) * quantum
    magnitude = math.inf if rounded > fmt.largest else float(rounded)
    return -magnitude if value < 0 else magnitude


def to_ordinals(values: Array) -> Array:
    """Each float's signed position among the floats of its dtype; both zeros are 0."""
    bits = values.view(f"i{values.itemsize}")
    magnitude = (bits & np.iinfo(bits.dtype).max).astype(np.int64, copy=False)
    return np.where(bits < 0, -magnitude, magnitude)


def from_ordinals(ordinals: Array, type_: Type) -> Array:
    magnitude = np.abs(ordinals).astype(f"i{type_.dtype.itemsize}").view(type_.dtype)
    return np.where(ordinals < 0, -magnitude, magnitude)


def convert(values: Any, type_: Type) -> Array:
    """`values` as an array of the type; what is too large for a format becomes infinite."""
    with np.errstate(over="ignore", invalid="ignore"):
        return np.asarray(values, dtype=type_.dtype)
