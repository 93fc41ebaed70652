"""Small simulations: a fluid, gravitating bodies, and an iteration in the complex plane."""

import numpy as np

from .program import Program

GRAVITY = 9.81


def shallow_water(eta, u, v, depth, dx, dy, dt, steps):
    """Advance a basin with closed walls on a staggered grid, in place, and return the waves' energy."""
    ny, nx = eta.shape
    flux_x = np.zeros((ny, nx + 1))
    flux_y = np.zeros((ny + 1, nx))
    for _ in range(steps):
        u[:, 1:-1] -= GRAVITY * dt / dx * (eta[:, 1:] - eta[:, :-1])
        v[1:-1, :] -= GRAVITY * dt / dy * (eta[1:, :] - eta[:-1, :])
        u[:, 0] = u[:, -1] = 0.0
        v[0, :] = v[-1, :] = 0.0

        h = depth + eta
        flux_x[:, 1:-1] = u[:, 1:-1] * np.where(u[:, 1:-1] > 0, h[:, :-1], h[:, 1:])
        flux_y[1:-1, :] = v[1:-1, :] * np.where(v[1:-1, :] > 0, h[:-1, :], h[1:, :])
        eta -= dt * (np.diff(flux_x, axis=1) / dx + np.diff(flux_y, axis=0) / dy)
    return 0.5 * GRAVITY * np.sum(eta**2) * dx * dy


def shallow_water_inputs(rng, ny, nx, steps):
    eta = rng.normal(0.0, 0.1, (ny, nx))
    u = rng.normal(0.0, 0.05, (ny, nx + 1))
    v = rng.normal(0.0, 0.05, (ny + 1, nx))
    depth = rng.uniform(8.0, 10.0, (ny, nx))
    return eta, u, v, depth, 100.0, 120.0, 2.0, steps


def accelerations(position, mass, softening):
    separation = position[np.newaxis, :, :] - position[:, np.newaxis, :]
    distance2 = np.sum(separation**2, axis=-1) + softening**2
    weight = mass * distance2**-1.5
    return np.sum(weight[:, :, np.newaxis] * separation, axis=1)


def n_body(position, velocity, mass, dt, steps, softening=0.1):
    """Move the bodies in place by velocity Verlet steps, and return the kinetic energy after each."""
    kinetic = np.empty(steps)
    acceleration = accelerations(position, mass, softening)
    for step in range(steps):
        velocity += 0.5 * dt * acceleration
        position += dt * velocity
        acceleration = accelerations(position, mass, softening)
        velocity += 0.5 * dt * acceleration
        kinetic[step] = 0.5 * np.sum(mass[:, None] * velocity**2)
    return kinetic


def n_body_inputs(rng, n, steps):
    return rng.normal(size=(n, 3)), rng.normal(0.0, 0.3, (n, 3)), rng.uniform(0.5, 1.5, n) / n, 0.01, steps


def mandelbrot(x, y, iterations):
    """Count the steps for which each point of a grid stays within the radius 2."""
    c = x[np.newaxis, :] + 1j * y[:, np.newaxis]
    z = np.zeros_like(c)
    counts = np.zeros(c.shape, dtype=int)
    for _ in range(iterations):
        inside = np.abs(z) <= 2.0
        z[inside] = z[inside] ** 2 + c[inside]
        counts[inside] += 1
    return counts, np.abs(z)


def mandelbrot_inputs(rng, nx, ny, iterations):
    return np.sort(rng.uniform(-2.0, 0.6, nx)), np.sort(rng.uniform(-1.2, 1.2, ny)), iterations


PROGRAMS = [
    Program(shallow_water, shallow_water_inputs, small=(5, 6, 2), other=(12, 9, 5), large=(200, 240, 30)),
    Program(n_body, n_body_inputs, small=(5, 2), other=(14, 4), large=(250, 8)),
    Program(mandelbrot, mandelbrot_inputs, small=(6, 5, 5), other=(11, 14, 12), large=(300, 240, 40)),
]
