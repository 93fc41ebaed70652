// Enough of CUDA to run the JIT's kernels on a processor. Threads run from the last to the first, so a kernel that
// counts on the CPU's order goes wrong.
#include <math.h>
#include <stdlib.h>
#define __device__
#define __global__
#define __trap() abort()
#define __launch_bounds__(threads)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __fadd_rn(a, b) ((a) + (b))
#define __fsub_rn(a, b) ((a) - (b))
#define __fmul_rn(a, b) ((a) * (b))
#define __fdiv_rn(a, b) ((a) / (b))
#define __fsqrt_rn(a) sqrtf(a)
#define __dadd_rn(a, b) ((a) + (b))
#define __dsub_rn(a, b) ((a) - (b))
#define __dmul_rn(a, b) ((a) * (b))
#define __ddiv_rn(a, b) ((a) / (b))
#define __dsqrt_rn(a) sqrt(a)

typedef unsigned long long Word;
typedef unsigned short Bits;
static struct Index { unsigned x, y, z; } gridDim, blockDim, blockIdx, threadIdx;

static void atomicMin(Word *p, Word v) { if (v < *p) *p = v; }
static Word atomicOr(Word *p, Word v) { Word old = *p; *p |= v; return old; }
static Word atomicCAS(Word *p, Word expected, Word v) { Word old = *p; if (old == expected) *p = v; return old; }
static long long __mul64hi(long long a, long long b) { return (long long)((__int128)a * b >> 64); }
static float __int_as_float(int x) { return __builtin_bit_cast(float, x); }
static int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
static float __double2float_rz(double x) { float r = x; return fabs(r) > fabs(x) ? nextafterf(r, 0) : r; }

// PTX instructions, by their names without the dots.
static double half(Bits x) { return __builtin_bit_cast(_Float16, x); }
static double bf16(Bits x) { return __int_as_float(x << 16); }
static void cvt_f32_f16(float *to, Bits x) { *to = half(x); }
static void cvt_rn_f16_f32(Bits *to, double x) { *to = __builtin_bit_cast(Bits, (_Float16)x); }
static void cvt_rn_bf16_f32(Bits *to, float x) {
    unsigned bits = __float_as_int(x);
    *to = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}
static void fma_rn_f16(Bits *to, Bits a, Bits b, Bits c) { cvt_rn_f16_f32(to, half(a) * half(b) + half(c)); }
// Rounding to odd on the way keeps the second rounding from making a tie of what was none.
static void fma_rn_bf16(Bits *to, Bits a, Bits b, Bits c) {
    __float128 exact = (__float128)bf16(a) * bf16(b) + bf16(c);
    float near = exact;
    bool goes_to_odd = isfinite(near) && near != exact && !(__float_as_int(near) & 1);
    cvt_rn_bf16_f32(to, goes_to_odd ? nextafterf(near, exact > near ? INFINITY : -INFINITY) : near);
}
static void lg2_approx_f32(float *to, float x) { *to = log2f(x); }
static void ex2_approx_f32(float *to, float x) { *to = exp2f(x); }
static void rcp_approx_f32(float *to, float x) { *to = 1 / x; }
static void rsqrt_approx_f32(float *to, float x) { *to = 1 / sqrtf(x); }
static void sin_approx_f32(float *to, float x) { *to = sinf(x); }
static void cos_approx_f32(float *to, float x) { *to = cosf(x); }

static void run_thread(void **args);
static Index place(long number, Index size) {
    return {unsigned(number % size.x), unsigned(number / size.x % size.y), unsigned(number / size.x / size.y)};
}
extern "C" void run_grid(unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz, void **args) {
    gridDim = {gx, gy, gz}, blockDim = {bx, by, bz};
    for (long block = (long)gx * gy * gz - 1; block >= 0; block--)
        for (long thread = bx * by * bz - 1; thread >= 0; thread--) {
            blockIdx = place(block, gridDim), threadIdx = place(thread, blockDim);
            run_thread(args);
        }
}
