"""Truncated series of an expression in one variable t > 0, with symbolic coefficients."""

import functools
from dataclasses import dataclass
from fractions import Fraction

from poseidon_lab.candidates.algebra import polynomials as polys
from poseidon_lab.candidates.algebra.polynomials import ONE, Poly, Ring, TooLarge
from poseidon_lab.ir.expr import Expr, call, partial_derivative, substitute, template, var

# Other operators' series are the integral of their derivative in the operator table.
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
_FOR_LARGE_OPERANDS = {
    "log1p": "(log (+ 1 a))",
    "atan": "(- (* (/ PI 2) (/ a (fabs a))) (atan (/ 1 a)))",
    "asinh": "(* (/ a (fabs a)) (log (+ (fabs a) (hypot a 1))))",
    "acosh": "(log (+ a (sqrt (- (* a a) 1))))",
    # Stirling's series, for a > 0.
    "lgamma": "(+ (+ (- (* (- a 1/2) (log a)) a) (/ (log (* 2 PI)) 2)) (/ (+ 1/12 (/ (+ -1/360 (/ (+ 1/1260 "
    "(/ (+ -1/1680 (/ (+ 1/1188 (/ -691/360360 (* a a))) (* a a))) (* a a))) (* a a))) (* a a))) a))",
}
_INTEGRATED = ("expm1", "log1p", "asin", "acos", "atan", "asinh", "acosh", "atanh", "erf", "erfc")
_PAIRED = {
    "sin": ("sin", "cos", -1),
    "cos": ("sin", "cos", -1),
    "sinh": ("sinh", "cosh", 1),
    "cosh": ("sinh", "cosh", 1),
}
_MAX_POWER = 64


class _NoSeries(Exception):
    """The function has no expansion of this kind here, as exp(1/t) has none."""


@dataclass(frozen=True)
class Series:
    """t**lead times the polynomial with these coefficients, whose first is not 0. The rest is unknown."""

    lead: Fraction
    coefficients: tuple[Poly, ...]

    @property
    def end(self) -> Fraction:
        return self.lead + len(self.coefficients)


def _series(lead: Fraction | int, coefficients: list[Poly]) -> Series:
    zeros = next((i for i, coefficient in enumerate(coefficients) if coefficient), len(coefficients))
    return Series(Fraction(lead + zeros), tuple(coefficients[zeros:]))


def _sum(terms: list[Poly]) -> Poly:
    return functools.reduce(polys.add, terms) if terms else {}


class Expansion:
    """Expands expressions in which `variable` is centre + sign * t, or with no centre, sign / t.

    A subexpression that has no series stays as it is, inside a coefficient.
    """

    def __init__(self, variable: Expr, centre: Fraction | None, sign: int, order: int) -> None:
        self.ring, self.order = Ring(), order
        # Whether a result holds only on the side of the centre that `sign` names.
        self.one_sided = False
        self._moving, self._centre = variable if not centre else variable - centre, centre
        self._sign = sign
        start = [polys.constant(sign)] if centre is None else [polys.constant(centre), polys.constant(sign)]
        self._known = {variable: _series(-(centre is None), [*start, *[{}] * order])}

    def distance(self, power: Fraction) -> tuple[Expr, int]:
        """An expression and a sign whose product is t**power, or at infinity t**-power; power > 0."""
        if power.denominator == 1:
            return polys.integer_power(self._moving, int(power)), self._sign ** int(power)
        base = self._moving if self._sign > 0 else -self._moving
        if power.denominator > 3:
            return call("pow", base, power), 1
        root = call("sqrt" if power.denominator == 2 else "cbrt", base)
        return polys.integer_power(root, power.numerator), 1

    def of(self, expr: Expr) -> Series:
        if expr not in self._known:
            try:
                self._known[expr] = self._expand(expr)
            except _NoSeries:
                self._known[expr] = self._constant(self.ring.poly(expr))
        return self._known[expr]

    def _constant(self, value: Poly) -> Series:
        return _series(0, [value, *[{}] * self.order])

    def _expand(self, expr: Expr) -> Series:
        op, args = expr.op, [self.of(arg) for arg in expr.args]
        if all(
            arg.lead == 0 and len(arg.coefficients) > self.order and not any(arg.coefficients[1:])
            for arg in args
        ):
            raise _NoSeries  # It does not depend on the variable.
        a = args[0]
        exponent = expr.args[1].value if op == "pow" and expr.args[1].op == "num" else None
        if exponent is not None and abs(exponent) < _MAX_POWER and exponent.denominator < _MAX_POWER:
            return self._power(a, exponent)
        if text := _DEFINITIONS.get(op) or (a.lead < 0 and _FOR_LARGE_OPERANDS.get(op)):
            return self.of(substitute(template(text), dict(zip(map(var, "abc"), expr.args))))
        match op:
            case "neg":
                return self._scaled(a, polys.constant(-1))
            case "add" | "sub":
                return self._add(a, args[1] if op == "add" else self._scaled(args[1], polys.constant(-1)))
            case "mul" | "div":
                return self._mul(a, args[1] if op == "mul" else self._power(args[1], Fraction(-1)))
            case "sqrt" | "cbrt":
                return self._power(a, Fraction(1, 2 if op == "sqrt" else 3))
            case "fabs" if a.coefficients:
                self.one_sided |= a.lead != 0
                return self._scaled(a, self.ring.poly(call("copysign", 1, self.ring.expr(a.coefficients[0]))))
            case "log":
                return self._log(a)
            case "exp":
                return self._coupled(a, "exp", "exp", 1)[0]
            case _ if op in _PAIRED:
                return self._coupled(a, *_PAIRED[op])[op == _PAIRED[op][1]]
            case _ if op in _INTEGRATED:
                slope = self.of(partial_derivative(op, 0, expr.args, expr))
                return self._integral(self._at(op, self._dense(a)[0]), slope, a)
        raise _NoSeries

    def _at(self, op: str, *operands: Poly) -> Poly:
        return self.ring.poly(call(op, *map(self.ring.expr, operands)))

    def _dense(self, a: Series) -> list[Poly]:
        if a.lead < 0 or a.lead.denominator > 1 or a.end < 1:
            raise _NoSeries
        return [*[{}] * min(int(a.lead), self.order + 1), *a.coefficients][: self.order + 1]

    def _scaled(self, a: Series, factor: Poly) -> Series:
        return _series(a.lead, [self.ring.mul(c, factor) for c in a.coefficients])

    def _add(self, a: Series, b: Series) -> Series:
        a, b = sorted((a, b), key=lambda series: series.lead)
        if (gap := b.lead - a.lead).denominator > 1:
            raise _NoSeries
        shifted = [*[{}] * min(int(gap), len(a.coefficients)), *b.coefficients]
        return _series(a.lead, [polys.add(x, y) for x, y in zip(a.coefficients, shifted)])

    def _convolution(
        self, a: list[Poly] | tuple[Poly, ...], b: list[Poly] | tuple[Poly, ...], k: int
    ) -> Poly:
        return _sum(
            [self.ring.mul(a[j], b[k - j]) for j in range(max(0, k + 1 - len(b)), k + 1) if a[j] and b[k - j]]
        )

    def _mul(self, a: Series, b: Series) -> Series:
        count = min(len(a.coefficients), len(b.coefficients))
        return _series(
            a.lead + b.lead, [self._convolution(a.coefficients, b.coefficients, k) for k in range(count)]
        )

    def _power(self, a: Series, r: Fraction) -> Series:
        if not a.coefficients:
            raise TooLarge
        first, ring = a.coefficients[0], self.ring
        self.one_sided |= r.denominator > 1 and a.lead != 0
        if r.denominator == 1 and r > 0:
            return functools.reduce(self._mul, [a] * int(r))
        if r.denominator == 3:
            start = ring.poly(call("pow", call("cbrt", ring.expr(first)), r.numerator))
        else:
            start = ring.inverse(first) if r == -1 else self._at("pow", first, polys.constant(r))
        unit, result = self._scaled(a, ring.inverse(first)).coefficients, [ONE]
        for k in range(1, len(unit)):
            weighted = [polys.scale(c, ((r + 1) * j - k) / k) for j, c in enumerate(unit[: k + 1])]
            result.append(self._convolution(weighted, result, k))
        return self._scaled(_series(a.lead * r, result), start)

    def _coupled(self, a: Series, f: str, g: str, sign: int) -> tuple[Series, Series]:
        """f(a) and g(a), where f' = g and g' = sign * f."""
        dense = self._dense(a)
        slope = [polys.scale(c, j) for j, c in enumerate(dense)]
        first, second = [self._at(f, dense[0])], [self._at(g, dense[0])]
        for k in range(1, len(dense)):
            new = polys.scale(self._convolution(slope, second, k), Fraction(1, k))
            second.append(
                new if f == g else polys.scale(self._convolution(slope, first, k), Fraction(sign, k))
            )
            first.append(new)
        return _series(0, first), _series(0, second)

    def _integral(self, start: Poly, slope: Series, a: Series) -> Series:
        """`start` plus the integral of `slope` along `a`."""
        inner = _series(a.lead - 1, [polys.scale(c, a.lead + j) for j, c in enumerate(a.coefficients)])
        rate = self._mul(slope, inner)
        if rate.lead <= -1:
            raise _NoSeries
        terms = [polys.scale(c, 1 / (rate.lead + j + 1)) for j, c in enumerate(rate.coefficients)]
        area = _series(rate.lead + 1, terms)
        return self._add(self._constant(start), area) if start else area

    def _log(self, a: Series) -> Series:
        if not a.coefficients:
            raise TooLarge
        start, unit = self._at("log", a.coefficients[0]), Series(Fraction(0), a.coefficients)
        if a.lead:
            self.one_sided = True
            log_t = self.ring.poly(call("log", self._moving if self._sign > 0 else -self._moving))
            start = polys.add(start, polys.scale(log_t, -a.lead if self._centre is None else a.lead))
        return self._integral(start, self._power(unit, Fraction(-1)), unit)
