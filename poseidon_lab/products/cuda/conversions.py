"""The CUDA text of the kernels that turn matrices into narrow operands, and residues back into a product.

A packed operand has the axes part, row and K, and is padded with zeros; the right-hand matrix is packed as its
transpose. That is the one layout which INT8 cuBLAS takes, and the one that ldmatrix reads.
"""

from collections.abc import Iterable

import numpy as np
from numpy.typing import DTypeLike

from poseidon_lab.products.emulation.ozaki import LIMB_BITS, basis
from poseidon_lab.products.schemes import FLOATS, Scheme

# A block takes 32 rows by 32 of K, eight threads to a row. Whichever way a matrix lies in memory, a warp then
# uses the whole of each 32-byte sector of doubles that it reads.
THREADS = 256
ROWS = 32
DEPTH = 32
# One block of `measure` sums this much of K, so that long rows keep many blocks busy.
MEASURED_DEPTH = 512
# `measure` sums each row's squares as they are, scaled down and scaled up.
MEASURED_SCALES = 3
# A GPU loads and stores at most this many bytes at once, so no more alignment is of use.
_MAX_ALIGNMENT = 16

_MATRIX = "const Real* x, long long rows, long long depth, long long row_stride, long long k_stride"
# Each thread of `pack` reads four entries along K and hands them to `convert`, which depends on the format.
_PACK = f"""
extern "C" __global__ void pack({_MATRIX},
    Four* packed, long long padded_rows, long long padded_depth, const int* shifts
) {{
    const unsigned across = padded_depth / {DEPTH};
    const long long row = blockIdx.x / across * {ROWS}LL + threadIdx.x / 8;
    const long long k = blockIdx.x % across * {DEPTH}LL + threadIdx.x % 8 * 4;
    double values[4];
    UNROLL for (int i = 0; i < 4; i++)
        values[i] = row < rows && k + i < depth ? x[row * row_stride + (k + i) * k_stride] : 0;
    convert(values, shifts + row, packed + (row * padded_depth + k) / 4, padded_rows * padded_depth / 4);
}}
"""
_CONVERT = "DEVICE void convert(double (&values)[4], const int* shift, Four* to, long long part_stride) {"

# `narrow` rounds to the operand format. It stores the bits in `word`, and returns the rounded value.
_TO_HALF = """
DEVICE float narrow(float value, Word& word) {
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(word) : "f"(value));
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(word));
    return value;
}
"""
_TO_SHORT_SINGLE = """
DEVICE float narrow(float value, Word& word) {
    constexpr int DROPPED = 24 - PRECISION;
    unsigned bits = __float_as_uint(value);
    bits = value != value ? 0x7fc00000 : bits + (1 << (DROPPED - 1)) - 1 + (bits >> DROPPED & 1);
    bits = bits >> DROPPED << DROPPED;
    word = bits >> (32 - 8 * sizeof(Word));
    return __uint_as_float(bits);
}
"""
# These are the three forms of `convert`: for the narrow floats, for binary64 and for Ozaki-II.
_SPLIT = f"""
// Each remainder is scaled up to the first part's size, where it does not underflow.
{_CONVERT}
    UNROLL for (int part = 0; part < PARTS; part++) {{
        Four four;
        UNROLL for (int i = 0; i < 4; i++)
            values[i] = (values[i] - narrow(values[i], four.words[i])) * (1 << PRECISION);
        to[part * part_stride] = four;
    }}
}}
"""
_INTERLEAVE = f"""
// Four low words and then four high ones: see the generated kernel's mma.
{_CONVERT}
    Four four;
    UNROLL for (int i = 0; i < 2; i++) {{
        const Word first = __double_as_longlong(values[2 * i]), second = __double_as_longlong(values[2 * i + 1]);
        four.words[i] = (first & 0xffffffff) | second << 32;
        four.words[2 + i] = first >> 32 | second >> 32 << 32;
    }}
    *to = four;
}}
"""
_RESIDUES = f"""
constexpr int NOT_FINITE = 1 << 20;

// Scales, rounds, and takes every residue. In limbs of 20 bits, a residue needs only 32-bit arithmetic.
{_CONVERT}
    constexpr int MODULI[] = MODULI_LIST;
    long long integers[4];
    UNROLL for (int i = 0; i < 4; i++)
        integers[i] = *shift == NOT_FINITE ? 0 : __double2ll_rn(scalbn(values[i], *shift));
    UNROLL for (int part = 0; part < PARTS; part++) {{
        const int p = MODULI[part], second = (1 << 20) % p, third = second * second % p;
        Four four;
        UNROLL for (int i = 0; i < 4; i++) {{
            const int low = integers[i] & 0xfffff, middle = integers[i] >> 20 & 0xfffff, high = integers[i] >> 40;
            const unsigned positive = low + middle * second + high * third + (p << 16) + p / 2;
            four.words[i] = positive % p - p / 2;
        }}
        to[part * part_stride] = four;
    }}
}}
"""
_SCALE_AND_RECONSTRUCT = f"""
// Sums of squares at three scales, of which one neither overflows nor underflows. The axes of `squares` are
// the slice of K, the scale and the row.
extern "C" __global__ void measure({_MATRIX},
    double* squares, long long padded_rows
) {{
    __shared__ double partial[3][{THREADS}];
    const unsigned down = padded_rows / {ROWS}, thread = threadIdx.x;
    const long long row = blockIdx.x % down * {ROWS}LL + thread / 8, slice = blockIdx.x / down;
    double plain = 0, shrunk = 0, grown = 0;
    _Pragma("unroll 8") for (int i = 0; i < {MEASURED_DEPTH}; i += 8) {{
        const long long k = slice * {MEASURED_DEPTH} + i + thread % 8;
        const double value = row < rows && k < depth ? x[row * row_stride + k * k_stride] : 0;
        plain = fma(value, value, plain);
        shrunk = fma(value * 0x1p-600, value * 0x1p-600, shrunk);
        grown = fma(value * 0x1p600, value * 0x1p600, grown);
    }}
    partial[0][thread] = plain, partial[1][thread] = shrunk, partial[2][thread] = grown;
    __syncthreads();
    if (thread % 8 < 3) {{
        double sum = 0;
        for (int i = 0; i < 8; i++) sum += partial[thread % 8][thread / 8 * 8 + i];
        squares[(slice * 3 + thread % 8) * padded_rows + row] = sum;
    }}
}}

// The exponent of the largest power of two that keeps each row's 2-norm within NORM.
extern "C" __global__ void choose_shifts(const double* squares, long long slices, long long rows, int* shifts) {{
    const long long row = blockIdx.x * {THREADS}LL + threadIdx.x;
    if (row >= rows) return;
    double plain = 0, shrunk = 0, grown = 0;
    for (const double* own = squares + row; slices--; own += 3 * rows)
        plain += own[0], shrunk += own[rows], grown += own[2 * rows];
    const int scale = plain > 0x1p900 ? -600 : plain < 0x1p-900 ? 600 : 0;
    const double sum = scale < 0 ? shrunk : scale > 0 ? grown : plain;
    shifts[row] = !(sum < 0x1p1000) ? NOT_FINITE : sum == 0 ? 0 : ilogb(NORM / sqrt(sum)) + scale;
}}

DEVICE double joined(const double (&limbs)[3]) {{
    return (limbs[2] * 0x1p{LIMB_BITS} + limbs[1]) * 0x1p{LIMB_BITS} + limbs[0];
}}

// The Chinese remainder theorem, exact in each limb, and the scaling undone.
extern "C" __global__ void reconstruct(const int* products, long long padded_m, long long padded_n,
    const int* row_shifts, const int* column_shifts, Real* c, long long m, long long n
) {{
    constexpr int MODULI[] = MODULI_LIST;
    constexpr double WEIGHTS[][3] = WEIGHTS_LIST, PRODUCT[] = PRODUCT_LIST;
    const unsigned across = (n + {THREADS - 1}) / {THREADS};
    const long long row = blockIdx.x / across, column = blockIdx.x % across * {THREADS}LL + threadIdx.x;
    if (column >= n) return;
    double limbs[3] = {{}};
    UNROLL for (int part = 0; part < PARTS; part++) {{
        const double residue = products[(part * padded_m + row) * padded_n + column] % MODULI[part];
        UNROLL for (int i = 0; i < 3; i++) limbs[i] = fma(residue, WEIGHTS[part][i], limbs[i]);
    }}
    const double turns = rint(joined(limbs) * INVERSE);
    UNROLL for (int i = 0; i < 3; i++) limbs[i] = fma(-turns, PRODUCT[i], limbs[i]);
    const int up = row_shifts[row], left = column_shifts[column];
    const bool finite = up != NOT_FINITE && left != NOT_FINITE;
    c[row * n + column] = finite ? scalbn(joined(limbs), -up - left) : __longlong_as_double(-1);
}}
"""
_WORDS = {1: "signed char", 2: "unsigned short", 4: "unsigned", 8: "unsigned long long"}


def word_bytes(scheme: Scheme) -> int:
    """Return the size of one packed entry."""
    if scheme.operand == "s8":
        return 1
    return FLOATS[scheme.operand].bits // 8


def prelude(scheme: Scheme, dtype: DTypeLike) -> str:
    """Return the definitions that start every module. `dtype` is that of the caller's matrices."""
    real = "float" if np.dtype(dtype) == np.float32 else "double"
    constants = f"PARTS = {scheme.parts}"
    if scheme.operand not in ("s8", "f64"):
        constants += f", PRECISION = {FLOATS[scheme.operand].precision}"
    return (
        "#define DEVICE static __device__ __forceinline__\n"
        '#define UNROLL _Pragma("unroll")\n'
        f"typedef {real} Real;\n"
        f"constexpr int {constants};\n"
    )


def conversion_kernels(scheme: Scheme) -> str:
    """Return the CUDA text of the scheme's conversions, which must be placed after `prelude`.

    It defines the kernel `pack`, and for Ozaki-II also `measure`, `choose_shifts` and `reconstruct`.
    """
    types = _word_types(word_bytes(scheme))
    match scheme.operand:
        case "s8":
            return types + _ozaki_constants(scheme.parts) + _RESIDUES + _PACK + _SCALE_AND_RECONSTRUCT
        case "f64":
            return types + _INTERLEAVE + _PACK
        case "f16":
            return types + _TO_HALF + _SPLIT + _PACK
        case _:
            return types + _TO_SHORT_SINGLE + _SPLIT + _PACK


def _word_types(size: int) -> str:
    """Define `Word`, which holds a packed entry of `size` bytes, and `Four`, which a thread stores at once."""
    alignment = min(_MAX_ALIGNMENT, 4 * size)
    return f"typedef {_WORDS[size]} Word;\nstruct __align__({alignment}) Four {{ Word words[4]; }};\n"


def _ozaki_constants(moduli: int) -> str:
    """Write the CUDA definitions of the Chinese remainder theorem's constants, for this number of moduli."""
    constants = basis(moduli)
    weights = [_braced(weight) for weight in constants.weights]
    return (
        f"#define MODULI_LIST {_braced(constants.moduli)}\n"
        f"#define PRODUCT_LIST {_braced(constants.product)}\n"
        f"#define WEIGHTS_LIST {_braced(weights)}\n"
        f"constexpr double NORM = {constants.norm!r}, INVERSE = {constants.inverse!r};\n"
    )


def _braced(values: Iterable[object]) -> str:
    return "{" + ", ".join(map(str, values)) + "}"
