"""The ways to describe one argument: a distribution to draw it from, or a buffer that the kernel writes."""

import math
import numbers
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from poseidon_lab.errors import LabError
from poseidon_lab.ir.types import F64, I64, Array, Type, convert, from_ordinals, to_ordinals

# One array argument has at most this many elements, which take 128 MiB in binary64.
MAX_ELEMENTS = 2**24
# `all_floats` draws integers up to this size only, since an integer is often a count of iterations or an index.
_ALL_FLOATS_INTEGER_LIMIT = 2**20
# Other ranges of integers are cut to this size, so that their ends convert to 64 bits.
_INTEGER_LIMIT = 2**62
# A log-uniform value is changed by up to this share. That covers the gaps between the floats that exp reaches,
# which are about 2**-43 of the value at the ends of binary64's range.
_JITTER = 2.0**-40
# In a narrow range the change is at most this share of the range, so that few values are clipped to its ends.
_JITTER_SHARE_OF_RANGE = 1 / 64


@dataclass(frozen=True)
class Distribution:
    """How an argument, or each element of an array argument, is drawn from between `lo` and `hi`."""

    # This is the name of the function that made it: "uniform", "log_uniform" or "all_floats".
    kind: str
    lo: float
    hi: float
    shape: tuple[int, ...] = ()

    def __str__(self) -> str:
        shape = f", shape={self.shape}" if self.shape else ""
        ends = [f"{self.lo:g}", f"{self.hi:g}"]
        if ends[0] == ends[1] and self.lo != self.hi:
            # Six digits would make a narrow range look like a single value.
            ends = [repr(float(self.lo)), repr(float(self.hi))]
        return f"{self.kind}({', '.join(ends)}{shape})"

    def ends(self, type_: Type) -> tuple[Any, Any]:
        """Return the least and the greatest value of the type that may be drawn, as NumPy scalars."""
        if type_ is I64:
            limit = _ALL_FLOATS_INTEGER_LIMIT if self.kind == "all_floats" else _INTEGER_LIMIT
            least = math.ceil(max(self.lo, -limit))
            greatest = math.floor(min(self.hi, limit))
            return np.int64(least), np.int64(greatest)
        largest = type_.format.largest
        lo, hi = convert(np.clip([self.lo, self.hi], -largest, largest), type_)
        return lo, hi

    def draw(self, rng: np.random.Generator, count: int, type_: Type) -> Array:
        """Draw the argument for `count` points, as an array of the type with a row per point."""
        lo, hi = self.ends(type_)
        size = (count, *self.shape)
        if type_ is I64 and self.kind != "log_uniform":
            return rng.integers(lo, hi, size, endpoint=True)
        if self.kind == "all_floats":
            # Ordinals number the floats in order, so a uniform ordinal is a uniform choice among the floats.
            first, last = to_ordinals(np.array([lo, hi]))
            return from_ordinals(rng.integers(first, last, size, endpoint=True), type_)
        with np.errstate(all="ignore"):
            if self.kind == "uniform":
                values = _interpolate(float(lo), float(hi), rng.random(size))
            else:
                values = np.sign(self.lo) * _log_uniform_magnitudes(rng, float(lo), float(hi), size)
        if type_ is I64:
            values = np.rint(values)
        return np.clip(convert(values, type_), lo, hi)


def _interpolate(lo: float, hi: float, share: Array) -> Array:
    """Return the points at `share` of the way from `lo` to `hi`. It avoids hi - lo, which may overflow."""
    return lo * (1 - share) + hi * share


def _log_uniform_magnitudes(rng: np.random.Generator, lo: float, hi: float, size: tuple[int, ...]) -> Array:
    """Draw positive numbers whose logarithms are uniform between those of abs(lo) and abs(hi)."""
    magnitudes = np.exp(_interpolate(np.log(abs(lo)), np.log(abs(hi)), rng.random(size)))
    # exp reaches only some floats, so the last bits are made random too.
    relative_range = abs(hi / lo - 1) if lo else 0.0
    jitter = min(_JITTER, relative_range * _JITTER_SHARE_OF_RANGE)
    return magnitudes * (1 + (rng.random(size) - 0.5) * jitter)


@dataclass(frozen=True)
class Output:
    """An array argument that starts as zeros, and that the kernel fills."""

    shape: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class InOut:
    """An array argument that starts as `values`, which are data or a distribution, and that the kernel updates."""

    values: Any = field(repr=False)


def _checked_shape(shape: Any, call: str) -> tuple[int, ...]:
    """Return a user's shape as a tuple of integers, or raise a LabError whose message starts with `call`."""
    extents = tuple(shape) if isinstance(shape, tuple | list) else (shape,)
    if not all(isinstance(extent, numbers.Integral) and int(extent) > 0 for extent in extents):
        raise LabError(f"{call}: a shape is made of whole numbers above 0, not {shape!r}.")
    if math.prod(extents) > MAX_ELEMENTS:
        raise LabError(f"{call}: the shape {extents} has more than {MAX_ELEMENTS:,} elements, the limit.")
    return tuple(map(int, extents))


def _checked_end(end: Any, call: str) -> float:
    """Return one end of a user's range as a float, or raise a LabError whose message starts with `call`.

    A string is refused, although `float` might parse it.
    """
    if not isinstance(end, str):
        with suppress(TypeError, ValueError, OverflowError):
            return float(end)
    raise LabError(f"{call}: lo and hi must be numbers that a float can hold.")


def _checked_distribution(kind: str, lo: Any, hi: Any, shape: Any) -> Distribution:
    """Make a distribution from a user's arguments, or raise a LabError that says what is wrong with them."""
    call = f"{kind}({lo!r}, {hi!r})"
    low = _checked_end(lo, call)
    high = _checked_end(hi, call)
    if math.isnan(low) or math.isnan(high):
        raise LabError(f"{call}: lo and hi must not be NaN.")
    if low > high:
        raise LabError(f"{call}: lo is greater than hi. Swap them.")
    if kind != "all_floats" and not (math.isfinite(low) and math.isfinite(high)):
        raise LabError(f"{call}: lo and hi must be finite. For every float, use lab.all_floats().")
    if kind == "log_uniform" and low <= 0 <= high:
        raise LabError(f"{call}: a log range cannot reach or pass through 0. Try lab.all_floats({lo}, {hi}).")
    return Distribution(kind, low, high, _checked_shape(shape, call))


def uniform(lo: float, hi: float, *, shape: int | tuple[int, ...] = ()) -> Distribution:
    """Draw an argument uniformly from between `lo` and `hi`, both included.

    `shape` is that of an array argument, whose elements are drawn independently.

    >>> print(lab.uniform(0, 1, shape=3))
    uniform(0, 1, shape=(3,))
    """
    return _checked_distribution("uniform", lo, hi, shape)


def log_uniform(lo: float, hi: float, *, shape: int | tuple[int, ...] = ()) -> Distribution:
    """Draw an argument so that each order of magnitude between `lo` and `hi` is as likely.

    The ends must have one sign, and neither may be 0. `shape` is that of an array argument.

    >>> print(lab.log_uniform(1e-9, 1e3))
    log_uniform(1e-09, 1000)
    """
    return _checked_distribution("log_uniform", lo, hi, shape)


def all_floats(
    lo: float = -F64.format.largest, hi: float = F64.format.largest, *, shape: int | tuple[int, ...] = ()
) -> Distribution:
    """Draw each finite float between `lo` and `hi` with the same chance, so that every exponent is as likely.

    `shape` is that of an array argument.

    >>> print(lab.all_floats(0, 1))
    all_floats(0, 1)
    """
    return _checked_distribution("all_floats", lo, hi, shape)


def output(*shape: Any) -> Output:
    """Describe an array argument that the kernel fills. It starts as zeros, and is returned as a result.

    >>> lab.output(3, 3)
    Output(shape=(3, 3))
    """
    if not shape:
        raise LabError("lab.output needs the array's shape, as in lab.output(3).")
    # The extents may be given one by one, or as one tuple.
    extents = shape[0] if len(shape) == 1 else shape
    return Output(_checked_shape(extents, "output"))


def inout(values: Any) -> InOut:
    """Describe an array argument that the kernel reads and updates. It is returned as a result.

    `values` is what it starts as: data, or a distribution with `shape=`.

    >>> inputs = {"velocity": lab.inout(lab.uniform(-1, 1, shape=3)), "dt": 0.01}
    """
    return InOut(values)
