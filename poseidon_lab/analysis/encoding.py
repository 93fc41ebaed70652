"""The encoding of a binary floating-point format of any width, as IEEE 754 lays it out.

A float's *code* is its bits without the sign, read as an integer. Codes rise with the magnitude, so a float's
neighbours have the next codes, and the codes above that of infinity are NaNs.
"""

import math
from dataclasses import dataclass
from fractions import Fraction

from poseidon_lab.errors import LabError

# These are the widths of each named format's exponent and fraction.
_WIDTHS = {
    "binary64": (11, 52),
    "binary32": (8, 23),
    "binary16": (5, 10),
    "bfloat16": (8, 7),
    "tf32": (8, 10),
}
# Magnitudes are handed out as Python floats, so no field may be wider than theirs.
_MAX_EXPONENT_BITS, _MAX_FRACTION_BITS = _WIDTHS["binary64"]
# The lowest exponent marks subnormals and the highest infinity, so one bit would leave no normal float.
_MIN_EXPONENT_BITS = 2


@dataclass(frozen=True)
class Encoding:
    name: str
    exponent_bits: int
    fraction_bits: int

    @property
    def infinity_code(self) -> int:
        return (2**self.exponent_bits - 1) << self.fraction_bits

    @property
    def quiet_nan_code(self) -> int:
        return self.infinity_code + 2 ** (self.fraction_bits - 1)

    @property
    def min_exponent(self) -> int:
        """The exponent of the smallest normal float, which the subnormals share."""
        return 2 - 2 ** (self.exponent_bits - 1)

    def decode(self, code: int) -> float:
        """Return the magnitude of the float with this code."""
        if code > self.infinity_code:
            return math.nan
        if code == self.infinity_code:
            return math.inf
        exponent_field = code >> self.fraction_bits
        # The subnormals are spaced as the first normal binade is, so both count as binade 0.
        binade = max(exponent_field - 1, 0)
        # Taking off the binade leaves the fraction and, in a normal float, the hidden bit above it.
        significand = code - (binade << self.fraction_bits)
        return math.ldexp(significand, binade + self.min_exponent - self.fraction_bits)

    def encode(self, magnitude: Fraction) -> int:
        """Return the code of the float that is nearest to `magnitude`, with ties going to the even one."""
        if magnitude == 0:
            return 0
        exponent = max(_floor_log2(magnitude), self.min_exponent)
        ulp = Fraction(2) ** (exponent - self.fraction_bits)
        significand = round(magnitude / ulp)
        binade = exponent - self.min_exponent
        # The sum carries the hidden bit into the exponent field, and with it any rounding up to the next binade.
        code = (binade << self.fraction_bits) + significand
        return min(code, self.infinity_code)

    def kind(self, code: int) -> str:
        """Say whether the float is "NaN", "infinite", "normal", "subnormal" or "zero"."""
        if code > self.infinity_code:
            return "NaN"
        if code == self.infinity_code:
            return "infinite"
        if code >= 1 << self.fraction_bits:
            return "normal"
        return "subnormal" if code else "zero"

    def neighbours(self, code: int) -> tuple[float, float]:
        """Return the floats just below and just above the one with this code, which is taken as positive."""
        if code > self.infinity_code:
            return math.nan, math.nan
        below = self.decode(code - 1) if code else -self.decode(1)
        above = self.decode(min(code + 1, self.infinity_code))
        return below, above


def encoding_of(format_: object) -> Encoding:
    """Return the encoding for a format's name, or for a pair of the exponent's and the fraction's widths."""
    match format_:
        case str(name) if name in _WIDTHS:
            return Encoding(name, *_WIDTHS[name])
        case (int(exponent_bits), int(fraction_bits)) if _are_supported(exponent_bits, fraction_bits):
            return Encoding(f"e{exponent_bits}m{fraction_bits}", exponent_bits, fraction_bits)
    raise LabError(
        f"The format must be one of {', '.join(_WIDTHS)}, or (exponent bits, fraction bits) "
        f"up to ({_MAX_EXPONENT_BITS}, {_MAX_FRACTION_BITS}), not {format_!r}."
    )


def _are_supported(exponent_bits: int, fraction_bits: int) -> bool:
    exponent_fits = _MIN_EXPONENT_BITS <= exponent_bits <= _MAX_EXPONENT_BITS
    return exponent_fits and 1 <= fraction_bits <= _MAX_FRACTION_BITS


def _floor_log2(magnitude: Fraction) -> int:
    # The difference of the bit lengths is either the answer or one too large.
    estimate = magnitude.numerator.bit_length() - magnitude.denominator.bit_length()
    if magnitude < Fraction(2) ** estimate:
        return estimate - 1
    return estimate
