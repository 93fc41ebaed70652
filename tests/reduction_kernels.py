"""Kernels with reductions, as people write them. `x`, `y` and `w` are vectors of one length, and `m` is a matrix."""

import numpy as np


def variance(x):
    return np.mean(x * x) - np.mean(x) ** 2


def correlation(x, y):
    n = len(x)
    sx = sy = sxx = syy = sxy = 0.0
    for i in range(n):
        sx += x[i]
        sy += y[i]
        sxx += x[i] ** 2
        syy += y[i] ** 2
        sxy += x[i] * y[i]
    return (n * sxy - sx * sy) / np.sqrt((n * sxx - sx * sx) * (n * syy - sy * sy))


def weighted_variance(x, w):
    return (w * x * x).sum() / w.sum() - ((w * x).sum() / w.sum()) ** 2


def moments_of_positive(x):
    n = 0
    total = squares = 0.0
    for value in x:
        if value > 0:
            n += 1
            total += value
            squares += value * value
    return total / n, squares / n - (total / n) ** 2


def variance_of_every_other_backwards(x):
    n = 0
    total = squares = 0.0
    for i in range(len(x) - 1, -1, -2):
        n += 1
        total += x[i]
        squares += x[i] * x[i]
    return squares / n - (total / n) ** 2


def third_moment(x):
    mean = x.mean()
    return (x**3).mean() - 3 * mean * (x * x).mean() + 2 * mean**3


def column_variances(m):
    return (m**2).mean(axis=0) - m.mean(axis=0) ** 2


def covariance_matrix(m):
    means = m.mean(axis=0)
    return m.T @ m / len(m) - np.outer(means, means)


def standardised_rows(m):
    means = m.mean(-1, keepdims=True)
    return (m - means) / np.sqrt((m * m).mean(-1, keepdims=True) - means * means + 1)


def squared_distance(x, y):
    return np.dot(x, x) - 2 * np.dot(x, y) + np.dot(y, y)


def log_sum_exp(x):
    return np.log(np.sum(np.exp(x)))


def softmax_of_columns(m):
    e = np.exp(m)
    e /= e.sum(axis=0)
    return e


def cross_entropy(x):
    return -np.log(np.exp(x[0]) / np.exp(x).sum())


def thermal_mean(x):
    weights = np.exp(-x)
    return (x * weights).sum() / weights.sum()


def masked_log_sum_exp(x, w):
    return np.log(np.sum(w * np.exp(x)) + np.exp(x[0]))


def log_likelihood(x):
    return np.log(np.prod(np.exp(-x * x / 2) / np.sqrt(2 * np.pi)))


def chance_of_any(x):
    return 1 - np.prod(1 - x)


def norm(x):
    return np.sqrt(np.sum(x * x))


def cosine(x, y):
    return x @ y / (np.sqrt(x @ x) * np.sqrt(y @ y))


def p_norm(x, w):
    p = 3 + w[0]
    return (np.abs(x) ** p).sum() ** (1 / p)


def norm_from_the_first_element(x):
    squares = x[0] * x[0]
    for i in range(1, len(x)):
        squares += x[i] * x[i]
    return np.sqrt(squares)


def root_of_two_likelihoods(x, y):
    return np.sqrt(np.prod(x) + np.prod(y))


def above_the_mean(x):
    mean = x.mean()
    total = 1.0
    for value in x:
        if value > mean:
            total += np.exp(value)
    return np.log(total)


# Those below look like the others, and a rewrite that took them for the others would change their results.


def nearly_a_variance(x):
    return np.sum(x * x) / (len(x) - 1) - np.mean(x) ** 2


def over_two_ranges(x):
    return np.mean(x[1:] * x[1:]) - np.mean(x) ** 2


def powers_that_vary(x, y, w):
    return (y * x**w).sum() / (x**w).sum()


def changed_between_the_sums(x):
    total = x.sum()
    x[0] = 7.0
    return np.mean(x * x) - (total / len(x)) ** 2


def changed_after_the_sums(x):
    total = x.sum()
    squares = (x * x).sum()
    x *= 2
    return squares / len(x) - (total / len(x)) ** 2


def temporary_with_one_other_element(x):
    e = np.exp(x)
    e[1] = 0.5
    return e / e.sum()


def temporary_partly_filled(x):
    e = np.ones(len(x))
    for i in range(len(x) - 1):
        e[i] = np.exp(x[i])
    return np.log(e.sum())


def partly_normalised(x):
    e = np.exp(x)
    total = e.sum()
    for i in range(len(x) - 1):
        e[i] /= total
    return e


def standardised_in_place(x):
    mean = x.mean()
    spread = np.sqrt((x * x).mean() - mean * mean)
    for i in range(len(x)):
        x[i] = (x[i] - mean) / spread


def running_totals(x):
    total = 0.0
    for i in range(len(x)):
        total += np.exp(x[i])
        x[i] = total
    return np.log(total)


def sum_that_stops_early(x):
    total = 0.0
    for value in x:
        if value > 1.9:
            break
        total += np.exp(value)
    return np.log(total + 1)


def smoothed_repeatedly(x):
    y = x.copy()
    for _ in range(3):
        e = np.exp(y)
        y = y + e / e.sum()
    return y


def transposed_temporary(m):
    e = np.exp(m)
    square = e[:2, :2]
    return np.log((square * square.T).sum(axis=1))
