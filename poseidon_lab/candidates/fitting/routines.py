"""Each library function without a call or a branch: a range reduction, a fitted core, and the way back.

A routine holds for operands within the spans that it is given, which lie within `limits`.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import TypeAlias

from poseidon_lab.candidates.fitting.minimax import Fit, X, ladder, real_number
from poseidon_lab.ir.expr import Expr, Term, call, num, stamped, substitute, template, var
from poseidon_lab.ir.types import Type, round_to

Span: TypeAlias = tuple[float, float]
EVERYWHERE = (-math.inf, math.inf)
# Rounding in a reduction can leave its result a little outside the ideal interval.
_SLACK = 1.01
_GAMMA_SHIFT = 8


def limits(op: str, type_: Type) -> list[Span]:
    """For each operand."""
    fmt = type_.format
    top, root = fmt.largest / 8, 2.0 ** (fmt.emax // 2 - 1)
    turns, exponent = 2.0 ** (fmt.precision - 9), (fmt.emax - 2) * math.log(2)
    first = {
        **dict.fromkeys(["log", "log2", "log10", "pow"], (fmt.smallest_normal, top)),
        **dict.fromkeys(["sin", "cos", "tan"], (-turns, turns)),
        **dict.fromkeys(["sinh", "cosh"], (-exponent, exponent)),
        **dict.fromkeys(["asin", "acos"], (-1.0, 1.0)),
        **dict.fromkeys(["asinh", "hypot"], (-root, root)),
        **dict.fromkeys(["cbrt", "atan2", "fmod", "remainder"], (-top, top)),
        "expm1": (-math.inf, exponent),
        "log1p": (fmt.unit_roundoff - 1, top),
        "atanh": (fmt.unit_roundoff - 1, 1 - fmt.unit_roundoff),
        "acosh": (1.0, root),
        "lgamma": (fmt.smallest_normal * 8, root),
        "tgamma": (fmt.smallest_normal * 8, 24.0 if fmt.bits < 64 else 160.0),
    }.get(op, EVERYWHERE)
    return [first, (-root, root) if op == "pow" else first]


def _fma(a: Term, b: Term, c: Term) -> Expr:
    return call("fma", a, b, c)


def _where(test: str, a: Term, b: Term, yes: Term, no: Term) -> Expr:
    return call("select", call(test, a, b), yes, no)


def _abs(x: Expr) -> Expr:
    return call("fabs", x)


def _number(text: str) -> Fraction:
    return real_number(template(text))


def _magnitude(span: Span) -> float:
    return max(-span[0], span[1])


@dataclass
class Routines:
    type: Type
    # The mean relative error that is allowed beside rounding.
    tolerance: float
    # Of two ways, take the one that rounds less and costs more.
    careful: bool
    cost: Callable[[Expr], float]
    # What was fitted, in words.
    cores: list[str] = field(default_factory=list)
    # What must hold beside the spans.
    conditions: list[Expr] = field(default_factory=list)

    def core(self, text: str, lo: float, hi: float, x: Expr) -> Expr:
        fits = ladder(substitute(template(text), {var("x"): X}), lo, hi, self.type)
        fit = chosen(fits, self.tolerance, self.type, self.cost)
        self.cores.append(fit.how)
        return substitute(fit.expr, {var(X.value, self.type): self.typed(x)})

    def typed(self, x: Expr) -> Expr:
        return stamped([x], self.type)[0]

    def pieces(self, value: Fraction, reach: float) -> list[float]:
        """As many floats as `value` needs, if it is multiplied by up to `reach` and then subtracted."""
        found: list[float] = []
        wanted = max(self.tolerance, self.type.format.unit_roundoff / 8)
        while len(found) < 3 and (not found or abs(value) * reach > wanted / 2):
            found.append(round_to(value, self.type))
            value -= Fraction(found[-1])
        return found

    def reduced(self, x: Expr, count: Expr, period: Fraction, reach: float) -> Expr:
        for piece in self.pieces(period, reach):
            x = _fma(count, -piece, x)
        return x

    def minus(self, constant: Fraction, x: Expr) -> Expr:
        high, *low = self.pieces(constant, 1)
        return num(high) - (x - low[0] if low else x)

    def scaled(self, value: Expr, power: Expr, reach: float) -> Expr:
        """Times 2**power, in two steps where that alone would leave the normal numbers."""
        if reach < self.type.format.emax - 2:
            return value * call("pow2", power)
        half = call("floor", power * 0.5)
        return value * call("pow2", half) * call("pow2", power - half)

    def clamped(self, x: Expr, span: Span, lo: float, hi: float) -> Expr:
        x = _where("lt", x, lo, lo, x) if span[0] < lo else x
        return _where("gt", x, hi, hi, x) if span[1] > hi else x

    def exp(self, x: Expr, span: Span, low: Expr | None = None) -> Expr:
        most = 1.25 * self.type.format.emax
        x, reach = self.clamped(x, span, -most, most), min(most, _magnitude(span)) * 1.443
        count, half = call("rint", x * _number("(/ 1 (log 2))")), _SLACK * math.log(2) / 2
        rest = self.reduced(x, count, _number("(log 2)"), reach)
        return self.scaled(self.core("(exp x)", -half, half, rest + low if low else rest), count, reach)

    def exp2(self, x: Expr, span: Span) -> Expr:
        most = 1.75 * self.type.format.emax
        x = self.clamped(x, span, -most, most)
        return self.scaled(
            self.core("(exp2 x)", -0.51, 0.51, x - call("rint", x)), call("rint", x), _magnitude(span)
        )

    def expm1(self, x: Expr, span: Span) -> Expr:
        x, half = self.clamped(x, span, -40, math.inf), _SLACK * math.log(2) / 2
        count = call("rint", x * _number("(/ 1 (log 2))"))
        rest, scale = self.reduced(x, count, _number("(log 2)"), 4 * max(40, span[1])), call("pow2", count)
        return _fma(scale, self.core("(expm1 x)", -half, half, rest), scale - 1)

    def exponent_and_log(self, x: Expr, span: Span) -> tuple[Expr | None, Expr]:
        """x is 2**e times a number near 1, of which this is the natural logarithm."""
        exponent, lo, hi = (
            None,
            math.floor(min(span[0], 0.9) * 16) / 16,
            math.ceil(min(max(span[1], 1.1), 4) * 16) / 16,
        )
        if lo < 0.5 or hi > 2:
            exponent, lo, hi = call("logb", x * math.sqrt(2)), 0.7, 1.42
            x = x * call("pow2", -exponent)
        f = x - 1
        if not self.careful:
            return exponent, self.core("(log1p x)", lo - 1, hi - 1, f)
        # With s = f / (2 + f), the logarithm is 2 atanh(s) = f - s (f - 2 (atanh(s) / s - 1)).
        s, reach = f / (f + 2), max((hi - 1) / (hi + 1), (1 - lo) / (1 + lo))
        allowed, self.tolerance = (
            self.tolerance,
            max(self.tolerance, self.type.format.unit_roundoff / 8) * 4 / reach**2,
        )
        rest, self.tolerance = self.core("(* 2 (- (/ (atanh x) x) 1))", 0, reach, s), allowed
        return exponent, _fma(s, rest - f, f)

    def log(self, x: Expr, span: Span, low: Expr | None = None) -> Expr:
        exponent, result = self.exponent_and_log(x, span)
        result = result + low if low else result
        for piece in self.pieces(_number("(log 2)"), 1)[::-1] if exponent else ():
            result = _fma(exponent or 0, piece, result)
        return result

    def log2(self, x: Expr, span: Span) -> Expr:
        exponent, rest = self.exponent_and_log(x, span)
        return _fma(rest, _number("(/ 1 (log 2))"), exponent or 0)

    def log10(self, x: Expr, span: Span) -> Expr:
        return self.log(x, span) * _number("(/ 1 (log 10))")

    def log1p(self, x: Expr, span: Span) -> Expr:
        rounded = x + 1
        return self.log(rounded, (1 + span[0], 1 + span[1]), (x - (rounded - 1)) / rounded)

    def pow(self, x: Expr, span: Span, y: Expr, powers: Span) -> Expr:
        reach = _magnitude(powers) * max(map(abs, map(math.log2, span))) + 1
        if x.op == "num":
            whole, *low = map(num, self.pieces(real_number(call("log2", x.value)), 2 * reach))
            rest = y * low[0] if low else num(0)
        else:
            exponent, logarithm = self.exponent_and_log(x, span)
            whole, rest = exponent or num(0), logarithm * (y * _number("(/ 1 (log 2))"))
        # The large product is never rounded: the count is taken off it by a fused operation.
        count = call("rint", _fma(y, whole, rest))
        if reach > 1.75 * self.type.format.emax:
            self.conditions.append(call("lt", _abs(count), 1.75 * self.type.format.emax))
        return self.scaled(self.core("(exp2 x)", -0.51, 0.51, _fma(y, whole, -count) + rest), count, reach)

    def quadrant(self, x: Expr, span: Span) -> tuple[Expr, Expr, Expr]:
        """The sine and cosine of what is left after whole quarter turns, and a quarter of their count."""
        count, reach = call("rint", x * _number("(/ 2 PI)")), _SLACK * math.pi / 4
        rest = self.reduced(x, count, _number("(/ PI 2)"), 256 * _magnitude(span))
        return (
            self.core("(sin x)", -reach, reach, rest),
            self.core("(cos x)", -reach, reach, rest),
            count * 0.25,
        )

    def sin(self, x: Expr, span: Span, ahead: bool = False) -> Expr:
        if self.careful:  # All but the last step is shared between a sine and a cosine of one angle.
            sine, cosine, turns = self.quadrant(x, span)
            part = turns - call("rint", turns)
            even = _where("eq", part, 0, *((cosine, -cosine) if ahead else (sine, -sine)))
            odd = _where("gt", part, 0, *((-sine, sine) if ahead else (cosine, -cosine)))
            return _where("eq", _abs(part), 0.25, odd, even)
        count = call("rint", _fma(x, _number("(/ 1 PI)"), 0.5) if ahead else x * _number("(/ 1 PI)"))
        rest = self.reduced(x, count - 0.5 if ahead else count, _number("PI"), 64 * _magnitude(span))
        signed = _where("eq", count * 0.5, call("rint", count * 0.5), rest, -rest)
        return self.core("(sin x)", -_SLACK * math.pi / 2, _SLACK * math.pi / 2, signed)

    def cos(self, x: Expr, span: Span) -> Expr:
        return self.sin(x, span, ahead=True)

    def tan(self, x: Expr, span: Span) -> Expr:
        sine, cosine, turns = self.quadrant(x, span)
        odd = call("eq", _abs(turns - call("rint", turns)), 0.25)
        return call("select", odd, -cosine, sine) / call("select", odd, sine, cosine)

    def slope_angle(self, rise: Expr, run: Expr) -> Expr:
        """Both are at least 0."""
        steep = call("gt", rise, run)
        angle = self.core(
            "(atan x)", 0, 1, call("select", steep, run, rise) / call("select", steep, rise, run)
        )
        return call("select", steep, self.minus(_number("(/ PI 2)"), angle), angle)

    def atan(self, x: Expr, span: Span) -> Expr:
        return call("copysign", self.slope_angle(_abs(x), num(1)), x)

    def atan2(self, y: Expr, rises: Span, x: Expr, runs: Span) -> Expr:
        if all(lo <= 0 <= hi for lo, hi in (rises, runs)):
            self.conditions.append(call("gt", _abs(x) + _abs(y), 0))
        angle = self.slope_angle(_abs(y), _abs(x))
        return call("copysign", _where("lt", x, 0, self.minus(_number("PI"), angle), angle), y)

    def half_angle(self, x: Expr) -> tuple[Expr, Expr]:
        """Whether |x| is over a half; and half its arccosine if so, or else its arcsine."""
        far = call("gt", _abs(x), 0.5)
        return far, self.core(
            "(asin x)", 0, 0.5, call("select", far, call("sqrt", _fma(_abs(x), -0.5, 0.5)), _abs(x))
        )

    def asin(self, x: Expr, span: Span) -> Expr:
        far, angle = self.half_angle(x)
        return call("copysign", call("select", far, self.minus(_number("(/ PI 2)"), angle + angle), angle), x)

    def acos(self, x: Expr, span: Span) -> Expr:
        far, angle = self.half_angle(x)
        outer = _where("lt", x, 0, self.minus(_number("PI"), angle + angle), angle + angle)
        return call("select", far, outer, self.minus(_number("(/ PI 2)"), call("copysign", angle, x)))

    def sinh(self, x: Expr, span: Span) -> Expr:
        grown = self.expm1(_abs(x), (0, _magnitude(span)))
        return (grown + grown / (grown + 1)) * call("copysign", 0.5, x)

    def cosh(self, x: Expr, span: Span) -> Expr:
        grown = self.exp(x, span)
        return _fma(grown, 0.5, num(0.5) / grown)

    def tanh(self, x: Expr, span: Span) -> Expr:
        shrunk = self.expm1(_abs(x) * -2, (-2 * _magnitude(span), 0))
        return call("copysign", shrunk / (shrunk + 2), x)

    def asinh(self, x: Expr, span: Span) -> Expr:
        excess = _abs(x) + x * x / (call("sqrt", _fma(x, x, 1)) + 1)
        return call("copysign", self.log1p(excess, (0, 2 * _magnitude(span))), x)

    def acosh(self, x: Expr, span: Span) -> Expr:
        return self.log1p((x - 1) + call("sqrt", (x - 1) * (x + 1)), (0, 2 * span[1]))

    def atanh(self, x: Expr, span: Span) -> Expr:
        most = _magnitude(span)
        return self.log1p(_abs(x) * 2 / (num(1) - _abs(x)), (0, 2 * most / (1 - most))) * call(
            "copysign", 0.5, x
        )

    def tail(self, size: Expr, reach: float) -> Expr:
        """erfc of a number from 0 up. Times (3 + x) exp(x**2) it is smooth in x / (3 + x)."""
        most = min(math.ceil(min(reach, 99) * 2) / 2, 27.5 if self.type.format.bits == 64 else 10.5)
        size = self.clamped(size, (0, reach), 0, most)
        inverse, square, x = num(1) / (size + 3), size * size, "(/ (* 3 x) (- 1 x))"
        smooth = self.core(
            f"(* (* (erfc {x}) (exp (* {x} {x}))) (+ 3 {x}))", 0, most / (most + 3), size * inverse
        )
        decay = self.exp(-square, (-most * most, 0), _fma(-size, size, square) if self.careful else None)
        return decay * (smooth / (size + 3) if self.careful else smooth * inverse)

    def erfc(self, x: Expr, span: Span) -> Expr:
        tail = self.tail(_abs(x), max(_magnitude(span), 0.5))
        return _where("lt", x, 0, num(2) - tail, tail) if span[0] < 0 else tail

    def erf(self, x: Expr, span: Span) -> Expr:
        outer = call("copysign", num(1) - self.tail(self.clamped(_abs(x), (0, _magnitude(span)), 0, 6), 6), x)
        return _where("lt", _abs(x), 1, self.core("(erf x)", 0, 1, x), outer)

    def shifted_log_gamma(self, x: Expr, span: Span) -> tuple[Expr, Expr]:
        """Stirling's form for gamma(x + n), n being 0 or 8, and the product by which that exceeds gamma(x)."""
        small, product = call("lt", x, _GAMMA_SHIFT), x
        for step in range(1, _GAMMA_SHIFT):
            product = product * (x + step)
        z, w = call("select", small, x + _GAMMA_SHIFT, x), "(/ 1 x)"
        rest = self.core(
            f"(- (+ (lgamma {w}) {w}) (* (- {w} 0.5) (log {w})))", 2.0**-40, 1 / _GAMMA_SHIFT, num(1) / z
        )
        return _fma(z - 0.5, self.log(z, (_GAMMA_SHIFT, span[1] + _GAMMA_SHIFT)), rest - z), call(
            "select", small, product, 1
        )

    def lgamma(self, x: Expr, span: Span) -> Expr:
        shifted, product = self.shifted_log_gamma(x, span)
        return shifted - self.log(product, (0, math.inf))

    def tgamma(self, x: Expr, span: Span) -> Expr:
        shifted, product = self.shifted_log_gamma(x, span)
        return self.exp(shifted, (0, (span[1] + 8) * math.log(span[1] + 8))) / product

    def cbrt(self, x: Expr, span: Span) -> Expr:
        normal = self.type.format.smallest_normal
        if span[0] < normal and span[1] > -normal:
            self.conditions.append(call("ge", _abs(x), normal))
        third = call("floor", (call("logb", _abs(x)) + 0.5) * Fraction(1, 3))
        mantissa, allowed = _abs(x) * call("pow2", third * -3), self.tolerance
        self.tolerance = math.sqrt(max(allowed, self.type.format.unit_roundoff / 8))
        guess, self.tolerance = self.core("(cbrt x)", 1, 8, mantissa), allowed
        root = _fma(mantissa / (guess * guess) - guess, Fraction(1, 3), guess)
        return call("copysign", root * call("pow2", third), x)

    def hypot(self, x: Expr, first: Span, y: Expr, second: Span) -> Expr:
        squares = _fma(x, x, y * y)
        self.conditions.append(call("gt", squares, self.type.format.smallest_normal * 2**30))
        return call("sqrt", squares)

    def fdim(self, x: Expr, first: Span, y: Expr, second: Span) -> Expr:
        return _where("le", x, y, 0, x - y)

    def fmod(self, x: Expr, first: Span, y: Expr, second: Span) -> Expr:
        # The fused step is exact. If the rounded quotient was one too large, its result has the wrong sign.
        rest = _fma(-call("trunc", _abs(x) / _abs(y)), _abs(y), _abs(x))
        self.conditions += [call("ge", rest, 0), call("lt", rest, _abs(y))]
        return call("copysign", rest, x)

    def remainder(self, x: Expr, first: Span, y: Expr, second: Span) -> Expr:
        rest = _fma(-call("rint", x / y), y, x)
        self.conditions.append(call("lt", _abs(rest + rest), _abs(y)))
        return rest


def chosen(fits: Sequence[Fit], tolerance: float, type_: Type, cost: Callable[[Expr], float]) -> Fit:
    """The cheapest within the tolerance, or if there is none, one of the best."""
    if not fits:
        raise LookupError("there is no fit")
    floor = min(fit.error + fit.truncation for fit in fits) * 1.25 + type_.format.unit_roundoff / 16
    good = (fit for fit in fits if fit.error <= tolerance or fit.error + fit.truncation <= floor)
    return min(good, key=lambda fit: cost(fit.expr))
