// Hopper's warpgroup matrix instructions (sm_90a). All 128 threads of a warpgroup call these together.
#pragma once

#include "kernels/ptx.cuh"

/// Names rows of kRowBytes (32, 64 or 128) in shared memory, swizzled by that many bytes, in groups of eight that lie
/// kGroupBytes apart. For multiply_held, a longer row goes on in a panel kPanelBytes further on.
template <int kRowBytes, int kGroupBytes = 8 * kRowBytes, int kPanelBytes = 16>
PN_DEVICE u64 matrix_descriptor(const void* shared) {
  constexpr u64 kSwizzle = kRowBytes == 128 ? 1 : kRowBytes == 64 ? 2 : 3;
  return (shared_address(shared) >> 4 & 0x3fff) | kPanelBytes >> 4 << 16 | u64{kGroupBytes >> 4} << 32 | kSwizzle << 62;
}

/// `bytes` is a multiple of 16. The swizzle follows the address, so a matrix may start at any row.
PN_DEVICE u64 moved_on(u64 descriptor, u32 bytes) {
  return descriptor >> 32 << 32 | (static_cast<u32>(descriptor) + bytes / 16);
}

/// Comes before the first product, and after any other use of the sums.
PN_DEVICE void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
PN_DEVICE void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int kPending>
PN_DEVICE void wait_for_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

/// Lowers the registers of each thread to kCount.
template <int kCount>
PN_DEVICE void keep_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kCount));
}
/// Raises them, once other warpgroups have given up enough.
template <int kCount>
PN_DEVICE void take_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kCount));
}

/// Stops the compiler from moving a use of this register across a wait.
PN_DEVICE void pin(float& sum) { asm volatile("" : "+f"(sum)::"memory"); }
PN_DEVICE void pin(u32& word) { asm volatile("" : "+r"(word)::"memory"); }
PN_DEVICE void pin(int& sum) { asm volatile("" : "+r"(sum)::"memory"); }

// PTX needs every register spelled out. Operands 0 to 2 are a, b and the flag; or b and two halves of a.
// clang-format off
#define PN_EIGHT(c, i) \
  c(sums[i]), c(sums[i + 1]), c(sums[i + 2]), c(sums[i + 3]), c(sums[i + 4]), c(sums[i + 5]), c(sums[i + 6]), c(sums[i + 7])
#define PN_NAMES_8 "%3, %4, %5, %6, %7, %8, %9, %10"
#define PN_NAMES_16 PN_NAMES_8 ", %11, %12, %13, %14, %15, %16, %17, %18"
#define PN_NAMES_24 PN_NAMES_16 ", %19, %20, %21, %22, %23, %24, %25, %26"
#define PN_NAMES_32 PN_NAMES_24 ", %27, %28, %29, %30, %31, %32, %33, %34"
#define PN_NAMES_40 PN_NAMES_32 ", %35, %36, %37, %38, %39, %40, %41, %42"
#define PN_NAMES_48 PN_NAMES_40 ", %43, %44, %45, %46, %47, %48, %49, %50"
#define PN_NAMES_56 PN_NAMES_48 ", %51, %52, %53, %54, %55, %56, %57, %58"
#define PN_NAMES_64 PN_NAMES_56 ", %59, %60, %61, %62, %63, %64, %65, %66"
#define PN_NAMES_96 PN_NAMES_64 ", %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, %80, %81, %82, %83, %84, %85, %86, " \
  "%87, %88, %89, %90, %91, %92, %93, %94, %95, %96, %97, %98"
#define PN_NAMES_128 PN_NAMES_96 ", %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111, %112, %113, %114, %115, " \
  "%116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127, %128, %129, %130"
#define PN_SUMS_8(c) PN_EIGHT(c, 0)
#define PN_SUMS_16(c) PN_SUMS_8(c), PN_EIGHT(c, 8)
#define PN_SUMS_24(c) PN_SUMS_16(c), PN_EIGHT(c, 16)
#define PN_SUMS_32(c) PN_SUMS_24(c), PN_EIGHT(c, 24)
#define PN_SUMS_40(c) PN_SUMS_32(c), PN_EIGHT(c, 32)
#define PN_SUMS_48(c) PN_SUMS_40(c), PN_EIGHT(c, 40)
#define PN_SUMS_56(c) PN_SUMS_48(c), PN_EIGHT(c, 48)
#define PN_SUMS_64(c) PN_SUMS_56(c), PN_EIGHT(c, 56)
#define PN_SUMS_96(c) PN_SUMS_64(c), PN_EIGHT(c, 64), PN_EIGHT(c, 72), PN_EIGHT(c, 80), PN_EIGHT(c, 88)
#define PN_SUMS_128(c) PN_SUMS_96(c), PN_EIGHT(c, 96), PN_EIGHT(c, 104), PN_EIGHT(c, 112), PN_EIGHT(c, 120)
#define PN_WGMMA(count, shape, constraint, options) \
  asm volatile("{.reg .pred p; setp.ne.b32 p, %2, 0; wgmma.mma_async.sync.aligned.m64n" shape \
               " {" PN_NAMES_##count "}, %0, %1, p" options ";}" \
               : "+l"(a), "+l"(b), "+r"(accumulate), PN_SUMS_##count(constraint))
#define PN_WGMMA_HELD(count, shape, constraint, options) \
  asm volatile("{.reg .b32 a0, a1, a2, a3; mov.b64 {a0, a1}, %1; mov.b64 {a2, a3}, %2;" \
               "wgmma.mma_async.sync.aligned.m64n" shape " {" PN_NAMES_##count "}, {a0, a1, a2, a3}, %0, " options ";}" \
               : "+l"(b), "+l"(low), "+l"(high), PN_SUMS_##count(constraint))
#define PN_WGMMA_HELD_OF_TYPE(columns, count, accumulate) \
  if constexpr (kSame<T, f16>) PN_WGMMA_HELD(count, #columns "k16.f32.f16.f16", "+f", accumulate ", 1, 1, 0"); \
  if constexpr (kSame<T, bf16>) PN_WGMMA_HELD(count, #columns "k16.f32.bf16.bf16", "+f", accumulate ", 1, 1, 0"); \
  if constexpr (kSame<T, e4m3>) PN_WGMMA_HELD(count, #columns "k32.f32.e4m3.e4m3", "+f", accumulate ", 1, 1"); \
  if constexpr (kSame<T, i8>) PN_WGMMA_HELD(count, #columns "k32.s32.s8.s8", "+r", accumulate); \
  if constexpr (kSame<T, u8>) PN_WGMMA_HELD(count, #columns "k32.s32.u8.s8", "+r", accumulate);
#define PN_WGMMA_OF_WIDTH(columns, count) \
  template <class T> \
  PN_DEVICE void multiply_held(float (&sums)[count], const u32 (&a)[4], u64 b) { \
    u64 low = a[0] | u64{a[1]} << 32, high = a[2] | u64{a[3]} << 32; \
    if constexpr (kSame<T, f16>) PN_WGMMA_HELD(count, #columns "k16.f32.f16.f16", "+f", "1, 1, 1, 1"); \
    if constexpr (kSame<T, bf16>) PN_WGMMA_HELD(count, #columns "k16.f32.bf16.bf16", "+f", "1, 1, 1, 1"); \
  } \
  template <class T, class Sum> \
  PN_DEVICE void multiply_async(Sum (&sums)[count], const u32 (&a)[4], u64 b, bool accumulate) { \
    u64 low = a[0] | u64{a[1]} << 32, high = a[2] | u64{a[3]} << 32; \
    if (accumulate) { PN_WGMMA_HELD_OF_TYPE(columns, count, "1") } else { PN_WGMMA_HELD_OF_TYPE(columns, count, "0") } \
  } \
  template <class T, class Sum> \
  PN_DEVICE void multiply_async(Sum (&sums)[count], u64 a, u64 b, int accumulate) { \
    if constexpr (kSame<T, f16>) PN_WGMMA(count, #columns "k16.f32.f16.f16", "+f", ", 1, 1, 0, 0"); \
    if constexpr (kSame<T, bf16>) PN_WGMMA(count, #columns "k16.f32.bf16.bf16", "+f", ", 1, 1, 0, 0"); \
    if constexpr (kSame<T, f32>) PN_WGMMA(count, #columns "k8.f32.tf32.tf32", "+f", ", 1, 1"); \
    if constexpr (kSame<T, e4m3>) PN_WGMMA(count, #columns "k32.f32.e4m3.e4m3", "+f", ", 1, 1"); \
    if constexpr (kSame<T, i8>) PN_WGMMA(count, #columns "k32.s32.s8.s8", "+r", ""); \
    if constexpr (kSame<T, u8>) PN_WGMMA(count, #columns "k32.s32.u8.s8", "+r", ""); \
  }

// multiply_async<T>: sums [64 x columns] (+)= a [64 rows x 32 bytes] * b [columns x 32 bytes]. T is the type of a, and
// of b unless it is u8, which goes with i8. Warp w holds rows 16 w on, each 8 columns laid out as in mma_f16.
// In place of a descriptor, a may be each warp's rows, held as for mma_f16. `accumulate` must then be a constant.
// multiply_held<T>: sums += a * b [16 rows x columns], for 16-bit types, with each warp's rows of a held as for mma_f16.
PN_WGMMA_OF_WIDTH(16, 8)  PN_WGMMA_OF_WIDTH(32, 16)  PN_WGMMA_OF_WIDTH(48, 24)  PN_WGMMA_OF_WIDTH(64, 32)
PN_WGMMA_OF_WIDTH(80, 40) PN_WGMMA_OF_WIDTH(96, 48)  PN_WGMMA_OF_WIDTH(112, 56) PN_WGMMA_OF_WIDTH(128, 64)
PN_WGMMA_OF_WIDTH(192, 96) PN_WGMMA_OF_WIDTH(256, 128)
    // clang-format on
