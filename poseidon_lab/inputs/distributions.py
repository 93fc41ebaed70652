"""The ways to describe one argument."""

import math
import numbers
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from poseidon_lab.errors import LabError
from poseidon_lab.ir.types import F64, I64, Array, Type, convert, from_ordinals, to_ordinals

MAX_ELEMENTS = 2**24
# Where an integer argument has no bounds.
_INTEGER_SPAN = 2**20


@dataclass(frozen=True)
class Distribution:
    kind: str
    lo: float
    hi: float
    shape: tuple[int, ...] = ()

    def __str__(self) -> str:
        return f"{self.kind}({self.lo:g}, {self.hi:g}" + (f", shape={self.shape})" if self.shape else ")")

    def ends(self, type_: Type) -> tuple[Any, Any]:
        """The least and greatest values of the type that may be drawn."""
        if type_ is I64:
            span = _INTEGER_SPAN if self.kind == "all_floats" else 2**62
            return np.int64(math.ceil(max(self.lo, -span))), np.int64(math.floor(min(self.hi, span)))
        largest = type_.format.largest
        lo, hi = convert(np.clip([self.lo, self.hi], -largest, largest), type_)
        return lo, hi

    def draw(self, rng: np.random.Generator, count: int, type_: Type) -> Array:
        (lo, hi), size = self.ends(type_), (count, *self.shape)
        if type_ is I64 and self.kind != "log_uniform":
            return rng.integers(lo, hi, size, endpoint=True)
        if self.kind == "all_floats":
            first, last = to_ordinals(np.array([lo, hi]))
            return from_ordinals(rng.integers(first, last, size, endpoint=True), type_)
        share, a, b = rng.random(size), float(lo), float(hi)
        with np.errstate(all="ignore"):
            if self.kind == "uniform":
                values = a * (1 - share) + b * share
            else:
                values = np.sign(self.lo) * np.exp(np.log(abs(a)) * (1 - share) + np.log(abs(b)) * share)
                # exp reaches only some floats; the last bits are made random too.
                values *= 1 + (rng.random(size) - 0.5) * min(2.0**-40, abs(b / a - 1) / 64 if a else 0.0)
        return np.clip(convert(np.rint(values) if type_ is I64 else values, type_), lo, hi)


@dataclass(frozen=True)
class Output:
    shape: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class InOut:
    values: Any = field(repr=False)


def _shape(shape: Any, what: str) -> tuple[int, ...]:
    extents = tuple(shape) if isinstance(shape, tuple | list) else (shape,)
    if not all(isinstance(extent, numbers.Integral) and int(extent) > 0 for extent in extents):
        raise LabError(f"{what}: a shape is made of whole numbers above 0, not {shape!r}.")
    if math.prod(extents) > MAX_ELEMENTS:
        raise LabError(f"{what}: the shape {extents} has more than {MAX_ELEMENTS:,} elements, the limit.")
    return tuple(map(int, extents))


def _distribution(kind: str, lo: Any, hi: Any, shape: Any) -> Distribution:
    what = f"{kind}({lo!r}, {hi!r})"
    try:
        if isinstance(lo, str) or isinstance(hi, str):
            raise TypeError
        low, high = float(lo), float(hi)
    except (TypeError, ValueError, OverflowError):
        raise LabError(f"{what}: lo and hi must be numbers that a float can hold.") from None
    if math.isnan(low) or math.isnan(high):
        raise LabError(f"{what}: lo and hi must not be NaN.")
    if low > high:
        raise LabError(f"{what}: lo is greater than hi. Swap them.")
    if kind != "all_floats" and not (math.isfinite(low) and math.isfinite(high)):
        raise LabError(f"{what}: lo and hi must be finite. For every float, use lab.all_floats().")
    if kind == "log_uniform" and low <= 0 <= high:
        raise LabError(f"{what}: a log range cannot reach or pass through 0. Try lab.all_floats({lo}, {hi}).")
    return Distribution(kind, low, high, _shape(shape, what))


def uniform(lo: float, hi: float, *, shape: int | tuple[int, ...] = ()) -> Distribution:
    """Uniform between `lo` and `hi`, both included. `shape` is that of an array argument."""
    return _distribution("uniform", lo, hi, shape)


def log_uniform(lo: float, hi: float, *, shape: int | tuple[int, ...] = ()) -> Distribution:
    """Uniform in the logarithm of the magnitude. The ends have one sign."""
    return _distribution("log_uniform", lo, hi, shape)


def all_floats(
    lo: float = -F64.format.largest, hi: float = F64.format.largest, *, shape: int | tuple[int, ...] = ()
) -> Distribution:
    """Uniform over the finite floats between `lo` and `hi`, so that every exponent is as likely."""
    return _distribution("all_floats", lo, hi, shape)


def output(*shape: Any) -> Output:
    """An array argument that the kernel fills. It starts as zeros, and is returned as a result."""
    if not shape:
        raise LabError("lab.output needs the array's shape, as in lab.output(3).")
    return Output(_shape(shape[0] if len(shape) == 1 else shape, "output"))


def inout(values: Any) -> InOut:
    """An array argument that the kernel updates. `values` is data, or a distribution with `shape=`."""
    return InOut(values)
