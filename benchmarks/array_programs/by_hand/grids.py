"""The stencils and the simulations."""

import numpy as np

from ..simulations import GRAVITY
from . import compiled


@compiled
def burgers_1d(u, nu, dx, dt, steps):
    old, new = u, u.copy()
    for _ in range(steps):
        for i in range(len(u) - 2):
            advection = old[i + 1] * (old[i + 1] - old[i]) / dx
            diffusion = nu * (old[i + 2] - 2 * old[i + 1] + old[i]) / dx**2
            new[i + 1] = old[i + 1] + dt * (diffusion - advection)
        new[0] = new[-2]
        new[-1] = new[1]
        old, new = new, old
    if steps % 2:
        u[:] = old


@compiled
def poisson_2d(p, source, h, sweeps):
    old, new = p.copy(), p.copy()
    for _ in range(sweeps):
        for i in range(1, p.shape[0] - 1):
            for j in range(p.shape[1] - 2):
                neighbours = old[i + 1, j + 1] + old[i - 1, j + 1] + old[i, j + 2] + old[i, j]
                new[i, j + 1] = 0.25 * (neighbours - h * h * source[i, j + 1])
        old, new = new, old
    return old


@compiled
def _react(u, v, new_u, new_v, i, up, down, j, left, right, feed, kill):
    reaction = u[i, j] * v[i, j] * v[i, j]
    spread_u = u[up, j] + u[down, j] + u[i, left] + u[i, right] - 4 * u[i, j]
    spread_v = v[up, j] + v[down, j] + v[i, left] + v[i, right] - 4 * v[i, j]
    new_u[i, j] = u[i, j] + (0.16 * spread_u - reaction + feed * (1 - u[i, j]))
    new_v[i, j] = v[i, j] + (0.08 * spread_v + reaction - (feed + kill) * v[i, j])


@compiled
def gray_scott(u, v, feed, kill, steps):
    rows, columns = u.shape
    old_u, old_v, new_u, new_v = u, v, u.copy(), v.copy()
    for _ in range(steps):
        for i in range(rows):
            up, down = (i - 1) % rows, (i + 1) % rows
            for j in range(columns - 2):
                _react(old_u, old_v, new_u, new_v, i, up, down, j + 1, j, j + 2, feed, kill)
            for j in (0, columns - 1):
                _react(old_u, old_v, new_u, new_v, i, up, down, j, j - 1, (j + 1) % columns, feed, kill)
        old_u, old_v, new_u, new_v = new_u, new_v, old_u, old_v
    if steps % 2:
        u[:] = old_u
        v[:] = old_v
    return u, v


@compiled
def wave_3d(previous, current, speed, dt, dx, steps):
    following = np.zeros_like(current)
    nx, ny, nz = current.shape
    for _ in range(steps):
        for i in range(1, nx - 1):
            for j in range(1, ny - 1):
                for k in range(nz - 2):
                    center = current[i, j, k + 1]
                    laplacian = current[i + 1, j, k + 1] + current[i - 1, j, k + 1] + current[i, j + 1, k + 1]
                    laplacian += (
                        current[i, j - 1, k + 1] + current[i, j, k + 2] + current[i, j, k] - 6 * center
                    )
                    courant2 = (speed[i, j, k + 1] * dt / dx) ** 2
                    following[i, j, k + 1] = 2 * center - previous[i, j, k + 1] + courant2 * laplacian
        previous, current, following = current, following, previous
    return current


@compiled
def shallow_water(eta, u, v, depth, dx, dy, dt, steps):
    ny, nx = eta.shape
    flux_x, flux_y = np.zeros((ny, nx + 1)), np.zeros((ny + 1, nx))
    for _ in range(steps):
        u[:, 0] = u[:, -1] = 0.0
        v[0, :] = v[-1, :] = 0.0
        for i in range(ny):
            for j in range(nx - 1):
                u[i, j + 1] -= GRAVITY * dt / dx * (eta[i, j + 1] - eta[i, j])
                left, right = depth[i, j] + eta[i, j], depth[i, j + 1] + eta[i, j + 1]
                flux_x[i, j + 1] = u[i, j + 1] * (left if u[i, j + 1] > 0 else right)
        for i in range(1, ny):
            for j in range(nx):
                v[i, j] -= GRAVITY * dt / dy * (eta[i, j] - eta[i - 1, j])
                below, above = depth[i - 1, j] + eta[i - 1, j], depth[i, j] + eta[i, j]
                flux_y[i, j] = v[i, j] * (below if v[i, j] > 0 else above)
        for i in range(ny):
            for j in range(nx):
                eta[i, j] -= dt * (
                    (flux_x[i, j + 1] - flux_x[i, j]) / dx + (flux_y[i + 1, j] - flux_y[i, j]) / dy
                )
    return 0.5 * GRAVITY * np.sum(eta**2) * dx * dy


@compiled
def _accelerations(position, mass, softening):
    x, y, z = position[:, 0].copy(), position[:, 1].copy(), position[:, 2].copy()
    result = np.empty_like(position)
    for i in range(len(mass)):
        ax = ay = az = 0.0
        for j in range(len(mass)):
            dx, dy, dz = x[j] - x[i], y[j] - y[i], z[j] - z[i]
            distance2 = dx * dx + dy * dy + dz * dz + softening**2
            weight = mass[j] / (distance2 * np.sqrt(distance2))
            ax += weight * dx
            ay += weight * dy
            az += weight * dz
        result[i, 0], result[i, 1], result[i, 2] = ax, ay, az
    return result


@compiled
def n_body(position, velocity, mass, dt, steps):
    kinetic = np.empty(steps)
    acceleration = _accelerations(position, mass, 0.1)
    for step in range(steps):
        velocity += 0.5 * dt * acceleration
        position += dt * velocity
        acceleration = _accelerations(position, mass, 0.1)
        velocity += 0.5 * dt * acceleration
        kinetic[step] = 0.5 * np.sum(mass[:, None] * velocity**2)
    return kinetic


@compiled
def mandelbrot(x, y, iterations):
    counts = np.zeros((len(y), len(x)), np.int64)
    radii = np.empty(counts.shape)
    for i in range(len(y)):
        for j in range(len(x)):
            z, c = 0j, complex(x[j], y[i])
            while counts[i, j] < iterations and z.real * z.real + z.imag * z.imag <= 4:
                z = z * z + c
                counts[i, j] += 1
            radii[i, j] = abs(z)
    return counts, radii
