"""The elementary functions of wide numbers, to within a few bits of their width.

Each reduces its argument and sums a Taylor series, with no branch and no table, so it suits every back end. A result
is NaN outside the range of its method, as where it would overflow. `operations` then takes the library's value.
"""

import functools
import itertools
import math
from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction

from poseidon_lab.candidates.wide.numbers import Wide, select, series
from poseidon_lab.ir.expr import Expr, call, num

# Constants are worked out to this many bits, which is more than five words of binary64 hold.
_CONSTANT_BITS = 320
# The reduced arguments are at most this large: ln(2) / 2, (sqrt(2) - 1) / (sqrt(2) + 1) and pi / 4, each with room for
# the rounding of the step that chooses the reduction.
_EXP_REACH = 0.35
_LOG_REACH = 0.172
_SINE_REACH = 0.8
# The count of quarter turns is taken from one word. It must keep this many bits after the point for that reach.
_FRACTION_BITS_OF_TURNS = 8
# A whole power up to this is multiplied out, which is cheaper than a logarithm and often exact.
_MOST_MULTIPLIED_POWER = 1024


@functools.cache
def real(name: str, argument: Fraction | int) -> Fraction:
    """Return the value of one of mpmath's functions, as a fraction that is good for every width."""
    import mpmath

    context = mpmath.mp.clone()
    context.prec = _CONSTANT_BITS
    value = getattr(context, name)(context.mpf(argument.numerator) / argument.denominator)
    return int(context.sign(value)) * int(value.man) * Fraction(2) ** int(value.exp)


def pi() -> Fraction:
    return real("acos", -1)


def taylor(x: Wide, coefficient: Callable[[int], Fraction], reach: float) -> Wide:
    """Sum the power series that has these coefficients, for an x up to `reach`. Its first term must dominate."""
    sizes = _sizes_of_terms(coefficient, reach, x.width.bits)
    return series(x, [coefficient(k) for k in range(len(sizes))], sizes)


def _sizes_of_terms(coefficient: Callable[[int], Fraction], reach: float, bits: int) -> list[float]:
    """Return the size of each term that matters to so many bits, relative to the first."""
    sizes = (float(abs(coefficient(k) / coefficient(0))) * reach**k for k in itertools.count())
    return list(itertools.takewhile(lambda size: size > 2.0**-bits, sizes))


def _power_of_two(exponent: Expr, x: Wide) -> Expr:
    """Return 2 to a whole power, or NaN unless both that and its reciprocal are normal numbers of x's words."""
    limit = -x.width.carrier.format.emin
    clamped = call("fmin", call("fmax", exponent, -limit), limit)
    return call("select", call("eq", clamped, exponent), call("pow2", clamped), math.nan)


def _exponential(x: Wide) -> tuple[Wide, Expr]:
    """Return the small number e and the power of two p for which exp(x) = (1 + e) p."""
    doublings = call("rint", x.high * (1 / math.log(2)))
    rest = x.width.number(-doublings).fma(real("log", 2), x)
    small = rest * taylor(rest, lambda k: Fraction(1, math.factorial(k + 1)), _EXP_REACH)
    return small, _power_of_two(doublings, x)


def exp(x: Wide) -> Wide:
    small, power = _exponential(x)
    return (small + 1).scaled(power)


def expm1(x: Wide) -> Wide:
    small, power = _exponential(x)
    return small.scaled(power) + (x.width.number(power) - 1)


def exp2(x: Wide) -> Wide:
    """Split off the whole part first, so that a whole power is exact."""
    whole = call("rint", x.high)
    return exp((x - whole) * real("log", 2)).scaled(_power_of_two(whole, x))


def _logarithm(x: Wide, x_less_one: Wide | None = None) -> tuple[Expr, Wide]:
    """Return the whole number k and the small number s for which log(x) = k log(2) + s.

    With x = 2**k (1 + f), the series is that of log(1 + f) = 2 atanh(f / (2 + f)). Near 1, `x_less_one` is f itself.
    """
    format_ = x.width.carrier.format
    clamped = call("fmin", call("fmax", x.high * math.sqrt(2), format_.smallest_normal), format_.largest)
    doublings = call("logb", clamped)
    fraction = x.scaled(_power_of_two(-doublings, x)) - 1
    if x_less_one:
        fraction = select(call("eq", doublings, 0), x_less_one, fraction)
    ratio = fraction / (fraction + 2)
    small = ratio * taylor(ratio * ratio, lambda k: Fraction(2, 2 * k + 1), _LOG_REACH**2)
    return doublings, small.only_if(call("ge", x.high, format_.smallest_normal))


def log(x: Wide) -> Wide:
    doublings, small = _logarithm(x)
    return x.width.number(doublings).fma(real("log", 2), small)


def log1p(x: Wide) -> Wide:
    doublings, small = _logarithm(x + 1, x_less_one=x)
    return x.width.number(doublings).fma(real("log", 2), small)


def log2(x: Wide) -> Wide:
    doublings, small = _logarithm(x)
    return small.fma(1 / real("log", 2), doublings)


def log10(x: Wide) -> Wide:
    return log(x) * (1 / real("log", 10))


def power(x: Wide, y: Wide) -> Wide:
    """Return x**y. A constant exponent that is whole, or half of a whole number, needs no logarithm."""
    exponent = y.constant
    if exponent is not None and exponent.denominator <= 2 and 0 < abs(exponent) <= _MOST_MULTIPLIED_POWER:
        base = x if exponent.denominator == 1 else x.sqrt()
        product = _whole_power(base, abs(exponent.numerator))
        return product if exponent > 0 else 1 / product
    is_negative = call("lt", x.high, 0)
    is_whole = call("eq", call("rint", y.high), y.high)
    sign = call("select", call("and", is_negative, _is_odd(y.high)), -1, 1)
    size = exp(log(abs(x)) * y)
    return size.scaled(sign).only_if(call("or", is_whole, call("not", is_negative)))


def _whole_power(x: Wide, exponent: int) -> Wide:
    """Return a positive whole power, by repeated squaring."""
    if exponent == 1:
        return x
    root = _whole_power(x, exponent // 2)
    return root * root * x if exponent % 2 else root * root


def cbrt(x: Wide) -> Wide:
    """Refine the library's root by Newton's method, each step of which doubles the words that are right."""
    root = x.width.number(call("cbrt", x.high))
    for _ in range((x.width.words - 1).bit_length()):
        square = root * root
        root = root - square.fma(root, -x) / (square * 3)
    return root


def hypot(x: Wide, y: Wide) -> Wide:
    """Scale the operands to about 1, so that their squares neither overflow nor underflow."""
    larger = call("fmax", call("fabs", x.high), call("fabs", y.high))
    exponent = call("logb", call("fmax", larger, x.width.carrier.format.smallest_normal))
    shrink = _power_of_two(-exponent, x)
    x = x.scaled(shrink)
    y = y.scaled(shrink)
    return x.fma(x, y * y).sqrt().scaled(_power_of_two(exponent, x))


def _is_odd(whole: Expr) -> Expr:
    return call("ne", call("floor", whole * 0.5) * 2, whole)


def _sine(x: Wide, quarter_turns_ahead: int) -> Wide:
    """Return the sine of x plus so many right angles.

    Each quadrant needs the series of either the sine or the cosine. One series serves, with selected coefficients.
    """
    width = x.width
    turns = call("rint", x.high * (2 / math.pi))
    # The reduction cancels, so it has one more word.
    wider = replace(width, words=width.words + 1)
    rest = width.number(wider.number(-turns).fma(pi() / 2, x))
    quadrant = turns + quarter_turns_ahead if quarter_turns_ahead else turns
    is_cosine = _is_odd(quadrant)

    def coefficient(k: int, odd: int = 0) -> Fraction:
        return Fraction((-1) ** k, math.factorial(2 * k + odd))

    sizes = _sizes_of_terms(coefficient, _SINE_REACH**2, width.bits)
    coefficients = [
        select(is_cosine, width.number(coefficient(k)), coefficient(k, odd=1)) for k in range(len(sizes))
    ]
    size = series(rest * rest, coefficients, sizes) * select(is_cosine, width.number(1), rest)
    sign = call("select", _is_odd(call("floor", quadrant * 0.5)), -1, 1)
    most_turns = 2.0 ** (width.carrier.format.precision - _FRACTION_BITS_OF_TURNS)
    return size.scaled(sign).only_if(call("lt", call("fabs", turns), most_turns))


def sin(x: Wide) -> Wide:
    return _sine(x, quarter_turns_ahead=0)


def cos(x: Wide) -> Wide:
    return _sine(x, quarter_turns_ahead=1)


def tan(x: Wide) -> Wide:
    return sin(x) / cos(x)


def atan2(y: Wide, x: Wide) -> Wide:
    """Turn the point back by the library's angle. The angle that is left is as small as one rounding."""
    angle = y.width.number(call("atan2", y.high, x.high))
    sine = sin(angle)
    cosine = cos(angle)
    slope = y.fma(cosine, -(x * sine)) / x.fma(cosine, y * sine)
    # The library's angle is at most pi, and a few roundings off.
    reach = 16 * y.width.carrier.format.unit_roundoff
    return slope.fma(taylor(slope * slope, lambda k: Fraction((-1) ** k, 2 * k + 1), reach**2), angle)


def atan(x: Wide) -> Wide:
    return atan2(x, x.width.number(1))


def asin(x: Wide) -> Wide:
    return atan2(x, ((1 - x) * (x + 1)).sqrt())


def acos(x: Wide) -> Wide:
    return atan2(((1 - x) * (x + 1)).sqrt(), x)


def _with_sign_of(x: Wide, size: Wide) -> Wide:
    return size.scaled(call("copysign", num(1), x.high))


def sinh(x: Wide) -> Wide:
    grown = expm1(abs(x))
    return _with_sign_of(x, (grown + grown / (grown + 1)) / 2)


def cosh(x: Wide) -> Wide:
    grown = exp(abs(x))
    return (grown + 1 / grown) / 2


def tanh(x: Wide) -> Wide:
    shrunk = expm1(abs(x) * -2)
    return _with_sign_of(x, -shrunk / (shrunk + 2))


def asinh(x: Wide) -> Wide:
    size = abs(x)
    return _with_sign_of(x, log1p(size.fma(size / (hypot(x, x.width.number(1)) + 1), size)))


def acosh(x: Wide) -> Wide:
    excess = x - 1
    return log1p(excess.sqrt().fma((x + 1).sqrt(), excess))


def atanh(x: Wide) -> Wide:
    size = abs(x)
    return _with_sign_of(x, log1p(size * 2 / (1 - size)) / 2)
