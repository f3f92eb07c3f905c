// Inline PTX and warp intrinsics for every architecture from sm_75. Kernels reach the hardware only through here.
#pragma once

#include "kernels/types.cuh"

/// The block's dynamic shared memory. Kernels declare no static shared memory.
PN_DEVICE u8* shared_memory() {
  extern __shared__ __align__(1024) u8 dynamic_shared[];
  return dynamic_shared;
}

PN_DEVICE u32 shared_address(const void* pointer) { return static_cast<u32>(__cvta_generic_to_shared(pointer)); }

PN_DEVICE void sync_block() { __syncthreads(); }
PN_DEVICE void sync_warp() { __syncwarp(); }

/// A barrier for kThreads of the block, in whole warps. `name` is from 1 to 15.
template <int kThreads>
PN_DEVICE void sync_some(int name) {
  asm volatile("bar.sync %0, %1;" ::"r"(name), "n"(kThreads) : "memory");
}

/// Other blocks see this thread's earlier writes before its later ones.
PN_DEVICE void fence_device() { __threadfence(); }

/// 16 bytes of constants that this multiprocessor needs only once. The load starts here, even if a wait follows:
/// the assembler would move a read-only (.nc) one past it.
PN_DEVICE Vec<u32, 4> load_once(const void* global) {
  Vec<u32, 4> words;
  asm volatile("ld.global.L1::no_allocate.L2::128B.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(words.at[0]), "=r"(words.at[1]), "=r"(words.at[2]), "=r"(words.at[3])
               : "l"(global)
               : "memory");
  return words;
}

/// Comes before a read of the run's own inputs ahead of the wait. They were complete before its first kernel started.
PN_DEVICE void allow_early_inputs() {}

/// Returns once the kernels that this one depends on have finished and their writes are visible.
PN_DEVICE void wait_for_producers() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/// Lets the kernels that depend on this one start, up to their own wait.
PN_DEVICE void release_consumers() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// All 32 lanes of a warp must call these together.
PN_DEVICE u32 shuffle(u32 value, int lane) { return __shfl_sync(~0U, value, lane); }
PN_DEVICE u32 shuffle_xor(u32 value, int mask) { return __shfl_xor_sync(~0U, value, mask); }
PN_DEVICE u32 ballot(bool vote) { return __ballot_sync(~0U, vote); }

PN_DEVICE u32 warp_sum(u32 value) {
#if __CUDA_ARCH__ >= 800
  return __reduce_add_sync(~0U, value);
#else
  for (int mask = 16; mask > 0; mask /= 2) value += shuffle_xor(value, mask);
  return value;
#endif
}

PN_DEVICE u32 warp_max(u32 value) {
#if __CUDA_ARCH__ >= 800
  return __reduce_max_sync(~0U, value);
#else
  for (int mask = 16; mask > 0; mask /= 2) value = max(value, shuffle_xor(value, mask));
  return value;
#endif
}

PN_DEVICE u32 atomic_add(u32* counter, u32 amount) { return atomicAdd(counter, amount); }
PN_DEVICE u32 atomic_max(u32* largest, u32 value) { return atomicMax(largest, value); }

PN_DEVICE float half_to_float(u16 half) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(half));
  return value;
}

PN_DEVICE u16 float_to_half(float value) {
  u16 half;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(value));
  return half;
}

/// Two halves in one word.
PN_DEVICE u32 pack_halves(float low, float high) {
#if __CUDA_ARCH__ >= 800
  u32 pair;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
#else
  return float_to_half(low) | u32{float_to_half(high)} << 16;
#endif
}

PN_DEVICE u32 pack_bfloats(float low, float high) {
#if __CUDA_ARCH__ >= 800
  u32 pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
#else
  const auto round = [](float value) {
    const u32 bits = __float_as_uint(value);
    return value != value ? 0x7fffU : (bits + 0x7fffU + (bits >> 16 & 1U)) >> 16;
  };
  return round(low) | round(high) << 16;
#endif
}

#if __CUDA_ARCH__ >= 890
#define PN_CONVERTS_FP8
/// Rounds to nearest even and saturates.
PN_DEVICE u16 pack_e4m3(float low, float high) {
  u16 pair;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
  return pair;
}
#endif

#if __CUDA_ARCH__ >= 860
#define PN_PACKS_BYTES
#define PN_PACK_BYTES(type)                                                                               \
  asm("{.reg .s32 a, b, c, d, high; cvt.rni.s32.f32 a, %1; cvt.rni.s32.f32 b, %2; cvt.rni.s32.f32 c, %3;" \
      "cvt.rni.s32.f32 d, %4; cvt.pack.sat." type ".s32.b32 high, d, c, 0; cvt.pack.sat." type            \
      ".s32.b32 %0, b, a, high;}"                                                                         \
      : "=r"(word)                                                                                        \
      : "f"(four[0]), "f"(four[1]), "f"(four[2]), "f"(four[3]))
/// Rounds to nearest even and saturates. The assembler makes two instructions of all this.
template <class T>
PN_DEVICE u32 pack_bytes(const float* four) {
  u32 word;
  if constexpr (kSame<T, u8>) PN_PACK_BYTES("u8");
  if constexpr (kSame<T, i8>) PN_PACK_BYTES("s8");
  return word;
}
#endif

/// a * b + c on pairs of halves.
PN_DEVICE u32 fma_halves(u32 a, u32 b, u32 c) {
  asm("fma.rn.f16x2 %0, %1, %2, %0;" : "+r"(c) : "r"(a), "r"(b));
  return c;
}

/// The larger of each pair of halves; NaN wins.
PN_DEVICE u32 max_halves(u32 a, u32 b) {
#if __CUDA_ARCH__ >= 800
  asm("max.NaN.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
#else
  const auto larger = [](u16 x, u16 y) -> u32 {
    return (x & 0x7fff) > 0x7c00 || half_to_float(x) > half_to_float(y) ? x : y;
  };
  return larger(a, b) | larger(a >> 16, b >> 16) << 16;
#endif
}

/// Needs sm_80.
PN_DEVICE u32 round_to_tf32(u32 bits) {
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(__uint_as_float(bits)));
  return bits;
}

/// Relative error 2^-11.
PN_DEVICE float fast_tanh(float x) {
  asm("tanh.approx.f32 %0, %0;" : "+f"(x));
  return x;
}

PN_DEVICE float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

PN_DEVICE float fast_reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

/// The larger of two floats, or NaN if either is one.
PN_DEVICE float max_or_nan(float a, float b) {
#if __CUDA_ARCH__ >= 800
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
#else
  return a != a || a > b ? a : b;
#endif
}

/// Starts copying 16 aligned bytes from global to shared memory. Only the first `bytes` are read; the rest become 0.
PN_DEVICE void copy_async(void* shared, const void* global, int bytes = 16) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(shared)), "l"(global), "r"(bytes));
#else
  uint4 chunk = bytes == 16 ? *static_cast<const uint4*>(global) : uint4{};
  *static_cast<uint4*>(shared) = chunk;
  for (int i = 0; i < bytes % 16; ++i) static_cast<u8*>(shared)[i] = static_cast<const u8*>(global)[i];
#endif
}

/// As copy_async for 4, 8 or 16 bytes, through the L1 cache. They become zeros unless `valid`.
template <int kBytes = 16>
PN_DEVICE void copy_async_cached(void* shared, const void* global, bool valid = true) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(shared_address(shared)), "l"(global), "n"(kBytes),
               "r"(valid ? kBytes : 0));
#else
  using Words = Vec<u32, kBytes / 4>;
  *static_cast<Words*>(shared) = valid ? *static_cast<const Words*>(global) : Words{};
#endif
}

/// Closes a group of this thread's copies.
PN_DEVICE void commit_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;");
#endif
}

/// Waits until at most kPending of this thread's groups are in flight.
template <int kPending>
PN_DEVICE void wait_for_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
#endif
}

/// Four 8 x 16-byte matrices. Lanes 8i to 8i + 7 name the rows of matrix i; lane l gets word l % 4 of row l / 4.
PN_DEVICE void load_matrices(u32 (&words)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "r"(shared_address(row))
               : "memory");
}

/// Two matrices, named by lanes 0 to 15. The other lanes must still pass valid addresses.
PN_DEVICE void load_matrices(u32 (&words)[2], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];"
               : "=r"(words[0]), "=r"(words[1])
               : "r"(shared_address(row))
               : "memory");
}

/// As load_matrices, with each 8 x 8 matrix of 16-bit elements transposed.
PN_DEVICE void load_matrices_transposed(u32 (&words)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "r"(shared_address(row))
               : "memory");
}

// c [16 x 8] += a [16 rows x 32 bytes] * b [8 columns x 32 bytes]. Every type lays its fragments out alike, in bytes.
#define PN_MMA(instruction, accumulator)                                                                 \
  asm("mma.sync.aligned." instruction " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : accumulator(c[0]), accumulator(c[1]), accumulator(c[2]), accumulator(c[3])                       \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))

PN_DEVICE void mma_f16(float (&c)[4], const u32 (&a)[4], u32 b0, u32 b1) {
#if __CUDA_ARCH__ >= 800
  PN_MMA("m16n8k16.row.col.f32.f16.f16.f32", "+f");
#else
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a[2 * half]), "r"(a[2 * half + 1]), "r"(half == 0 ? b0 : b1));
  }
#endif
}

/// The same with sums in FP16, two to a word, which GeForce cards do at twice the rate.
PN_DEVICE void mma_f16_in_halves(u32 (&c)[2], const u32 (&a)[4], u32 b0, u32 b1) {
#if __CUDA_ARCH__ >= 800
  asm("mma.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16 {%0, %1}, {%2, %3, %4, %5}, {%6, %7}, {%0, %1};"
      : "+r"(c[0]), "+r"(c[1])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
#else
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    asm("mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16 {%0, %1}, {%2, %3}, {%4}, {%0, %1};"
        : "+r"(c[0]), "+r"(c[1])
        : "r"(a[2 * half]), "r"(a[2 * half + 1]), "r"(half == 0 ? b0 : b1));
  }
#endif
}

/// Needs sm_89 and NVRTC 12.4.
PN_DEVICE void mma_e4m3(float (&c)[4], const u32 (&a)[4], u32 b0, u32 b1) {
  PN_MMA("m16n8k32.row.col.f32.e4m3.e4m3.f32", "+f");
}

// These two need sm_80.
PN_DEVICE void mma_bf16(float (&c)[4], const u32 (&a)[4], u32 b0, u32 b1) {
  PN_MMA("m16n8k16.row.col.f32.bf16.bf16.f32", "+f");
}
/// Ignores the low 13 bits of each float.
PN_DEVICE void mma_tf32(float (&c)[4], const u32 (&a)[4], u32 b0, u32 b1) {
  PN_MMA("m16n8k8.row.col.f32.tf32.tf32.f32", "+f");
}

#if __CUDA_ARCH__ >= 800
#define PN_INTEGER_MMA(types) PN_MMA("m16n8k32.row.col.s32." types ".s32", "+r")
#else
#define PN_INTEGER_MMA(types)                                                                                    \
  _Pragma("unroll") for (int i = 0; i < 4; ++i) asm("mma.sync.aligned.m8n8k16.row.col.s32." types                \
                                                    ".s32 {%0, %1}, {%2}, {%3}, {%0, %1};" : "+r"(c[i % 2 * 2]), \
                                                    "+r"(c[i % 2 * 2 + 1]) : "r"(a[i]), "r"(i < 2 ? b0 : b1))
#endif
PN_DEVICE void mma_i8(int (&c)[4], const u32 (&a)[4], u32 b0, u32 b1) { PN_INTEGER_MMA("s8.s8"); }
/// Unsigned a, signed b.
PN_DEVICE void mma_u8(int (&c)[4], const u32 (&a)[4], u32 b0, u32 b1) { PN_INTEGER_MMA("u8.s8"); }
