"""The description of a general matrix product, as BLAS would take it."""

import math
from dataclasses import dataclass, replace

import numpy as np

from poseidon_lab.ir.types import Array
from poseidon_lab.ir.values import Location, Value
from poseidon_lab.products.recognition.sums import Scale
from poseidon_lab.products.schemes import Shape


@dataclass(frozen=True)
class Matrix:
    """A strided part of an array. The offset and the strides count elements."""

    pointer: Value
    offset: int
    shape: tuple[int, int]
    strides: tuple[int, int]

    @property
    def span(self) -> range:
        """The indices of the array from the matrix's lowest to its highest."""
        reaches = [stride * (extent - 1) for stride, extent in zip(self.strides, self.shape)]
        lowest = self.offset + sum(reach for reach in reaches if reach < 0)
        highest = self.offset + sum(reach for reach in reaches if reach > 0)
        return range(lowest, highest + 1)

    @property
    def indices(self) -> Array:
        """The index in the array of each of the matrix's elements."""
        rows, columns = (stride * np.arange(extent) for stride, extent in zip(self.strides, self.shape))
        return self.offset + rows[:, None] + columns

    @property
    def is_row_major(self) -> bool:
        return self.strides[1] < self.strides[0]

    def transposed(self) -> "Matrix":
        return replace(self, shape=self.shape[::-1], strides=self.strides[::-1])

    def as_row_major(self) -> "Matrix":
        """Return the matrix if it is row-major, and otherwise its transpose."""
        return self if self.is_row_major else self.transposed()

    def may_overlap(self, other: "Matrix") -> bool:
        """Say whether the two lie in one array, and their spans meet."""
        spans_meet = self.span.start < other.span.stop and other.span.start < self.span.stop
        return self.pointer == other.pointer and spans_meet


@dataclass(frozen=True)
class Gemm:
    """The product C = alpha A B + beta C. If `beta` is None, C is not read."""

    a: Matrix
    b: Matrix
    c: Matrix
    alpha: Scale
    beta: Scale | None
    location: Location | None
    # The counters that run along k.
    summed_counters: frozenset[int]

    @property
    def shape(self) -> Shape:
        m, n = self.c.shape
        return Shape(m, n, k=self.a.shape[1])

    @property
    def multiply_adds(self) -> int:
        return math.prod(self.shape)

    def transposed(self) -> "Gemm":
        """Describe the same work as the product of the transposes, in the other order."""
        return replace(self, a=self.b.transposed(), b=self.a.transposed(), c=self.c.transposed())
