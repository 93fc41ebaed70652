"""Loops as people write them, in both formats, with and without `restrict`."""

import math

import numpy as np

from benchmarks.c_loops.loop import Loop

GELU = """
void gelu(int n, const float *x, float *y) {
    for (int i = 0; i < n; i++) {
        float v = x[i];
        y[i] = 0.5f * v * (1.0f + tanhf(0.79788456f * (v + 0.044715f * v * v * v)));
    }
}
"""
SWISH = """
void swish(size_t n, double *x) {
    for (size_t i = 0; i < n; i++)
        x[i] = x[i] / (1.0 + exp(-x[i]));
}
"""
ELU = """
void elu(int n, float alpha, const float *restrict x, float *restrict y) {
    for (int i = 0; i < n; i++) {
        if (x[i] > 0) y[i] = x[i];
        else y[i] = alpha * (expf(x[i]) - 1.0f);
    }
}
"""
JACOBI = """
void jacobi(int n, int m, const double *a, double *b) {
    for (int i = 1; i < n - 1; i++)
        for (int j = 1; j < m - 1; j++)
            b[i * m + j] = 0.25 * (a[(i - 1) * m + j] + a[(i + 1) * m + j] + a[i * m + j - 1] + a[i * m + j + 1]);
}
"""
DIFFUSE = """
void diffuse(int n, float rate, const float *restrict u, float *restrict v) {
    for (int i = 1; i < n - 1; i++)
        v[i] = u[i] + rate * (u[i - 1] - 2.0f * u[i] + u[i + 1]);
}
"""
SAXPY = """
void saxpy(int n, float a, const float *x, float *y) {
    for (int i = 0; i < n; i++)
        y[i] += a * x[i];
}
"""
DOT = """
double dot(size_t n, const double *restrict x, const double *restrict y) {
    double sum = 0;
    for (size_t i = 0; i < n; i++)
        sum += x[i] * y[i];
    return sum;
}
"""
DISTANCE = """
float distance(int n, const float *x, const float *y) {
    float sum = 0;
    for (int i = 0; i < n; i++)
        sum += (x[i] - y[i]) * (x[i] - y[i]);
    return sqrtf(sum);
}
"""
SOFTMAX = """
void softmax(int n, const float *x, float *y) {
    float top = x[0];
    for (int i = 1; i < n; i++)
        if (x[i] > top) top = x[i];
    float sum = 0;
    for (int i = 0; i < n; i++) {
        y[i] = expf(x[i] - top);
        sum += y[i];
    }
    for (int i = 0; i < n; i++)
        y[i] /= sum;
}
"""
GRAVITY = """
void gravity(int n, const double *x, const double *y, const double *mass, double *ax, double *ay) {
    for (int i = 0; i < n; i++) {
        double sx = 0, sy = 0;
        for (int j = 0; j < n; j++) {
            double dx = x[j] - x[i], dy = y[j] - y[i];
            double r2 = dx * dx + dy * dy + 0.01;
            double pull = mass[j] / (r2 * sqrt(r2));
            sx += pull * dx;
            sy += pull * dy;
        }
        ax[i] = sx;
        ay[i] = sy;
    }
}
"""
CALL_PRICES = """
static double normal_cdf(double x) { return 0.5 * erfc(-x * M_SQRT1_2); }

void call_prices(int n, double rate, double sigma, const double *spot, const double *years, double *price) {
    for (int i = 0; i < n; i++) {
        double spread = sigma * sqrt(years[i]);
        double d1 = (log(spot[i] / 100.0) + (rate + 0.5 * sigma * sigma) * years[i]) / spread;
        price[i] = spot[i] * normal_cdf(d1) - 100.0 * exp(-rate * years[i]) * normal_cdf(d1 - spread);
    }
}
"""
NORMALIZE = """
void normalize(int n, const float *restrict v, float *restrict unit) {
    for (int i = 0; i < n; i++) {
        float square = 0;
        for (int k = 0; k < 3; k++) square += v[3 * i + k] * v[3 * i + k];
        for (int k = 0; k < 3; k++) unit[3 * i + k] = v[3 * i + k] / sqrtf(square);
    }
}
"""
ENTROPY = """
double entropy(int n, const double *p) {
    double sum = 0;
    for (int i = 0; i < n; i++)
        if (p[i] > 0) sum -= p[i] * log(p[i]);
    return sum;
}
"""
DAMPED_WAVE = """
void damped_wave(int n, double span, double *restrict y) {
    for (int i = 0; i < n; i++) {
        double t = span * (i + 1) / n;
        y[i] = exp(-0.3 * t) * sin(2.0 * t);
    }
}
"""


def floats(values):
    return np.asarray(values, np.float32)


def jacobi_arguments(rng, n):
    side = math.isqrt(n)
    return {"n": side, "m": side, "a": rng.uniform(0, 1, side * side), "b": np.zeros(side * side)}


def gravity_arguments(rng, n):
    count = 2 * math.isqrt(n)
    bodies = {name: rng.uniform(1, 2, count) for name in ("x", "y", "mass")}
    return {"n": count, **bodies, "ax": np.zeros(count), "ay": np.zeros(count)}


def option_arguments(rng, n):
    options = {"spot": rng.uniform(70, 130, n), "years": rng.uniform(0.25, 2, n)}
    return {"n": n, "rate": 0.03, "sigma": 0.3, **options, "price": np.zeros(n)}


def activation_arguments(rng, n):
    return {"n": n, "x": floats(rng.uniform(-4, 4, n)), "y": floats(np.zeros(n))}


def vector_arguments(rng, n):
    return {"n": n, "x": floats(rng.uniform(0, 1, n)), "y": floats(rng.uniform(0, 1, n))}


LOOPS = [
    Loop(GELU, activation_arguments),
    Loop(SWISH, lambda rng, n: {"n": n, "x": rng.uniform(-6, 6, n)}),
    Loop(ELU, lambda rng, n: {**activation_arguments(rng, n), "alpha": 1.25}),
    Loop(JACOBI, jacobi_arguments),
    Loop(
        DIFFUSE,
        lambda rng, n: {"n": n, "rate": 0.25, "u": floats(rng.uniform(1, 2, n)), "v": floats(np.zeros(n))},
    ),
    Loop(SAXPY, lambda rng, n: {**vector_arguments(rng, n), "a": 0.375}),
    Loop(DOT, lambda rng, n: {"n": n, "x": rng.uniform(0, 1, n), "y": rng.uniform(0, 1, n)}),
    Loop(DISTANCE, vector_arguments),
    Loop(SOFTMAX, activation_arguments),
    Loop(GRAVITY, gravity_arguments),
    Loop(CALL_PRICES, option_arguments),
    Loop(
        NORMALIZE, lambda rng, n: {"n": n // 3, "v": floats(rng.normal(size=n)), "unit": floats(np.zeros(n))}
    ),
    Loop(ENTROPY, lambda rng, n: {"n": n, "p": rng.uniform(0, 0.5, n)}),
    Loop(DAMPED_WAVE, lambda rng, n: {"n": n, "span": 8.0, "y": np.zeros(n)}),
]
