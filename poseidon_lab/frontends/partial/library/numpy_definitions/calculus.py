"""Differences, integrals, interpolation and convolution of sampled functions."""

import math
from typing import Any

import numpy as np

from poseidon_lab.frontends.partial.library.numpy_definitions.arguments import (
    along,
    axes_of,
    axis_of,
    conjugated,
    inexact,
    laid_along,
    require_same_shape,
)
from poseidon_lab.frontends.partial.library.numpy_definitions.sorting import bisect
from poseidon_lab.frontends.partial.library.table import defines, fixed


def _part(a: Any, axis: int, start: Any, stop: Any) -> Any:
    return a[along(axis, slice(start, stop))]


def _end_for(a: Any, axis: int, end: Any) -> Any:
    """Return what is joined to an end of an axis. A number stands for one slice."""
    if np.ndim(end) == 0:
        return np.full((*a.shape[:axis], 1, *a.shape[axis + 1 :]), end)
    return np.asarray(end)


@defines("numpy.diff")
def diff(a: Any, n: Any = 1, axis: Any = -1, prepend: Any = None, append: Any = None) -> Any:
    n = fixed(n)
    if n == 0:
        return a
    if n < 0:
        raise ValueError("the order is negative")
    a = np.asarray(a)
    axis = axis_of(axis, a.ndim)
    if prepend is not None:
        a = np.concatenate([_end_for(a, axis, prepend), a], axis)
    if append is not None:
        a = np.concatenate([a, _end_for(a, axis, append)], axis)
    difference = np.not_equal if a.dtype.kind == "b" else np.subtract
    for _ in range(n):
        a = difference(_part(a, axis, 1, None), _part(a, axis, None, -1))
    return a


@defines("numpy.ediff1d")
def ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Any:
    ary = np.ravel(ary)
    parts = [np.ravel(part) for part in (to_begin, ary[1:] - ary[:-1], to_end) if part is not None]
    return np.concatenate([part.astype(ary.dtype, casting="same_kind") for part in parts])


@defines("numpy.gradient")
def gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: Any = 1) -> Any:
    f = inexact(f)
    axes = axes_of(axis, f.ndim)
    spacings = varargs or (1.0,)
    if len(spacings) == 1 and np.ndim(spacings[0]) == 0:
        spacings = spacings * len(axes)
    if len(spacings) != len(axes):
        raise TypeError("each axis needs one spacing")
    slopes = [_slope(f, spacing, each, fixed(edge_order)) for spacing, each in zip(spacings, axes)]
    return slopes[0] if len(slopes) == 1 else tuple(slopes)


def _slope(f: Any, spacing: Any, axis: int, edge_order: int) -> Any:
    """Differentiate along one axis. The spacing is one step, or the coordinates."""
    if edge_order > 2 or f.shape[axis] <= edge_order:
        raise ValueError("the edges' order must be 1 or 2, and less than the number of samples")
    slope = np.empty_like(f)
    samples = np.moveaxis(f, axis, 0)
    result = np.moveaxis(slope, axis, 0)
    if np.ndim(spacing) == 0:
        result[1:-1] = (samples[2:] - samples[:-2]) / (2.0 * spacing)
        first_steps = [spacing, spacing]
        last_steps = [-spacing, -spacing]
    else:
        require_same_shape(np.shape(spacing), (len(samples),))
        steps = diff(inexact(spacing))
        before = laid_along(steps[:-1], 0, f.ndim)
        after = laid_along(steps[1:], 0, f.ndim)
        # The parabola through three samples has a weighted mean of the two chords' slopes.
        backward = (samples[1:-1] - samples[:-2]) / before
        forward = (samples[2:] - samples[1:-1]) / after
        result[1:-1] = (after * backward + before * forward) / (before + after)
        first_steps = [steps[position] for position in range(edge_order)]
        last_steps = [-steps[-1 - position] for position in range(edge_order)]
    result[0] = _slope_at_start(samples, first_steps, edge_order)
    result[-1] = _slope_at_start(samples[::-1], last_steps, edge_order)
    return slope


def _slope_at_start(samples: Any, steps: list[Any], order: int) -> Any:
    near = (samples[1] - samples[0]) / steps[0]
    if order == 1:
        return near
    far = (samples[2] - samples[1]) / steps[1]
    return near + (near - far) * (steps[0] / (steps[0] + steps[1]))


@defines("numpy.trapezoid")
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1) -> Any:
    y = np.asarray(y)
    position = axis_of(axis, y.ndim)
    if x is None:
        widths = dx
    elif np.ndim(x) == 1:
        widths = laid_along(diff(x), position, y.ndim)
    else:
        widths = diff(x, axis=axis)
    return np.sum(widths * (_part(y, position, 1, None) + _part(y, position, None, -1)) / 2.0, axis)


@defines("numpy.unwrap")
def unwrap(p: Any, discont: Any = None, axis: Any = -1, *, period: Any = 2 * math.pi) -> Any:
    p = np.asarray(p)
    axis = axis_of(axis, p.ndim)
    dtype = np.result_type(p, period)
    half = period / 2 if dtype.kind == "f" else period // 2
    if discont is None:
        discont = period / 2
    jumps = diff(p, axis=axis)
    wrapped = (jumps + half) % period - half
    # A jump of just half a period keeps its direction.
    is_tie = (wrapped == -half) & (jumps > 0) & (2 * half == period)
    corrections = np.where(abs(jumps) < discont, 0, np.where(is_tie, half, wrapped) - jumps)
    result = p.astype(dtype)
    result[along(axis, slice(1, None))] += np.cumsum(corrections, axis)
    return result


@defines("numpy.interp")
def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None) -> Any:
    x = np.asarray(x, dtype=np.float64)
    xp = np.asarray(xp, dtype=np.float64)
    fp = np.asarray(fp, dtype=np.complex128 if np.iscomplexobj(fp) else np.float64)
    if xp.ndim != 1 or xp.size == 0:
        raise ValueError("the sample points must be a vector that is not empty")
    require_same_shape(xp.shape, fp.shape)
    if period is not None:
        if period == 0:
            raise ValueError("the period is zero")
        period = abs(period)
        x = np.asarray(x % period)
        order = np.argsort(xp % period)
        xp = xp[order] % period
        xp = np.concatenate([xp[-1:] - period, xp, xp[:1] + period])
        fp = np.pad(fp[order], 1, "wrap")
    left = fp[0] if left is None else fp.dtype.type(left)
    right = fp[-1] if right is None else fp.dtype.type(right)
    if x.ndim == 0:
        return _interpolate(x[()], bisect(xp, x[()], "right"), xp, fp, left, right)
    points = np.ravel(x)
    values = np.empty(points.size, fp.dtype)
    above = 0
    for position in range(points.size):
        point = points[position]
        # Neighbouring points often lie in one interval, which then needs no search.
        if not (0 < above < len(xp) and xp[above - 1] <= point < xp[above]):
            above = bisect(xp, point, "right")
        values[position] = _interpolate(point, above, xp, fp, left, right)
    return np.reshape(values, x.shape)


def _interpolate(x: Any, above: Any, xp: Any, fp: Any, left: Any, right: Any) -> Any:
    """Interpolate at one point. `above` is the first sample that lies beyond it."""
    if x != x and len(xp) > 1:
        return fp.dtype.type(x)
    if above == 0:
        return left
    if x > xp[-1]:
        return right
    below = above - 1
    if above == len(xp) or x == xp[below]:
        return fp[below]
    slope = (fp[above] - fp[below]) / (xp[above] - xp[below])
    value = slope * (x - xp[below]) + fp[below]
    # An infinite sample gives a NaN from one side, but it may not from the other.
    if value != value:
        value = slope * (x - xp[above]) + fp[above]
    if value != value and fp[below] == fp[above]:
        value = fp[below]
    return value


def _convolution(a: Any, v: Any, mode: str, centres_late: Any) -> Any:
    """Convolve two vectors. Where the middle part cannot be centred, it starts late or early by half an element."""
    are_vectors = a.ndim == 1 and v.ndim == 1
    if not are_vectors or a.size == 0 or v.size == 0:
        raise ValueError("a convolution needs two vectors that are not empty")
    shorter = min(a.size, v.size)
    longer = max(a.size, v.size)
    if mode == "full":
        start = 0
        length = longer + shorter - 1
    elif mode == "same":
        start = shorter // 2 if centres_late else (shorter - 1) // 2
        length = longer
    elif mode == "valid":
        start = shorter - 1
        length = longer - shorter + 1
    else:
        raise ValueError("mode is 'full', 'same' or 'valid'")
    result = np.zeros(length, np.result_type(a, v))
    for tap in range(v.size):
        shift = start - tap
        first = max(-shift, 0)
        last = max(min(length, a.size - shift), first)
        result[first:last] += v[tap] * a[first + shift : last + shift]
    return result


@defines("numpy.convolve")
def convolve(a: Any, v: Any, mode: Any = "full") -> Any:
    return _convolution(np.atleast_1d(a), np.atleast_1d(v), mode, centres_late=False)


@defines("numpy.correlate")
def correlate(a: Any, v: Any, mode: Any = "valid") -> Any:
    a = np.asarray(a)
    v = np.asarray(v)
    return _convolution(a, conjugated(v)[::-1], mode, centres_late=v.size > a.size)
