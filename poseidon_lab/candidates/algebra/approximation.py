"""Where to expand an expression, and its series as expressions of more and more terms."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from fractions import Fraction

import numpy as np

from poseidon_lab.candidates.algebra import polynomials as polys
from poseidon_lab.candidates.algebra.constants import fold
from poseidon_lab.candidates.algebra.polynomials import TooLarge
from poseidon_lab.candidates.algebra.regimes import simplest_between
from poseidon_lab.candidates.algebra.series import Expansion, Series
from poseidon_lab.ir.display import number_text, to_infix
from poseidon_lab.ir.expr import Expr, call, num, substitute, var, variables, walk
from poseidon_lab.ir.types import F64, Array
from poseidon_lab.targets.arrays import evaluate

# Symbolic coefficients grow quickly, so series in one of several variables are shorter.
_ORDER, _SYMBOLIC_ORDER, _DIAGONAL_ORDER = 30, 5, 12
_TERMS = (1, 2, 3, 4, 5, 6, 8, 10, 13, 16, 20)
_NEWTON_STEPS = 8
_STAND_IN = var("<stand-in>")


def expansion_variables(site: Expr) -> list[Expr]:
    """The variables, and the largest subexpressions through which alone one of them reaches `site`."""
    found = dict.fromkeys(map(var, variables(site)))
    waiting = set(found)
    for node in reversed(walk(site)[:-1]):
        if node.args and node.op != "neg":
            if hidden := waiting - set(walk(site, known={node})):
                found[node] = None
            waiting -= hidden
    return list(found)


def at_zero_and_infinity(site: Expr, variable: Expr, values: Array) -> Iterator[tuple[Expr, str]]:
    """`values` are those of `variable` on the sample, and say which ends it comes near."""
    for centre, near in ((Fraction(0), np.abs(values) < 1), (None, np.abs(values) > 2)):
        for sign in (1, -1):
            if (near & (sign * values > 0)).any():
                found, one_sided = _truncations(site, variable, centre, sign)
                yield from found
                if not one_sided:
                    break


def inside(site: Expr, variable: Expr, columns: Mapping[str, Array]) -> Iterator[tuple[Expr, str]]:
    """Series at the round numbers and the zeros of `site` that the failing points in `columns` lie near."""
    general = substitute(site, {variable: _STAND_IN})
    centres: dict[float, int] = {}
    for value in evaluate(variable, columns, F64).tolist():
        if 2.0**-30 < abs(value) < 2.0**30 and not any(abs(value / c - 1) < 1 / 16 for c in centres):
            centre = simplest_between(*sorted((value * (1 - 2.0**-6), value * (1 + 2.0**-6))))
            if len(variables(general)) == 1 and centre != round(centre):
                centre = _zero_near(general, value) or centre
            centres[centre] = 1 if value >= centre else -1
    for centre, sign in centres.items():
        yield from _truncations(site, variable, Fraction(centre), sign)[0]


def on_diagonal(site: Expr, columns: Mapping[str, Array]) -> Iterator[tuple[Expr, str]]:
    """Series in the relative gap of two variables that are close at the failing points in `columns`."""
    with np.errstate(all="ignore"):
        pairs = itertools.combinations(variables(site), 2)
        close = [(a, b) for a, b in pairs if np.median(np.abs(columns[a] / columns[b] - 1)) < 1 / 4]
    for a, b in (map(var, pair) for pair in close[:2]):
        gap = var(f"(({a.value} - {b.value}) / {b.value})")
        found, _ = _truncations(substitute(site, {a: b * (gap + 1)}), gap, Fraction(0), 1, _DIAGONAL_ORDER)
        yield from ((substitute(series, {gap: (a - b) / b}), how) for series, how in found)


def _zero_near(general: Expr, start: float) -> float | None:
    point = start
    with suppress(TooLarge, KeyError, OverflowError):
        for _ in range(_NEWTON_STEPS):
            series = Expansion(_STAND_IN, Fraction(point), 1, 2).of(general)
            if series.lead != 0 or len(series.coefficients) < 2:
                break
            value, slope = (coefficient[()] for coefficient in series.coefficients[:2])
            point, before = float(Fraction(point) - value / slope), point
            if point == before or abs(point / start - 1) > 1 / 4:
                break
    return point if abs(point / start - 1) <= 1 / 4 else None


def _truncations(
    site: Expr, variable: Expr, centre: Fraction | None, sign: int, symbolic_order: int = _SYMBOLIC_ORDER
) -> tuple[list[tuple[Expr, str]], bool]:
    general = substitute(site, {variable: _STAND_IN})
    order = symbolic_order if len(variables(general)) > 1 else _ORDER if not centre else _ORDER // 2
    for length in (order, order // 2):
        with suppress(TooLarge):
            expansion = Expansion(_STAND_IN, centre, sign, length)
            series = expansion.of(general)
            break
    else:
        return [], False
    place = f"{'-' * (sign < 0)}infinity" if centre is None else number_text(float(centre))
    present = [index for index, coefficient in enumerate(series.coefficients) if coefficient]
    found = []
    for count in sorted({min(count, len(present)) for count in _TERMS}):
        expr = _horner(expansion, series, present[:count], centre is None) if count else num(0)
        how = (
            f"series of {to_infix(site)} in {to_infix(variable)} at {place}, {count} term{'s' * (count != 1)}"
        )
        found.append((fold(substitute(expr, {_STAND_IN: variable})), how))
    return found, expansion.one_sided


def _horner(expansion: Expansion, series: Series, indices: Sequence[int], at_infinity: bool) -> Expr:
    ring, step = expansion.ring, math.gcd(*indices) or 1
    stride, stride_sign = expansion.distance(Fraction(step))
    stride = num(1) / stride if at_infinity else stride
    power = -series.lead if at_infinity else series.lead
    sign = expansion.distance(abs(power))[1] if power else 1
    result = None
    for index in reversed(range(0, indices[-1] + 1, step)):
        term = ring.expr(polys.scale(series.coefficients[index], sign * stride_sign ** (index // step)))
        result = (
            term
            if result is None
            else result * stride
            if term is num(0)
            else call("fma", result, stride, term)
        )
    assert result is not None
    # One factor at a time: the whole power may overflow or underflow where the product does not.
    whole, fraction = divmod(abs(power), 1)
    factors = [expansion.distance(Fraction(1))[0]] * whole
    if fraction:
        factors = [
            *(f if expansion.distance(Fraction(1))[1] > 0 else -f for f in factors),
            expansion.distance(fraction)[0],
        ]
    for factor in factors:
        result = result / factor if power < 0 else factor if result is num(1) else result * factor
    return result
