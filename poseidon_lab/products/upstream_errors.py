"""Upstream's model of a scheme's error, reproduced number for number. All the constants here are upstream's.

It draws small matrices, rounds their entries as the scheme would, and compares the product with one in binary64.
The entries are either uniform in the operands' profiled ranges, or log-uniform in magnitude. Log-uniform entries
take only their signs and their largest magnitude from a range, so they may lie below its smaller end.

A stack is an array of matrices, whose first axis counts the samples.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from poseidon_lab.ir.types import Array
from poseidon_lab.products.emulation import narrow
from poseidon_lab.products.emulation.ozaki import MODULI
from poseidon_lab.products.operands import ceil_div
from poseidon_lab.products.schemes import FLOATS, Scheme, Shape
from poseidon_lab.profiling.upstream_sampler import SEED

# Upstream draws between so many pairs of matrices, and fewer the longer the sums are.
_FEWEST_SAMPLES = 8
_MOST_SAMPLES = 256
_MOST_TERMS = 2**17
# Log-uniform entries reach this many powers of two below the largest.
_BINADES = 40
# cuBLAS is modelled as summing k in tiles of this depth.
_DGEMM_TILE_DEPTH = 16
# Ozaki-II is modelled as keeping at most this many bits of an entry, and sparing these of the moduli's product.
_MOST_OZAKI_BITS = 50
_SPARE_OZAKI_BITS = 3
# This keeps the relative error of a product that is zero finite.
_LEAST_SIZE = 1e-300

# The state of mt19937_64 has this many words.
_TWISTER_WORDS = 312


class Range(NamedTuple):
    lo: float
    hi: float

    @property
    def has_both_signs(self) -> bool:
        return self.lo < 0 < self.hi


def twister(seed: int) -> Iterator[Array]:
    """Yield the outputs of C++'s mt19937_64, a whole state's worth at a time.

    The algorithm and its constants are in Nishimura, "Tables of 64-bit Mersenne twisters" (2000).
    """
    words = [seed]
    for index in range(1, _TWISTER_WORDS):
        previous = words[-1]
        words.append((6364136223846793005 * (previous ^ (previous >> 62)) + index) % 2**64)
    state = np.array(words, np.uint64)
    while True:
        _twist(state)
        yield _tempered(state)


def _twist(state: Array) -> None:
    """Advance the state in place. The second half needs the new first half, so the halves go one after the other."""
    middle = _TWISTER_WORDS // 2
    for half in (np.arange(middle), np.arange(middle, _TWISTER_WORDS)):
        upper_bits = state[half] >> 31 << 31
        lower_bits = state[(half + 1) % _TWISTER_WORDS] & 0x7FFFFFFF
        joined = upper_bits | lower_bits
        state[half] = (
            state[(half + middle) % _TWISTER_WORDS] ^ (joined >> 1) ^ ((joined & 1) * 0xB5026F5AA96619E9)
        )


def _tempered(state: Array) -> Array:
    """Return the generator's outputs for a state, by the Mersenne twister's final scrambling of each word."""
    x = state ^ ((state >> 29) & 0x5555555555555555)
    x ^= (x << 17) & 0x71D67FFFEDA60000
    x ^= (x << 37) & 0xFFF7EEE000000000
    return x ^ (x >> 43)


def _uniforms(count: int) -> Array:
    """Return the first `count` numbers between 0 and 1 that upstream's generator gives."""
    stream = twister(SEED)
    words = np.concatenate([next(stream) for _ in range(ceil_div(count, _TWISTER_WORDS))])
    return words[:count] / 2.0**64


def draw(
    shape: Shape, a_range: Range, b_range: Range, count: int, *, log_uniform: bool
) -> tuple[Array, Array]:
    """Draw a stack of matrices A and one of B. Their number is `count`, brought within upstream's limits.

    The entries are uniform in the two ranges, unless `log_uniform` is set, as it is when upstream has an error
    target (tau). Their magnitudes then span the `_BINADES` powers of two below a range's largest, whatever its
    smaller end.
    """
    m, n, k = shape
    count = max(_FEWEST_SAMPLES, min(count, _MOST_SAMPLES, _MOST_TERMS // k))
    numbers_for_a = m * k * _numbers_per_entry(a_range, log_uniform=log_uniform)
    numbers_for_b = k * n * _numbers_per_entry(b_range, log_uniform=log_uniform)
    numbers = _uniforms(count * (numbers_for_a + numbers_for_b)).reshape(count, -1)
    a = _entries(numbers[:, :numbers_for_a].reshape(count, m, k, -1), a_range, log_uniform=log_uniform)
    b = _entries(numbers[:, numbers_for_a:].reshape(count, k, n, -1), b_range, log_uniform=log_uniform)
    return a, b


def _numbers_per_entry(within: Range, *, log_uniform: bool) -> int:
    """Return how many random numbers an entry takes. A magnitude that may have either sign takes a second one."""
    return 2 if log_uniform and within.has_both_signs else 1


def _entries(numbers: Array, within: Range, *, log_uniform: bool) -> Array:
    """Turn uniform numbers into entries as `draw` describes. A range of a single value gives just that value.

    The last axis of `numbers` holds the numbers for one entry: one for its size, and perhaps one for its sign.
    """
    lo, hi = within
    if not log_uniform or lo == hi:
        return lo + numbers[..., 0] * (hi - lo)
    magnitudes = max(abs(lo), abs(hi)) * 2 ** (_BINADES * (numbers[..., 0] - 1))
    if within.has_both_signs:
        return np.where(numbers[..., 1] < 0.5, -magnitudes, magnitudes)
    return magnitudes if lo >= 0 else -magnitudes


def modelled_errors(scheme: Scheme, a: Array, b: Array) -> Array:
    """Return, for each product of the stacks, the sum of its errors over the sum of its entries' sizes."""
    with np.errstate(all="ignore"):
        reference = _summed_products(a, b, "f64")
        errors = np.abs(_modelled_products(scheme, a, b) - reference).sum((1, 2))
        sizes = np.abs(reference).sum((1, 2))
        return np.nan_to_num(errors / np.maximum(sizes, _LEAST_SIZE), nan=np.inf)


def _modelled_products(scheme: Scheme, a: Array, b: Array) -> Array:
    """Multiply two stacks as upstream supposes that the scheme does: round the entries, and then each sum."""
    if scheme.family == "ozaki-ii":
        bits = _ozaki_bits(scheme.parts, depth=a.shape[2])
        rows = _rounded(a, bits, leading=np.abs(a).max(2, keepdims=True))
        columns = _rounded(b, bits, leading=np.abs(b).max(1, keepdims=True))
        return _summed_products(rows, columns, "f64")
    if scheme.operand == "f64":
        return _summed_products(a, b, "f64", tile_depth=scheme.tile.k if scheme.tile else _DGEMM_TILE_DEPTH)
    if scheme.parts == 1:
        return _summed_products(narrow(a, scheme.operand), narrow(b, scheme.operand), scheme.accumulator)
    bits = min(FLOATS["f32"].precision, scheme.parts * FLOATS[scheme.operand].precision)
    return _summed_products(_rounded(a, bits, leading=a), _rounded(b, bits, leading=b), scheme.accumulator)


def _ozaki_bits(moduli: int, depth: int) -> int:
    """Return how many bits each entry may keep, so that a sum of `depth` products stays within the moduli."""
    capacity = math.prod(MODULI[:moduli]).bit_length()
    bits_per_product = capacity - _SPARE_OZAKI_BITS - math.ceil(math.log2(depth))
    return min(_MOST_OZAKI_BITS, max(1, bits_per_product // 2))


def _rounded(x: Array, bits: int, leading: Array) -> Array:
    """Round `x` to `bits` significant bits, counted from the first bit of `leading`."""
    shift = bits - np.frexp(leading)[1]
    return np.ldexp(np.rint(np.ldexp(x, shift)), -shift)


def _summed_products(a: Array, b: Array, accumulator: str, tile_depth: int = 1) -> Array:
    """Multiply two stacks. Each tile of k is summed in binary64, and then added with rounding to `accumulator`."""
    count, m, depth = a.shape
    total = np.zeros((count, m, b.shape[2]))
    for start in range(0, depth, tile_depth):
        ks = range(start, min(start + tile_depth, depth))
        tile = sum(a[:, :, k, None] * b[:, None, k] for k in ks)
        total = narrow(total + tile, accumulator)
    return total
