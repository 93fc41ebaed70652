// Enough of CUDA to compile the product kernels for a processor. shim.cpp runs them.
#include <math.h>
#define __device__
#define __global__
#define __forceinline__
#define __shared__ static
#define __launch_bounds__(threads)
#define __align__(bytes) __attribute__((aligned(bytes)))

struct Index { unsigned x; };
extern Index threadIdx, blockIdx;
extern "C" char memory[];
void __syncthreads();
inline unsigned __cvta_generic_to_shared(char* pointer) { return pointer - memory; }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
inline long long __double_as_longlong(double x) { return __builtin_bit_cast(long long, x); }
inline double __longlong_as_double(long long x) { return __builtin_bit_cast(double, x); }
inline double __hiloint2double(unsigned high, unsigned low) { return __longlong_as_double((long long)high << 32 | low); }
inline long long __double2ll_rn(double x) { return llrint(x); }

// PTX instructions, by their names without the dots. A vector operand arrives as a braced list.
template <class T, int N> struct Vector { T at[N]; };
typedef Vector<unsigned, 4> Four32;
typedef Vector<unsigned, 2> Two32;
void cvt_rn_f16_f32(unsigned short* to, float x);
void cvt_f32_f16(float* to, unsigned short x);
void cp_async_cg_shared_global(unsigned to, const char* from, int bytes);
void cp_async_commit_group();
void cp_async_wait_group(int pending);
void ldmatrix_sync_aligned_m8n8_x4_shared_b16(Vector<unsigned*, 4> to, unsigned address);
void mma_sync_aligned_m16n8k16_row_col_f16_f16_f16_f16(Vector<unsigned*, 2>, Four32, Two32, Two32);
void mma_sync_aligned_m16n8k16_row_col_f32_f16_f16_f32(Vector<float*, 4>, Four32, Two32, Vector<float, 4>);
void mma_sync_aligned_m16n8k16_row_col_f32_bf16_bf16_f32(Vector<float*, 4>, Four32, Two32, Vector<float, 4>);
void mma_sync_aligned_m16n8k8_row_col_f32_tf32_tf32_f32(Vector<float*, 4>, Four32, Two32, Vector<float, 4>);
void mma_sync_aligned_m8n8k4_row_col_f64_f64_f64_f64(
    Vector<double*, 2>, Vector<double, 1>, Vector<double, 1>, Vector<double, 2>);
