"""Truncated series of an expression in one small variable t > 0, with symbolic coefficients.

Each operation maps the series of its operands to that of its result, by the recurrences for power series in
Knuth, "The Art of Computer Programming", volume 2, section 4.7. A series may begin with a negative or
fractional power of t, so poles and roots at the centre are allowed. Its coefficients are polynomials in the
expression's other variables. Terms that cancel do so exactly here, which is why a series can be accurate where
the expression is not.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

from poseidon_lab.candidates.algebra import polynomials
from poseidon_lab.candidates.algebra.constants import lgamma_coefficient
from poseidon_lab.candidates.algebra.polynomials import ONE, ZERO, Poly, TooLarge
from poseidon_lab.candidates.algebra.powers import constant_exponent, integer_power
from poseidon_lab.candidates.algebra.ring import Ring
from poseidon_lab.ir.expr import Expr, call, partial_derivative, substitute, template, var

# These operators are expanded through their definitions by other operators.
_DEFINITIONS = {
    "fma": "(+ (* a b) c)",
    "hypot": "(sqrt (+ (* a a) (* b b)))",
    "exp2": "(exp (* a (log 2)))",
    "log2": "(/ (log a) (log 2))",
    "log10": "(/ (log a) (log 10))",
    "tan": "(/ (sin a) (cos a))",
    "tanh": "(/ (sinh a) (cosh a))",
    "pow": "(exp (* b (log a)))",
}
# These definitions are used only where the operand grows without bound.
_DEFINITIONS_AT_INFINITY = {
    "log1p": "(log (+ 1 a))",
    "atan": "(- (* (/ PI 2) (/ a (fabs a))) (atan (/ 1 a)))",
    "asinh": "(* (/ a (fabs a)) (log (+ (fabs a) (hypot a 1))))",
    "acosh": "(log (+ a (sqrt (- (* a a) 1))))",
    # This is Stirling's series, which holds for a > 0.
    "lgamma": "(+ (+ (- (* (- a 1/2) (log a)) a) (/ (log (* 2 PI)) 2)) (/ (+ 1/12 (/ (+ -1/360 (/ (+ 1/1260 "
    "(/ (+ -1/1680 (/ (+ 1/1188 (/ -691/360360 (* a a))) (* a a))) (* a a))) (* a a))) (* a a))) a))",
}
# The series of these is the integral of the series of their derivative in the operator table.
_INTEGRATED = ("expm1", "log1p", "asin", "acos", "atan", "asinh", "acosh", "atanh", "erf", "erfc")
# A whole power takes as many products as its exponent. From this size of an exponent or of its
# denominator on, a power is expanded as exp(b * log(a)).
_MAX_EXPONENT = 64


class _NoSeries(Exception):
    """The function has no expansion of this kind here, as exp(1/t) has none."""


@dataclass(frozen=True)
class Series:
    """The series t**lead * (c[0] + c[1] * t + ...), where c[0] is not 0. Later terms are unknown."""

    lead: Fraction
    coefficients: tuple[Poly, ...]

    @property
    def end(self) -> Fraction:
        """The power of the first unknown term."""
        return self.lead + len(self.coefficients)


def _series(lead: Fraction | int, coefficients: Sequence[Poly]) -> Series:
    """Return the series t**lead * (c[0] + c[1] * t + ...), with any leading zeros moved into its `lead`."""
    zeros = 0
    while zeros < len(coefficients) and not coefficients[zeros]:
        zeros += 1
    return Series(Fraction(lead + zeros), tuple(coefficients[zeros:]))


def _add(a: Series, b: Series) -> Series:
    """Return a + b, to as many terms as both are known, or raise _NoSeries if their powers do not line up."""
    if b.lead < a.lead:
        a, b = b, a
    gap = b.lead - a.lead
    if gap.denominator > 1:
        # The powers of the sum would not go up in whole steps.
        raise _NoSeries
    padding = [ZERO] * min(int(gap), len(a.coefficients))
    aligned = [*padding, *b.coefficients]
    return _series(a.lead, [polynomials.add(x, y) for x, y in zip(a.coefficients, aligned)])


def _derivative(a: Series) -> Series:
    return _series(a.lead - 1, [polynomials.scale(c, a.lead + j) for j, c in enumerate(a.coefficients)])


def _antiderivative(a: Series) -> Series:
    """Return the integral from 0 to t, or raise _NoSeries if it diverges."""
    if a.lead <= -1:
        raise _NoSeries
    lead = a.lead + 1
    return _series(lead, [polynomials.scale(c, 1 / (lead + j)) for j, c in enumerate(a.coefficients)])


class Expansion:
    """Expands expressions to `order` terms in the small variable t > 0.

    `variable` equals centre + sign * t. If `centre` is None, the expansion is at infinity, and `variable` equals
    sign / t. A subexpression that has no series stays as it is, inside a coefficient.
    """

    def __init__(self, variable: Expr, centre: Fraction | None, sign: int, order: int) -> None:
        self.ring = Ring()
        self.order = order
        self.at_infinity = centre is None
        # This is set once a result holds only on the side of the centre that `sign` names.
        self.one_sided = False
        self._sign = sign
        # The offset is sign * t, or at infinity sign / t.
        self._offset = variable - centre if centre else variable
        padding = [ZERO] * order
        if centre is None:
            series = _series(-1, [polynomials.constant(sign), *padding])
        else:
            series = _series(0, [polynomials.constant(centre), polynomials.constant(sign), *padding])
        self._known = {variable: series}

    @property
    def _distance(self) -> Expr:
        """The magnitude of the offset, which is t, or at infinity 1 / t."""
        return self._offset if self._sign > 0 else -self._offset

    def distance_power(self, exponent: Fraction) -> tuple[Expr, int]:
        """Return an expression and a sign whose product is t**exponent, or at infinity t**-exponent.

        The exponent is positive. The sign comes apart so that a coefficient can absorb it.
        """
        if exponent.denominator == 1:
            return integer_power(self._offset, int(exponent)), self._sign ** int(exponent)
        if exponent.denominator > 3:
            return call("pow", self._distance, exponent), 1
        root = call("sqrt" if exponent.denominator == 2 else "cbrt", self._distance)
        return integer_power(root, exponent.numerator), 1

    def of(self, expr: Expr) -> Series:
        """Return the series of `expr`. Raise TooLarge if a coefficient grows too large, or a divisor is 0."""
        if expr not in self._known:
            try:
                self._known[expr] = self._expand(expr)
            except _NoSeries:
                self._known[expr] = self._constant(self.ring.poly(expr))
        return self._known[expr]

    def _constant(self, value: Poly) -> Series:
        return _series(0, [value] + [ZERO] * self.order)

    def _is_constant(self, a: Series) -> bool:
        """Return whether `a` is known to the full order, and has a constant term only."""
        return a.lead == 0 and len(a.coefficients) > self.order and not any(a.coefficients[1:])

    def _expand(self, expr: Expr) -> Series:
        """Return the series of one operation from those of its operands, or raise _NoSeries if it has none."""
        operands = [self.of(arg) for arg in expr.args]
        if all(map(self._is_constant, operands)):
            # The operation does not depend on t, so `of` makes all of it a coefficient.
            raise _NoSeries
        exponent = constant_exponent(expr)
        if exponent is not None and abs(exponent) < _MAX_EXPONENT and exponent.denominator < _MAX_EXPONENT:
            return self._power(operands[0], exponent)
        definition = _DEFINITIONS.get(expr.op)
        operand_is_unbounded = operands[0].lead < 0
        if definition is None and operand_is_unbounded:
            definition = _DEFINITIONS_AT_INFINITY.get(expr.op)
        if definition is not None:
            return self.of(substitute(template(definition), dict(zip(map(var, "abc"), expr.args))))
        if expr.op in _INTEGRATED:
            derivative = self.of(partial_derivative(expr.op, 0, expr.args, expr))
            value_at_centre = self._apply(expr.op, self._taylor_coefficients(operands[0])[0])
            return self._integral(value_at_centre, derivative, operands[0])
        return self._expand_by_recurrence(expr.op, operands)

    def _expand_by_recurrence(self, op: str, operands: Sequence[Series]) -> Series:
        """Return the series of an operator that has a recurrence of its own, or else raise _NoSeries."""
        match op, operands:
            case "neg", [a]:
                return self._negated(a)
            case "add", [a, b]:
                return _add(a, b)
            case "sub", [a, b]:
                return _add(a, self._negated(b))
            case "mul", [a, b]:
                return self._mul(a, b)
            case "div", [a, b]:
                return self._mul(a, self._power(b, Fraction(-1)))
            case "sqrt", [a]:
                return self._power(a, Fraction(1, 2))
            case "cbrt", [a]:
                return self._power(a, Fraction(1, 3))
            case "fabs", [a]:
                return self._fabs(a)
            case "log", [a]:
                return self._log(a)
            case "exp", [a]:
                return self._exp(a)
            case "lgamma", [a]:
                return self._lgamma(a)
            case "tgamma", [a]:
                return self._exp(self._lgamma(a))
            case "sin" | "cos", [a]:
                return self._sine_and_cosine(a, "sin", "cos", sign=-1)[op]
            case "sinh" | "cosh", [a]:
                return self._sine_and_cosine(a, "sinh", "cosh", sign=1)[op]
        raise _NoSeries

    def _apply(self, op: str, *operands: Poly) -> Poly:
        """Return an operator's result on coefficients, as a coefficient."""
        return self.ring.poly(call(op, *map(self.ring.expr, operands)))

    def _taylor_coefficients(self, a: Series) -> list[Poly]:
        """Return the coefficients of t**0, t**1 and so on.

        Raise _NoSeries if `a` has a negative or fractional power, or if its constant term is unknown.
        """
        if a.lead < 0 or a.lead.denominator > 1 or a.end < 1:
            raise _NoSeries
        count = self.order + 1
        leading_zeros = [ZERO] * min(int(a.lead), count)
        return [*leading_zeros, *a.coefficients][:count]

    def _scaled(self, a: Series, factor: Poly) -> Series:
        return _series(a.lead, [self.ring.mul(c, factor) for c in a.coefficients])

    def _negated(self, a: Series) -> Series:
        return self._scaled(a, polynomials.constant(-1))

    def _convolution(self, a: Sequence[Poly], b: Sequence[Poly], k: int) -> Poly:
        """Return the sum of a[j] * b[k - j], leaving out the terms for which `b` is too short."""
        first = max(0, k + 1 - len(b))
        terms = [self.ring.mul(a[j], b[k - j]) for j in range(first, k + 1) if a[j] and b[k - j]]
        return functools.reduce(polynomials.add, terms) if terms else ZERO

    def _mul(self, a: Series, b: Series) -> Series:
        count = min(len(a.coefficients), len(b.coefficients))
        coefficients = [self._convolution(a.coefficients, b.coefficients, k) for k in range(count)]
        return _series(a.lead + b.lead, coefficients)

    def _power(self, a: Series, exponent: Fraction) -> Series:
        """Return a**exponent. Unless the exponent is a positive integer, this is J. C. P. Miller's recurrence."""
        if not a.coefficients:
            # Every known term has cancelled, so there is no leading term to start from.
            raise TooLarge
        if exponent.denominator == 1 and exponent > 0:
            return functools.reduce(self._mul, [a] * int(exponent))
        if exponent.denominator > 1 and a.lead != 0:
            # The result has a root of t, which is valid only for t > 0.
            self.one_sided = True
        leading = a.coefficients[0]
        leading_power = self._coefficient_power(leading, exponent)
        monic = self._scaled(a, self.ring.inverse(leading)).coefficients
        result = [ONE]
        for k in range(1, len(monic)):
            weighted = [polynomials.scale(monic[j], ((exponent + 1) * j - k) / k) for j in range(k + 1)]
            result.append(self._convolution(weighted, result, k))
        return self._scaled(_series(a.lead * exponent, result), leading_power)

    def _coefficient_power(self, base: Poly, exponent: Fraction) -> Poly:
        """Return a power of one coefficient, as a coefficient."""
        if exponent.denominator == 3:
            # Unlike pow, a cube root takes a negative base.
            return self.ring.poly(call("pow", call("cbrt", self.ring.expr(base)), exponent.numerator))
        if exponent == -1:
            return self.ring.inverse(base)
        return self._apply("pow", base, polynomials.constant(exponent))

    def _fabs(self, a: Series) -> Series:
        """Return |a|. For a small t, the sign of `a` is that of its first coefficient."""
        if not a.coefficients:
            raise _NoSeries
        if a.lead != 0:
            # `a` may change its sign at the centre.
            self.one_sided = True
        return self._scaled(a, self._apply("copysign", ONE, a.coefficients[0]))

    def _exp(self, a: Series) -> Series:
        """Return e = exp(a), term by term from e' = a' * e."""
        taylor = self._taylor_coefficients(a)
        # The series of t * a' has these coefficients.
        slopes = [polynomials.scale(c, j) for j, c in enumerate(taylor)]
        result = [self._apply("exp", taylor[0])]
        for k in range(1, len(taylor)):
            result.append(polynomials.scale(self._convolution(slopes, result, k), Fraction(1, k)))
        return _series(0, result)

    def _lgamma(self, a: Series) -> Series:
        """Return lgamma(a), or raise _NoSeries unless `a` tends to a positive number."""
        centre, *rest = self._taylor_coefficients(a)
        if not polynomials.is_constant(centre) or centre.get((), 0) <= 0:
            raise _NoSeries
        offset = _series(1, rest)
        power = offset
        result = self._constant(self._apply("lgamma", centre))
        for degree in range(1, len(rest) + 1):
            coefficient = polynomials.constant(lgamma_coefficient(centre[()], degree))
            result = _add(result, self._scaled(power, coefficient))
            power = self._mul(power, offset)
        return result

    def _sine_and_cosine(self, a: Series, sine: str, cosine: str, sign: int) -> dict[str, Series]:
        """Return s = sine(a) and c = cosine(a) by name, from s' = a' * c and c' = sign * a' * s."""
        taylor = self._taylor_coefficients(a)
        # The series of t * a' has these coefficients.
        slopes = [polynomials.scale(c, j) for j, c in enumerate(taylor)]
        sines = [self._apply(sine, taylor[0])]
        cosines = [self._apply(cosine, taylor[0])]
        for k in range(1, len(taylor)):
            next_sine = polynomials.scale(self._convolution(slopes, cosines, k), Fraction(1, k))
            next_cosine = polynomials.scale(self._convolution(slopes, sines, k), Fraction(sign, k))
            sines.append(next_sine)
            cosines.append(next_cosine)
        return {sine: _series(0, sines), cosine: _series(0, cosines)}

    def _integral(self, value_at_centre: Poly, derivative: Series, a: Series) -> Series:
        """Return f(a) by the chain rule, given its value at t = 0 and the series of f'(a)."""
        change = _antiderivative(self._mul(derivative, _derivative(a)))
        return _add(self._constant(value_at_centre), change) if value_at_centre else change

    def _log(self, a: Series) -> Series:
        """Return log(a) as lead * log(t) + log(a / t**lead). log(t) has no series, so it is a coefficient."""
        if not a.coefficients:
            # Every known term has cancelled, so there is no leading term to start from.
            raise TooLarge
        constant_term = self._apply("log", a.coefficients[0])
        if a.lead:
            self.one_sided = True
            log_distance = self.ring.poly(call("log", self._distance))
            multiple = -a.lead if self.at_infinity else a.lead
            constant_term = polynomials.add(constant_term, polynomials.scale(log_distance, multiple))
        without_lead = Series(Fraction(0), a.coefficients)
        return self._integral(constant_term, self._power(without_lead, Fraction(-1)), without_lead)
