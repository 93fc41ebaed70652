"""`lab.teach.bits`: one float's fields and neighbours."""

import math
import numbers
from dataclasses import dataclass, field
from decimal import Decimal
from fractions import Fraction
from typing import Any

from poseidon_lab.analysis.encoding import Encoding, encoding_of
from poseidon_lab.errors import LabError
from poseidon_lab.views import markup

# Beyond this power of ten, a number is zero or infinite in every format, and its exact fraction would be huge.
_MAX_DECIMAL_EXPONENT = 5000


@dataclass(frozen=True)
class Bits:
    """A number rounded to a format. The three fields of its encoding are strings of 0 and 1.

    >>> rounded = lab.teach.bits(1.5, "binary16")
    >>> rounded.sign, rounded.exponent, rounded.fraction
    ('0', '01111', '1000000000')
    >>> rounded.kind, rounded.above - rounded.value == rounded.ulp
    ('normal', True)
    """

    format: str
    sign: str
    exponent: str
    fraction: str
    kind: str
    """One of "zero", "subnormal", "normal", "infinite" and "NaN"."""
    value: float
    below: float
    above: float
    ulp: float
    """The distance to the next float away from zero. For the largest float, the distance to the previous one."""
    rounding_error: float = field(compare=False)
    """How far `value` is from the number that was given, in ULPs."""

    def _repr_html_(self) -> str:
        fields = {"sign": self.sign, "exponent": self.exponent, "fraction": self.fraction}
        boxes = "".join(
            f'<div class="pl-{name}"><code>{digits}</code><br>{name}</div>' for name, digits in fields.items()
        )
        rows = [
            ["next above", repr(self.above)],
            ["value", repr(self.value)],
            ["next below", repr(self.below)],
            ["exactly", str(Decimal(self.value))],
            ["one ULP", f"{self.ulp:.3g}"],
            ["rounded by", f"{self.rounding_error:+.3g} ULP"],
        ]
        table = markup.table([f"{self.format}, {self.kind}", ""], rows)
        return markup.styled(f'<div class="pl-bits">{boxes}</div>{table}')


def bits(number: float | Fraction | str, format: str | tuple[int, int] = "binary64") -> Bits:
    """Round a number to a format, and take the resulting float apart.

    Text such as "0.1" or "1/3" means the real number, and is rounded once. `format` is "binary64", "binary32",
    "binary16", "bfloat16", "tf32", or the widths of the exponent and the fraction.

    >>> tenth = lab.teach.bits("0.1", "binary16")
    >>> tenth.value, tenth.rounding_error
    (0.0999755859375, -0.4)
    """
    encoding = encoding_of(format)
    real = _exact_value(number)
    code = _code_of(real, encoding)
    # `code` has no sign bit, so these values are those of the magnitude until the sign is applied below.
    value = encoding.decode(code)
    below, above = encoding.neighbours(code)
    ulp = above - value if above < math.inf else value - below

    is_negative = _has_minus_sign(real)
    if is_negative:
        value = -value
        below, above = -above, -below

    rounding_error = math.nan
    if math.isfinite(value):
        rounding_error = float((Fraction(value) - Fraction(real)) / Fraction(ulp))
    digits = f"{code:0{encoding.exponent_bits + encoding.fraction_bits}b}"
    return Bits(
        format=encoding.name,
        sign="1" if is_negative else "0",
        exponent=digits[: encoding.exponent_bits],
        fraction=digits[encoding.exponent_bits :],
        kind=encoding.kind(code),
        value=value,
        below=below,
        above=above,
        ulp=ulp,
        rounding_error=rounding_error,
    )


def _exact_value(number: Any) -> Fraction | float:
    """Read a number without rounding it. A float is returned as a float, since it may be -0.0, infinite or NaN."""
    try:
        if isinstance(number, str) and "/" not in number:
            return _exact_decimal(Decimal(number))
        if isinstance(number, str | numbers.Rational):
            return Fraction(number)
        return float(number)
    except (TypeError, ValueError, ArithmeticError):
        raise LabError(f"{number!r} is not a real number.") from None


def _exact_decimal(decimal: Decimal) -> Fraction | float:
    """Return the decimal as a fraction, or as a float if it is zero, not finite, or far outside every format."""
    if not decimal.is_finite() or decimal.is_zero() or abs(decimal.adjusted()) >= _MAX_DECIMAL_EXPONENT:
        return float(decimal)
    return Fraction(decimal)


def _code_of(real: Fraction | float, encoding: Encoding) -> int:
    """Return the exponent and fraction bits of the float that is nearest to `real`, as one integer."""
    if isinstance(real, float) and math.isnan(real):
        return encoding.quiet_nan_code
    if isinstance(real, float) and math.isinf(real):
        return encoding.infinity_code
    return encoding.encode(abs(Fraction(real)))


def _has_minus_sign(real: Fraction | float) -> bool:
    """Tell whether the sign bit is set, which a comparison would miss in -0.0 and in a NaN."""
    if isinstance(real, float):
        return math.copysign(1, real) < 0
    return real < 0
