"""Discrete Fourier transforms, by Stockham's algorithm with one pass for each prime factor of the length."""

import math
from typing import Any

import numpy as np

from poseidon_lab.frontends.partial.library.numpy_definitions.arguments import (
    as_rows,
    axes_of,
    axis_of,
    inexact,
)
from poseidon_lab.frontends.partial.library.table import UnsupportedCase, defines

# A pass takes time in proportion to its factor. Beyond this one, NumPy's own algorithm is far faster.
_LARGEST_FACTOR = 256


def _smallest_factor(number: Any) -> Any:
    factor = 2
    while number % factor != 0:
        factor += 1
    if factor > _LARGEST_FACTOR:
        raise UnsupportedCase("a Fourier transform whose length has a large prime factor")
    return factor


def _transform_rows(rows: Any, length: Any, sign: int) -> Any:
    """Transform each row, cut or padded with zeros to the length. `sign` is that of the exponent."""
    dtype = np.result_type(rows.dtype, np.complex64)
    angles = np.arange(length) * (sign * 2 * math.pi) / length
    # The roots on the axes are made exact, so that the sums which they give are decided even at a rounding tie.
    is_on_an_axis = 4 * np.arange(length) % length == 0
    real, imag = [np.where(is_on_an_axis, np.rint(part), part) for part in (np.cos(angles), np.sin(angles))]
    roots = (real + 1j * imag).astype(dtype)
    kept = min(length, rows.shape[1])
    result = np.empty((len(rows), length), dtype)
    work = np.empty((2, length), dtype)
    for row in range(len(rows)):
        work[0, :kept] = rows[row, :kept]
        work[0, kept:] = 0
        side = 0
        # One side holds a matrix with this many columns. Column j is the transform of the elements j::stride.
        stride = length
        while stride > 1:
            factor = _smallest_factor(stride)
            _combine(work[side], work[1 - side], roots, stride, factor)
            stride //= factor
            side = 1 - side
        result[row] = work[side]
    return result


def _combine(source: Any, target: Any, roots: Any, stride: Any, factor: Any) -> None:
    """Combine each `factor` transforms into one that is so many times as long."""
    size = len(source) // stride
    new_stride = stride // factor
    for frequency in range(size * factor):
        start = frequency % size * stride
        for column in range(new_stride):
            target[frequency * new_stride + column] = source[start + column]
        for part in range(1, factor):
            root = roots[part * frequency * new_stride % len(source)]
            for column in range(new_stride):
                target[frequency * new_stride + column] += root * source[start + part * new_stride + column]


def _transform(a: Any, n: Any, axis: Any, norm: Any, sign: int) -> Any:
    a = inexact(a)
    axis = axis_of(axis, a.ndim)
    if n is None:
        n = a.shape[axis]
    if n < 1 or norm not in (None, "backward", "ortho", "forward"):
        raise ValueError("a transform needs a point, and a norm that NumPy knows")
    rows, outer = as_rows(a, (axis,))
    result = np.moveaxis(np.reshape(_transform_rows(rows, n, sign), (*outer, n)), -1, axis)
    if norm == "ortho":
        return result / math.sqrt(n)
    scaled_direction = "forward" if norm == "forward" else "backward"
    direction = "forward" if sign < 0 else "backward"
    if direction == scaled_direction:
        return result / n
    return result


@defines("numpy.fft.fft", "scipy.fft.fft")
def fft(a: Any, n: Any = None, axis: Any = -1, norm: Any = None) -> Any:
    return _transform(a, n, axis, norm, -1)


@defines("numpy.fft.ifft", "scipy.fft.ifft")
def ifft(a: Any, n: Any = None, axis: Any = -1, norm: Any = None) -> Any:
    return _transform(a, n, axis, norm, 1)


@defines("numpy.fft.rfft", "scipy.fft.rfft")
def rfft(a: Any, n: Any = None, axis: Any = -1, norm: Any = None) -> Any:
    spectrum = np.moveaxis(fft(a, n, axis, norm), axis, 0)
    return np.moveaxis(spectrum[: len(spectrum) // 2 + 1], 0, axis)


@defines("numpy.fft.irfft", "scipy.fft.irfft")
def irfft(a: Any, n: Any = None, axis: Any = -1, norm: Any = None) -> Any:
    half = np.moveaxis(inexact(a), axis, -1)
    if n is None:
        n = 2 * (half.shape[-1] - 1)
    # Each frequency between 0 and n / 2 stands for its mirror image too.
    spectrum = half[..., : n // 2 + 1].copy()
    spectrum[..., 1 : (n + 1) // 2] *= 2
    return np.moveaxis(ifft(spectrum, n, -1, norm).real, -1, axis)


def _transform_axes(a: Any, s: Any, axes: Any, norm: Any, sign: int) -> Any:
    if axes is None and s is not None:
        axes = list(range(-len(s), 0))
    axes = axes_of(axes, np.ndim(a))
    for axis, n in zip(axes, [None] * len(axes) if s is None else s, strict=True):
        a = _transform(a, n, axis, norm, sign)
    return a


@defines("numpy.fft.fftn", "scipy.fft.fftn")
def fftn(a: Any, s: Any = None, axes: Any = None, norm: Any = None) -> Any:
    return _transform_axes(a, s, axes, norm, -1)


@defines("numpy.fft.ifftn", "scipy.fft.ifftn")
def ifftn(a: Any, s: Any = None, axes: Any = None, norm: Any = None) -> Any:
    return _transform_axes(a, s, axes, norm, 1)


@defines("numpy.fft.fft2", "scipy.fft.fft2")
def fft2(a: Any, s: Any = None, axes: Any = (-2, -1), norm: Any = None) -> Any:
    return _transform_axes(a, s, axes, norm, -1)


@defines("numpy.fft.ifft2", "scipy.fft.ifft2")
def ifft2(a: Any, s: Any = None, axes: Any = (-2, -1), norm: Any = None) -> Any:
    return _transform_axes(a, s, axes, norm, 1)
