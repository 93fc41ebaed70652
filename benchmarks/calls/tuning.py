"""Functions of single numbers, from 3 operations to about 100. Each stands with the ranges of its arguments."""

import math
from math import cos, erfc, exp, log, sin, sqrt

import numpy as np

GAS_CONSTANT = 8.314462618
EARTH_RADIUS = 6371.0088
LANCZOS = (
    676.5203681218851,
    -1259.1392167224028,
    771.3234287776531,
    -176.6150291621406,
    12.507343278686905,
    -0.13857109526572012,
    9.984369578019572e-6,
    1.5056327351493116e-7,
)


def lerp(a, b, t):
    return a + (b - a) * t


def arrhenius(factor, energy, temperature):
    return factor * exp(-energy / (GAS_CONSTANT * temperature))


def softplus(x):
    return np.log1p(np.exp(-np.abs(x))) + np.maximum(x, 0.0)


def lorenz(x, y, z, sigma, rho, beta):
    return sigma * (y - x), x * (rho - z) - y, x * y - beta * z


def van_der_waals(volume, temperature, a, b):
    pressure = 8.314 * temperature / (volume - b) - a / (volume * volume)
    return pressure * volume / (8.314 * temperature)


def roots(a, b, c):
    root = math.sqrt(b * b - 4 * a * c)
    return (-b + root) / (2 * a), (-b - root) / (2 * a)


def lennard_jones(dx, dy, dz):
    squared = dx * dx + dy * dy + dz * dz
    sixth = 1 / (squared * squared * squared)
    force = 24 * sixth * (2 * sixth - 1) / squared
    return force * dx, force * dy, force * dz


def haversine(lat1, lon1, lat2, lon2):
    north = sin((lat2 - lat1) / 2)
    east = sin((lon2 - lon1) / 2)
    return 2 * EARTH_RADIUS * math.asin(sqrt(north * north + cos(lat1) * cos(lat2) * east * east))


def black_scholes(spot, strike, years, rate, volatility):
    spread = volatility * sqrt(years)
    d1 = (log(spot / strike) + (rate + volatility * volatility / 2) * years) / spread
    d2 = d1 - spread
    return spot * erfc(-d1 / sqrt(2.0)) / 2 - strike * exp(-rate * years) * erfc(-d2 / sqrt(2.0)) / 2


def log_gamma(x):
    series = 0.9999999999998099
    for k in range(8):
        series += LANCZOS[k] / (x + k)
    shifted = x + 6.5
    return 0.9189385332046727 + (x - 0.5) * log(shifted) - shifted + log(series)


def kepler(mean_anomaly, eccentricity):
    anomaly = mean_anomaly
    step = 1.0
    while abs(step) > 1e-12:
        step = (anomaly - eccentricity * sin(anomaly) - mean_anomaly) / (1 - eccentricity * cos(anomaly))
        anomaly -= step
    return anomaly


def oscillator_steps(x, v, dt):
    for _ in range(4):
        a = (1 - x * x) * v - x
        x_half = x + 0.5 * dt * v
        v_half = v + 0.5 * dt * a
        a_half = (1 - x_half * x_half) * v_half - x_half
        x, v = x + dt * (v + 2 * v_half) / 3, v + dt * (a + 2 * a_half) / 3
    return x, v


KERNELS = [
    (lerp, [(1, 2), (3, 4), (0, 1)]),
    (arrhenius, [(1e3, 1e6), (2e4, 9e4), (250, 900)]),
    (softplus, [(-8, 8)]),
    (lorenz, [(1, 5), (6, 15), (30, 40), (9, 11), (20, 28), (2, 3)]),
    (van_der_waals, [(1e-3, 3e-2), (300, 600), (0.1, 0.5), (2e-5, 6e-5)]),
    (roots, [(0.5, 2), (6, 20), (0.5, 2)]),
    (lennard_jones, [(0.7, 2), (0.7, 2), (0.7, 2)]),
    (haversine, [(-1, -0.1), (-1, 0), (0.1, 1), (0, 1)]),
    (black_scholes, [(90, 120), (80, 110), (0.25, 2), (0.01, 0.06), (0.15, 0.5)]),
    (log_gamma, [(3, 60)]),
    (kepler, [(0.1, 3), (0, 0.6)]),
    (oscillator_steps, [(1, 2), (1, 2), (0.001, 0.02)]),
]
