"""The kernels that the lab was tuned on: the gallery's elementwise ones, and ten more."""

import math

import poseidon_lab as lab


def arrhenius(kelvin, energy):
    return 1e7 * kelvin**0.7 * math.exp(-energy / (8.314 * kelvin))


def binary_entropy(p):
    return -(p * math.log(p) + (1 - p) * math.log(1 - p)) / 0.6931471805599453


def weibull_density(x, shape):
    return shape * x ** (shape - 1) * math.exp(-(x**shape))


def lstm_output(gate, cell):
    return math.tanh(cell) / (1 + math.exp(-gate))


def ewald_force(r, charge):
    scaled = 0.35 * r
    return charge * (math.erfc(scaled) / r + 0.3949327084834294 * math.exp(-scaled * scaled)) / (r * r)


def spherical_angles(x, y, z):
    return math.acos(z / math.sqrt(x * x + y * y + z * z)), math.atan2(y, x)


def prandtl_meyer(mach):
    excess = mach * mach - 1
    return 2.449489742783178 * math.atan(math.sqrt(excess / 6)) - math.atan(math.sqrt(excess))


def haaland_friction(reynolds, roughness):
    inverse_root = -1.8 * math.log10((roughness / 3.7) ** 1.11 + 6.9 / reynolds)
    return 1 / (inverse_root * inverse_root)


def softened_gravity(x, y, z):
    squared = x * x + y * y + z * z + 0.01
    scale = 1 / (squared * math.sqrt(squared))
    return x * scale, y * scale, z * scale


def van_der_waals(volume, kelvin):
    return 8.314 * kelvin / (volume - 4.3e-5) - 0.364 / (volume * volume)


KERNELS = {
    kernel.python: ranges
    for kernel, ranges in map(lab.gallery.example, lab.gallery.names())
    if all(isinstance(ends, tuple) for ends in ranges.values())
}
KERNELS |= {
    arrhenius: {"kelvin": (500, 2500), "energy": (2e4, 1.5e5)},
    binary_entropy: {"p": (0.001, 0.999)},
    weibull_density: {"x": (0.05, 2.5), "shape": (0.8, 3)},
    lstm_output: {"gate": (-8, 8), "cell": (-5, 5)},
    ewald_force: {"r": (0.8, 9), "charge": (-1, 1)},
    spherical_angles: dict.fromkeys(["x", "y", "z"], (-2, 2)),
    prandtl_meyer: {"mach": (1.1, 6)},
    haaland_friction: {"reynolds": (4e3, 1e7), "roughness": (1e-6, 0.05)},
    softened_gravity: dict.fromkeys(["x", "y", "z"], (-5, 5)),
    van_der_waals: {"volume": (1e-3, 0.05), "kelvin": (280, 600)},
}
