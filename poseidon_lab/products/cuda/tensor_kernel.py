"""The CUDA text of the generated tensor-core kernel.

Operands come packed (see `conversions`): as rows along K, padded with zeros, so only the final store meets an
edge. A piece is 32 bytes of every row, which is one instruction's K in each format. Counted in bytes, the
formats also share one fragment layout, so everything but the instruction itself is common to them.
"""

from dataclasses import asdict

from poseidon_lab.products.cuda.checker import check
from poseidon_lab.products.cuda.schedule import Schedule, Step
from poseidon_lab.products.cuda.variants import PIECE_BYTES, Tiling
from poseidon_lab.products.schemes import FLOATS, Scheme

# The name of the kernel in the text.
ENTRY = "tensor_product"

# `Sum` is a thread's share of a 16 by 8 tile of the result: four entries, in two registers if they are binary16.
_HALF_SUMS = """\
typedef unsigned Sum[2];
DEVICE float entry(const Sum& sum, int i) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"((unsigned short)(sum[i / 2] >> i % 2 * 16)));
    return value;
}
"""
_WIDE_SUMS = """\
typedef {0} Sum[4];
DEVICE {0} entry(const Sum& sum, int i) {{ return sum[i]; }}
"""
# A piece of doubles is packed as four low words and then four high ones, so ldmatrix hands out both halves.
_DOUBLE_MMA = """\
    UNROLL for (int half = 0; half < 2; half++)
        asm volatile("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
            : "+d"(sum[2 * half]), "+d"(sum[2 * half + 1])
            : "d"(__hiloint2double(a[2 + half], a[half])), "d"(__hiloint2double(b[1], b[0])));
"""

# The functions that the steps of a schedule call, apart from `multiply`.
_HELPERS = """
constexpr int BLOCK_M = WARPS_M * WARP_M, BLOCK_N = WARPS_N * WARP_N, THREADS = 32 * WARPS_M * WARPS_N;
constexpr int CHUNKS = 2 * PIECES, ROW_BYTES = 16 * CHUNKS, ROWS_AT_ONCE = THREADS / CHUNKS;
constexpr int PART_BYTES = (BLOCK_M + BLOCK_N) * ROW_BYTES, BUFFER_BYTES = PARTS * PART_BYTES;
typedef Sum Sums[WARP_M / 16][WARP_N / 8];
struct Fragments { unsigned a[PARTS][WARP_M / 16][4], b[PARTS][WARP_N / 16][4]; };
struct Source { const char *a, *b; long long pitch, a_part, b_part; unsigned to; int tiles; };

// Where a row's 16-byte chunk lies. The exclusive or spreads any eight rows' chunks over all the banks.
DEVICE unsigned swizzled(int row, int chunk) {
    return row * ROW_BYTES + 16 * (chunk ^ row / (8 / CHUNKS) % CHUNKS);
}

// A group is closed even past the last tile, so that commit's count of groups holds to the end.
template <int PIECE, int BUFFER> DEVICE void load(const Source& source, int tile) {
    constexpr int ROUNDS = (BLOCK_M + BLOCK_N) / ROWS_AT_ONCE;
    if (tile < source.tiles) {
        UNROLL for (int i = PIECE; i < PARTS * ROUNDS; i += PIECES) {
            const int part = i / ROUNDS, row = i % ROUNDS * ROWS_AT_ONCE;
            const char* from = row < BLOCK_M ? source.a + part * source.a_part + row * source.pitch
                                             : source.b + part * source.b_part + (row - BLOCK_M) * source.pitch;
            const unsigned to = source.to + BUFFER * BUFFER_BYTES + part * PART_BYTES + row * ROW_BYTES;
            asm volatile("cp.async.cg.shared.global [%0], [%1], 16;"
                : : "r"(to), "l"(from + (long long)tile * ROW_BYTES) : "memory");
        }
    }
    if (PIECE == PIECES - 1) asm volatile("cp.async.commit_group;" : : : "memory");
}

template <int PENDING> DEVICE void commit() {
    asm volatile("cp.async.wait_group %0;" : : "n"(PENDING) : "memory");
}

DEVICE void read_matrices(unsigned (&r)[4], unsigned address) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
        : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3]) : "r"(address) : "memory");
}

template <int PIECE, int BUFFER> DEVICE void fragments(Fragments& f, unsigned shared, unsigned a, unsigned b) {
    UNROLL for (int part = 0; part < PARTS; part++) {
        const unsigned start = shared + BUFFER * BUFFER_BYTES + part * PART_BYTES;
        UNROLL for (int i = 0; i < WARP_M / 16; i++)
            read_matrices(f.a[part][i], start + (a ^ 32 * PIECE) + 16 * i * ROW_BYTES);
        UNROLL for (int j = 0; j < WARP_N / 16; j++)
            read_matrices(f.b[part][j], start + (b ^ 32 * PIECE) + 16 * j * ROW_BYTES);
    }
}
"""
_PLAIN_MULTIPLY = """
DEVICE void multiply(Sums& sums, const Fragments& f) {
    UNROLL for (int i = 0; i < WARP_M / 16; i++)
        UNROLL for (int j = 0; j < WARP_N / 8; j++) mma(sums[i][j], f.a[0][i], f.b[0][j / 2] + j % 2 * 2);
}
"""
_CORRECTED_MULTIPLY = """
// Horner's rule over the parts' scales. The long sum stays outside the tensor core, which would truncate it.
DEVICE void multiply(Sums& sums, const Fragments& f) {
    UNROLL for (int i = 0; i < WARP_M / 16; i++) {
        Sum own[WARP_N / 8] = {};
        UNROLL for (int level = PARTS - 1; level >= 0; level--) {
            UNROLL for (int part = 0; part <= level; part++)
                UNROLL for (int j = 0; j < WARP_N / 8; j++)
                    mma(own[j], f.a[part][i], f.b[level - part][j / 2] + j % 2 * 2);
            UNROLL for (int j = 0; j < WARP_N / 8; j++)
                UNROLL for (int e = 0; e < 4; e++) {
                    if (level) own[j][e] *= 1.0f / (1 << PRECISION);
                    else sums[i][j][e] += own[j][e];
                }
        }
    }
}
"""
# The kernel up to its loop, which finds the part of the operands that each thread copies and reads.
_START = f"""
extern "C" __global__ void __launch_bounds__(THREADS) {ENTRY}(
    const char* a, const char* b, Real* c, long long m, long long n,
    long long pitch, long long a_part, long long b_part
) {{
    extern __shared__ __align__(128) char memory[];
    const unsigned shared = __cvta_generic_to_shared(memory);
    const int thread = threadIdx.x, lane = thread % 32, warp = thread / 32;
    // Blocks go down bands of eight, so that those which run together share their operands in the L2 cache.
    const int down = (m + BLOCK_M - 1) / BLOCK_M, across = (n + BLOCK_N - 1) / BLOCK_N;
    const int band = blockIdx.x / (8 * across) * 8, within = blockIdx.x % (8 * across);
    const int height = down - band < 8 ? down - band : 8;
    const long long top = (long long)(band + within % height) * BLOCK_M;
    const long long left = (long long)(within / height) * BLOCK_N;
    const int warp_top = warp / WARPS_N * WARP_M, warp_left = warp % WARPS_N * WARP_N;
    const long long own = thread / CHUNKS * pitch + thread % CHUNKS * 16;
    const Source source = {{
        a + top * pitch + own, b + left * pitch + own, pitch, a_part, b_part,
        shared + swizzled(thread / CHUNKS, thread % CHUNKS), (int)(pitch / ROW_BYTES)
    }};
    const unsigned a_lane = swizzled(warp_top + lane % 16, lane / 16);
    const unsigned b_lane = swizzled(BLOCK_M + warp_left + lane / 16 * 8 + lane % 8, lane / 8 % 2);
    Fragments slots[SLOTS];
    Sums sums = {{}};
    int base = 0;
"""
# The kernel after its loop, which stores the sums that lie within the result.
_FINISH = """\
    UNROLL for (int i = 0; i < WARP_M / 16; i++)
        UNROLL for (int j = 0; j < WARP_N / 8; j++)
            UNROLL for (int e = 0; e < 4; e++) {
                const long long row = top + warp_top + 16 * i + 8 * (e / 2) + lane / 4;
                const long long column = left + warp_left + 8 * j + 2 * (lane % 4) + e % 2;
                if (row < m && column < n) c[row * n + column] = entry(sums[i][j], e);
            }
}
"""
_STATEMENTS = {
    "load": "load<{piece}, {buffer}>(source, base + {tile});",
    "commit": "commit<{pending}>();",
    "barrier": "__syncthreads();",
    "fragments": "fragments<{piece}, {buffer}>(slots[{slot}], shared, a_lane, b_lane);",
    "multiply": "multiply(sums, slots[{slot}]);",
}


def tensor_kernel(scheme: Scheme, tiling: Tiling, schedule: Schedule) -> str:
    """Return the CUDA text of the tensor-core kernel, which must be placed after `conversions.prelude`.

    Raise a `ScheduleError` if the schedule would compute a wrong product.
    """
    check(schedule)
    multiply = _CORRECTED_MULTIPLY if scheme.parts > 1 else _PLAIN_MULTIPLY
    parts = [
        _constants(tiling, schedule),
        _sum_type(scheme),
        _mma_function(scheme),
        _HELPERS,
        multiply,
        _START,
        _loop(schedule),
        _FINISH,
    ]
    return "".join(parts)


def _constants(tiling: Tiling, schedule: Schedule) -> str:
    """Write the C++ constants by which the kernel's text knows its tiling and its schedule."""
    values = {
        "WARPS_M": tiling.warps[0],
        "WARPS_N": tiling.warps[1],
        "WARP_M": tiling.warp[0],
        "WARP_N": tiling.warp[1],
        "PIECES": schedule.pieces,
        "SLOTS": schedule.slots,
    }
    definitions = ", ".join(f"{name} = {value}" for name, value in values.items())
    return f"constexpr int {definitions};\n"


def _loop(schedule: Schedule) -> str:
    """Write out the prologue, and the loop over K, which may end after any of its segments."""
    lines = _statements(schedule.prologue, depth=1)
    lines.append(f"    for (;; base += {len(schedule.segments)}) {{")
    for tiles_done, segment in enumerate(schedule.segments, start=1):
        lines += _statements(segment, depth=2)
        lines.append(f"        if (base + {tiles_done} == source.tiles) break;")
    lines.append("    }")
    return "\n".join(lines) + "\n"


def _statements(steps: tuple[Step, ...], depth: int) -> list[str]:
    indent = "    " * depth
    return [indent + _STATEMENTS[step.kind].format(**asdict(step)) for step in steps]


def _sum_type(scheme: Scheme) -> str:
    """Define `Sum` for the scheme's accumulator, and `entry`, which reads one of its four entries."""
    if scheme.accumulator == "f16":
        return _HALF_SUMS
    return _WIDE_SUMS.format("double" if scheme.accumulator == "f64" else "float")


def _mma_function(scheme: Scheme) -> str:
    """Define `mma`, which adds the product of one piece of each operand to a `Sum`."""
    body = _DOUBLE_MMA if scheme.operand == "f64" else _narrow_mma(scheme)
    return f"DEVICE void mma(Sum& sum, const unsigned* a, const unsigned* b) {{\n{body}}}\n"


def _narrow_mma(scheme: Scheme) -> str:
    """Write the inline PTX of one `mma` instruction, which takes four registers of A and two of B."""
    if scheme.accumulator == "f16":
        sum_count = 2
        constraint = "+r"
    else:
        sum_count = 4
        constraint = "+f"
    sums = _placeholders(first=0, count=sum_count)
    a = _placeholders(first=sum_count, count=4)
    b = _placeholders(first=sum_count + 4, count=2)
    depth = 8 * PIECE_BYTES // FLOATS[scheme.operand].bits
    types = f"{scheme.accumulator}.{scheme.operand}.{scheme.operand}.{scheme.accumulator}"
    outputs = ", ".join(f'"{constraint}"(sum[{i}])' for i in range(sum_count))
    return (
        f'    asm volatile("mma.sync.aligned.m16n8k{depth}.row.col.{types} {sums}, {a}, {b}, {sums};"\n'
        f"        : {outputs}\n"
        '        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));\n'
    )


def _placeholders(*, first: int, count: int) -> str:
    """Write a vector of consecutive operands of an `asm` statement, such as "{%4, %5}"."""
    return "{" + ", ".join(f"%{i}" for i in range(first, first + count)) + "}"
