"""The programs that were written after the tuning."""

import numpy as np

from . import compiled


@compiled
def heat_rod(u, rate, steps):
    old = u.copy()
    new = u.copy()
    for _ in range(steps):
        for i in range(len(u) - 2):
            new[i + 1] = old[i + 1] + rate * (old[i + 2] - 2 * old[i + 1] + old[i])
        old, new = new, old
    for i in range(len(u)):
        u[i] = old[i]


@compiled
def gradient_magnitude(image):
    result = np.empty((image.shape[0] - 2, image.shape[1] - 2))
    for i in range(result.shape[0]):
        for j in range(result.shape[1]):
            across = image[i + 1, j + 2] - image[i + 1, j]
            down = image[i + 2, j + 1] - image[i, j + 1]
            result[i, j] = np.sqrt(across * across + down * down)
    return result


@compiled
def fields_step(electric, magnetic, steps):
    for _ in range(steps):
        for i in range(len(electric) - 1):
            magnetic[i] += 0.5 * (electric[i + 1] - electric[i])
        for i in range(len(electric) - 1):
            electric[i + 1] += 0.5 * (magnetic[i + 1] - magnetic[i])


@compiled
def kernel_density(grid, sample):
    result = np.empty(len(grid))
    for i in range(len(grid)):
        total = 0.0
        for j in range(len(sample)):
            u = (grid[i] - sample[j]) / 0.7
            total += np.exp(-0.5 * u * u)
        result[i] = total / (len(sample) * 0.7 * np.sqrt(2 * np.pi))
    return result


@compiled
def distances(a, b):
    result = np.empty((len(a), len(b)))
    for i in range(len(a)):
        for j in range(len(b)):
            total = 0.0
            for k in range(a.shape[1]):
                total += (a[i, k] - b[j, k]) ** 2
            result[i, j] = np.sqrt(total)
    return result


@compiled
def logistic_gradient(features, labels, weights):
    result = np.zeros(len(weights))
    for i in range(len(labels)):
        score = 0.0
        for j in range(len(weights)):
            score += features[i, j] * weights[j]
        miss = 1 / (1 + np.exp(-score)) - labels[i]
        for j in range(len(weights)):
            result[j] += features[i, j] * miss
    return result / len(labels)


@compiled
def adam_step(weights, gradient, mean, square):
    for i in range(len(weights)):
        mean[i] = 0.9 * mean[i] + 0.1 * gradient[i]
        square[i] = 0.999 * square[i] + 0.001 * gradient[i] ** 2
        weights[i] -= 0.01 * mean[i] / (np.sqrt(square[i]) + 1e-8)


@compiled
def standardized(data):
    rows, columns = data.shape
    mean = np.zeros(columns)
    squares = np.zeros(columns)
    for i in range(rows):
        for j in range(columns):
            mean[j] += data[i, j]
    mean /= rows
    for i in range(rows):
        for j in range(columns):
            squares[j] += (data[i, j] - mean[j]) ** 2
    scale = 1 / np.sqrt(squares / rows)
    result = np.empty_like(data)
    for i in range(rows):
        for j in range(columns):
            result[i, j] = (data[i, j] - mean[j]) * scale[j]
    return result


@compiled
def route_length(latitudes, longitudes):
    total = 0.0
    for i in range(len(latitudes) - 1):
        north = np.sin((latitudes[i + 1] - latitudes[i]) / 2) ** 2
        east = np.sin((longitudes[i + 1] - longitudes[i]) / 2) ** 2
        total += np.arcsin(np.sqrt(north + np.cos(latitudes[i + 1]) * np.cos(latitudes[i]) * east))
    return 2 * 6371 * total


@compiled
def asian_option(shocks):
    paths, days = shocks.shape
    payoffs = 0.0
    for i in range(paths):
        growth = 0.0
        total = 0.0
        for j in range(days):
            growth += 0.001 + 0.02 * shocks[i, j]
            total += np.exp(growth)
        payoffs += max(100 * total / days - 100, 0.0)
    return payoffs / paths


@compiled
def power_iteration(matrix, vector, steps):
    for _ in range(steps):
        vector = matrix @ vector
        vector /= np.sqrt(vector @ vector)
    return vector


@compiled
def divergences(p, q):
    result = np.empty(len(p))
    for i in range(len(p)):
        p_sum = 0.0
        q_sum = 0.0
        for j in range(p.shape[1]):
            p_sum += p[i, j]
            q_sum += q[i, j]
        total = 0.0
        for j in range(p.shape[1]):
            share = p[i, j] / p_sum
            total += share * np.log(share / (q[i, j] / q_sum))
        result[i] = total
    return result


@compiled
def oscillators(phases, rates, steps):
    count = len(phases)
    for _ in range(steps):
        following = np.empty(count)
        for i in range(count):
            pull = 0.0
            for j in range(count):
                pull += np.sin(phases[j] - phases[i])
            following[i] = phases[i] + 0.05 * (rates[i] + pull / count)
        phases = following
    return phases


@compiled
def _unit_rows(a):
    result = np.empty_like(a)
    for i in range(len(a)):
        squares = 0.0
        for j in range(a.shape[1]):
            squares += a[i, j] ** 2
        scale = 1 / np.sqrt(squares)
        for j in range(a.shape[1]):
            result[i, j] = scale * a[i, j]
    return result


@compiled
def cosine_similarities(a, b):
    return _unit_rows(a) @ _unit_rows(b).T


@compiled
def potential_temperature(kelvin, pressure, humidity):
    result = np.empty(len(kelvin))
    for i in range(len(kelvin)):
        result[i] = kelvin[i] * (1 + 0.61 * humidity[i]) * (1e5 / pressure[i]) ** 0.286
    return result


@compiled
def epidemics(susceptible, infected, contact, steps):
    susceptible = susceptible.copy()
    infected = infected.copy()
    for _ in range(steps):
        for i in range(len(contact)):
            cases = 0.1 * contact[i] * susceptible[i] * infected[i]
            susceptible[i] -= cases
            infected[i] += cases - 0.02 * infected[i]
    return susceptible, infected


@compiled
def huber_loss(predicted, observed):
    total = 0.0
    for i in range(len(predicted)):
        gap = abs(predicted[i] - observed[i])
        total += 0.5 * gap * gap if gap < 0.5 else 0.5 * (gap - 0.25)
    return total / len(predicted)


@compiled
def mixture_likelihood(sample, means, widths):
    total = 0.0
    for i in range(len(sample)):
        density = 0.0
        for k in range(len(means)):
            z = (sample[i] - means[k]) / widths[k]
            density += np.exp(-0.5 * z * z) / widths[k]
        total += np.log(density)
    return total


@compiled
def spring_energy(points):
    total = 0.0
    for i in range(len(points) - 1):
        squares = 0.0
        for k in range(3):
            squares += (points[i + 1, k] - points[i, k]) ** 2
        total += (np.sqrt(squares) - 0.3) ** 2
    return 0.5 * total


@compiled
def gated_unit(state, update, candidate):
    result = np.empty_like(state)
    for i in range(state.shape[0]):
        for j in range(state.shape[1]):
            gate = 1 / (1 + np.exp(-update[i, j]))
            result[i, j] = (1 - gate) * state[i, j] + gate * np.tanh(candidate[i, j])
    return result
