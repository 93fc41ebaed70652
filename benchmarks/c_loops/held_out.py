"""Loops that were written after the tuning, and are reported apart."""

import math

import numpy as np

from benchmarks.c_loops.loop import Loop

ADAM = """
void adam(int n, float rate, const float *g, float *m, float *v, float *w) {
    for (int i = 0; i < n; i++) {
        m[i] = 0.9f * m[i] + 0.1f * g[i];
        v[i] = 0.999f * v[i] + 0.001f * g[i] * g[i];
        w[i] -= rate * m[i] / (sqrtf(v[i]) + 1e-8f);
    }
}
"""
RMS_NORM = """
void rms_norm(int n, const float *restrict x, const float *restrict gain, float *restrict y) {
    float squares = 0;
    for (int i = 0; i < n; i++) squares += x[i] * x[i];
    float scale = 1.0f / sqrtf(squares / n + 1e-5f);
    for (int i = 0; i < n; i++) y[i] = gain[i] * scale * x[i];
}
"""
LOGISTIC_LOSS = """
double logistic_loss(long n, const double *score, const double *label) {
    double loss = 0;
    for (long i = 0; i < n; i++) loss += log(1 + exp(-label[i] * score[i]));
    return loss / n;
}
"""
GAMMA = """
void gamma_correct(size_t n, float *pixels) {
    for (size_t i = 0; i < n; i++) pixels[i] = 255.0f * powf(pixels[i] / 255.0f, 0.4545f);
}
"""
MATVEC = """
void matvec(int n, const double *a, const double *x, double *y) {
    for (int i = 0; i < n; i++) {
        double sum = 0;
        for (int j = 0; j < n; j++) sum += a[i * n + j] * x[j];
        y[i] = sum;
    }
}
"""
SMOOTH = """
void smooth(int n, const float *x, float *y) {
    for (int i = 2; i < n - 2; i++)
        y[i] = 0.0625f * (x[i - 2] + x[i + 2]) + 0.25f * (x[i - 1] + x[i + 1]) + 0.375f * x[i];
}
"""
EDGES = """
void edges(int n, const float *restrict p, float *restrict strength) {
    for (int i = 1; i < n - 1; i++)
        for (int j = 1; j < n - 1; j++) {
            float gx = p[i * n + j + 1] - p[i * n + j - 1];
            float gy = p[(i + 1) * n + j] - p[(i - 1) * n + j];
            strength[i * n + j] = sqrtf(gx * gx + gy * gy);
        }
}
"""
VERLET = """
void verlet(int n, double dt, const double *force, const double *mass, double *v, double *x) {
    for (int i = 0; i < n; i++) {
        v[i] += dt * force[i] / mass[i];
        x[i] += dt * v[i];
    }
}
"""
TRAPEZOID = """
double trapezoid(int n, const double *x, const double *y) {
    double area = 0;
    for (int i = 1; i < n; i++) area += 0.5 * (x[i] - x[i - 1]) * (y[i] + y[i - 1]);
    return area;
}
"""
DENSITY = """
double density(int n, double at, const double *sample) {
    double sum = 0;
    for (int i = 0; i < n; i++) {
        double u = (at - sample[i]) / 0.8;
        sum += exp(-0.5 * u * u);
    }
    return sum / (n * 0.8 * 2.5066282746310002);
}
"""
PHASES = """
void phases(int n, const double *restrict re, const double *restrict im, double *restrict angle) {
    for (int i = 0; i < n; i++) angle[i] = atan2(im[i], re[i]);
}
"""
HUBER = """
float huber(int n, const float *x, const float *y) {
    float loss = 0;
    for (int i = 0; i < n; i++) {
        float gap = fabsf(x[i] - y[i]);
        loss += gap < 0.5f ? 0.5f * gap * gap : 0.5f * (gap - 0.25f);
    }
    return loss;
}
"""
PRODUCTS = """
void complex_products(int n, const double *a, const double *b, double *restrict c) {
    for (int i = 0; i < n; i++) {
        c[2 * i] = a[2 * i] * b[2 * i] - a[2 * i + 1] * b[2 * i + 1];
        c[2 * i + 1] = a[2 * i] * b[2 * i + 1] + a[2 * i + 1] * b[2 * i];
    }
}
"""
SATURATION = """
void saturation(int n, const double *kelvin, const double *pressure, double *ratio) {
    for (int i = 0; i < n; i++) {
        double vapour = 611.2 * exp(17.67 * (kelvin[i] - 273.15) / (kelvin[i] - 29.65));
        ratio[i] = 0.622 * vapour / (pressure[i] - vapour);
    }
}
"""


def arguments(dtype, ranges, **scalars):
    """Return the maker of a loop's arguments: `n`, the scalars, and an array of `n` numbers within each range."""

    def make(rng, n):
        arrays = {name: rng.uniform(*ends, n).astype(dtype) for name, ends in ranges.items()}
        return {"n": n, **scalars, **arrays}

    return make


def matvec_arguments(rng, n):
    side = math.isqrt(n)
    return {"n": side, "a": rng.uniform(0, 1, side * side), "x": rng.uniform(0, 1, side), "y": np.zeros(side)}


def image_arguments(rng, n):
    side = math.isqrt(n)
    return {**arguments(np.float32, {"p": (0, 1), "strength": ZEROS})(rng, side * side), "n": side}


def pair_arguments(rng, n):
    return {**arguments(float, {"a": (1, 2), "b": (-2, 2), "c": ZEROS})(rng, n), "n": n // 2}


def curve_arguments(rng, n):
    return {"n": n, "x": np.cumsum(rng.uniform(0.5, 1, n)), "y": rng.uniform(0, 1, n)}


ZEROS = (0, 0)
LOOPS = [
    Loop(ADAM, arguments(np.float32, {"g": (0.1, 1), "m": (0, 1), "v": (0.1, 1), "w": (1, 2)}, rate=2**-7)),
    Loop(RMS_NORM, arguments(np.float32, {"x": (-2, 2), "gain": (0.5, 1.5), "y": ZEROS})),
    Loop(LOGISTIC_LOSS, arguments(float, {"score": (-4, 4), "label": (-1, 1)})),
    Loop(GAMMA, arguments(np.float32, {"pixels": (1, 255)})),
    Loop(MATVEC, matvec_arguments),
    Loop(SMOOTH, arguments(np.float32, {"x": (0, 1), "y": ZEROS})),
    Loop(EDGES, image_arguments),
    Loop(VERLET, arguments(float, {"force": (-1, 1), "mass": (1, 9), "v": (1, 2), "x": (1, 2)}, dt=0.01)),
    Loop(TRAPEZOID, curve_arguments),
    Loop(DENSITY, arguments(float, {"sample": (-3, 3)}, at=0.4)),
    Loop(PHASES, arguments(float, {"re": (-1, 1), "im": (-1, 1), "angle": ZEROS})),
    Loop(HUBER, arguments(np.float32, {"x": (0, 1), "y": (0, 1)})),
    Loop(PRODUCTS, pair_arguments),
    Loop(SATURATION, arguments(float, {"kelvin": (240, 310), "pressure": (5e4, 1e5), "ratio": ZEROS})),
]
