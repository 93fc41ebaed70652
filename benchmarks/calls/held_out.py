"""Functions that were written after the tuning, in the form that `tuning` has."""

import math

import numpy as np


def smoothstep(edge, other_edge, x):
    t = min(max((x - edge) / (other_edge - edge), 0.0), 1.0)
    return t * t * (3 - 2 * t)


def dew_point(celsius, humidity):
    gamma = math.log(humidity) + 17.62 * celsius / (243.12 + celsius)
    return 243.12 * gamma / (17.62 - gamma)


def heron(a, b, c):
    s = (a + b + c) / 2
    return math.sqrt(s * (s - a) * (s - b) * (s - c))


def cross(ax, ay, az, bx, by, bz):
    return ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx


def bezier(t, a, b, c, d):
    u = 1 - t
    return u * u * u * a + 3 * u * u * t * b + 3 * u * t * t * c + t * t * t * d


def payment(principal, rate, months):
    growth = (1 + rate / 12) ** months
    return principal * rate / 12 * growth / (growth - 1)


def normal_density(x, mean, deviation):
    return np.exp(-0.5 * ((x - mean) / deviation) ** 2) / (deviation * np.sqrt(2 * np.pi))


def fresnel(cosine, ratio):
    inner = math.sqrt(1 - (1 - cosine * cosine) / (ratio * ratio))
    across = (cosine - ratio * inner) / (cosine + ratio * inner)
    along = (ratio * cosine - inner) / (ratio * cosine + inner)
    return (across * across + along * along) / 2


def pendulums(first, second, first_rate, second_rate):
    gap = first - second
    sine, cosine = math.sin(gap), math.cos(gap)
    a = -sine * second_rate**2 - 2 * 9.81 * math.sin(first)
    b = sine * first_rate**2 - 9.81 * math.sin(second)
    return (a - cosine * b) / (2 - cosine * cosine), (2 * b - cosine * a) / (2 - cosine * cosine)


def geodetic(latitude, longitude, height):
    radius = 6378137.0 / math.sqrt(1 - 0.00669438 * math.sin(latitude) ** 2)
    ring = (radius + height) * math.cos(latitude)
    z = (radius * (1 - 0.00669438) + height) * math.sin(latitude)
    return ring * math.cos(longitude), ring * math.sin(longitude), z


def colebrook(reynolds, roughness):
    x = 7.0
    for _ in range(5):
        x = -2 * math.log10(roughness / 3.7 + 2.51 * x / reynolds)
    return 1 / (x * x)


def arithmetic_geometric_mean(a, b):
    while abs(a - b) > 1e-13 * a:
        a, b = (a + b) / 2, math.sqrt(a * b)
    return a


KERNELS = [
    (smoothstep, [(0, 1), (2, 3), (1, 2)]),
    (dew_point, [(20, 40), (0.5, 1)]),
    (heron, [(3, 4), (3, 4), (3, 4)]),
    (cross, [(1, 2), (3, 4), (8, 9), (8, 9), (3, 4), (1, 2)]),
    (bezier, [(0, 1), (1, 2), (1, 2), (1, 2), (1, 2)]),
    (payment, [(1e4, 1e6), (0.01, 0.1), (12, 360)]),
    (normal_density, [(-3, 3), (-1, 1), (0.5, 2)]),
    (fresnel, [(0.05, 1), (1.2, 2.4)]),
    (pendulums, [(0.5, 1), (-1, -0.5), (0, 2), (0, 2)]),
    (geodetic, [(0.1, 1.4), (0.1, 1.4), (0, 9000)]),
    (colebrook, [(4e3, 1e7), (1e-6, 0.05)]),
    (arithmetic_geometric_mean, [(1, 10), (0.1, 1)]),
]
