"""The reported computations, restated as their authors would write them. The two in C are in kernels.c.

They are not to be reworded to suit the lab.
"""

import numpy as np
from numpy.typing import NDArray

Doubles = NDArray[np.float64]
Singles = NDArray[np.float32]


def moving_sum(x: Doubles, window: int) -> Doubles:
    sums = np.empty(len(x))
    total = 0.0
    for i in range(len(x)):
        leaving = x[i - window] if i >= window else 0.0
        total = total + x[i] - leaving
        sums[i] = total
    return sums


def centroid(ring: Doubles) -> tuple[float, float]:
    twice_area = x_moment = y_moment = 0.0
    for i in range(len(ring)):
        x0, y0 = ring[i]
        x1, y1 = ring[(i + 1) % len(ring)]
        cross = x0 * y1 - x1 * y0
        twice_area += cross
        x_moment += (x0 + x1) * cross
        y_moment += (y0 + y1) * cross
    return x_moment / (3 * twice_area), y_moment / (3 * twice_area)


def geometric_mean(values: list[float]) -> float:
    product = 1.0
    for value in values:
        product *= value
    mean: float = product ** (1 / len(values))
    return mean


def model_clock(t: np.float32, dt: np.float32, steps: int) -> np.float32:
    for _ in range(steps):
        t = t + dt
    return t


def hypergeometric(a: float, b: float, c: float, z: float) -> float:
    total = term = 1.0
    k = 0
    while abs(term) > 1e-17 * abs(total):
        term *= (a + k) * (b + k) * z / ((c + k) * (k + 1))
        total += term
        k += 1
    return total


def laguerre(n: int, alpha: float, x: float) -> float:
    previous, current = 0.0, 1.0
    for k in range(n):
        following = ((2 * k + 1 + alpha - x) * current - (k + alpha) * previous) / (k + 1)
        previous, current = current, following
    return current


def biquad(x: Singles, b: Singles, a: Singles) -> Singles:
    y = np.empty_like(x)
    first = second = np.float32(0)
    for i in range(len(x)):
        y[i] = b[0] * x[i] + first
        first = b[1] * x[i] - a[1] * y[i] + second
        second = b[2] * x[i] - a[2] * y[i]
    return y


def conway_maxwell(k: int, rate: float, nu: float) -> float:
    normaliser = term = 1.0
    j = 0
    while term > 1e-18 * normaliser:
        j += 1
        term *= rate / j**nu
        normaliser += term
    probability = 1 / normaliser
    for j in range(1, k + 1):
        probability *= rate / j**nu
    return probability


def kalman_covariance(P: Doubles, F: Doubles, Q: Doubles, h: Doubles, r: float, steps: int) -> Doubles:
    for _ in range(steps):
        P = F @ P @ F.T + Q
        gain = P @ h / (h @ P @ h + r)
        P = P - np.outer(gain, h @ P)
    return P


def viterbi(start: Doubles, transition: Doubles, emission: Doubles, symbols: NDArray[np.int64]) -> float:
    """The log probability of the likeliest path of states."""
    best = start * emission[:, symbols[0]]
    for symbol in symbols[1:]:
        best = np.max(best[:, None] * transition, axis=0) * emission[:, symbol]
    return float(np.log(best.max()))
