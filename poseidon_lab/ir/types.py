"""Value types, and the floating-point formats among them."""

import math
import sys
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


F64 = Type.F64
F32 = Type.F32
I64 = Type.I64
BOOL = Type.BOOL
PTR = Type.PTR
F16 = Type.F16
BF16 = Type.BF16
DOUBLE_DOUBLE = Type.DOUBLE_DOUBLE
HALVES = (F16, BF16)
# An expansion is an unevaluated sum of so many binary32 floats.
EXPANSIONS = {Type.EXPANSION2: 2, Type.EXPANSION3: 3, Type.EXPANSION4: 4}
# A value of one of these formats is held in so many floats of another.
EMULATED = {
    F16: (F32, 1),
    BF16: (F32, 1),
    DOUBLE_DOUBLE: (F64, 2),
    **{type_: (F32, parts) for type_, parts in EXPANSIONS.items()},
}


@dataclass(frozen=True)
class Format:
    """A binary floating-point format, with the parameters that IEEE 754 gives one."""

    name: str
    # This is its name in upstream's files.
    upstream: str
    bits: int
    # This counts the bits of the significand, the implicit one included.
    precision: int
    # These are the exponents of the smallest and of the largest normal number.
    emin: int
    emax: int
    libm_suffix: str = ""

    @property
    def unit_roundoff(self) -> float:
        """The bound on the relative error of one rounding to nearest, among the normal numbers."""
        return 2.0**-self.precision

    @property
    def smallest_normal(self) -> float:
        return 2.0**self.emin

    @property
    def smallest(self) -> float:
        """The smallest positive subnormal number."""
        return math.ldexp(1.0, self.emin - self.precision + 1)

    @property
    def largest(self) -> float:
        """The largest finite number, to no more bits than a Python float has."""
        precision = min(self.precision, sys.float_info.mant_dig)
        return math.ldexp(2.0 - 2.0 ** (1 - precision), self.emax)


# These are the formats that a kernel can be written in.
FORMATS = {
    F64: Format("binary64", "FP64", bits=64, precision=53, emin=-1022, emax=1023),
    F32: Format("binary32", "FP32", bits=32, precision=24, emin=-126, emax=127, libm_suffix="f"),
}
_ALL_FORMATS = {
    **FORMATS,
    F16: Format("binary16", "FP16", bits=16, precision=11, emin=-14, emax=15),
    BF16: Format("bfloat16", "BF16", bits=16, precision=8, emin=-126, emax=127),
    **{
        type_: Format(f"{n} x binary32", f"Expansion{n}", bits=32 * n, precision=24 * n, emin=-126, emax=127)
        for type_, n in EXPANSIONS.items()
    },
    DOUBLE_DOUBLE: Format("double-double", "DoubleDouble", bits=128, precision=106, emin=-1022, emax=1023),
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
    if isinstance(value, float):
        holds_every_float = type_ in (F64, DOUBLE_DOUBLE)
        # A Fraction would lose the sign of a zero, and cannot be infinite or NaN.
        is_in_every_format = value == 0 or not math.isfinite(value)
        if holds_every_float or is_in_every_format:
            return value
    ratio = value if isinstance(value, float | Fraction) else Fraction(value)
    numerator, denominator = map(int, ratio.as_integer_ratio())
    # Python rounds a quotient of integers correctly, but raises an exception where the result would be infinite.
    if type_ is F64 and numerator.bit_length() - denominator.bit_length() < sys.float_info.max_exp - 1:
        return numerator / denominator
    magnitude = _rounded(abs(numerator), denominator, type_.format)
    return -magnitude if numerator < 0 else magnitude


def _rounded(numerator: int, denominator: int, fmt: Format) -> float:
    """Round a quotient that is not negative to a multiple of the spacing at its size, and a tie to the even one."""
    # The bit lengths give the floor of the quotient's logarithm, or one more.
    exponent = numerator.bit_length() - denominator.bit_length()
    if numerator << max(0, -exponent) < denominator << max(0, exponent):
        exponent -= 1
    # The spacing is 2**shift.
    shift = max(exponent, fmt.emin) - fmt.precision + 1
    divisor = denominator << max(0, shift)
    multiple, remainder = divmod(numerator << max(0, -shift), divisor)
    if 2 * remainder > divisor or (2 * remainder == divisor and multiple % 2):
        multiple += 1
    whole = multiple << max(0, shift)
    scale = 1 << max(0, -shift)
    return math.inf if whole > int(fmt.largest) * scale else whole / scale


def to_ordinals(values: Array) -> Array:
    """Each float's signed position among the floats of its dtype; both zeros are 0."""
    bits = values.view(f"i{values.itemsize}")
    magnitude = (bits & np.iinfo(bits.dtype).max).astype(np.int64, copy=False)
    return np.where(bits < 0, -magnitude, magnitude)


def from_ordinals(ordinals: Array, type_: Type) -> Array:
    """The floats of the format at these signed positions, which undoes `to_ordinals`."""
    magnitude = np.abs(ordinals).astype(f"i{type_.dtype.itemsize}").view(type_.dtype)
    return np.where(ordinals < 0, -magnitude, magnitude)


def convert(values: Any, type_: Type) -> Array:
    """`values` as an array of the type; what is too large for a format becomes infinite."""
    with np.errstate(over="ignore", invalid="ignore"):
        return np.asarray(values, dtype=type_.dtype)
