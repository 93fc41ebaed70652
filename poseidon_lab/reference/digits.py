"""A computed value and its exact one in decimal, with enough digits to show where they part.

A digit's "place" is its power of ten: 0 for the units, and -1 for the first decimal.
"""

import math
from decimal import Context, Decimal
from typing import NamedTuple

from poseidon_lab.ir.types import F64, Format
from poseidon_lab.reference.arithmetic import UNDEFINED
from poseidon_lab.reference.pairs import Pair

# Binary64 has 17 digits. This many show a rounding of a millionth of an ULP, and still fit a narrow table.
MOST_DIGITS = 24
# So many of the error's digits are shown, which gives its size to a percent.
_ERROR_DIGITS = 3
# Even a value that is all wrong is shown with so many digits, as %g would show it.
_FEWEST_DIGITS = 6
# The exact value is taken with digits to spare, so that rounding it again for show does no harm.
_EXACT_DIGITS = 2 * MOST_DIGITS
# Shifting and cutting a number is done with room for more digits than are ever shown.
_WORKING_DIGITS = 4 * MOST_DIGITS
# As in Python's repr, numbers whose first digit has one of these places are written without an exponent.
_POSITIONAL = range(-4, 16)
# An exact value beyond 2 to this power, or below its reciprocal, has no room for its exponent.
_LARGEST_EXPONENT = 10**6


class Digits(NamedTuple):
    """Two numbers as text. The computed one is `right + wrong + exponent`."""

    right: str
    wrong: str
    exponent: str
    exact: str


def digits(value: Pair, fmt: Format) -> Digits:
    """Write out a pair, with the computed value split into its right and its wrong digits.

    A digit is wrong if the error reaches its place. So 0.9999 for 1.0001 is not wrong from the start.
    """
    if value.is_exact:
        text = _float_text(value.computed, fmt)
        return Digits(right=text, wrong="", exponent="", exact=text)
    if value.ball is UNDEFINED:
        return Digits(right=_float_text(value.computed, fmt), wrong="", exponent="", exact="none")
    exact = _exact_decimal(value)
    if exact is None:
        sign = "-" if value.ball < 0 else ""
        # As a float, the exact value has overflowed to an infinity or underflowed to 0.
        size = "huge" if value.exact else "tiny"
        return Digits(right="", wrong=_float_text(value.computed, fmt), exponent="", exact=sign + size)
    computed = Decimal.from_float(value.computed)
    has_no_right_digit = value.relative >= 1 or not exact.is_finite()
    if has_no_right_digit:
        return Digits(right="", wrong=_short_text(computed), exponent="", exact=_short_text(exact))
    return _side_by_side(computed, exact)


def _exact_decimal(value: Pair) -> Decimal | None:
    """Return a pair's exact value, or None if it is too large or too small to be written."""
    middle = value.ball.mid()
    if not middle.is_finite() or middle == 0:
        return Decimal.from_float(value.exact)
    mantissa, exponent = middle.man_exp()
    if abs(int(exponent) + int(mantissa).bit_length()) > _LARGEST_EXPONENT:
        return None
    return Decimal(middle.str(_EXACT_DIGITS, radius=False))


def _context(digit_count: int) -> Context:
    """Return a private decimal context, since the user's own must not matter."""
    return Context(
        prec=digit_count,
        rounding="ROUND_HALF_EVEN",
        Emin=-_LARGEST_EXPONENT,
        Emax=_LARGEST_EXPONENT,
        traps=[],
    )


def _float_text(number: float, fmt: Format) -> str:
    """Write a float with enough digits to tell it from its neighbours in the format."""
    if fmt.bits < F64.format.bits and math.isfinite(number):
        digit_count = math.ceil(fmt.precision * math.log10(2)) + 1
        number = float(f"{number:.{digit_count}g}")
    return repr(float(number))


def _short_text(number: Decimal) -> str:
    """Write a number with `_FEWEST_DIGITS` digits, for a pair whose two values have no digit in common."""
    if not number.is_finite():
        return repr(float(number))
    if number == 0:
        return "0"
    # Rounding may carry into a new first place.
    first_place = _context(_FEWEST_DIGITS).plus(number).adjusted()
    mantissa, exponent = _mantissa_and_exponent(number, first_place, first_place - _FEWEST_DIGITS + 1)
    return mantissa + exponent


def _mantissa_and_exponent(number: Decimal, first_place: int, last_place: int) -> tuple[str, str]:
    """Write a number down to `last_place`, as the texts of its mantissa and of its exponent.

    The exponent is `first_place`. Its text is empty if the number is written without one.
    """
    is_positional = first_place in _POSITIONAL and last_place <= 0
    shift = 0 if is_positional else first_place
    context = _context(_WORKING_DIGITS)
    last_unit = Decimal((0, (1,), last_place - shift))
    mantissa = context.quantize(context.scaleb(number, -shift), last_unit)
    exponent = f"e{shift:+03d}" if shift else ""
    return f"{mantissa:f}", exponent


def _side_by_side(computed: Decimal, exact: Decimal) -> Digits:
    """Write two numbers that share their leading digits. Both end at one place, a few digits into the error."""
    first_place = max(computed.adjusted(), exact.adjusted())
    error = _context(_ERROR_DIGITS + MOST_DIGITS).subtract(computed, exact)
    error_place = error.adjusted() if error else first_place - _EXACT_DIGITS
    digit_count = first_place - error_place + _ERROR_DIGITS
    digit_count = min(max(digit_count, _FEWEST_DIGITS), MOST_DIGITS)
    last_place = first_place - digit_count + 1
    computed_text, exponent = _mantissa_and_exponent(computed, first_place, last_place)
    exact_text, _ = _mantissa_and_exponent(exact, first_place, last_place)
    if computed_text == exact_text:
        # The error is too small to be seen, and an ellipsis says that the exact value goes on.
        return Digits(right=computed_text, wrong="", exponent=exponent, exact=f"{exact_text}…{exponent}")
    start = _start_of_wrong_digits(computed_text, exact_text, error_digits=error_place - last_place + 1)
    return Digits(computed_text[:start], computed_text[start:], exponent, exact_text + exponent)


def _start_of_wrong_digits(computed: str, exact: str, error_digits: int) -> int:
    """Return the index of the first wrong digit in `computed`, whose last `error_digits` the error reaches."""
    digit_indices = [index for index, character in enumerate(computed) if character.isdigit()]
    wrong_count = max(1, error_digits)
    if wrong_count >= len(digit_indices):
        return digit_indices[0]
    # A carry may also change the digit before the error's first. The two texts are aligned at their ends.
    before = digit_indices[-wrong_count - 1]
    exact_from_there = exact[before - len(computed) :]
    if not exact_from_there.startswith(computed[before]):
        return before
    return digit_indices[-wrong_count]
