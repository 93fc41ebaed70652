"""Ozaki scheme II: a floating-point product from several exact products of 8-bit integers.

Each row of A and column of B is scaled by a power of two and rounded to integers. The integer matrices are
multiplied modulo each of several small coprime numbers, and the Chinese remainder theorem recovers their
product from those residues. The only errors are the rounding to integers and the final rounding, so more moduli
give more digits. See Ozaki, Uchino and Imamura, "Ozaki Scheme II: A GEMM-oriented emulation of floating-point
matrix multiplication using an integer modular technique" (2025).
"""

import functools
import math
from dataclasses import dataclass

import numpy as np

from poseidon_lab.ir.types import Array
from poseidon_lab.products.operands import slices

# These are pairwise coprime, and a residue of each that is centred on zero fits a signed byte.
MODULI = (256, 255, 253, 251, 247, 241, 239, 233, 229, 227, 223, 217, 211, 199)
# A sum of so many products of residues fits a 32-bit integer. A longer one is taken in slices.
MAX_DEPTH = 2**16
# A limb times a residue has 48 bits, so that a sum over all the moduli is exact in binary64.
LIMB_BITS = 40
# The product of all the moduli has 111 bits.
_LIMBS = 3
# Rounding the entries to integers can lengthen a row slightly, so rows are scaled to just below the bound.
_NORM_MARGIN = 1 - 2.0**-20


@dataclass(frozen=True)
class Basis:
    """The constants of the Chinese remainder theorem. A long integer is held as limbs, the lowest first."""

    moduli: tuple[int, ...]
    # For each modulus, the long integer that is 1 modulo it and 0 modulo the others.
    weights: tuple[tuple[float, ...], ...]
    # The product of the moduli, and its rounded reciprocal.
    product: tuple[float, ...]
    inverse: float
    # Rows and columns of this 2-norm have dot products within half the moduli's product, by Cauchy-Schwarz.
    norm: float


@functools.cache
def basis(count: int) -> Basis:
    """Return the constants for the first `count` moduli."""
    moduli = MODULI[:count]
    product = math.prod(moduli)
    weights = []
    for modulus in moduli:
        others = product // modulus
        weights.append(_limbs(others * pow(others, -1, modulus)))
    return Basis(
        moduli=moduli,
        weights=tuple(weights),
        product=_limbs(product),
        inverse=1 / product,
        norm=math.sqrt(product / 2) * _NORM_MARGIN,
    )


def ozaki_product(count: int, a: Array, b: Array) -> Array:
    """Return `a @ b` as Ozaki-II computes it with `count` moduli. A row or column that is not finite gives NaN."""
    constants = basis(count)
    return np.sum([_short_product(constants, a[:, ks], b[ks]) for ks in slices(len(b), MAX_DEPTH)], axis=0)


def finite_lines(a: Array, b: Array) -> Array:
    """Say for each entry of the product whether its row of `a` and its column of `b` are both finite."""
    return np.outer(np.isfinite(a).all(1), np.isfinite(b).all(0))


def _short_product(constants: Basis, a: Array, b: Array) -> Array:
    """Return Ozaki-II's product of matrices whose inner extent is at most `MAX_DEPTH`."""
    rows, row_shifts = _scaled_to_integers(a, constants.norm)
    columns, column_shifts = _scaled_to_integers(b.T, constants.norm)
    limbs = np.zeros((_LIMBS, len(rows), len(columns)))
    for modulus, weight in zip(constants.moduli, constants.weights):
        product = _centred_residues(rows, modulus) @ _centred_residues(columns, modulus).T
        limbs += np.multiply.outer(weight, np.fmod(product.astype(np.int32), modulus))
    # The weighted sum is the integer product plus a multiple of the moduli's product, which is taken off.
    multiple = np.rint(_from_limbs(limbs) * constants.inverse)
    integer_product = _from_limbs(limbs - np.multiply.outer(constants.product, multiple))
    unscaled = np.ldexp(integer_product, -row_shifts[:, None] - column_shifts)
    return np.where(finite_lines(a, b), unscaled, np.nan)


def _scaled_to_integers(rows: Array, norm: float) -> tuple[Array, Array]:
    """Scale each row by the largest power of two that keeps its 2-norm within `norm`, and round it.

    Returns the integers and each row's exponent.
    """
    rows = np.where(np.isfinite(rows), rows, 0.0)
    # Each row is measured with its largest entry scaled to about 1, so that no square overflows.
    exponents = np.frexp(np.abs(rows).max(1))[1]
    lengths = np.linalg.norm(np.ldexp(rows, -exponents[:, None]), axis=1)
    headroom = norm / np.where(lengths > 0, lengths, norm)
    shifts = np.frexp(headroom)[1] - 1 - exponents
    return np.rint(np.ldexp(rows, shifts[:, None])).astype(np.int64), shifts


def _centred_residues(integers: Array, modulus: int) -> Array:
    """Return the residues that lie nearest to zero, as floats, which BLAS multiplies exactly."""
    half = modulus // 2
    return ((integers + half) % modulus - half).astype(np.float64)


def _limbs(value: int) -> tuple[float, ...]:
    """Split a long integer into limbs of `LIMB_BITS` bits, the lowest first, each held as a float."""
    return tuple(float((value >> (LIMB_BITS * i)) % 2**LIMB_BITS) for i in range(_LIMBS))


def _from_limbs(limbs: Array) -> Array:
    return (limbs[2] * 2.0**LIMB_BITS + limbs[1]) * 2.0**LIMB_BITS + limbs[0]
