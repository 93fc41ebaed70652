"""A 95% interval for a mean error, whose tail may be heavy.

Near a zero of the result, the relative error grows as a power of the distance. So the largest errors follow a
Pareto law, and a sample's mean misses what lies beyond its largest. The upper end adds that part. The law's
exponent is Hill's estimate (Hill, "A Simple General Approach to Inference About the Tail of a Distribution", 1975).
"""

import math

import numpy as np

from poseidon_lab.ir.types import Array

# A normal variable lies within this many standard deviations of its mean with a chance of 95%.
_Z = 1.96
# A Poisson count of k has an upper limit near k + 1.96 sqrt(k) + 2.7. The last term matters where a few large
# errors make up the mean.
_POISSON_TERM = 2.7
# The law is fitted to this many of the largest errors. More would steady the fit, but reach out of the tail.
_MOST_FITTED = 256
# For the same reason it is fitted to at most this share of a small sample.
_MOST_FITTED_SHARE = 1 / 16
# Fewer errors than this say too little about the exponent, and no law is fitted.
_FEWEST_FITTED = 8
# The tail is followed down to points as rare as this. The attack reports what is rarer still.
_RAREST = 1e-9
# The tail is integrated on this many points, which puts them under a tenth apart in the logarithm of the rarity.
_INTEGRATION_POINTS = 256


def sample_interval(errors: Array) -> tuple[float, float]:
    """Return the interval for the mean of relative errors at independent points."""
    count = len(errors)
    return interval(
        mean=float(errors.mean()),
        standard_error=float(errors.std()) / math.sqrt(count),
        largest=np.sort(errors)[::-1],
        count=count,
        ceiling=1.0,
    )


def interval(
    *, mean: float, standard_error: float, largest: Array, count: float, ceiling: float
) -> tuple[float, float]:
    """Return the interval for a mean over `count` errors. It always holds `mean` itself.

    `largest` has the largest of the errors, in descending order. No error is taken to exceed `ceiling`.
    """
    tail_size = min(_MOST_FITTED, int(count * _MOST_FITTED_SHARE), len(largest) - 1)
    mean_without_tail = mean - float(largest[:tail_size].sum()) / count

    upper = mean + _Z * standard_error + _POISSON_TERM * largest[0] / count
    threshold = largest[tail_size]
    if tail_size >= _FEWEST_FITTED and threshold > 0:
        upper = max(
            upper, mean_without_tail + _tail_contribution(largest[:tail_size], threshold, count, ceiling)
        )
    upper = min(float(upper), ceiling)

    # A few large errors inflate the standard error, but the mean is hardly below half of what it is without them.
    lower = max(mean - _Z * standard_error, mean_without_tail / 2, 0.0)
    return min(lower, mean), max(mean, upper)


def _tail_contribution(tail: Array, threshold: float, count: float, ceiling: float) -> float:
    """Return what the errors above `threshold` add to the mean, by a Pareto law that is fitted to the `tail`.

    By that law, an error that is r times rarer than the threshold is `threshold * r**exponent`, up to the ceiling.
    The exponent is taken at the upper end of its own 95% interval.
    """
    hill_estimate = float(np.mean(np.log(tail) - np.log(threshold)))
    exponent = hill_estimate * (1 + _Z / math.sqrt(len(tail)))
    share = len(tail) / count
    # The integral runs over log r, and the points at log r have the density `share / r`.
    log_rarity = np.linspace(0, math.log(share / _RAREST), _INTEGRATION_POINTS)
    log_errors = np.minimum(math.log(threshold) + exponent * log_rarity, math.log(max(ceiling, threshold)))
    integral = np.exp(log_errors - log_rarity).mean() * log_rarity[-1]
    return share * float(integral)
