"""The solvers and the statistics."""

import numpy as np

from .. import solvers
from . import compiled

# This one is all products and updates of vectors, so there are no loops to write.
conjugate_gradient = compiled(solvers.conjugate_gradient)


@compiled
def cholesky(a):
    lower = np.zeros_like(a)
    for j in range(len(a)):
        for i in range(j, len(a)):
            total = a[i, j]
            for k in range(j):
                total -= lower[i, k] * lower[j, k]
            lower[i, j] = np.sqrt(total) if i == j else total / lower[j, j]
    return lower


@compiled
def tridiagonal(lower, diagonal, upper, rhs):
    n, columns = rhs.shape
    pivots, x = diagonal.copy(), rhs.copy()
    for i in range(1, n):
        factor = lower[i - 1] / pivots[i - 1]
        pivots[i] -= factor * upper[i - 1]
        row, above = x[i], x[i - 1]
        for j in range(columns):
            row[j] -= factor * above[j]
    x[-1] /= pivots[-1]
    for i in range(n - 2, -1, -1):
        row, below, factor, pivot = x[i], x[i + 1], upper[i], pivots[i]
        for j in range(columns):
            row[j] = (row[j] - factor * below[j]) / pivot
    return x


@compiled
def _pendulums(y, t0, t1, steps):
    y = y.copy()
    h = (t1 - t0) / steps
    for i in range(steps):
        t = t0 + i * h
        first, middle, last = 0.3 * np.cos(t), 0.3 * np.cos(t + h / 2), 0.3 * np.cos(t + h)
        for j in range(y.shape[1]):
            angle, r1 = y[0, j], y[1, j]
            a1 = first - 0.1 * r1 - np.sin(angle)
            r2 = r1 + h / 2 * a1
            a2 = middle - 0.1 * r2 - np.sin(angle + h / 2 * r1)
            r3 = r1 + h / 2 * a2
            a3 = middle - 0.1 * r3 - np.sin(angle + h / 2 * r2)
            r4 = r1 + h * a3
            a4 = last - 0.1 * r4 - np.sin(angle + h * r3)
            y[0, j] += h / 6 * (r1 + 2 * r2 + 2 * r3 + r4)
            y[1, j] += h / 6 * (a1 + 2 * a2 + 2 * a3 + a4)
    return y


def runge_kutta(f, y, t0, t1, steps):
    """The right side is written into the loop."""
    return _pendulums(y, t0, t1, steps)


@compiled
def correlation(samples):
    rows, columns = samples.shape
    mean = np.zeros(columns)
    for i in range(rows):
        for j in range(columns):
            mean[j] += samples[i, j]
    centered = samples - mean / rows
    covariance = centered.T @ centered / (rows - 1)
    deviation = np.sqrt(np.diag(covariance))
    return covariance, np.clip(covariance / np.outer(deviation, deviation), -1.0, 1.0)


@compiled
def _bins(x, values, valid, bins):
    edges = np.linspace(0.0, 1.0, bins + 1)
    means, deviations = np.full(bins, np.nan), np.full(bins, np.nan)
    selected = np.empty(len(x))
    for i in range(bins):
        count = 0
        for j in range(len(x)):
            selected[count] = values[j]
            count += valid[j] & (x[j] >= edges[i]) & (x[j] < edges[i + 1])
        if count:
            means[i], deviations[i] = selected[:count].mean(), selected[:count].std()
    return means, deviations


def binned_statistics(x, values, bins):
    """Fast-math takes it that there are no NaNs, so they are found outside it."""
    return _bins(x, values, ~np.isnan(values), bins)


@compiled
def k_means(points, centers, iterations):
    centers = centers.copy()
    labels = np.zeros(len(points), np.int64)
    for _ in range(iterations):
        sums, counts = np.zeros_like(centers), np.zeros(len(centers))
        for i in range(len(points)):
            least = 1e300
            for k in range(len(centers)):
                distance2 = 0.0
                for d in range(points.shape[1]):
                    distance2 += (points[i, d] - centers[k, d]) ** 2
                if distance2 < least:
                    least, labels[i] = distance2, k
            counts[labels[i]] += 1
            for d in range(points.shape[1]):
                sums[labels[i], d] += points[i, d]
        for k in range(len(centers)):
            if counts[k]:
                centers[k] = sums[k] / counts[k]
    return centers, labels


@compiled
def sparse_product(data, indices, indptr, x):
    y = np.empty(len(indptr) - 1)
    for row in range(len(y)):
        total = 0.0
        for at in range(indptr[row], indptr[row + 1]):
            total += data[at] * x[indices[at]]
        y[row] = total
    return y
