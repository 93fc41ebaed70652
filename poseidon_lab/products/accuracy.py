"""Predicts a scheme's errors for one product of a kernel: on the matrices that it saw, or by upstream's model.

`sweep` is the profiler's reverse pass, which names a profile's columns, and not a precision candidate.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from poseidon_lab.ir.kernel import Kernel
from poseidon_lab.ir.types import Array
from poseidon_lab.products import upstream_errors, upstream_rules
from poseidon_lab.products.emulation import emulate, exact_product, normwise_error, refusal
from poseidon_lab.products.recognition.nests import multiply_adds
from poseidon_lab.products.routines.survey import NestSurvey
from poseidon_lab.products.schemes import FLOATS, Scheme
from poseidon_lab.products.upstream_errors import Range
from poseidon_lab.profiling import sweep
from poseidon_lab.profiling.profile import Profile, total

# Emulation is slow, so a scheme is tried on this many products, and on so many rows and columns of each.
_EMULATED_PRODUCTS = 8
_EMULATED_LINES = 24
# This many samples are asked of upstream's model where the study names no number. The model then caps them.
_DEFAULT_SAMPLES = 1024


class NotOffered(Exception):
    """A scheme does not suit a product. The message continues the sentence "It is not offered:"."""


class _Excerpt(NamedTuple):
    """Some rows of A, some columns of B, and their exact product."""

    a: Array
    b: Array
    exact: Array


class EmulatedErrors:
    """Predicts errors by emulating each scheme on operands that the product really had."""

    def __init__(self, operands: Sequence[tuple[Array, Array]]) -> None:
        """Keep the pairs of A and B, and cut a small random excerpt out of each of the first few."""
        self._operands = [_in_common_dtype(a, b) for a, b in operands]
        self._excerpts = []
        rng = np.random.default_rng(0)
        for a, b in self._operands[:_EMULATED_PRODUCTS]:
            rows = a[rng.permutation(len(a))[:_EMULATED_LINES]]
            columns = b[:, rng.permutation(b.shape[1])[:_EMULATED_LINES]]
            self._excerpts.append(_Excerpt(rows, columns, exact_product(rows, columns)))

    def of(self, scheme: Scheme) -> Array:
        """Return the scheme's normwise error on each excerpt, or raise `NotOffered` if some operands do not fit it."""
        for a, b in self._operands:
            if reason := refusal(scheme, a, b):
                raise NotOffered(reason)
        return np.array([normwise_error(emulate(scheme, a, b), exact) for a, b, exact in self._excerpts])


def _in_common_dtype(a: Array, b: Array) -> tuple[Array, Array]:
    dtype = np.result_type(a, b)
    return a.astype(dtype), b.astype(dtype)


class ModelledErrors:
    """Predicts errors by upstream's model, on random matrices that are scaled to the factors' profiled ranges."""

    def __init__(self, kernel: Kernel, product: NestSurvey, profile: Profile, upstream_samples: int) -> None:
        """Read the ranges of the two factors of the product's first multiply-add from the profile.

        `upstream_samples` asks for that many matrices with log-uniform entries, as upstream draws them. If it is 0,
        a default number is drawn, with entries that are uniform in the ranges.
        """
        self._samples = upstream_samples
        self._shape = upstream_rules.block_shape(kernel, product.largest_plan)
        multiply_add = multiply_adds(kernel.canonical, product.nest.instrs)[0].value

        def of_factors(column: int) -> list[float]:
            return [total(profile, multiply_add, column + position) for position in (0, 1)]

        self._ranges = list(map(Range, of_factors(sweep.OPERAND_MIN), of_factors(sweep.OPERAND_MAX)))
        # A least magnitude of 0 means that the factor was always zero.
        self._least_magnitude = min(
            (least for least in of_factors(sweep.OPERAND_LEAST) if least), default=1.0
        )

    @cached_property
    def _stacks(self) -> tuple[Array, Array]:
        """The random matrices A and B, on which all the schemes are compared."""
        a_range, b_range = self._ranges
        count = self._samples or _DEFAULT_SAMPLES
        return upstream_errors.draw(self._shape, a_range, b_range, count, log_uniform=self._samples > 0)

    def of(self, scheme: Scheme) -> Array:
        """Return the scheme's error on each drawn product, or raise `NotOffered` if the ranges do not fit it."""
        if not all(0 <= hi - lo < math.inf for lo, hi in self._ranges):
            raise NotOffered("an operand's profiled range is empty or unbounded")
        # Ozaki-II scales its entries to integers, so it has no float format to overflow.
        if operand := FLOATS.get(scheme.operand):
            largest = np.abs(self._ranges).max()
            if largest > operand.largest:
                raise NotOffered(f"an operand reaches {largest:.3g}, which overflows {operand.name}")
            if self._least_magnitude < operand.smallest:
                raise NotOffered(f"{operand.name} flushes an operand of {self._least_magnitude:.3g} to zero")
        errors = upstream_errors.modelled_errors(scheme, *self._stacks)
        if not np.isfinite(errors).all():
            raise NotOffered("its sums overflow")
        return errors
