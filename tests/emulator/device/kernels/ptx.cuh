// The host's twin of src/cuda/kernels/ptx.cuh.
#pragma once

#include "kernels/types.cuh"

inline u8* shared_memory() { return emulator::place.shared; }
inline u32 shared_address(const void* pointer) { return static_cast<const u8*>(pointer) - shared_memory(); }

inline void sync_block() { emulator::sync_threads(0, 0); }
inline void sync_warp() { emulator::exchange(0); }
template <int kThreads>
void sync_some(int name) {
  emulator::sync_threads(name, kThreads);
}
inline void fence_device() {}
inline Vec<u32, 4> load_once(const void* global) { return *static_cast<const Vec<u32, 4>*>(global); }
inline void allow_early_inputs() { emulator::unlock_activations(); }
inline void wait_for_producers() { emulator::note_wait_for_producers(); }
inline void release_consumers() {}

inline u32 shuffle(u32 value, int lane) { return emulator::exchange(value)[lane & 31]; }
inline u32 shuffle_xor(u32 value, int mask) { return shuffle(value, threadIdx.x ^ mask); }

inline u32 warp_sum(u32 value) {
  const u32* values = emulator::exchange(value);
  u32 sum = 0;
  for (int lane = 0; lane < 32; ++lane) sum += values[lane];
  return sum;
}

inline u32 warp_max(u32 value) {
  const u32* values = emulator::exchange(value);
  for (int lane = 0; lane < 32; ++lane) value = max(value, values[lane]);
  return value;
}

inline u32 ballot(bool vote) { return warp_sum(u32{vote} << threadIdx.x % 32); }

inline u32 atomic_add(u32* counter, u32 amount) { return (*counter += amount) - amount; }
inline u32 atomic_max(u32* largest, u32 value) {
  const u32 before = *largest;
  *largest = max(before, value);
  return before;
}

using emulator::float_to_half;
using emulator::half_to_float;
inline u32 pack_halves(float low, float high) { return float_to_half(low) | u32{float_to_half(high)} << 16; }

inline u32 pack_bfloats(float low, float high) {
  const auto round = [](float value) {
    const u32 bits = __float_as_uint(value);
    return value != value ? 0x7fffU : (bits + 0x7fffU + (bits >> 16 & 1U)) >> 16;
  };
  return round(low) | round(high) << 16;
}

inline float max_or_nan(float a, float b) { return a != a || a > b ? a : b; }

inline u32 fma_halves(u32 a, u32 b, u32 c) {
  return pack_halves(fmaf(half_to_float(a), half_to_float(b), half_to_float(c)),
                     fmaf(half_to_float(a >> 16), half_to_float(b >> 16), half_to_float(c >> 16)));
}

inline u32 max_halves(u32 a, u32 b) {
  return pack_halves(max_or_nan(half_to_float(a), half_to_float(b)),
                     max_or_nan(half_to_float(a >> 16), half_to_float(b >> 16)));
}

inline float fast_tanh(float x) { return tanhf(x); }
inline float fast_exp2(float x) { return exp2f(x); }
inline float fast_reciprocal(float x) { return 1 / x; }

inline void copy_async(void* shared, const void* global, int bytes = 16) {
  emulator::copy_async(shared, global, 16, bytes);
}
template <int kBytes = 16>
void copy_async_cached(void* shared, const void* global, bool valid = true) {
  emulator::copy_async(shared, global, kBytes, valid ? kBytes : 0);
}
inline void commit_copies() { emulator::commit_copies(); }
template <int kPending>
void wait_for_copies() {
  emulator::wait_for_copies(kPending);
}

inline void load_matrices(u32 (&words)[4], const void* row) { emulator::load_matrices(words, 4, false, row); }
inline void load_matrices(u32 (&words)[2], const void* row) { emulator::load_matrices(words, 2, false, row); }
inline void load_matrices_transposed(u32 (&words)[4], const void* row) { emulator::load_matrices(words, 4, true, row); }

#define PN_MMA(name, Sum, type, lowest_architecture)                                               \
  inline void name(Sum(&c)[4], const u32(&a)[4], u32 b0, u32 b1) {                                 \
    if (__CUDA_ARCH__ < lowest_architecture) emulator::trap("an instruction that this GPU lacks"); \
    emulator::mma(emulator::Element::type, c, a, b0, b1);                                          \
  }
PN_MMA(mma_f16, float, F16, 750)
PN_MMA(mma_bf16, float, Bf16, 800)
PN_MMA(mma_tf32, float, Tf32, 800)
PN_MMA(mma_i8, int, I8, 750)
PN_MMA(mma_u8, int, U8, 750)
PN_MMA(mma_e4m3, float, E4m3, 890)

inline void mma_f16_in_halves(u32 (&c)[2], const u32 (&a)[4], u32 b0, u32 b1) {
  float sums[4];
  for (int i = 0; i < 4; ++i) sums[i] = half_to_float(c[i / 2] >> i % 2 * 16);
  mma_f16(sums, a, b0, b1);
  for (int i = 0; i < 2; ++i) c[i] = pack_halves(sums[2 * i], sums[2 * i + 1]);
}

inline u32 round_to_tf32(u32 bits) { return (bits << 1 >= 0xff000000U ? bits : bits + 0x1000) & ~0x1fffU; }
