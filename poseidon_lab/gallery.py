"""Kernels to try the lab on, as in `lab.explore(*lab.gallery.example("haversine"))`.

Each is written in the plain way, as its field's textbooks have it, and so may lose digits or time.
"""

import math
from collections.abc import Callable
from typing import Any

from poseidon_lab.api import Kernel, LabError, kernel, log_uniform, uniform

__all__ = ["example", "names"]


def quadratic_root(b: float, k: float) -> float:
    """Return the small root of r**2 + b r + k, which cancels for a large b."""
    return -b / 2 + math.sqrt(b * b - 4 * k) / 2


def black_scholes(spot: float, strike: float, years: float) -> float:
    """Return the price of a European call, at 2% interest and 30% volatility."""
    spread = 0.3 * math.sqrt(years)
    d1 = (math.log(spot / strike) + 0.065 * years) / spread
    above = 0.5 * math.erfc(-d1 * 0.7071067811865476)
    below = 0.5 * math.erfc((spread - d1) * 0.7071067811865476)
    return spot * above - strike * math.exp(-0.02 * years) * below


def gelu(x: float) -> float:
    """Apply the GELU activation function, in its tanh form."""
    return 0.5 * x * (1 + math.tanh(0.7978845608028654 * (x + 0.044715 * x * x * x)))


def haversine(lat1: float, lon1: float, lat2: float, lon2: float) -> float:
    """Return the distance in kilometres between two places that are given in radians."""
    north, east = math.sin((lat2 - lat1) / 2), math.sin((lon2 - lon1) / 2)
    return 12742 * math.asin(math.sqrt(north * north + math.cos(lat1) * math.cos(lat2) * east * east))


def planck(micrometres: float, kelvin: float) -> float:
    """Return a black body's spectral radiance at a wavelength, by Planck's law."""
    squared = micrometres * micrometres
    return 1.191042972e8 / (
        squared * squared * micrometres * (math.exp(14387.77 / (micrometres * kelvin)) - 1)
    )


def lennard_jones(r: float) -> tuple[float, float]:
    """Return the Lennard-Jones potential and its force at the distance r, in reduced units."""
    sixth = 1 / (r * r * r * r * r * r)
    return 4 * sixth * (sixth - 1), 24 * sixth * (2 * sixth - 1) / r


def kepler(mean_anomaly: float, eccentricity: float) -> float:
    """Solve Kepler's equation for the eccentric anomaly, by five steps of Newton's method."""
    anomaly = mean_anomaly
    for _ in range(5):
        residual = anomaly - eccentricity * math.sin(anomaly) - mean_anomaly
        anomaly -= residual / (1 - eccentricity * math.cos(anomaly))
    return anomaly


def quaternion_derivative(x: float, y: float, z: float) -> tuple[float, float, float, float]:
    """Return the derivative by x of the quaternion of the rotation vector (x, y, z)."""
    squared = x * x + y * y + z * z
    angle = math.sqrt(squared)
    if angle < 1e-4:
        sinc, slope = 0.5 - squared / 48, -1 / 24 + squared / 960
    else:
        sinc = math.sin(0.5 * angle) / angle
        slope = (0.5 * math.cos(0.5 * angle) - sinc) / squared
    return -0.5 * sinc * x, sinc + slope * x * x, slope * x * y, slope * x * z


def eigenvalues(
    xx: float, yy: float, zz: float, xy: float, xz: float, yz: float
) -> tuple[float, float, float]:
    """Return the eigenvalues of a symmetric 3x3 matrix, ascending, by the trigonometric solution of its cubic."""
    mean = (xx + yy + zz) / 3
    a, b, c = xx - mean, yy - mean, zz - mean
    spread = math.sqrt((a * a + b * b + c * c + 2 * (xy * xy + xz * xz + yz * yz)) / 6)
    determinant = a * (b * c - yz * yz) - xy * (xy * c - yz * xz) + xz * (xy * yz - b * xz)
    angle = math.acos(min(max(determinant / (2 * spread * spread * spread), -1.0), 1.0)) / 3
    high, low = mean + 2 * spread * math.cos(angle), mean + 2 * spread * math.cos(angle + 2 * math.pi / 3)
    return low, 3 * mean - high - low, high


def damped_wave(x: float) -> float:
    return math.exp(-0.5 * x * x) * math.cos(4 * x)


def softplus(x: float) -> float:
    return math.log(1 + math.exp(x))


def srgb_to_linear(level: float) -> float:
    return level / 12.92 if level <= 0.04045 else math.pow((level + 0.055) / 1.055, 2.4)


def box_muller(u: float, v: float) -> tuple[float, float]:
    """Make two normal deviates from two uniform ones."""
    radius = math.sqrt(-2 * math.log(u))
    return radius * math.cos(2 * math.pi * v), radius * math.sin(2 * math.pi * v)


def dot(x: Any, y: Any) -> float:
    total = 0.0
    for i in range(len(x)):
        total += x[i] * y[i]
    return total


_INPUTS: dict[Callable[..., Any], dict[str, Any]] = {
    quadratic_root: {"b": log_uniform(10, 1e10), "k": (1e-3, 10)},
    black_scholes: {"spot": (80, 120), "strike": (80, 120), "years": (0.25, 2)},
    gelu: {"x": (-3, 6)},
    haversine: {"lat1": (-1.2, 1.2), "lon1": (-3, 3), "lat2": (-1.2, 1.2), "lon2": (-3, 3)},
    planck: {"micrometres": (0.4, 20), "kelvin": (1000, 8000)},
    lennard_jones: {"r": (0.85, 3)},
    kepler: {"mean_anomaly": (0.01, 3.14), "eccentricity": (0, 0.5)},
    quaternion_derivative: dict.fromkeys(["x", "y", "z"], (-1.5, 1.5)),
    eigenvalues: dict.fromkeys(["xx", "yy", "zz"], (2, 4)) | dict.fromkeys(["xy", "xz", "yz"], (-0.5, 0.5)),
    damped_wave: {"x": (-2, 2)},
    softplus: {"x": (-10, 10)},
    srgb_to_linear: {"level": (0, 1)},
    box_muller: {"u": (1e-9, 1), "v": (0, 1)},
    dot: {"x": uniform(-1, 1, shape=100), "y": uniform(-1, 1, shape=100)},
}
_FUNCTIONS = {function.__name__: function for function in _INPUTS}


def names() -> list[str]:
    """List the names that `example` takes.

    >>> lab.gallery.names()[:3]
    ['quadratic_root', 'black_scholes', 'gelu']
    """
    return list(_FUNCTIONS)


def example(name: str) -> tuple[Kernel, dict[str, Any]]:
    """Return the kernel of this name, and inputs that suit it.

    >>> kernel, inputs = lab.gallery.example("gelu")
    >>> kernel.arguments, inputs
    (('x',), {'x': (-3, 6)})
    """
    if name not in names():
        raise LabError(f"The gallery has no {name!r}. It has {', '.join(names())}.")
    function = _FUNCTIONS[name]
    return kernel(function), dict(_INPUTS[function])
