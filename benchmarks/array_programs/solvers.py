"""Solvers of linear systems and of differential equations."""

import numpy as np

from .program import Program


def positive_definite(rng, n):
    factor = rng.normal(size=(n, n))
    return factor @ factor.T / n + 0.5 * np.eye(n)


def conjugate_gradient(a, b, tolerance=1e-10, max_iterations=500):
    """Solve a positive definite system."""
    x = np.zeros_like(b)
    r = b - a @ x
    p = r.copy()
    rr = r @ r
    iterations = 0
    while np.sqrt(rr) > tolerance * np.linalg.norm(b) and iterations < max_iterations:
        ap = a @ p
        alpha = rr / np.dot(p, ap)
        x += alpha * p
        r -= alpha * ap
        rr_new = r @ r
        p = r + (rr_new / rr) * p
        rr = rr_new
        iterations += 1
    return x


def conjugate_gradient_inputs(rng, n):
    return positive_definite(rng, n), rng.normal(size=n)


def cholesky(a):
    """Return the lower triangular factor, computed a column at a time."""
    n = len(a)
    lower = np.zeros_like(a)
    for j in range(n):
        pivot = a[j, j] - np.dot(lower[j, :j], lower[j, :j])
        if pivot <= 0:
            raise ValueError("the matrix is not positive definite")
        lower[j, j] = np.sqrt(pivot)
        lower[j + 1 :, j] = (a[j + 1 :, j] - lower[j + 1 :, :j] @ lower[j, :j]) / lower[j, j]
    return lower


def cholesky_inputs(rng, n):
    return (positive_definite(rng, n),)


def tridiagonal(lower, diagonal, upper, rhs):
    """Solve one tridiagonal system for each column of `rhs`, by the Thomas algorithm."""
    n = diagonal.size
    pivots = diagonal.copy()
    x = rhs.copy()
    for i in range(1, n):
        factor = lower[i - 1] / pivots[i - 1]
        pivots[i] -= factor * upper[i - 1]
        x[i] -= factor * x[i - 1]
    x[-1] /= pivots[-1]
    for i in range(n - 2, -1, -1):
        x[i] = (x[i] - upper[i] * x[i + 1]) / pivots[i]
    return x


def tridiagonal_inputs(rng, n, columns):
    lower, upper = rng.uniform(-1.0, 1.0, (2, n - 1))
    return lower, rng.uniform(3.0, 4.0, n), upper, rng.normal(size=(n, columns))


def forced_pendulums(t, state):
    angle, rate = state
    return np.array([rate, 0.3 * np.cos(t) - 0.1 * rate - np.sin(angle)])


def runge_kutta(f, y, t0, t1, steps):
    """Integrate y' = f(t, y) by the classical method of order four."""
    h = (t1 - t0) / steps
    for i in range(steps):
        t = t0 + i * h
        k1 = f(t, y)
        k2 = f(t + h / 2, y + h / 2 * k1)
        k3 = f(t + h / 2, y + h / 2 * k2)
        k4 = f(t + h, y + h * k3)
        y = y + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
    return y


def runge_kutta_inputs(rng, n, steps):
    return forced_pendulums, rng.uniform(-1.0, 1.0, (2, n)), 0.5, 2.5, steps


PROGRAMS = [
    Program(conjugate_gradient, conjugate_gradient_inputs, small=(5,), other=(17,), large=(1400,)),
    Program(cholesky, cholesky_inputs, small=(5,), other=(14,), large=(800,)),
    Program(tridiagonal, tridiagonal_inputs, small=(6, 3), other=(15, 7), large=(4000, 300)),
    Program(runge_kutta, runge_kutta_inputs, small=(4, 3), other=(13, 7), large=(2000, 150)),
]
