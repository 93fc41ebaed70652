"""A computed value and its exact one in decimal, with enough digits to show where they part."""

import math
from decimal import Context, Decimal
from typing import NamedTuple

from poseidon_lab.ir.types import Format
from poseidon_lab.reference.arithmetic import UNDEFINED
from poseidon_lab.reference.lockstep import Both

# Binary64 has 17 digits. This many show a rounding of a millionth of an ULP, and still fit a narrow table.
MOST_DIGITS = 24
# So many of the error's digits are shown, and at least so many of a value that is all wrong.
_ERROR_DIGITS = 3
_FEWEST_DIGITS = 6
# As in Python's repr, numbers with these decimal exponents are written without one.
_POSITIONAL = range(-4, 16)
# An exact value beyond 2 to this power, or below its reciprocal, has no room for its exponent.
_LARGEST_EXPONENT = 10**6


class Digits(NamedTuple):
    """The computed value is `right + wrong + exponent`."""

    right: str
    wrong: str
    exponent: str
    exact: str


def digits(value: Both, fmt: Format) -> Digits:
    """A digit is wrong if the error reaches its place. So 0.9999 for 1.0001 is not wrong from the start."""
    if value.relative == 0:
        text = _whole(value.computed, fmt)
        return Digits(text, "", "", text)
    if value.ball is UNDEFINED:
        return Digits(_whole(value.computed, fmt), "", "", "none")
    exact = _decimal(value)
    if exact is None:
        size = "huge" if value.exact else "tiny"
        return Digits("", _whole(value.computed, fmt), "", f"-{size}" if value.ball < 0 else size)
    if value.relative >= 1 or not exact.is_finite():
        computed = Decimal.from_float(value.computed)
        return Digits("", _alone(computed), "", _alone(exact))
    return _side_by_side(Decimal.from_float(value.computed), exact)


def _decimal(value: Both) -> Decimal | None:
    middle = value.ball.mid()
    if not middle.is_finite() or middle == 0:
        return Decimal.from_float(value.exact)
    mantissa, exponent = middle.man_exp()
    if abs(int(exponent) + int(mantissa).bit_length()) > _LARGEST_EXPONENT:
        return None
    return Decimal(middle.str(2 * MOST_DIGITS, radius=False))


def _context(count: int) -> Context:
    """The user's own decimal context must not matter."""
    return Context(
        prec=count, rounding="ROUND_HALF_EVEN", Emin=-_LARGEST_EXPONENT, Emax=_LARGEST_EXPONENT, traps=[]
    )


def _whole(number: float, fmt: Format) -> str:
    """With the digits that tell a float of the format from its neighbours."""
    if fmt.bits < 64 and math.isfinite(number):
        count = math.ceil(fmt.precision * math.log10(2)) + 1
        number = float(f"{number:.{count}g}")
    return repr(float(number))


def _alone(number: Decimal) -> str:
    if not number.is_finite():
        return repr(float(number))
    if not number:
        return "0"
    exponent = _context(_FEWEST_DIGITS).plus(number).adjusted()
    return "".join(_written(number, exponent, exponent - _FEWEST_DIGITS + 1))


def _written(number: Decimal, exponent: int, last_place: int) -> tuple[str, str]:
    """The digits down to 10**last_place, and the exponent's text. `exponent` is the place of the first digit."""
    context = _context(4 * MOST_DIGITS)
    shift = 0 if exponent in _POSITIONAL and last_place <= 0 else exponent
    quantum = Decimal((0, (1,), last_place - shift))
    rounded = context.quantize(context.scaleb(number, -shift), quantum)
    return f"{rounded:f}", f"e{shift:+03d}" if shift else ""


def _side_by_side(computed: Decimal, exact: Decimal) -> Digits:
    first_place = max(computed.adjusted(), exact.adjusted())
    error = _context(_ERROR_DIGITS + MOST_DIGITS).subtract(computed, exact)
    error_place = error.adjusted() if error else first_place - 2 * MOST_DIGITS
    count = first_place - error_place + _ERROR_DIGITS
    count = min(max(count, _FEWEST_DIGITS), MOST_DIGITS)
    last_place = first_place - count + 1
    got, exponent = _written(computed, first_place, last_place)
    right, _ = _written(exact, first_place, last_place)
    if got == right:
        # The error is too small to be seen, and an ellipsis says that the exact value goes on.
        return Digits(got, "", exponent, f"{right}…{exponent}")
    places = [index for index, character in enumerate(got) if character.isdigit()]
    wrong = min(max(1, error_place - last_place + 1), len(places))
    # A carry may also change the digit before the error's first.
    if wrong < len(places):
        from_end = places[-wrong - 1] - len(got)
        if got[from_end] != right[from_end:][:1]:
            wrong += 1
    start = places[-wrong]
    return Digits(got[:start], got[start:], exponent, right + exponent)
