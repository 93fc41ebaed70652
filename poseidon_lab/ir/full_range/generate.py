"""Computes the constants and the polynomials of the routines, which are kept in `coefficients.json`.

python -m poseidon_lab.ir.full_range.generate

Each polynomial is the shortest whose error is a small part of a rounding. It is fitted at Chebyshev points by
Lawson's iteration, as in `candidates.fitting.minimax`, but with Arb's long numbers in place of floats.
"""

import itertools
import json
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from flint import arb, arb_mat, ctx

from poseidon_lab.ir.full_range.special import ERF_SATURATION, ERFC_NORMAL, ERFC_SLOPE, LAST_REDUCED
from poseidon_lab.ir.full_range.steps import COEFFICIENTS
from poseidon_lab.ir.types import FORMATS, Type, round_to

# The normal equations square a condition number that is already large, so they are solved with this many bits.
_BITS = 600
# Three binary64 floats hold 48 digits.
_DIGITS = 60
_POINTS = 96
_ITERATIONS = 8
# Rounding in a reduction can leave its result a little outside the ideal interval, so a fit covers this much more.
_SLACK = 1.01


class Fit(NamedTuple):
    """A function to be fitted on [lo, hi]. `weight` turns its error into the relative error of the routine."""

    function: Callable[[Any], Any]
    lo: float
    hi: float
    weight: Callable[[Any], Any]
    # This is the error that is allowed, in units of the format's roundoff.
    roundoffs: float = 1 / 8
    is_rational: bool = False


def _of_square(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Return an even function of x as a function of x**2."""
    return lambda square: function(square.sqrt())


def _fits(type_: Type) -> dict[str, Fit]:
    """List the fits for one format. The routines show what is added to each."""
    log_2 = arb(2).log()
    pi = arb.pi()
    rest = _SLACK * math.log(2) / 2
    angle = (_SLACK * math.pi / 4) ** 2
    # This is the greatest s**2, where s = f / (2 + f) and 1 + f is within a factor of sqrt(2) of 1.
    ratio = _SLACK * (3 - 2 * math.sqrt(2)) ** 2
    # A power multiplies the error of its logarithm by up to the logarithm of the largest float.
    long_log_roundoffs = 1 / 4 / type_.format.emax
    # Newton's steps follow the first guess of a cube root, so it needs only 13 bits.
    guess_roundoffs = 2.0**-13 / type_.format.unit_roundoff

    def erfc_divisor(x: Any) -> Any:
        return (-x * x).exp() / x.erfc()

    def lgamma_from_cubic(t: Any) -> Any:
        return ((2 + t).lgamma() - (1 - arb.const_euler()) * t - (pi**2 / 6 - 1) / 2 * t**2) / t**3

    def stirling(r: Any) -> Any:
        return ((1 / r).lgamma() + (1 / r - 0.5) * r.log() + 1 / r - (2 * pi).log() / 2) / r

    # fmt: off
    return {
        "exp": Fit(lambda x: (x.expm1() - x) / x**2, -rest, rest, lambda x: x**2 / x.expm1(), 1 / 4),
        "exp2": Fit(lambda x: ((x * log_2).expm1() - x * log_2) / x**2, -0.5, 0.5, lambda x: x**2),
        "cosh": Fit(_of_square(lambda x: (x.cosh() - 1) / x**2), 0, rest**2, lambda z: 2 * z),
        "sinh": Fit(_of_square(lambda x: (x.sinh() - x) / x**3), 0, rest**2, lambda z: z),
        "log": Fit(_of_square(lambda s: 2 * (s.atanh() - s) / s**3), 0, ratio, lambda z: z / 2),
        "long log": Fit(_of_square(lambda s: 2 * (s.atanh() - s - s**3 / 3) / s**5), 0, ratio, lambda z: z**2 / 2,
                        long_log_roundoffs),
        "sin": Fit(_of_square(lambda x: (x.sin() - x) / x**3), 0, angle, lambda z: z),
        "cos": Fit(_of_square(lambda x: (x.cos() - 1 + x**2 / 2) / x**4), 0, angle, lambda z: z**2),
        "atan": Fit(_of_square(lambda x: (x.atan() - x) / x**3), 0, 0.25, lambda z: z),
        "asin": Fit(_of_square(lambda x: (x.asin() - x) / x**3), 0, 0.25, lambda z: z),
        "erf": Fit(_of_square(lambda x: (x.erf() / x - 2 / pi.sqrt()) / x**2), 0, 1, lambda z: z),
        "erf tail": Fit(lambda t: -erfc_divisor(1 + t).log(), 0, ERF_SATURATION[type_] - 1, lambda t: (1 + t).erfc()),
        "erfc": Fit(lambda x: (erfc_divisor(x) - 1) / x - ERFC_SLOPE, 0, ERFC_NORMAL[type_],
                    lambda x: x / erfc_divisor(x), is_rational=True),
        "lgamma": Fit(lgamma_from_cubic, -0.5, 0.5, lambda t: 4 * t**2),
        "log sinc": Fit(_of_square(lambda t: (t.sinc_pi().log() + (pi * t)**2 / 6) / t**4), 0, 0.25,
                        lambda z: 2 * z**2),
        "stirling": Fit(_of_square(stirling), 0, (LAST_REDUCED + 0.5) ** -2, lambda z: z.sqrt()),
        "inverse cbrt": Fit(lambda x: 1 / x.root(3), 1, 2, lambda x: x.root(3), guess_roundoffs),
    }
    # fmt: on


def _value(coefficients: Sequence[Any], x: Any) -> Any:
    return sum(coefficient * x**power for power, coefficient in enumerate(coefficients))


def _lawson(
    samples: Sequence[tuple[Any, Any, Any]], terms: int, *, is_rational: bool
) -> tuple[float, Any, Any]:
    """Return the greatest weighted error of a fit to (x, value, weight), with its numerator and its denominator."""
    emphasis = [1.0] * len(samples)
    denominator = [arb(1)]
    best: tuple[float, Any, Any] = (math.inf, [], [])
    for _ in range(_ITERATIONS):
        rows = []
        targets = []
        for (x, value, weight), share in zip(samples, emphasis):
            scale = weight * math.sqrt(share) / _value(denominator, x)
            row = [scale * x**power for power in range(terms)]
            if is_rational:
                row += [-value * entry for entry in row[1:]]
            rows.append(row)
            targets.append([scale * value])
        matrix = arb_mat(rows)
        normal = matrix.transpose() * matrix
        solution = normal.solve(matrix.transpose() * arb_mat(targets), algorithm="approx").entries()
        numerator = [entry.mid() for entry in solution[:terms]]
        denominator = [arb(1), *(entry.mid() for entry in solution[terms:])]
        errors = [
            abs(float((_value(numerator, x) / _value(denominator, x) - value) * weight))
            for x, value, weight in samples
        ]
        if max(errors) < best[0]:
            best = (max(errors), numerator, denominator)
        emphasis = [share * (error / max(errors) + 1 / 64) for share, error in zip(emphasis, errors)]
    return best


def fitted(name: str, type_: Type) -> dict[str, list[float]]:
    """Return a fit's coefficients by its name, the constant one first. A rational has its denominator's too."""
    with ctx.workprec(_BITS):
        fit = _fits(type_)[name]
        samples = []
        for index in range(_POINTS):
            share = (1 - math.cos(math.pi * (index + 0.5) / _POINTS)) / 2
            # A rational bends most near its start, so it gets more points there.
            x = arb(fit.lo + (fit.hi - fit.lo) * (share**2 if fit.is_rational else share))
            samples.append((x, fit.function(x).mid(), abs(fit.weight(x)).mid()))
        for terms in itertools.count(1):
            error, numerator, denominator = _lawson(samples, terms, is_rational=fit.is_rational)
            if error <= fit.roundoffs * type_.format.unit_roundoff:
                break
    found = {name: numerator, f"{name} denominator": denominator} if fit.is_rational else {name: numerator}
    return {key: [round_to(float(entry), type_) for entry in entries] for key, entries in found.items()}


def constants() -> dict[str, str]:
    with ctx.workprec(_BITS):
        values = {
            "pi": arb.pi(),
            "log(2)": arb(2).log(),
            "log(10)": arb(10).log(),
            "2 / sqrt(pi)": 2 / arb.pi().sqrt(),
            "1 - euler": 1 - arb.const_euler(),
            "log(2 * pi) / 2": (2 * arb.pi()).log() / 2,
        }
        return {name: value.str(_DIGITS, radius=False) for name, value in values.items()}


def main() -> None:
    data: dict[str, dict[str, Any]] = {"constants": constants()}
    for type_, fmt in FORMATS.items():
        data[fmt.name] = {}
        for name in _fits(type_):
            data[fmt.name] |= fitted(name, type_)
    COEFFICIENTS.write_text(json.dumps(data, indent=1) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
