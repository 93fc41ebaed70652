"""A computed float beside its exact value, with the error between them."""

import math
from typing import NamedTuple

from poseidon_lab.ir.types import F64
from poseidon_lab.reference.arithmetic import UNDEFINED
from poseidon_lab.reference.reals import Ball

# A ball with fewer good bits than this does not settle a binary64 number, which has 53.
_FEWEST_GOOD_BITS = 60
_SMALLEST_FLOAT = F64.format.smallest


class Pair(NamedTuple):
    """A computed float, its exact value, and the error between them. `paired` works out the error."""

    computed: float
    # The exact value. It is UNDEFINED where that does not exist, or is not known.
    ball: Ball
    # The ball as a binary64 number.
    exact: float
    # The size of the relative error. It is 0 only if there is no error, and NaN where there is no exact value.
    relative: float = 0.0
    # The position of the step that made the value. An argument or an exact constant has none.
    source: int | None = None
    # Computed minus exact. It is infinite if the computed value is NaN.
    error: float = 0.0

    @property
    def is_exact(self) -> bool:
        """Whether the computed value is the exact one."""
        return self.relative == 0

    @property
    def has_error(self) -> bool:
        """Whether there is an exact value, and the computed value differs from it."""
        return self.relative > 0


def paired(computed: float, ball: Ball, source: int | None = None) -> Pair:
    """Set a computed value beside its exact one, and work out the error.

    An inexact ball that is tied with a float is replaced by that float. A ball that is too wide to settle a binary64
    number counts as no exact value.
    """
    if ball is UNDEFINED:
        return Pair(computed, UNDEFINED, exact=math.nan, relative=math.nan, source=source, error=math.nan)
    exact = float(ball.mid())
    if not ball.is_exact():
        if _is_tied_with(ball, exact):
            ball = type(ball)(exact)
        elif ball.rel_accuracy_bits() < _FEWEST_GOOD_BITS:
            return paired(computed, UNDEFINED, source)
    if ball == computed:
        relative = error = 0.0
    elif not math.isfinite(computed):
        relative = math.inf
        error = -math.inf if computed < 0 else math.inf
    elif ball == 0 or not ball.is_finite():
        relative = math.inf
        error = computed - exact
    else:
        difference = computed - ball
        # Only an exact value may have a relative error of 0, however small the error is.
        relative = max(abs(float(difference / ball)), _SMALLEST_FLOAT)
        error = float(difference)
    return Pair(computed, ball, exact, relative, source, error)


def _is_tied_with(ball: Ball, nearest: float) -> bool:
    """Tell whether a ball may be taken for the float `nearest`: it holds that float, and its radius underflows.

    This is needed because balls cannot prove that x / 3 * 3 is x.
    """
    return ball.is_finite() and float(ball.rad()) == 0 and math.isfinite(nearest) and ball.contains(nearest)
