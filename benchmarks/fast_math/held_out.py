"""Kernels that were written after the tuning, in the form that `tuning` has."""

import math


def morse_potential(r):
    return 4.7 * (1 - math.exp(-1.9 * (r - 0.74))) ** 2 + 0.1


def mish(x):
    return x * math.tanh(math.log1p(math.exp(x)))


def lognormal_density(x, sigma):
    z = math.log(x) / sigma
    return math.exp(-0.5 * z * z) / (x * sigma * 2.5066282746310002)


def vapour_pressure(celsius):
    return 6.1121 * math.exp((18.678 - celsius / 234.5) * celsius / (257.14 + celsius))


def mercator(latitude):
    return math.log(math.tan(0.7853981633974483 + 0.5 * latitude))


def bit_error_rate(decibels):
    return 0.5 * math.erfc(math.sqrt(10 ** (decibels / 10)))


def hill_response(dose, half, steepness):
    return 1 / (1 + (half / dose) ** steepness)


def refracted_angle(incidence, ratio):
    return math.asin(math.sin(incidence) / ratio)


def pq_encoding(light):
    y = light**0.1593017578125
    return ((0.8359375 + 18.8515625 * y) / (1 + 18.6875 * y)) ** 78.84375


def water_wave_speed(wavenumber, depth):
    return math.sqrt(9.81 * math.tanh(wavenumber * depth) / wavenumber)


def gumbel_survival(x):
    return 1 - math.exp(-math.exp(-x))


def solar_elevation(latitude, hour_angle):
    return math.asin(0.3 * math.sin(latitude) + 0.953 * math.cos(latitude) * math.cos(hour_angle))


def diffusion_front(x, time):
    return 20 + 80 * math.erf(x / (2 * math.sqrt(0.1 * time)))


def fermi_weight(energy, temperature):
    return math.sqrt(energy) / (math.exp((energy - 1) / temperature) + 1)


def tyre_force(slip):
    b = 10 * slip
    return math.sin(1.9 * math.atan(b - 0.97 * (b - math.atan(b))))


def cie_lightness(y):
    if y > 0.008856:
        return 116 * y ** (1 / 3) - 16
    return 903.3 * y


def bethe_loss(beta):
    squared = beta * beta
    return (math.log(13600 * squared / (1 - squared)) - squared) / squared


def polar(x, y):
    return math.sqrt(x * x + y * y), math.atan2(y, x)


def henyey_greenstein(cosine, g):
    return (1 - g * g) / (12.566370614359172 * (1 + g * g - 2 * g * cosine) ** 1.5)


def annuity(rate, years):
    return rate / (1 - (1 + rate) ** -years)


def microfacet(cosine, roughness):
    squared = roughness * roughness
    bottom = cosine * cosine * (squared - 1) + 1
    return squared / (3.141592653589793 * bottom * bottom)


def matern(distance, length):
    s = 2.23606797749979 * distance / length
    return (1 + s + s * s / 3) * math.exp(-s)


KERNELS = {
    morse_potential: {"r": (0.4, 4)},
    mish: {"x": (-6, 6)},
    lognormal_density: {"x": (0.2, 6), "sigma": (0.4, 1.2)},
    vapour_pressure: {"celsius": (-30, 50)},
    mercator: {"latitude": (-1.4, 1.4)},
    bit_error_rate: {"decibels": (-2, 10)},
    hill_response: {"dose": (0.1, 50), "half": (1, 10), "steepness": (0.7, 3)},
    refracted_angle: {"incidence": (0, 1.5), "ratio": (1.1, 2.4)},
    pq_encoding: {"light": (1e-4, 1)},
    water_wave_speed: {"wavenumber": (0.02, 1), "depth": (0.5, 20)},
    gumbel_survival: {"x": (-2, 3)},
    solar_elevation: {"latitude": (-1, 1), "hour_angle": (-1.2, 1.2)},
    diffusion_front: {"x": (0, 2), "time": (0.5, 20)},
    fermi_weight: {"energy": (0.01, 2), "temperature": (0.1, 0.5)},
    tyre_force: {"slip": (-0.8, 0.8)},
    cie_lightness: {"y": (0, 1)},
    bethe_loss: {"beta": (0.1, 0.95)},
    polar: {"x": (-3, 3), "y": (-3, 3)},
    henyey_greenstein: {"cosine": (-1, 1), "g": (0.1, 0.8)},
    annuity: {"rate": (0.01, 0.12), "years": (5, 40)},
    microfacet: {"cosine": (0, 1), "roughness": (0.2, 0.9)},
    matern: {"distance": (0, 5), "length": (0.7, 3)},
}
