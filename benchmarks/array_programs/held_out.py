"""Programs that were written only after the tuning. They are reported apart."""

import numpy as np

from .by_hand import held_out as by_hand
from .program import Program


def heat_rod(u, rate, steps):
    for _ in range(steps):
        u[1:-1] = u[1:-1] + rate * (u[2:] - 2 * u[1:-1] + u[:-2])


def gradient_magnitude(image):
    across = image[1:-1, 2:] - image[1:-1, :-2]
    down = image[2:, 1:-1] - image[:-2, 1:-1]
    return np.sqrt(across**2 + down**2)


def fields_step(electric, magnetic, steps):
    for _ in range(steps):
        magnetic[:-1] += 0.5 * (electric[1:] - electric[:-1])
        electric[1:] += 0.5 * (magnetic[1:] - magnetic[:-1])


def kernel_density(grid, sample):
    u = (grid[:, None] - sample[None, :]) / 0.7
    return np.exp(-0.5 * u**2).mean(axis=1) / (0.7 * np.sqrt(2 * np.pi))


def distances(a, b):
    return np.sqrt(((a[:, None, :] - b[None, :, :]) ** 2).sum(axis=2))


def logistic_gradient(features, labels, weights):
    chance = 1 / (1 + np.exp(-(features @ weights)))
    return features.T @ (chance - labels) / len(labels)


def adam_step(weights, gradient, mean, square):
    mean[:] = 0.9 * mean + 0.1 * gradient
    square[:] = 0.999 * square + 0.001 * gradient**2
    weights -= 0.01 * mean / (np.sqrt(square) + 1e-8)


def standardized(data):
    return (data - data.mean(axis=0)) / data.std(axis=0)


def route_length(latitudes, longitudes):
    north = np.sin(np.diff(latitudes) / 2) ** 2
    east = np.cos(latitudes[1:]) * np.cos(latitudes[:-1]) * np.sin(np.diff(longitudes) / 2) ** 2
    return np.sum(2 * 6371 * np.arcsin(np.sqrt(north + east)))


def asian_option(shocks):
    prices = 100 * np.exp(np.cumsum(0.001 + 0.02 * shocks, axis=1))
    return np.maximum(prices.mean(axis=1) - 100, 0).mean()


def power_iteration(matrix, vector, steps):
    for _ in range(steps):
        vector = matrix @ vector
        vector = vector / np.linalg.norm(vector)
    return vector


def divergences(p, q):
    p = p / p.sum(axis=1, keepdims=True)
    q = q / q.sum(axis=1, keepdims=True)
    return np.sum(p * np.log(p / q), axis=1)


def oscillators(phases, rates, steps):
    for _ in range(steps):
        pull = np.sin(phases[None, :] - phases[:, None]).mean(axis=1)
        phases = phases + 0.05 * (rates + pull)
    return phases


def cosine_similarities(a, b):
    a = a / np.linalg.norm(a, axis=1)[:, None]
    b = b / np.linalg.norm(b, axis=1)[:, None]
    return a @ b.T


def potential_temperature(kelvin, pressure, humidity):
    virtual = kelvin * (1 + 0.61 * humidity)
    return virtual * (1e5 / pressure) ** 0.286


def epidemics(susceptible, infected, contact, steps):
    for _ in range(steps):
        cases = 0.1 * contact * susceptible * infected
        susceptible = susceptible - cases
        infected = infected + cases - 0.02 * infected
    return susceptible, infected


def huber_loss(predicted, observed):
    gap = np.abs(predicted - observed)
    return np.mean(np.where(gap < 0.5, 0.5 * gap**2, 0.5 * (gap - 0.25)))


def mixture_likelihood(sample, means, widths):
    z = (sample[:, None] - means) / widths
    return np.log((np.exp(-0.5 * z * z) / widths).sum(axis=1)).sum()


def spring_energy(points):
    lengths = np.linalg.norm(points[1:] - points[:-1], axis=1)
    return 0.5 * np.sum((lengths - 0.3) ** 2)


def gated_unit(state, update, candidate):
    gate = 1 / (1 + np.exp(-update))
    return (1 - gate) * state + gate * np.tanh(candidate)


def program(function, *arguments):
    """An argument is a number, or the two ends and the shape of an array of uniform numbers."""

    def make_inputs(rng):
        return tuple(rng.uniform(*each) if isinstance(each, tuple) else each for each in arguments)

    return Program(function, make_inputs, large=(), by_hand=getattr(by_hand, function.__name__))


MANY = 500_000
PROGRAMS = [
    program(heat_rod, (1, 2, 40_000), 0.2, 100),
    program(gradient_magnitude, (0, 1, (900, 800))),
    program(fields_step, (5, 6, 30_000), (5, 6, 30_000), 100),
    program(kernel_density, (-3, 3, 500), (-3, 3, 2000)),
    program(distances, (0, 1, (400, 16)), (0, 1, (300, 16))),
    program(logistic_gradient, (0, 1, (20_000, 60)), (0, 0.5, 20_000), (-0.1, 0.2, 60)),
    program(adam_step, (1, 2, MANY), (0.1, 1, MANY), (0, 1, MANY), (0.1, 1, MANY)),
    program(standardized, (0, 10, (8000, 100))),
    program(route_length, (0.5, 1, MANY), (0, 1, MANY)),
    program(asian_option, (-1.7, 1.7, (5000, 120))),
    program(power_iteration, (0, 1, (500, 500)), (0, 1, 500), 40),
    program(divergences, (0.1, 1, (3000, 200)), (0.1, 1, (3000, 200))),
    program(oscillators, (1, 6, 300), (0.5, 1.5, 300), 10),
    program(cosine_similarities, (0, 1, (600, 128)), (0, 1, (500, 128))),
    program(potential_temperature, (220, 310, MANY), (2e4, 1e5, MANY), (0, 0.02, MANY)),
    program(epidemics, (0.8, 1, 20_000), (0.001, 0.05, 20_000), (0.2, 0.8, 20_000), 100),
    program(huber_loss, (0, 1, MANY), (0, 1, MANY)),
    program(mixture_likelihood, (-3, 3, 100_000), (-3, 3, 8), (0.6, 1.5, 8)),
    program(spring_energy, (0, 1, (300_000, 3))),
    program(gated_unit, (1, 2, (500, 1000)), (-4, 4, (500, 1000)), (0, 3, (500, 1000))),
]
