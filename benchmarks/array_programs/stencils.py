"""Stencils with time loops, in one, two and three dimensions."""

import numpy as np

from .program import Program


def burgers_1d(u, nu, dx, dt, steps):
    """Advance the viscous Burgers equation in place, with upwind differences."""
    for _ in range(steps):
        advection = u[1:-1] * (u[1:-1] - u[:-2]) / dx
        diffusion = nu * (u[2:] - 2 * u[1:-1] + u[:-2]) / dx**2
        u[1:-1] += dt * (diffusion - advection)
        u[0] = u[-2]
        u[-1] = u[1]


def burgers_inputs(rng, n, steps):
    return rng.uniform(0.5, 1.5, n), 0.02, 0.1, 0.01, steps


def poisson_2d(p, source, h, sweeps):
    """Relax Poisson's equation by Jacobi sweeps between two buffers."""
    old = p.copy()
    new = p.copy()
    for _ in range(sweeps):
        new[1:-1, 1:-1] = 0.25 * (
            old[2:, 1:-1] + old[:-2, 1:-1] + old[1:-1, 2:] + old[1:-1, :-2] - h * h * source[1:-1, 1:-1]
        )
        old, new = new, old
    return old


def poisson_inputs(rng, rows, columns, sweeps):
    return rng.random((rows, columns)), rng.normal(size=(rows, columns)), 0.05, sweeps


def periodic_laplacian(a):
    return (
        np.roll(a, 1, axis=0)
        + np.roll(a, -1, axis=0)
        + np.roll(a, 1, axis=1)
        + np.roll(a, -1, axis=1)
        - 4 * a
    )


def gray_scott(u, v, feed, kill, steps, du=0.16, dv=0.08):
    """Advance two reacting and diffusing species on a torus, in place."""
    for _ in range(steps):
        reaction = u * v * v
        u += du * periodic_laplacian(u) - reaction + feed * (1 - u)
        v += dv * periodic_laplacian(v) + reaction - (feed + kill) * v
    return u, v


def gray_scott_inputs(rng, rows, columns, steps):
    u = rng.uniform(0.4, 1.0, (rows, columns))
    v = rng.uniform(0.0, 0.3, (rows, columns))
    return u, v, 0.035, 0.062, steps


def wave_3d(previous, current, speed, dt, dx, steps):
    """Advance the acoustic wave equation by leapfrog steps, which rotate three buffers."""
    courant2 = (speed[1:-1, 1:-1, 1:-1] * dt / dx) ** 2
    following = np.zeros_like(current)
    for _ in range(steps):
        center = current[1:-1, 1:-1, 1:-1]
        laplacian = (
            current[2:, 1:-1, 1:-1]
            + current[:-2, 1:-1, 1:-1]
            + current[1:-1, 2:, 1:-1]
            + current[1:-1, :-2, 1:-1]
            + current[1:-1, 1:-1, 2:]
            + current[1:-1, 1:-1, :-2]
            - 6.0 * center
        )
        following[1:-1, 1:-1, 1:-1] = 2.0 * center - previous[1:-1, 1:-1, 1:-1] + courant2 * laplacian
        previous, current, following = current, following, previous
    return current


def wave_inputs(rng, nx, ny, nz, steps):
    current = np.pad(rng.normal(size=(nx - 2, ny - 2, nz - 2)), 1)
    speed = rng.uniform(1.0, 2.0, (nx, ny, nz))
    return 0.9 * current, current, speed, 0.02, 0.1, steps


PROGRAMS = [
    Program(burgers_1d, burgers_inputs, small=(12, 3), other=(37, 5), large=(50_000, 100)),
    Program(poisson_2d, poisson_inputs, small=(6, 7, 3), other=(13, 9, 4), large=(500, 400, 30)),
    Program(gray_scott, gray_scott_inputs, small=(5, 6, 2), other=(11, 8, 5), large=(256, 200, 40)),
    Program(wave_3d, wave_inputs, small=(4, 5, 6, 2), other=(8, 7, 5, 4), large=(70, 64, 60, 12)),
]
