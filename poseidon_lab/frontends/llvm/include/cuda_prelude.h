// As much of the CUDA toolkit as a numeric kernel needs, so that importing one needs no toolkit.
#pragma once
#include <stddef.h>

#define __CUDACC__ 1
#define __global__ __attribute__((global))
#define __device__ __attribute__((device))
#define __host__ __attribute__((host))
#define __shared__ __attribute__((shared))
#define __constant__ __attribute__((constant))
#define __forceinline__ inline __attribute__((always_inline))
#define __launch_bounds__(...) __attribute__((launch_bounds(__VA_ARGS__)))
#define __align__(n) __attribute__((aligned(n)))
#define LAB_INLINE static __device__ __forceinline__

#define LAB_VECTORS(name, T)                                                                       \
  struct __align__(2 * sizeof(T)) name##2 { T x, y; };                                             \
  struct name##3 { T x, y, z; };                                                                   \
  struct __align__(16) name##4 { T x, y, z, w; };                                                  \
  __host__ LAB_INLINE name##2 make_##name##2(T x, T y) { return {x, y}; }                          \
  __host__ LAB_INLINE name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; }                  \
  __host__ LAB_INLINE name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
LAB_VECTORS(float, float)
LAB_VECTORS(double, double)
LAB_VECTORS(int, int)
LAB_VECTORS(uint, unsigned)
struct dim3 {
  unsigned x, y, z;
  __host__ __device__ constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
  __host__ __device__ constexpr dim3(uint3 v) : x(v.x), y(v.y), z(v.z) {}
};

#define LAB_REGISTER(name, r)                                                                      \
  LAB_INLINE uint3 lab_##name() {                                                                  \
    return {(unsigned)__nvvm_read_ptx_sreg_##r##_x(), (unsigned)__nvvm_read_ptx_sreg_##r##_y(),    \
            (unsigned)__nvvm_read_ptx_sreg_##r##_z()};                                             \
  }                                                                                                \
  extern const __device__ struct lab_##name##_type {                                               \
    LAB_INLINE unsigned get_x() { return lab_##name().x; }                                         \
    LAB_INLINE unsigned get_y() { return lab_##name().y; }                                         \
    LAB_INLINE unsigned get_z() { return lab_##name().z; }                                         \
    __declspec(property(get = get_x)) unsigned x;                                                  \
    __declspec(property(get = get_y)) unsigned y;                                                  \
    __declspec(property(get = get_z)) unsigned z;                                                  \
    __device__ __forceinline__ operator uint3() const { return lab_##name(); }                     \
    __device__ __forceinline__ operator dim3() const { return lab_##name(); }                      \
  } name;
LAB_REGISTER(threadIdx, tid)
LAB_REGISTER(blockIdx, ctaid)
LAB_REGISTER(blockDim, ntid)
LAB_REGISTER(gridDim, nctaid)
static constexpr int warpSize = 32;

#define LAB_FUNCTION(name, params, args)                                                           \
  extern "C" __device__ __attribute__((const)) double __nv_##name params(double);                  \
  extern "C" __device__ __attribute__((const)) float __nv_##name##f params(float);                 \
  LAB_INLINE double name params(double) { return __nv_##name args; }                               \
  LAB_INLINE float name params(float) { return __nv_##name##f args; }                              \
  LAB_INLINE float name##f params(float) { return __nv_##name##f args; }
#define LAB_A(T) (T a)
#define LAB_AB(T) (T a, T b)
#define LAB_ABC(T) (T a, T b, T c)
#define LAB_1(name) LAB_FUNCTION(name, LAB_A, (a))
#define LAB_2(name) LAB_FUNCTION(name, LAB_AB, (a, b))
LAB_1(sqrt) LAB_1(rsqrt) LAB_1(cbrt) LAB_1(rcbrt) LAB_1(exp) LAB_1(exp2) LAB_1(exp10) LAB_1(expm1) LAB_1(log)
LAB_1(log2) LAB_1(log10) LAB_1(log1p) LAB_1(sin) LAB_1(cos) LAB_1(tan) LAB_1(asin) LAB_1(acos) LAB_1(atan)
LAB_1(sinh) LAB_1(cosh) LAB_1(tanh) LAB_1(asinh) LAB_1(acosh) LAB_1(atanh) LAB_1(erf) LAB_1(erfc) LAB_1(lgamma)
LAB_1(tgamma) LAB_1(fabs) LAB_1(floor) LAB_1(ceil) LAB_1(trunc) LAB_1(rint) LAB_1(round)
LAB_2(pow) LAB_2(atan2) LAB_2(hypot) LAB_2(fmin) LAB_2(fmax) LAB_2(fmod) LAB_2(remainder) LAB_2(fdim)
LAB_2(copysign) LAB_FUNCTION(fma, LAB_ABC, (a, b, c))
LAB_INLINE double pow(double a, int b) { return __nv_pow(a, b); }
LAB_INLINE void sincos(double a, double *s, double *c) { *s = __nv_sin(a), *c = __nv_cos(a); }
LAB_INLINE void sincosf(float a, float *s, float *c) { *s = __nv_sinf(a), *c = __nv_cosf(a); }
LAB_INLINE int abs(int a) { return a < 0 ? -a : a; }
#define LAB_EXTREMA(R, A, B, least, greatest)                                                      \
  LAB_INLINE R min(A a, B b) { return least((R)a, (R)b); }                                         \
  LAB_INLINE R max(A a, B b) { return greatest((R)a, (R)b); }
#define LAB_PAIRS(Narrow, Wide, ...)                                                               \
  LAB_EXTREMA(Narrow, Narrow, Narrow, __VA_ARGS__) LAB_EXTREMA(Wide, Wide, Wide, __VA_ARGS__)      \
  LAB_EXTREMA(Wide, Narrow, Wide, __VA_ARGS__) LAB_EXTREMA(Wide, Wide, Narrow, __VA_ARGS__)
#define LAB_INTEGERS(T) LAB_PAIRS(T, unsigned T, __builtin_elementwise_min, __builtin_elementwise_max)
LAB_INTEGERS(int) LAB_INTEGERS(long) LAB_INTEGERS(long long) LAB_PAIRS(float, double, fmin, fmax)

#define LAB_PARTS(T, f)                                                                            \
  extern "C" __device__ T __nv_ldexp##f(T, int), __nv_frexp##f(T, int *), __nv_modf##f(T, T *);    \
  LAB_INLINE T ldexp##f(T a, int n) { return __nv_ldexp##f(a, n); }                                \
  LAB_INLINE T scalbn##f(T a, int n) { return __nv_ldexp##f(a, n); }                               \
  LAB_INLINE T frexp##f(T a, int *n) { return __nv_frexp##f(a, n); }                               \
  LAB_INLINE T modf##f(T a, T *whole) { return __nv_modf##f(a, whole); }
LAB_PARTS(double, ) LAB_PARTS(float, f)

// These run as the functions that they approximate, and take no slot.
#define LAB_FAST(name, params, args)                                                               \
  extern "C" __device__ __attribute__((const)) float __nv_fast_##name##f params(float);            \
  LAB_INLINE float __##name##f params(float) { return __nv_fast_##name##f args; }
#define LAB_FAST_1(name) LAB_FAST(name, LAB_A, (a))
LAB_FAST_1(exp) LAB_FAST_1(exp10) LAB_FAST_1(log) LAB_FAST_1(log2) LAB_FAST_1(log10) LAB_FAST_1(sin)
LAB_FAST_1(cos) LAB_FAST_1(tan) LAB_FAST(pow, LAB_AB, (a, b)) LAB_FAST(fdivide, LAB_AB, (a, b))
LAB_INLINE void __sincosf(float a, float *s, float *c) { *s = __sinf(a), *c = __cosf(a); }
LAB_INLINE float __saturatef(float a) { return fminf(fmaxf(a, 0), 1); }

#define LAB_ROUNDED(T, name, params, args)                                                         \
  extern "C" __device__ __attribute__((const)) T __nv_##name##_rn params(T);                       \
  LAB_INLINE T __##name##_rn params(T) { return __nv_##name##_rn args; }
#define LAB_ROUNDED_2(name) LAB_ROUNDED(double, d##name, LAB_AB, (a, b)) LAB_ROUNDED(float, f##name, LAB_AB, (a, b))
LAB_ROUNDED_2(add) LAB_ROUNDED_2(sub) LAB_ROUNDED_2(mul) LAB_ROUNDED_2(div)
LAB_ROUNDED(double, dsqrt, LAB_A, (a)) LAB_ROUNDED(float, fsqrt, LAB_A, (a))
LAB_ROUNDED(double, fma, LAB_ABC, (a, b, c)) LAB_ROUNDED(float, fmaf, LAB_ABC, (a, b, c))

extern "C" __device__ int printf(const char *, ...);
extern "C" __device__ __attribute__((noreturn)) void __assertfail(const char *, const char *, unsigned, const char *, size_t);
LAB_INLINE void __assert_fail(const char *test, const char *file, unsigned line, const char *function) {
  __assertfail(test, file, line, function, 1);
}
// What assert calls on macOS, and with MinGW.
LAB_INLINE void __assert_rtn(const char *f, const char *file, int line, const char *test) { __assert_fail(test, file, line, f); }
LAB_INLINE void _assert(const char *test, const char *file, unsigned line) { __assert_fail(test, file, line, ""); }
// Only declared, so that another kernel of the same file may use them.
#define LAB_SHUFFLE(name) template <class T> __device__ T name(unsigned, T, int, int = 32);
LAB_SHUFFLE(__shfl_sync) LAB_SHUFFLE(__shfl_up_sync) LAB_SHUFFLE(__shfl_down_sync) LAB_SHUFFLE(__shfl_xor_sync)
__device__ void __syncwarp(unsigned = ~0u), __threadfence();
template <class T> LAB_INLINE T __ldg(const T *p) { return *p; }
template <class T, class U> LAB_INLINE T atomicAdd(T *p, U x) { return __atomic_fetch_add(p, (T)x, 0); }

#include <math.h>

// Host code in the same file only has to parse.
typedef enum cudaError { cudaSuccess } cudaError_t;
typedef struct CUstream_st *cudaStream_t;
typedef struct CUevent_st *cudaEvent_t;
enum cudaMemcpyKind { cudaMemcpyHostToHost, cudaMemcpyHostToDevice, cudaMemcpyDeviceToHost, cudaMemcpyDeviceToDevice };
extern "C" int cudaConfigureCall(dim3, dim3, size_t = 0, cudaStream_t = 0);
extern "C" unsigned __cudaPushCallConfiguration(dim3, dim3, size_t = 0, void * = 0);
const char *cudaGetErrorString(cudaError_t);
#define LAB_HOST(name) template <class... T> cudaError_t name(T &&...);
LAB_HOST(cudaMalloc) LAB_HOST(cudaMallocManaged) LAB_HOST(cudaFree) LAB_HOST(cudaMemcpy) LAB_HOST(cudaMemset)
LAB_HOST(cudaMemcpyToSymbol) LAB_HOST(cudaDeviceSynchronize) LAB_HOST(cudaGetLastError) LAB_HOST(cudaSetDevice)
LAB_HOST(cudaEventCreate) LAB_HOST(cudaEventRecord) LAB_HOST(cudaEventSynchronize) LAB_HOST(cudaEventElapsedTime)
