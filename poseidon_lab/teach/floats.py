"""One float's bits and neighbours, and the spacing of a format's floats."""

import math
import numbers
from dataclasses import dataclass, field
from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy as np

from poseidon_lab.errors import LabError
from poseidon_lab.teach.errors import Chart

# The bits of the exponent and of the fraction.
_FORMATS = {
    "binary64": (11, 52),
    "binary32": (8, 23),
    "binary16": (5, 10),
    "bfloat16": (8, 7),
    "tf32": (8, 10),
}
_MAX_EXPONENT = 5000


@dataclass(frozen=True)
class _Layout:
    name: str
    exponent_bits: int
    fraction_bits: int

    @property
    def infinity(self) -> int:
        """As a code: a float's bits without the sign, read as an integer."""
        return (2**self.exponent_bits - 1) << self.fraction_bits

    @property
    def least_exponent(self) -> int:
        return 2 - 2 ** (self.exponent_bits - 1)

    def size(self, code: int) -> float:
        if code >= self.infinity:
            return math.inf if code == self.infinity else math.nan
        binade = max((code >> self.fraction_bits) - 1, 0)
        significand = code - (binade << self.fraction_bits)
        return math.ldexp(significand, binade + self.least_exponent - self.fraction_bits)

    def code(self, size: Fraction) -> int:
        exponent = size.numerator.bit_length() - size.denominator.bit_length()
        exponent = max(exponent - (size < Fraction(2) ** exponent), self.least_exponent)
        significand = round(size / Fraction(2) ** (exponent - self.fraction_bits))
        binade = exponent - self.least_exponent if size else 0
        return min((binade << self.fraction_bits) + significand, self.infinity)


def _layout(format_: Any) -> _Layout:
    widths = _FORMATS.get(format_, ()) if isinstance(format_, str) else format_
    match widths:
        case (int(exponent), int(fraction)) if 2 <= exponent <= 11 and 1 <= fraction <= 52:
            name = format_ if isinstance(format_, str) else f"e{exponent}m{fraction}"
            return _Layout(name, exponent, fraction)
    raise LabError(
        f"The format must be one of {', '.join(_FORMATS)}, or (exponent bits, fraction bits) "
        f"up to (11, 52), not {format_!r}."
    )


@dataclass(frozen=True)
class Bits:
    """A number rounded to a format. The three fields of its encoding are strings of 0 and 1."""

    format: str
    sign: str
    exponent: str
    fraction: str
    # zero, subnormal, normal, infinite or NaN
    kind: str
    value: float
    below: float
    above: float
    # The distance to the next float away from zero.
    ulp: float
    # From the number that was given, in ULPs.
    rounding_error: float = field(compare=False)

    def _repr_html_(self) -> str:
        from poseidon_lab.views import markup

        parts = zip(("sign", "exponent", "fraction"), (self.sign, self.exponent, self.fraction))
        boxes = "".join(f'<div class="pl-{name}"><code>{own}</code><br>{name}</div>' for name, own in parts)
        rows = [
            ["next above", repr(self.above)],
            ["value", repr(self.value)],
            ["next below", repr(self.below)],
        ]
        rows += [["exactly", str(Decimal(self.value))], ["one ULP", f"{self.ulp:.3g}"]]
        rows += [["rounded by", f"{self.rounding_error:+.3g} ULP"]]
        table = markup.table([f"{self.format}, {self.kind}", ""], rows)
        return markup.styled(f'<div class="pl-bits">{boxes}</div>{table}')


def bits(number: float | Fraction | str, format: str | tuple[int, int] = "binary64") -> Bits:
    """Text such as "0.1" or "1/3" means the real number, and is rounded once."""
    layout, real = _layout(format), _real(number)
    negative = math.copysign(1, real) < 0 if isinstance(real, float) else real < 0
    special = isinstance(real, float) and not math.isfinite(real)
    quiet = 2 ** (layout.fraction_bits - 1) * (real != real)
    code = layout.infinity + quiet if special else layout.code(abs(Fraction(real)))
    size, sign, nan = layout.size(code), -1 if negative else 1, code > layout.infinity
    inner = math.nan if nan else layout.size(code - 1) if code else -layout.size(1)
    outer = size if code >= layout.infinity else layout.size(code + 1)
    ulp = outer - size if outer < math.inf else size - inner
    digits = f"{code:0{layout.exponent_bits + layout.fraction_bits}b}"
    kinds = {"NaN": nan, "infinite": code == layout.infinity, "normal": code >> layout.fraction_bits}
    error = (Fraction(sign * size) - Fraction(real)) / Fraction(ulp) if size < math.inf else math.nan
    return Bits(
        layout.name,
        str(int(negative)),
        digits[: layout.exponent_bits],
        digits[layout.exponent_bits :],
        next((kind for kind in kinds if kinds[kind]), "subnormal" if code else "zero"),
        sign * size,
        *((-outer, -inner) if negative else (inner, outer)),
        ulp,
        float(error),
    )


def _real(number: Any) -> Fraction | float:
    try:
        if isinstance(number, str) and "/" not in number:
            decimal = Decimal(number)
            ordinary = decimal.is_finite() and decimal and abs(decimal.adjusted()) < _MAX_EXPONENT
            return Fraction(decimal) if ordinary else float(decimal)
        return Fraction(number) if isinstance(number, str | numbers.Rational) else float(number)
    except (TypeError, ValueError, ArithmeticError):
        raise LabError(f"{number!r} is not a real number.") from None


def spacing(*formats: str | tuple[int, int], between: tuple[float, float] = (1e-9, 1e6)) -> Chart:
    """The gap from each power of two to the next float, in each format."""
    import pandas as pd

    from poseidon_lab.plots.lessons import spacing_plot

    if not 0 < between[0] < between[1] < math.inf:
        raise LabError(f"between= must be (lo, hi) with 0 < lo < hi, not {between!r}.")
    powers = 2.0 ** np.arange(
        math.floor(math.log2(between[0])), min(1023, math.ceil(math.log2(between[1]))) + 1
    )
    floats = (
        bits(x, own) for own in formats or ("binary64", "binary32", "binary16") for x in powers.tolist()
    )
    rows = [
        [own.format, own.value, own.ulp, own.ulp / own.value] for own in floats if 0 < own.value < math.inf
    ]
    return Chart(
        pd.DataFrame(rows, columns=["format", "x", "ulp", "relative"]).drop_duplicates(), spacing_plot
    )
