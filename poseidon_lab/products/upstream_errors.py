"""What upstream makes of a matrix product: which schemes it offers, and its model of their errors."""

import math
from collections.abc import Iterator

import numpy as np

from poseidon_lab.ir.function import Operand, Value
from poseidon_lab.ir.kernel import Kernel
from poseidon_lab.ir.types import Array
from poseidon_lab.products.emulation import narrow
from poseidon_lab.products.emulation.ozaki import MODULI
from poseidon_lab.products.recognition.nests import Nest, Plan, multiply_adds
from poseidon_lab.products.schemes import FLOATS, Scheme
from poseidon_lab.profiling.upstream_sampler import SEED

_SHARED_BYTES = 48 * 1024
_FEWEST_SAMPLES, _MOST_SAMPLES, _MOST_TERMS = 8, 256, 2**17
_DGEMM_TILE = 16
# Upstream's default for how far below the largest entry its log-uniform entries reach.
_BINADES = 40


def block_shape(kernel: Kernel, plan: Plan) -> tuple[int, int, int]:
    """The part of the product that one block of threads computes."""
    launch, (m, n, k) = kernel.imported and kernel.imported.launch, plan.gemm.shape
    columns, rows = launch.block[:2] if launch and launch.block[1] > 1 else (16, 16)
    return min(m, rows), min(n, columns), k


def has_constant_trips(nest: Nest, plan: Plan) -> bool:
    """Whether it is the one loop that upstream can replace inside a kernel."""
    if len(plan.summing) != 1:
        return False
    function, loop = nest.function, Nest(nest.function, *plan.summing)
    pending: list[Operand] = [instr.args[0] for instr in loop.instrs if instr.op == "branch"]
    reached: set[Operand] = set()
    while pending:
        if isinstance(value := pending.pop(), Value) and value not in reached:
            if value not in loop.values:
                return False
            reached.add(value)
            pending += function.definition[value].args
    along_k = plan.gemm.a.strides[1], plan.gemm.b.strides[0]
    return len(list(multiply_adds(function, loop.instrs))) == 1 and min(along_k) == 1


def objection(kernel: Kernel, nest: Nest, plan: Plan, scheme: Scheme) -> str:
    """Why upstream would not offer the scheme, if it would not."""
    if scheme.family == "blas":
        return "upstream raises no product on a CPU"
    if not (kernel.imported and kernel.imported.launch):
        return "upstream raises products only in a CUDA kernel, so load one from a .cu file"
    if not scheme.in_kernel:
        is_scaled = plan.gemm.alpha.factors or (plan.gemm.beta and plan.gemm.beta.factors)
        if is_scaled or nest.header is not None:
            return "upstream calls a library only for a kernel that is purely a product"
        return ""
    if not has_constant_trips(nest, plan):
        return "upstream puts tensor-core code only into a rolled loop of constant length"
    m, n, k = (-(-size // step) * step for size, step in zip(block_shape(kernel, plan), scheme.tile or ()))
    bits = scheme.parts * (m + n) * k * FLOATS[scheme.operand].bits + m * n * FLOATS[scheme.accumulator].bits
    return "its operands would not fit upstream's 48 KiB of shared memory" * (bits > 8 * _SHARED_BYTES)


def twister(seed: int) -> Iterator[Array]:
    """The outputs of mt19937_64, 312 at a time."""
    words = [seed]
    for index in range(1, 312):
        words.append((6364136223846793005 * (words[-1] ^ words[-1] >> 62) + index) % 2**64)
    state = np.array(words, np.uint64)
    while True:
        for own in (np.arange(156), np.arange(156, 312)):
            mixed = state[own] >> 31 << 31 | state[(own + 1) % 312] & 0x7FFFFFFF
            state[own] = state[(own + 156) % 312] ^ mixed >> 1 ^ (mixed & 1) * 0xB5026F5AA96619E9
        x = state ^ state >> 29 & 0x5555555555555555
        x ^= x << 17 & 0x71D67FFFEDA60000
        x ^= x << 37 & 0xFFF7EEE000000000
        yield x ^ x >> 43


def draw(
    shape: tuple[int, int, int], ranges: list[tuple[float, float]], count: int, by_magnitude: bool
) -> tuple[Array, Array]:
    """Stacks of A and B, with entries uniform in the two ranges, or log-uniform as upstream draws under a tau."""
    (m, n, k), stream = shape, twister(SEED)
    count = max(_FEWEST_SAMPLES, min(count, _MOST_SAMPLES, _MOST_TERMS // k))
    # An entry of either sign takes a second number for that sign.
    numbers_a, numbers_b = (2 if by_magnitude and lo < 0 < hi else 1 for lo, hi in ranges)
    size = count * (m * numbers_a + n * numbers_b) * k
    words = np.concatenate([next(stream) for _ in range(-(-size // 312))])[:size]
    shares_a, shares_b = np.split(words.reshape(count, -1) / 2.0**64, [m * k * numbers_a], axis=1)
    a = _entries(shares_a.reshape(count, m, k, -1), *ranges[0], by_magnitude)
    b = _entries(shares_b.reshape(count, k, n, -1), *ranges[1], by_magnitude)
    return a, b


def _entries(shares: Array, lo: float, hi: float, by_magnitude: bool) -> Array:
    if not by_magnitude or lo == hi:
        return lo + shares[..., 0] * (hi - lo)
    sizes = max(abs(lo), abs(hi)) * 2 ** (_BINADES * (shares[..., 0] - 1))
    if lo < 0 < hi:
        return np.where(shares[..., 1] < 0.5, -sizes, sizes)
    return sizes if lo >= 0 else -sizes


def domain_errors(scheme: Scheme, a: Array, b: Array) -> Array:
    """For each product of the stacks, the sum of its errors over the sum of its entries' sizes."""
    with np.errstate(all="ignore"):
        reference = _summed(a, b, "f64", 1)
        lost = np.abs(_modelled(scheme, a, b) - reference).sum((1, 2))
        return np.nan_to_num(lost / np.maximum(np.abs(reference).sum((1, 2)), 1e-300), nan=np.inf)


def _modelled(scheme: Scheme, a: Array, b: Array) -> Array:
    if scheme.family == "ozaki-ii":
        width = math.prod(MODULI[: scheme.parts]).bit_length()
        beta = min(50, max(1, (width - 3 - math.ceil(math.log2(a.shape[2]))) // 2))
        a, b = (_rounded(x, beta, np.abs(x).max(axis, keepdims=True)) for x, axis in ((a, 2), (b, 1)))
        return _summed(a, b, "f64", 1)
    if scheme.operand == "f64":
        return _summed(a, b, "f64", scheme.tile[2] if scheme.tile else _DGEMM_TILE)
    bits = min(24, scheme.parts * FLOATS[scheme.operand].precision)
    a, b = (narrow(x, scheme.operand) if scheme.parts == 1 else _rounded(x, bits, x) for x in (a, b))
    return _summed(a, b, scheme.accumulator, 1)


def _rounded(x: Array, bits: int, size: Array) -> Array:
    shift = bits - np.frexp(size)[1]
    return np.ldexp(np.rint(np.ldexp(x, shift)), -shift)


def _summed(a: Array, b: Array, accumulator: str, tile: int) -> Array:
    total = np.zeros((len(a), a.shape[1], b.shape[2]))
    for start in range(0, a.shape[2], tile):
        terms = (a[:, :, k, None] * b[:, None, k] for k in range(start, min(start + tile, a.shape[2])))
        total = narrow(total + sum(terms), accumulator)
    return total
