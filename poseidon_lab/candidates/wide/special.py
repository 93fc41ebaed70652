"""The gamma and error functions of wide numbers. As in `elementary`, NaN marks the end of a method's range."""

import itertools
import math
from fractions import Fraction

from poseidon_lab.candidates.wide.elementary import exp, expm1, log, pi, real, sin, taylor
from poseidon_lab.candidates.wide.numbers import Wide, select, series
from poseidon_lab.ir.expr import Expr, call

# Stirling's series starts at this many times the bits that are wanted. Its least term there is far below them.
# A later start takes more factors to reach it, and an earlier one more terms.
_STIRLING_START_PER_BIT = 0.2
# Up to here erf is summed as a series. Beyond it, the two poles in the formula for erfc cancel by only a few bits.
_ERF_REACH = 0.5


def _log_gamma_of_positive(x: Wide) -> tuple[Wide, Wide]:
    """Return the numbers s and p for which gamma(x) = exp(s) / p.

    A small x is moved up by gamma(x + n) = gamma(x) x (x + 1) ... (x + n - 1), and s is Stirling's series there.
    """
    width = x.width
    start = math.ceil(_STIRLING_START_PER_BIT * width.bits)
    is_small = call("lt", x.high, start)
    product = x
    for step in range(1, start):
        product = product.fma(x, product * step)
    z = select(is_small, x + start, x)

    def coefficient(k: int) -> Fraction:
        return real("bernoulli", 2 * k + 2) / ((2 * k + 2) * (2 * k + 1))

    all_sizes = (float(abs(coefficient(k))) / start ** (2 * k + 1) for k in itertools.count())
    sizes = list(itertools.takewhile(lambda size: size > 2.0**-width.bits, all_sizes))
    reciprocal = 1 / z
    tail = series(reciprocal * reciprocal, [coefficient(k) for k in range(len(sizes))], sizes)
    stirling = (z - 0.5).fma(log(z), tail.fma(reciprocal, real("log", 2 * pi()) / 2) - z)
    return stirling, select(is_small, product, 1)


def _log_gamma(x: Wide) -> tuple[Wide, Wide]:
    """The same for any x. A negative one is reflected by gamma(x) gamma(1 - x) = pi / sin(pi x)."""
    is_negative = call("lt", x.high, 0)
    stirling, product = _log_gamma_of_positive(select(is_negative, 1 - x, x))
    sine = sin((x - call("rint", x.high * 0.5) * 2) * pi())
    is_pole = call("and", is_negative, _equals(x, call("rint", x.high)))
    divisor = select(is_negative, sine / (product * pi()), product).only_if(call("not", is_pole))
    return select(is_negative, -stirling, stirling), divisor


def _equals(x: Wide, word: Expr | float) -> Expr:
    return call("eq", (x - word).high, 0)


def lgamma(x: Wide) -> Wide:
    """Near its zeros the error is absolute, so the zeros at 1 and 2 are put in."""
    exponent, divisor = _log_gamma(x)
    is_zero = call("or", _equals(x, 1), _equals(x, 2))
    return select(call("not", is_zero), exponent - log(abs(divisor)), 0)


def tgamma(x: Wide) -> Wide:
    exponent, divisor = _log_gamma(x)
    return exp(exponent) / divisor


def _erf_near_zero(x: Wide) -> Wide:
    factor = 2 / real("sqrt", pi())
    return x * taylor(x * x, lambda k: factor * (-1) ** k / (math.factorial(k) * (2 * k + 1)), _ERF_REACH**2)


def _erfc_of_positive(x: Wide) -> Wide:
    """Sum an integral for erfc by the trapezoidal rule with the step h, whose error is about exp(-(pi / h)**2).

    The formula is that of Chiarella and Reichel, "On the Evaluation of Integrals Related to the Error Function", 1968.
    """
    width = x.width
    pole = math.ceil(math.sqrt(width.bits * math.log(2)))
    step = pi() / pole
    square = x * x
    terms = []
    for k in range(1, math.ceil(pole / step) + 1):
        node = (k * step) ** 2
        narrower = width.enough_for(width.bits - node / math.log(2))
        terms.append(real("exp", -node) / (narrower.number(square) + node))
    total = terms.pop()
    for term in reversed(terms):
        total = term + total
    rule = (0.5 / square + total) * x * exp(-square) * (2 * step / pi())
    # The integrand's pole adds a residue while it lies inside the strip on which the rule's error depends.
    residue = select(call("lt", x.high, pole), 2 / expm1(x * (2 * pole)), 0)
    return rule - residue


def erf(x: Wide) -> Wide:
    far = (1 - _erfc_of_positive(abs(x))).scaled(call("copysign", 1, x.high))
    return select(call("lt", call("fabs", x.high), _ERF_REACH), _erf_near_zero(x), far)


def erfc(x: Wide) -> Wide:
    tail = _erfc_of_positive(abs(x))
    far = select(call("gt", x.high, 0), tail, 2 - tail)
    return select(call("lt", call("fabs", x.high), _ERF_REACH), 1 - _erf_near_zero(x), far)
