"""Near-minimax polynomials and rationals in relative error, by Lawson's iteration."""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from numpy.polynomial import chebyshev

from poseidon_lab.ir.expr import Expr, call, num, stamped, substitute, var
from poseidon_lab.ir.types import F64, Array, Type, convert, round_to
from poseidon_lab.reference.exact import exact_values
from poseidon_lab.targets.arrays import evaluate

X, _ZERO, _ONE = var("<x>"), num(0), num(1)
_NODES, _ITERATIONS = 128, 10
_MAX_DEGREE, _MAX_RATIONAL_DEGREE = 26, 10
# A fit with under two digits is of no use, and one this close is lost in rounding.
_COARSEST, _FINEST = 1e-2, 2.0**-57


@dataclass(frozen=True)
class Fit:
    # Typed, over `X` in the same format.
    expr: Expr
    # The mean relative error over the range, rounding included.
    error: float
    # The greatest relative error that is not due to rounding.
    truncation: float
    how: str


@dataclass(frozen=True)
class _Form:
    """The function is `lead + factor * g(argument)`, and g is what is fitted."""

    argument: Expr
    factor: Expr = _ONE
    lead: Expr = _ZERO

    def around(self, g: Expr) -> Expr:
        if self.lead is not num(0):
            return call("fma", self.factor, g, self.lead)
        return g if self.factor is num(1) else self.factor * g


def _exact(expr: Expr, x: Array) -> Array:
    return exact_values(expr, {X.value: x}, F64)


def _nodes(lo: float, hi: float) -> Array:
    return (lo + hi) / 2 + (hi - lo) / 2 * chebyshev.chebpts1(_NODES)


def _power(exponent: int) -> Expr:
    return num(1) if not exponent else X if exponent == 1 else _power(exponent - 1) * X


def _form_at_zero(function: Expr, reach: float) -> _Form | None:
    """Keeps a zero at 0 and a symmetry about it, so that small arguments keep their relative accuracy."""
    tiny = 2.0 ** (math.frexp(reach)[1] - 90)
    near, double, *others = _exact(
        function, np.array([tiny, 2 * tiny, *np.outer([1, -1], [0.3, 0.9]).ravel() * reach])
    )
    if not near or not np.isfinite([near, double]).all() or double / near not in (1, 2, 4, 8):
        return None
    order = int(math.log2(double / near))
    step = 2 if others[2:] == [value * (-1) ** order for value in others[:2]] else 1
    leading = near / tiny**order
    # A leading term that is exact is added last, and then the fit's own rounding errors are scaled down.
    if abs(math.frexp(leading)[0]) == 0.5 and (not order or leading == 1):
        return _Form(_power(step), _power(order + step), _power(order) if order else num(leading))
    return _Form(_power(step), _power(order))


def _lawson(basis: Array, target: Array, weight: Array, below: int) -> tuple[Array, Array, float]:
    """The Chebyshev coefficients of a numerator and of a denominator of degree `below`, and their error."""
    share, denominator, count = np.ones(len(target)), np.ones(len(target)), basis.shape[1]
    matrix = np.hstack([basis, -target[:, None] * basis[:, 1 : below + 1]])
    best = np.zeros(count), np.ones(1), math.inf
    for _ in range(_ITERATIONS):
        scale = np.sqrt(share) * weight / np.abs(denominator)
        scaled = matrix * scale[:, None]
        sizes = np.abs(scaled).max(axis=0)
        q, r = np.linalg.qr(scaled / sizes)
        if not (np.isfinite(r).all() and r.diagonal().all()):
            break
        solution = np.linalg.solve(r, q.T @ (target * scale)) / sizes
        # One step of refinement wins back the digits that the solver loses.
        solution += np.linalg.solve(r, q.T @ ((target - matrix @ solution) * scale)) / sizes
        denominator = 1 + basis[:, 1 : below + 1] @ solution[count:]
        errors = np.abs(basis @ solution[:count] / denominator - target) * weight
        if denominator.min() > 0 and errors.max() < best[2]:
            best = solution[:count], np.r_[1, solution[count:]], float(errors.max())
        if not 0 < errors.max() < math.inf or errors.max() > 50 * _COARSEST:
            break
        share = share * (errors + errors.max() / 64)
        share /= share.max()
    return best


def _monomials(coefficients: Array, lo: float, hi: float) -> list[Fraction]:
    """Exactly, since this change of basis cancels."""
    slope, offset = (
        2 / (Fraction(hi) - Fraction(lo)),
        (Fraction(lo) + Fraction(hi)) / (Fraction(lo) - Fraction(hi)),
    )
    before, term, total = [offset, slope], [Fraction(1)], [Fraction(0)] * len(coefficients)
    for coefficient in map(Fraction, coefficients):
        total[: len(term)] = [a + coefficient * b for a, b in zip(total, term)]
        zero = Fraction(0)
        raised = zip([*term, zero], [zero, *term], [*before, zero, zero])
        before, term = term, [2 * (offset * a + slope * b) - c for a, b, c in raised]
    return total


def _horner(coefficients: Sequence[Fraction], argument: Expr) -> Expr:
    return functools.reduce(
        lambda total, c: call("fma", total, argument, c), coefficients[-2::-1], num(coefficients[-1])
    )


@functools.lru_cache(maxsize=256)
def _untyped(function: Expr, lo: float, hi: float) -> list[tuple[Expr, float, str]]:
    reach = max(-lo, hi)
    form = _form_at_zero(function, reach) if lo < (hi - lo) / 2 > -hi else None
    if form and form.argument is not X:
        lo, hi = max(0.0, lo, -hi), reach
    # The centre has few bits, so that subtracting it is exact or nearly so.
    quantum = 2.0 ** (math.frexp(hi - lo)[1] - 4)
    centre = round((lo + hi) / 2 / quantum) * quantum
    form = form or _Form(X - centre if centre else X)
    x = np.sqrt(_nodes(lo * lo, hi * hi)) if form.argument is X * X else _nodes(lo, hi)
    argument, factor = (evaluate(part, {X.value: x}, F64) for part in (form.argument, form.factor))
    values, target = _exact(function, x), _exact((function - form.lead) / form.factor, x)
    weight = np.abs(factor / values)
    lead_sign = np.sign(evaluate(form.factor if form.lead is num(0) else form.lead, {X.value: x}, F64))
    if not np.isfinite([weight, target]).all() or np.ptp(np.sign(values) * lead_sign) or not np.ptp(argument):
        return []
    ends = float(argument.min()), float(argument.max())
    basis = chebyshev.chebvander((2 * argument - sum(ends)) / (ends[1] - ends[0]), _MAX_DEGREE)
    noise = max(_FINEST, float(np.abs(target * weight).max()) * 2.0**-52)

    def rising(degrees: range, rational: bool) -> Iterator[tuple[Expr, float, str]]:
        errors = [math.inf] * 4
        for degree in degrees:
            *parts, error = _lawson(basis[:, : degree + 1], target, weight, degree * rational)
            if error < min(_COARSEST, min(errors) / 1.2):
                above, below = (_monomials(part, *ends) for part in parts)
                g = _horner([c / below[0] for c in above], form.argument)
                g = g / _horner([c / below[0] for c in below], form.argument) if rational else g
                kind = f"a rational of degrees {degree} and {degree}" if rational else f"{degree + 1} terms"
                yield form.around(g), error, kind
            if error < noise or (error > errors[-4] / 2 and degree > 5):
                return
            errors.append(error)

    return [*rising(range(_MAX_DEGREE + 1), False), *rising(range(1, _MAX_RATIONAL_DEGREE + 1), True)]


@functools.lru_cache(maxsize=256)
def ladder(function: Expr, lo: float, hi: float, type_: Type) -> list[Fit]:
    """Fits of `function`, which is over `X`. None where it has a zero away from 0, or is not smooth."""
    if not 2.0**-60 < hi - lo < 2.0**60 or round_to(lo, type_) == round_to(hi, type_):
        return []
    with np.errstate(all="ignore"):
        if not (found := _untyped(function, lo, hi)):
            return []
        x = convert(np.random.default_rng(0).uniform(lo, hi, 2 * _NODES), type_)
        exact, fits = _exact(function, x), []
        for expr, truncation, how in found:
            (typed,) = stamped([substitute(expr, {X: var(X.value, type_)})], type_)
            error = float(np.mean(np.abs((evaluate(typed, {X.value: x}, type_) - exact) / exact)))
            fits += [Fit(typed, error, truncation, how)] * (error < _COARSEST)
    return fits


@functools.lru_cache(maxsize=256)
def real_number(constant: Expr) -> Fraction:
    """To about 150 bits."""
    total = Fraction(0)
    for _ in range(3):
        total += Fraction(_exact(constant - total, np.zeros(1))[0])
    return total
