"""Series that are summed to a chosen number of bits, and compensation that reaches into exp and log.

Compensation undoes the rounding of arithmetic, but not that of a library function. So where exp or log feeds a
sum, it is first spelled out as a range reduction and a series, which are arithmetic.
"""

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction

from poseidon_lab.candidates.algebra.compensation import Compensated, compensated
from poseidon_lab.candidates.algebra.constants import fold
from poseidon_lab.candidates.algebra.peephole import simplified
from poseidon_lab.ir.expr import Expr, call, num, walk
from poseidon_lab.ir.types import Type, round_to

# A plain series leaves out terms that are this many bits below the format's last.
_GUARD_BITS = 2
# Compensated arithmetic has twice the format's bits, less about this many.
_COMPENSATION_LOSS = 6
# The operand of log is reduced to within a factor of sqrt(2) of 1, and that of exp to within log(2) / 2 of 0.
_LOG_REACH = (math.sqrt(2) - 1) / (math.sqrt(2) + 1)
_EXP_REACH = math.log(2) / 2
# These pass on the relative error of an operand without magnifying it.
_HARMLESS = ("mul", "div", "neg", "sqrt", "fabs")


@dataclass(frozen=True)
class Precision:
    """How many `bits` a rewrite in the format `type` keeps of its terms."""

    type: Type
    bits: int

    @property
    def is_compensated(self) -> bool:
        return self.bits > self.type.format.precision + _GUARD_BITS

    def needed_terms(self, coefficients: Iterable[Fraction], reach: float) -> list[Fraction]:
        """Return the coefficients of a power series in x, up to its first term that is negligible for |x| <= reach."""
        terms: list[Fraction] = []
        for degree, coefficient in enumerate(coefficients):
            if terms and abs(coefficient / terms[0]) * reach**degree < 2.0**-self.bits:
                break
            terms.append(coefficient)
        return terms

    def series(self, coefficients: Iterable[Fraction], x: Expr, reach: float) -> Expr:
        """Return the terms of a power series that are needed for |x| <= reach."""
        return self.polynomial(self.needed_terms(coefficients, reach), x, reach)

    def polynomial(self, coefficients: Sequence[Fraction], x: Expr, reach: float) -> Expr:
        """Return a polynomial by Horner's rule. Steps whose rounding does not matter for |x| <= reach are fused.

        Compensation leaves the rounding of an fma alone, so those steps stay cheap.
        """
        last_careful = -1
        if self.is_compensated:
            noticeable = abs(coefficients[0]) * 2.0 ** (self.type.format.precision - self.bits)
            last_careful = max(k for k, c in enumerate(coefficients) if abs(c) * reach**k > noticeable)
        result = num(0)
        for degree, coefficient in reversed(list(enumerate(coefficients))):
            is_careful = degree <= last_careful
            constant = num(coefficient if is_careful else round_to(coefficient, self.type))
            if result is num(0):
                result = constant
            elif is_careful:
                result = result * x + constant
            else:
                result = call("fma", result, x, constant)
        return result


def precisions(type_: Type) -> list[Precision]:
    """Return the format's own precision, one that absorbs a mild cancellation, and the most that compensation has."""
    bits = type_.format.precision
    return [
        Precision(type_, bits + _GUARD_BITS),
        Precision(type_, bits + bits // 4),
        Precision(type_, 2 * bits - _COMPENSATION_LOSS),
    ]


def fully_compensated(expr: Expr, precision: Precision) -> Compensated:
    """Return `expr` compensated, with each exp and log spelled out whose rounding a later operation could magnify."""
    expr = simplified(expr)
    nodes = walk(expr)
    magnified = set(walk(*(arg for node in nodes if node.op not in _HARMLESS for arg in node.args)))
    spelled: dict[Expr, Expr] = {}
    for node in nodes:
        rebuilt = node.with_args(spelled[arg] for arg in node.args)
        spelled[node] = _spelled_out(rebuilt, precision) if node in magnified else rebuilt
    return compensated(fold(spelled[expr]), precision.type)


def _spelled_out(node: Expr, precision: Precision) -> Expr:
    """Return a logarithm or an exponential as arithmetic, and any other node as it is."""
    match node.op, node.args:
        case "log", (x,):
            exponent = call("rint", call("log2", x))
            return _logarithm(exponent, x * call("exp2", -exponent) - 1, precision)
        case "log1p", (x,):
            exponent = call("rint", call("log2", x + 1))
            scale = call("exp2", -exponent)
            return _logarithm(exponent, x * scale + (scale - 1), precision)
        case "exp", (x,):
            scale, excess = _exponential(x, precision)
            return (excess + 1) * scale
        case "expm1", (x,):
            scale, excess = _exponential(x, precision)
            return excess * scale + (scale - 1)
    return node


def _logarithm(exponent: Expr, excess: Expr, precision: Precision) -> Expr:
    """Return log(2**exponent * (1 + excess)), by the series of 2 * atanh(s) with s = excess / (2 + excess)."""
    s = excess / (excess + 2)
    coefficients = (Fraction(2, odd) for odd in itertools.count(1, 2))
    return exponent * call("log", 2) + s * precision.series(coefficients, s * s, _LOG_REACH**2)


def _exponential(x: Expr, precision: Precision) -> tuple[Expr, Expr]:
    """Return a power of two and a small excess, such that exp(x) is the power times 1 + excess."""
    # Far below the underflow of exp, the reduction would leave a huge rest.
    x = call("fmax", x, -precision.type.format.emax)
    exponent = call("rint", x / call("log", 2))
    rest = x - exponent * call("log", 2)
    coefficients = (Fraction(1, math.factorial(k)) for k in itertools.count(1))
    return call("exp2", exponent), rest * precision.series(coefficients, rest, _EXP_REACH)
