"""The steps that routines are made of: fits, constants in several parts, and scaling by a power of two.

A routine is the inline arithmetic that replaces one library function, and a fit is a polynomial or rational.
"""

from collections.abc import Callable
from fractions import Fraction

from poseidon_lab.candidates.fitting.fits import Fit, X, fits_of, real_number
from poseidon_lab.candidates.fitting.spans import Span
from poseidon_lab.ir.expr import Expr, call, num, stamped, substitute, template, var
from poseidon_lab.ir.full_range.steps import fma, select
from poseidon_lab.ir.types import Type, round_to

# Rounding in a reduction can leave its result a little outside the ideal interval, so a fit covers this much more.
REDUCTION_SLACK = 1.01
# An error of this share of the unit roundoff is hidden by a routine's own rounding.
_NEGLIGIBLE_ROUNDOFFS = 1 / 8
# A constant is split into at most this many floats, which is all that `real_number` has digits for.
_MAX_PARTS = 3
# A fit is as good as the best if its error is within this factor, plus this share of the unit roundoff.
_AS_GOOD_FACTOR = 1.25
_AS_GOOD_ROUNDOFFS = 1 / 16


class NoFit(Exception):
    """No polynomial or rational fits a function that a routine needs."""


def constant(text: str) -> Fraction:
    """Return the value of a prefix expression, such as "(/ PI 2)"."""
    return real_number(template(text))


def clamped(x: Expr, span: Span, lo: float, hi: float) -> Expr:
    """Return `x` limited to [lo, hi], on those sides where its `span` reaches farther. A NaN stays one."""
    if span[0] < lo:
        x = select(call("lt", x, lo), lo, x)
    if span[1] > hi:
        x = select(call("gt", x, hi), hi, x)
    return x


class RoutineBuilder:
    """Holds what is asked of one routine, and collects what the routine needs as it is built.

    `tolerance` is the mean relative error that is allowed beside rounding. Where there are two ways, a
    `careful` routine takes the one that rounds less and costs more. `cost` prices an expression.
    """

    def __init__(
        self, type_: Type, tolerance: float, *, careful: bool, cost: Callable[[Expr], float]
    ) -> None:
        self.type = type_
        self.format = type_.format
        self.careful = careful
        self._tolerance = tolerance
        self._cost = cost
        # These are the sizes of the fits that were used, in words.
        self.fits: list[str] = []
        # These must hold, beside the operands' spans, for the routine to be right.
        self.conditions: list[Expr] = []

    @property
    def target_error(self) -> float:
        """The tolerance, but no less than what rounding would hide."""
        return max(self._tolerance, self.format.unit_roundoff * _NEGLIGIBLE_ROUNDOFFS)

    def fit(self, function: str, span: Span, x: Expr, tolerance: float | None = None) -> Expr:
        """Return a fit on `span`, applied to `x`. The `function` is a prefix expression in the variable x.

        A `tolerance` takes the place of the routine's own, for a fit whose error is damped later. The fit's size is
        appended to `fits`. Raise NoFit if the function has no fit on the span.
        """
        fits = fits_of(substitute(template(function), {var("x"): X}), *span, self.type)
        fit = self._cheapest(fits, self._tolerance if tolerance is None else tolerance)
        self.fits.append(fit.how)
        (typed_x,) = stamped([x], self.type)
        return substitute(fit.expr, {var(X.value, self.type): typed_x})

    def _cheapest(self, fits: list[Fit], tolerance: float) -> Fit:
        """Return the cheapest fit that is within the tolerance or about as good as the best, or else raise NoFit."""
        if not fits:
            raise NoFit
        # The tolerance limits the mean `error`. To be as good as the best, a fit must also have a small `truncation`,
        # which is its worst error apart from rounding.
        least_error = min(fit.error + fit.truncation for fit in fits)
        as_good = least_error * _AS_GOOD_FACTOR + self.format.unit_roundoff * _AS_GOOD_ROUNDOFFS
        good = [fit for fit in fits if fit.error <= tolerance or fit.error + fit.truncation <= as_good]
        return min(good, key=lambda fit: self._cost(fit.expr))

    def parts(self, value: Fraction, amplification: float) -> list[float]:
        """Split `value` into up to three floats, largest first, whose sum approximates it.

        Parts are added until the remainder, multiplied by `amplification`, is within half of the target error.
        """
        parts: list[float] = []
        rest = value
        while len(parts) < _MAX_PARTS:
            part = round_to(rest, self.type)
            parts.append(part)
            rest -= Fraction(part)
            if abs(rest) * amplification <= self.target_error / 2:
                break
        return parts

    def reduced(self, x: Expr, count: Expr, period: Fraction, amplification: float) -> Expr:
        """Return x - count * period. The difference cancels, so the period is subtracted in several parts.

        This is the reduction of Cody and Waite ("Software Manual for the Elementary Functions", 1980). With
        fused operations the products are exact, so each part can have all the format's digits.
        """
        for part in self.parts(period, amplification):
            x = fma(count, -part, x)
        return x

    def subtracted_from(self, value: Fraction, x: Expr) -> Expr:
        """Return value - x, with the constant in two parts if one is not accurate enough."""
        high, *low = self.parts(value, amplification=1)
        if low:
            x = x - low[0]
        return num(high) - x

    def times_two_to(self, value: Expr, exponent: Expr, max_exponent: float) -> Expr:
        """Return value * 2**exponent, in two steps if the power alone may leave the normal numbers."""
        if max_exponent < self.format.emax - 2:
            return value * call("pow2", exponent)
        half = call("floor", exponent * 0.5)
        return value * call("pow2", half) * call("pow2", exponent - half)
