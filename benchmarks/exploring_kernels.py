"""Kernels of about ten operations, for `exploring.py`. They are source text, so that any checkout can read them."""

# Each has its body, and the range of each argument. A range with a third entry is drawn log-uniformly.
SMALL = {
    "gelu": (
        "0.5 * x * (1 + math.tanh(0.7978845608028654 * (x + 0.044715 * x * x * x)))",
        {"x": (-3, 6)},
    ),
    "planck": (
        "1.191042972e8 / (w * w * w * w * w * (math.exp(14387.77 / (w * t)) - 1))",
        {"w": (0.4, 20), "t": (1000, 8000)},
    ),
    "quadratic": (
        "(-b + math.sqrt(b * b - 4 * a * c)) / (2 * a)",
        {"a": (0.5, 2), "b": (10, 1e8, "log"), "c": (0.1, 10)},
    ),
    "normal_density": (
        "math.exp(-(x - m) * (x - m) / (2 * s * s)) / (s * 2.5066282746310002)",
        {"x": (-4, 4), "m": (-1, 1), "s": (0.5, 2)},
    ),
    "annuity": (
        "p * r / 12 / (1 - math.pow(1 + r / 12, -12 * n))",
        {"p": (1e3, 1e6), "r": (1e-6, 0.2, "log"), "n": (1, 30)},
    ),
    "cosine_rule": (
        "math.sqrt(a * a + b * b - 2 * a * b * math.cos(t))",
        {"a": (1, 2), "b": (1, 2), "t": (1e-6, 3, "log")},
    ),
    "morse": (
        "d * (math.exp(-2 * a * (r - 1.2)) - 2 * math.exp(-a * (r - 1.2))) + d",
        {"d": (1, 5), "a": (0.5, 2), "r": (0.6, 4)},
    ),
    "entropy": (
        "-(p * math.log(p) + (1 - p) * math.log(1 - p)) / 0.6931471805599453",
        {"p": (1e-12, 0.99, "log")},
    ),
    "kinetic_energy": (
        "m * 8.987551787368176e16 * (1 / math.sqrt(1 - v * v / 8.987551787368176e16) - 1)",
        {"m": (0.1, 10), "v": (1, 2.9e8, "log")},
    ),
    "van_der_waals": (
        "8.314 * t / (v - b) - a / (v * v + 2 * b * v - b * b)",
        {"t": (250, 600), "v": (1e-4, 1e-1, "log"), "a": (0.1, 0.6), "b": (2e-5, 5e-5)},
    ),
}
