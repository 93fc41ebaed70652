"""The twelve reports: where each comes from, the inputs that stand for it, and its point."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator, default_rng

from benchmarks.reports import exact, kernels

Arguments = dict[str, Any]


@dataclass(frozen=True)
class Case:
    name: str
    source: str
    summary: str
    kernel: Callable[..., Any] | str  # A string names a function of kernels.c.
    exact: Callable[..., Any]
    dtype: str
    draw: Callable[[Generator], Arguments]
    point: Arguments
    point_origin: str


def log_uniform(rng: Generator, lo: float, hi: float, size: int | None = None) -> Any:
    return np.exp(rng.uniform(np.log(lo), np.log(hi), size))


def draw_moving_sum(rng: Generator) -> Arguments:
    x = log_uniform(rng, 1e-3, 1, 2000)
    x[::2] = log_uniform(rng, 1e6, 1e9, 1000)
    return {"x": x, "window": 5}


def draw_centroid(rng: Generator) -> Arguments:
    """A closed quadrilateral of a few metres, in UTM coordinates."""
    centre = np.array([rng.uniform(2e5, 8e5), rng.uniform(4e6, 7e6)])
    angles = np.pi / 2 * (np.arange(4) + rng.uniform(0, 0.6, 4))
    corners = centre + rng.uniform(1, 5, (4, 1)) * np.column_stack([np.cos(angles), np.sin(angles)])
    return {"ring": np.vstack([corners, corners[:1]])}


def draw_geometric_mean(rng: Generator) -> Arguments:
    scale = log_uniform(rng, 1e-10, 1e10)
    return {"values": (scale * rng.uniform(0.5, 2, 500)).tolist()}


def draw_model_clock(rng: Generator) -> Arguments:
    return {"t": np.float32(rng.uniform(1e6, 6e7)), "dt": np.float32(rng.uniform(10, 600)), "steps": 576}


def draw_hypergeometric(rng: Generator) -> Arguments:
    return {
        "a": rng.uniform(50, 110),
        "b": rng.uniform(50, 110),
        "c": rng.uniform(250, 350),
        "z": rng.uniform(-0.55, -0.2),
    }


def draw_laguerre(rng: Generator) -> Arguments:
    return {"n": 300, "alpha": float(rng.integers(-220, -150)), "x": rng.uniform(-110, -70)}


def draw_biquad(rng: Generator, cutoff: float | None = None) -> Arguments:
    """A bass note with a little noise, and a Butterworth low-pass filter, at 44.1 kHz."""
    if cutoff is None:
        cutoff = rng.uniform(500, 900)
    seconds = np.arange(1000) / 44100
    x = 0.5 * np.sin(2 * np.pi * rng.uniform(40, 200) * seconds) + rng.normal(0, 0.01, 1000)
    warped = np.tan(np.pi * cutoff / 44100)
    b = warped**2 * np.array([1, 2, 1])
    a = np.array(
        [1 + np.sqrt(2) * warped + warped**2, 2 * (warped**2 - 1), 1 - np.sqrt(2) * warped + warped**2]
    )
    return {"x": x.astype(np.float32), "b": (b / a[0]).astype(np.float32), "a": (a / a[0]).astype(np.float32)}


def draw_conway_maxwell(rng: Generator) -> Arguments:
    rate, nu = rng.uniform(650, 1000), rng.uniform(0.98, 1.02)
    return {"k": int(rate ** (1 / nu) + rng.uniform(-50, 50)), "rate": rate, "nu": nu}


def tracker(prior: float, dt: float, noise: float, r: float) -> Arguments:
    """Position and velocity, of which the position is measured."""
    F = np.array([[1, dt], [0, 1]])
    return {
        "P": prior * np.eye(2),
        "F": F,
        "Q": noise * np.eye(2),
        "h": np.array([1.0, 0.0]),
        "r": r,
        "steps": 10,
    }


def draw_kalman(rng: Generator) -> Arguments:
    prior = log_uniform(rng, 1e4, 1e10)
    return tracker(
        prior, rng.uniform(0.1, 1), log_uniform(rng, 1e-10, 1e-7), float(log_uniform(rng, 1e-6, 1e-2))
    )


def draw_viterbi(rng: Generator) -> Arguments:
    return {
        "start": rng.dirichlet(np.ones(3)),
        "transition": rng.dirichlet(np.ones(3), 3),
        "emission": rng.dirichlet(np.ones(4), 3),
        "symbols": rng.integers(0, 4, 1000),
    }


def draw_clock_skew(rng: Generator) -> Arguments:
    return {"when": rng.uniform(1.79e9, 1.79e9 + 8, 8), "offset": rng.uniform(0, 1e-4, 8), "n": 8}


def draw_cosine(rng: Generator) -> Arguments:
    u, v = (log_uniform(rng, 1e17, 1e21, 64).astype(np.float32) for _ in range(2))
    return {"u": u, "v": v, "n": 64}


REPORTED_RING = [
    [491161.5531691139, 5551832.619240159],
    [491160.31112895225, 5551829.8884276515],
    [491158.1264789461, 5551830.882059781],
    [491159.36851910775, 5551833.612872289],
    [491161.5531691139, 5551832.619240159],
]

CASES = [
    Case(
        "moving-sum",
        "cinar/indicator#410",
        "A window's sum, kept by adding and removing, drifts over a long series.",
        kernels.moving_sum,
        exact.moving_sum,
        "float64",
        draw_moving_sum,
        draw_moving_sum(default_rng(410)),
        "It stands for the report's series of large and small values in turn.",
    ),
    Case(
        "centroid",
        "HarryStevens/geometric#55",
        "The centroid of a small polygon in map coordinates lies outside it.",
        kernels.centroid,
        exact.centroid,
        "float64",
        draw_centroid,
        {"ring": np.array(REPORTED_RING)},
        "It is the reported one.",
    ),
    Case(
        "geometric-mean",
        "simple-statistics/simple-statistics#837",
        "The product overflows or underflows before its root.",
        kernels.geometric_mean,
        exact.geometric_mean,
        "float64",
        draw_geometric_mean,
        {"values": [1e10] * 500},
        "It is the reported one.",
    ),
    Case(
        "model-clock",
        "CliMA/ClimaAtmos.jl#955",
        "After a model year, each step of 150 s moves the clock by 152 s.",
        kernels.model_clock,
        exact.model_clock,
        "float32",
        draw_model_clock,
        {"t": np.float32(390 * 86400), "dt": np.float32(150), "steps": 576},
        "The reported time and step run for a day.",
    ),
    Case(
        "hypergeometric",
        "scipy/scipy#26089",
        "The series of 2F1 cancels at large parameters and a negative argument.",
        kernels.hypergeometric,
        exact.hypergeometric,
        "float64",
        draw_hypergeometric,
        {"a": 100.0, "b": 100.0, "c": 300.0, "z": -0.5},
        "It is the first of the reported ones.",
    ),
    Case(
        "laguerre",
        "JuliaApproximation/ClassicalOrthogonalPolynomials.jl#282",
        "The three-term recurrence is off by 31 orders of magnitude at a negative whole parameter.",
        kernels.laguerre,
        exact.laguerre,
        "float64",
        draw_laguerre,
        {"n": 300, "alpha": -200.0, "x": -90.0},
        "It is the reported one.",
    ),
    Case(
        "biquad",
        "J-M-PUNK/tideway#128",
        "Rounding builds up in the state of a low-pass filter with poles near 1.",
        kernels.biquad,
        exact.biquad,
        "float32",
        draw_biquad,
        draw_biquad(default_rng(128), cutoff=700),
        "The reported filter gets a signal that stands for the report's.",
    ),
    Case(
        "conway-maxwell",
        "synesenom/ran#420",
        "The normalising series overflows, so every probability is zero.",
        kernels.conway_maxwell,
        exact.conway_maxwell,
        "float64",
        draw_conway_maxwell,
        {"k": 800, "rate": 800.0, "nu": 1.0},
        "The count and the rate are the reported ones, and nu = 1 stands in.",
    ),
    Case(
        "kalman",
        "pykalman/pykalman#211",
        "The covariance update cancels when a measurement is far surer than the prior.",
        kernels.kalman_covariance,
        exact.kalman_covariance,
        "float64",
        draw_kalman,
        tracker(1e10, 1.0, 1e-9, 1e-6),
        "It stands for the report, which gives no numbers.",
    ),
    Case(
        "viterbi",
        "mlpack/mlpack#160",
        "The probabilities of the best paths underflow on a long sequence.",
        kernels.viterbi,
        exact.viterbi,
        "float64",
        draw_viterbi,
        draw_viterbi(default_rng(160)),
        "It stands for the report, which gives no numbers.",
    ),
    Case(
        "clock-skew",
        "openntpd-portable/openntpd-portable#88",
        "A slope fitted to eight close Unix times cancels.",
        "clock_skew",
        exact.clock_skew,
        "float64",
        draw_clock_skew,
        {"when": 1.79e9 + np.arange(8.0), "offset": 1e-5 * np.arange(8.0), "n": 8},
        "It stands for the report's eight samples, a second apart.",
    ),
    Case(
        "cosine",
        "zilliztech/knowhere#1676",
        "The squared norms of large finite vectors overflow.",
        "cosine",
        exact.cosine,
        "float32",
        draw_cosine,
        {"u": np.full(64, 1e20, np.float32), "v": np.full(64, 1e20, np.float32), "n": 64},
        "It is the reported one.",
    ),
]
