"""Statistics, clustering and a sparse matrix."""

import numpy as np

from .program import Program


def correlation(samples):
    """Return the covariance and the correlation matrix of the columns."""
    centered = samples - samples.mean(axis=0)
    covariance = centered.T @ centered / (len(samples) - 1)
    deviation = np.sqrt(np.diag(covariance))
    return covariance, np.clip(covariance / np.outer(deviation, deviation), -1.0, 1.0)


def correlation_inputs(rng, rows, columns):
    return (rng.normal(5.0, 2.0, (rows, columns)) + rng.normal(size=(rows, 1)),)


def binned_statistics(x, values, bins):
    """Return the mean and the standard deviation of the values in equal bins of x, ignoring NaNs."""
    edges = np.linspace(0.0, 1.0, bins + 1)
    valid = ~np.isnan(values)
    means = np.full(bins, np.nan)
    deviations = np.full(bins, np.nan)
    for i in range(bins):
        members = valid & (x >= edges[i]) & (x < edges[i + 1])
        if members.any():
            selected = values[members]
            means[i] = selected.mean()
            deviations[i] = selected.std()
    return means, deviations


def binned_inputs(rng, n, bins):
    x = rng.random(n)
    values = np.sin(3 * x) + rng.normal(0.0, 0.1, n)
    values[::11] = np.nan
    return x, values, bins


def k_means(points, centers, iterations):
    """Return the centers and the labels after some of Lloyd's iterations."""
    centers = centers.copy()
    labels = np.zeros(len(points), dtype=int)
    for _ in range(iterations):
        distances = np.linalg.norm(points[:, None, :] - centers[None, :, :], axis=2)
        labels = np.argmin(distances, axis=1)
        for k in range(len(centers)):
            members = labels == k
            if np.any(members):
                centers[k] = points[members].mean(axis=0)
    return centers, labels


def k_means_inputs(rng, n, dimensions, clusters, iterations):
    centers = rng.normal(0.0, 3.0, (clusters, dimensions))
    points = centers[rng.integers(0, clusters, n)] + rng.normal(size=(n, dimensions))
    return points, centers + rng.normal(size=centers.shape), iterations


def sparse_product(data, indices, indptr, x):
    """Multiply a matrix in compressed sparse rows by a vector."""
    y = np.zeros(len(indptr) - 1)
    for row in range(len(y)):
        start, stop = indptr[row], indptr[row + 1]
        y[row] = np.sum(data[start:stop] * x[indices[start:stop]])
    return y


def sparse_inputs(rng, rows, columns, longest_row):
    lengths = rng.integers(0, longest_row, rows, endpoint=True)
    indptr = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)
    indices = rng.integers(0, columns, indptr[-1], dtype=np.int32)
    return rng.normal(size=indptr[-1]), indices, indptr, rng.normal(size=columns)


PROGRAMS = [
    Program(correlation, correlation_inputs, small=(7, 3), other=(20, 6), large=(10_000, 200)),
    Program(binned_statistics, binned_inputs, small=(16, 3), other=(50, 7), large=(500_000, 40)),
    Program(k_means, k_means_inputs, small=(10, 2, 3, 2), other=(31, 3, 4, 3), large=(10_000, 6, 10, 5)),
    Program(sparse_product, sparse_inputs, small=(5, 6, 4), other=(17, 13, 6), large=(6000, 6000, 100)),
]
