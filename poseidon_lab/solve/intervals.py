"""A 95% interval for a mean error, whose tail may be heavy.

Near a zero of the result, the relative error grows as a power of the distance. So the largest errors follow a
Pareto law, and a sample's mean misses what lies beyond its largest. The upper end adds that part.
"""

import math

import numpy as np

from poseidon_lab.ir.types import Array

_Z = 1.96
# A Poisson count of k has an upper limit near k + 1.96 sqrt(k) + 2.7. The last term covers a few large errors.
_POISSON_TERM = 2.7
# The law is fitted to this many of the largest errors, or to a sixteenth of a small sample.
_MOST_FITTED, _FITTED_SHARE, _FEWEST_FITTED = 256, 1 / 16, 8
# The tail is followed down to points as rare as this. The attack reports what is rarer still.
_RAREST = 1e-9
_STEPS = 256


def sample_interval(errors: Array) -> tuple[float, float]:
    """For independent relative errors."""
    count = len(errors)
    deviation = float(errors.std()) / math.sqrt(count)
    return interval(float(errors.mean()), deviation, np.sort(errors)[::-1], count, ceiling=1.0)


def interval(
    mean: float, deviation: float, largest: Array, count: float, ceiling: float
) -> tuple[float, float]:
    """`deviation` is the mean's standard error, `largest` the largest errors descending, and `ceiling` the worst."""
    fitted = min(_MOST_FITTED, int(count * _FITTED_SHARE), len(largest) - 1)
    upper = mean + _Z * deviation + _POISSON_TERM * largest[0] / count
    if fitted >= _FEWEST_FITTED and largest[fitted] > 0:
        seen = float(largest[:fitted].sum()) / count
        upper = max(upper, mean - seen + _tail(largest[: fitted + 1], count, ceiling))
    # A few large errors inflate the deviation, and the mean is no lower than it would be without them.
    trimmed = mean - float(largest[:fitted].sum()) / count
    lower = max(mean - _Z * deviation, trimmed / 2, 0.0)
    return min(lower, mean), max(mean, min(float(upper), ceiling))


def _tail(largest: Array, count: float, ceiling: float) -> float:
    """What errors beyond the last of these add to the mean, by the upper limit of Hill's estimate of their law."""
    fitted, threshold = len(largest) - 1, largest[-1]
    exponent = float(np.mean(np.log(largest[:-1]) - np.log(threshold))) * (1 + _Z / math.sqrt(fitted))
    share = fitted / count
    # The integral runs over the logarithm of how much rarer than the threshold an error is.
    rarity = np.linspace(0, math.log(share / _RAREST), _STEPS)
    log_errors = np.minimum(math.log(threshold) + exponent * rarity, math.log(max(ceiling, threshold)))
    return share * float(np.exp(log_errors - rarity).mean() * rarity[-1])
