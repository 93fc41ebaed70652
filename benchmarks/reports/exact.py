"""What each kernel means over the reals, on mpmath numbers and lists of them, by another route than the kernel's."""

from itertools import pairwise
from typing import Any

import mpmath as mp

# This is enough for the Laguerre sum, which cancels the most: 3,000 bits give the same references.
PRECISION = 700


def moving_sum(x: Any, window: int) -> Any:
    return [mp.fsum(x[max(0, end - window) : end]) for end in range(1, len(x) + 1)]


def centroid(ring: Any) -> Any:
    """Average the centres of a fan of triangles, weighted by their areas."""
    first = ring[0]
    areas, centres = [], []
    for p, q in pairwise(ring[1:]):
        areas.append((p[0] - first[0]) * (q[1] - first[1]) - (q[0] - first[0]) * (p[1] - first[1]))
        centres.append([(first[axis] + p[axis] + q[axis]) / 3 for axis in (0, 1)])
    return [mp.fdot(areas, column) / mp.fsum(areas) for column in zip(*centres)]


def geometric_mean(values: Any) -> Any:
    return mp.exp(mp.fsum(mp.log(value) for value in values) / len(values))


def model_clock(t: Any, dt: Any, steps: int) -> Any:
    return t + steps * dt


def hypergeometric(a: Any, b: Any, c: Any, z: Any) -> Any:
    return mp.hyp2f1(a, b, c, z)


def laguerre(n: int, alpha: Any, x: Any) -> Any:
    return mp.fsum(mp.binomial(n + alpha, n - i) * (-x) ** i / mp.factorial(i) for i in range(n + 1))


def biquad(x: Any, b: Any, a: Any) -> Any:
    """Run the difference equation in direct form I."""
    padded = [0, 0, *x]
    y = [0, 0]
    for i in range(len(x)):
        forward = b[0] * padded[i + 2] + b[1] * padded[i + 1] + b[2] * padded[i]
        y.append(forward - a[1] * y[-1] - a[2] * y[-2])
    return y[2:]


def conway_maxwell(k: int, rate: Any, nu: Any) -> Any:
    log_rate = mp.log(rate)

    def weight(j: int) -> Any:
        return mp.exp(j * log_rate - nu * mp.loggamma(j + 1))

    # At a mode of several hundred, the weights beyond twice the mode are below 1e-70 of the largest.
    last = 2 * int(rate ** (1 / nu))
    return weight(k) / mp.fsum(weight(j) for j in range(last))


def kalman_covariance(P: Any, F: Any, Q: Any, h: Any, r: Any, steps: int) -> Any:
    """Update in information form."""
    P, F, Q, h = (mp.matrix(entries) for entries in (P, F, Q, h))
    for _ in range(steps):
        predicted = F * P * F.T + Q
        P = mp.inverse(mp.inverse(predicted) + h * h.T / r)
    return P.tolist()


def viterbi(start: Any, transition: Any, emission: Any, symbols: list[int]) -> Any:
    states = range(len(start))
    moves = [[mp.log(p) for p in row] for row in transition]
    emits = [[mp.log(p) for p in row] for row in emission]
    best = [mp.log(start[j]) + emits[j][symbols[0]] for j in states]
    for symbol in symbols[1:]:
        best = [max(best[i] + moves[i][j] for i in states) + emits[j][symbol] for j in states]
    return max(best)


def clock_skew(when: Any, offset: Any, n: int) -> Any:
    middle = mp.fsum(when) / n
    centred = [t - middle for t in when]
    return mp.fdot(centred, offset) / mp.fdot(centred, centred)


def cosine(u: Any, v: Any, n: int) -> Any:
    return mp.fdot(u, v) / (mp.norm(u) * mp.norm(v))
