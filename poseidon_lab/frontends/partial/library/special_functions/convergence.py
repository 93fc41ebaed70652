"""What the definitions share that sum a series or a continued fraction until it has converged.

A loop ends when its latest term is small, and never when two computed values are equal. Terms shrink in floats as
they do over the reals, so the baseline and the exact value run the same loop.
"""

from collections.abc import Callable, Iterable
from fractions import Fraction
from typing import Any

from poseidon_lab.frontends.partial.library.table import Unsupported

# A sum ends at a term that is this part of it. Even the slowest sums then leave out less than 2**-70.
TOLERANCE = 2.0**-78
# A call that needs more terms goes to the original, which has asymptotic methods for such operands.
MOST_TERMS = 10_000


def ratios(fractions: Iterable[Fraction]) -> tuple[tuple[float, float], ...]:
    """Return numerators and denominators. A definition that divides them has the exact coefficient over the reals."""
    return tuple((float(each.numerator), float(each.denominator)) for each in fractions)


def polynomial(coefficients: tuple[tuple[float, float], ...], x: Any) -> Any:
    """Return the value of a polynomial whose coefficients are `ratios`, from the constant term on."""
    value = coefficients[-1][0] / coefficients[-1][1]
    for numerator, denominator in coefficients[-2::-1]:
        value = value * x + numerator / denominator
    return value


def next_count(count: Any) -> Any:
    """Count one more term of a loop that must not run for long."""
    if count >= MOST_TERMS:
        raise Unsupported("a special function's series converges too slowly at these operands")
    return count + 1


def series(ratio: Callable[[Any], Any]) -> Any:
    """Return 1 + t(1) + t(2) + ..., where t(k) = t(k - 1) * ratio(k)."""
    k = 0.0
    term = 1.0
    total = 1.0
    while abs(term) > TOLERANCE * abs(total):
        k = next_count(k)
        term = term * ratio(k)
        total = total + term
    return total


def continued_fraction(first: Any, level: Callable[[Any], tuple[Any, Any]]) -> Any:
    """Return 1 / (first + a(1) / (b(1) + a(2) / (b(2) + ...))), where `level(k)` gives a(k) and b(k).

    This is Steed's method, which adds up the differences between one convergent and the next.
    """
    k = 0.0
    quotient = 1 / first
    difference = quotient
    total = quotient
    while abs(difference) > TOLERANCE * abs(total):
        k = next_count(k)
        numerator, denominator = level(k)
        carried = numerator * quotient
        quotient = 1 / (denominator + carried)
        difference = -difference * (carried * quotient)
        total = total + difference
    return total
