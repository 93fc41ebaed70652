"""The points that a rewrite is made for, which decide between forms that are equal over the reals."""

from contextlib import suppress
from fractions import Fraction

import numpy as np

from poseidon_lab.candidates.algebra.conditioning import ill_conditioned
from poseidon_lab.candidates.algebra.constants import rounded_sum
from poseidon_lab.candidates.algebra.factoring import factored_quotient
from poseidon_lab.candidates.algebra.peephole import simplified
from poseidon_lab.candidates.algebra.polynomials import Poly, TooLarge
from poseidon_lab.candidates.algebra.problem import Columns, take
from poseidon_lab.candidates.algebra.ring import Ring
from poseidon_lab.ir.expr import Expr, size
from poseidon_lab.ir.types import F64, Array, Type, round_to
from poseidon_lab.targets.arrays import evaluate

# Forms of one expression are compared by a running error analysis at this many points.
_ANALYSED_POINTS = 48


class Sample:
    """Some points, and a ring in which to cancel terms. Rewrites are to compute in the format `type_`."""

    def __init__(self, columns: Columns, type_: Type) -> None:
        self.columns = columns
        self.type = type_
        self.ring = Ring()
        self._known: dict[Expr, Array] = {}

    def values(self, expr: Expr) -> Array:
        """Return the value of `expr` at each point, computed in binary64."""
        return evaluate(expr, self.columns, F64, self._known)

    def typical_size(self, expr: Expr) -> float:
        """Return the median magnitude of `expr`."""
        return float(np.median(np.abs(self.values(expr))))

    def is_positive(self, expr: Expr) -> bool:
        """Return whether `expr` is positive at most of the points."""
        return bool(np.median(self.values(expr)) > 0)

    def stays_in_range(self, expr: Expr) -> bool:
        """Return whether `expr` neither overflows nor underflows at any point."""
        magnitudes = np.abs(self.values(expr))
        fmt = self.type.format
        return bool(((magnitudes >= fmt.smallest_normal) & (magnitudes <= fmt.largest)).all())

    def poly(self, expr: Expr) -> Poly:
        """Return the normal form of `expr`, in which a coefficient such as sqrt(2)**2 is exact again."""
        return {monomial: _snapped(c) for monomial, c in self.ring.poly(expr).items()}

    def collected(self, expr: Expr) -> Expr:
        """Return `expr` as it is, multiplied out or factored: whichever cancels least, and then is shortest."""
        forms = [expr]
        with suppress(TooLarge):
            poly = self.poly(expr)
            forms.append(self.ring.expr(poly))
            forms.append(factored_quotient(self.ring, *self.ring.over_one_denominator(poly)))
        points = take(self.columns, slice(_ANALYSED_POINTS))

        def faults(form: Expr) -> tuple[int, int]:
            losses = ill_conditioned(form, points, self.type)
            return sum(map(len, losses.values())), size(form)

        return min(dict.fromkeys(map(simplified, forms)), key=faults)


def _snapped(coefficient: Fraction) -> Fraction:
    """Return the float that the coefficient equals but for the rounding of constant folding, or else itself."""
    if abs(coefficient) > F64.format.largest:
        return coefficient
    nearest = Fraction(round_to(coefficient, F64))
    return coefficient if rounded_sum(coefficient, -nearest) else nearest
