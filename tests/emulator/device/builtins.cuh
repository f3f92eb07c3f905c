// What CUDA C++ gives a kernel without an include, for the host's compiler.
#pragma once

#include "machine.h"

#define __device__
#define __global__
#define __forceinline__ inline
#define __noinline__ __attribute__((noinline))
#define __grid_constant__
#define __launch_bounds__(...)
#define __align__(bytes) alignas(bytes)
#define __builtin_assume(condition) ((condition) ? void() : emulator::trap("a false assumption"))
#define threadIdx emulator::place.thread
#define blockIdx emulator::place.block
#define blockDim emulator::place.block_extent
#define gridDim emulator::place.grid_extent

// clang-format off
struct alignas(8) uint2 { unsigned x, y; };
struct alignas(16) uint4 { unsigned x, y, z, w; };
struct alignas(8) float2 { float x, y; };
struct alignas(16) float4 { float x, y, z, w; };

#define PN_UNARY(name) float name##f(float); double name(double);
#define PN_BINARY(name) float name##f(float, float); double name(double, double);
extern "C" {
PN_UNARY(floor) PN_UNARY(ceil) PN_UNARY(rint) PN_UNARY(trunc) PN_UNARY(sqrt) PN_UNARY(exp) PN_UNARY(exp2) PN_UNARY(log)
PN_UNARY(log2) PN_UNARY(log1p) PN_UNARY(expm1) PN_UNARY(sin) PN_UNARY(cos) PN_UNARY(tan) PN_UNARY(asin) PN_UNARY(acos)
PN_UNARY(atan) PN_UNARY(sinh) PN_UNARY(cosh) PN_UNARY(tanh) PN_UNARY(asinh) PN_UNARY(acosh) PN_UNARY(atanh)
PN_UNARY(erf) PN_UNARY(fabs) PN_BINARY(pow) PN_BINARY(fmod) PN_BINARY(fmin) PN_BINARY(fmax) PN_BINARY(copysign)
float fmaf(float, float, float);
double fma(double, double, double);
void* memcpy(void*, const void*, unsigned long);
int printf(const char*, ...);
}

inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline double rsqrt(double x) { return 1 / sqrt(x); }
inline float __fdividef(float a, float b) { return a / b; }
inline int __float2int_rn(float x) { return x != x ? 0 : static_cast<int>(fmin(fmax(rint(x), -0x1p31), 0x1p31 - 1)); }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
inline void* memcpy(void* to, const void* from, unsigned long bytes) { return __builtin_memcpy(to, from, bytes); }
inline float __int_as_float(int x) { return __builtin_bit_cast(float, x); }
inline long long __double_as_longlong(double x) { return __builtin_bit_cast(long long, x); }
inline double __longlong_as_double(long long x) { return __builtin_bit_cast(double, x); }
inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __clz(unsigned x) { return x == 0 ? 32 : __builtin_clz(x); }
inline unsigned __umulhi(unsigned a, unsigned b) { return static_cast<unsigned long long>(a) * b >> 32; }
inline int __ffs(unsigned x) { return __builtin_ffs(x); }
template <class T> T __ldg(const T* from) { return *from; }
template <class T> T __ldcg(const T* from) { return *from; }
template <class A, class B> auto min(A a, B b) { return a < b ? a : b; }
template <class A, class B> auto max(A a, B b) { return a > b ? a : b; }
inline void __trap() { emulator::trap("a trap"); }
// clang-format on

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selectors) {
  const unsigned long long bytes = static_cast<unsigned long long>(high) << 32 | low;
  unsigned word = 0;
  for (int i = 0; i < 4; ++i) word |= (bytes >> (selectors >> 4 * i & 7) * 8 & 0xff) << 8 * i;
  return word;
}

namespace emulator {

/// How the driver calls a kernel.
template <auto kKernel>
struct Entry;

template <class... Parameters, void (*kKernel)(Parameters...)>
struct Entry<kKernel> {
  static constexpr int kSizes[] = {sizeof(Parameters)..., 0};

  template <int... kIndices>
  static void call_with(void** arguments) {
    if constexpr (sizeof...(kIndices) == sizeof...(Parameters)) {
      kKernel(*static_cast<Parameters*>(arguments[kIndices])...);
    } else {
      call_with<kIndices..., sizeof...(kIndices)>(arguments);
    }
  }
};

}  // namespace emulator

#define PN_EXPORT_KERNEL(name)                                                                 \
  extern "C" __attribute__((visibility("default"))) const int* call_##name(void** arguments) { \
    if (arguments != nullptr) emulator::Entry<name>::call_with<>(arguments);                   \
    return emulator::Entry<name>::kSizes;                                                      \
  }
