"""Ozaki-II: a product of scaled integers, computed modulo small coprimes and put together again."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from poseidon_lab.ir.types import Array

MODULI = (256, 255, 253, 251, 247, 241, 239, 233, 229, 227, 223, 217, 211, 199)
# A sum of so many products of residues fits a 32-bit integer. A longer one is taken in slices.
MAX_DEPTH = 2**16
# A limb times a residue has 48 bits, so that a sum over all the moduli is exact in binary64.
LIMB_BITS = 40


@dataclass(frozen=True)
class Basis:
    """The Chinese remainder theorem's constants. Long integers are three limbs, the lowest first."""

    moduli: tuple[int, ...]
    weights: tuple[tuple[float, ...], ...]
    product: tuple[float, ...]
    inverse: float
    # Rows and columns of this 2-norm have dot products within half the moduli's product, by Cauchy-Schwarz.
    norm: float


@functools.cache
def basis(count: int) -> Basis:
    def limbs(value: int) -> tuple[float, ...]:
        return tuple(float((value >> LIMB_BITS * i) % 2**LIMB_BITS) for i in range(3))

    moduli = MODULI[:count]
    product = math.prod(moduli)
    weights = tuple(limbs(product // p * pow(product // p, -1, p)) for p in moduli)
    # The margin covers what rounding the entries to integers adds to a norm.
    return Basis(moduli, weights, limbs(product), 1 / product, math.sqrt(product / 2) * (1 - 2.0**-20))


def ozaki_product(count: int, a: Array, b: Array) -> Array:
    """With `count` moduli. A row or column that is not finite gives NaN."""
    own = basis(count)
    (left, up), (right, across) = _integers(a, own.norm), _integers(b.T, own.norm)
    sums = np.zeros((3, len(left), len(right)))
    for p, weight in zip(own.moduli, own.weights):
        x, y = (((integers + p // 2) % p - p // 2).astype(np.float64) for integers in (left, right))
        sums += np.multiply.outer(weight, np.fmod((x @ y.T).astype(np.int32), p))
    turns = np.rint(_joined(sums) * own.inverse)
    product = np.ldexp(_joined(sums - np.multiply.outer(own.product, turns)), -up[:, None] - across)
    return np.where(finite_lines(a, b), product, np.nan)


def finite_lines(a: Array, b: Array) -> Array:
    """For each entry of the product, whether its row and its column are finite."""
    return np.outer(np.isfinite(a).all(1), np.isfinite(b).all(0))


def _integers(rows: Array, norm: float) -> tuple[Array, Array]:
    """Each row times the largest power of two that keeps it within `norm`, rounded; and those exponents."""
    rows = np.where(np.isfinite(rows), rows, 0.0)
    top = np.frexp(np.abs(rows).max(1))[1]
    lengths = np.linalg.norm(np.ldexp(rows, -top[:, None]), axis=1)
    shifts = np.frexp(norm / np.where(lengths > 0, lengths, norm))[1] - 1 - top
    return np.rint(np.ldexp(rows, shifts[:, None])).astype(np.int64), shifts


def _joined(limbs: Array) -> Array:
    return (limbs[2] * 2.0**LIMB_BITS + limbs[1]) * 2.0**LIMB_BITS + limbs[0]
