// The host's twin of src/cuda/kernels/wgmma.cuh.
#pragma once

#include "kernels/ptx.cuh"

template <int kRowBytes, int kGroupBytes = 8 * kRowBytes, int kPanelBytes = 16>
u64 matrix_descriptor(const void* shared) {
  return shared_address(shared) >> 4 | kPanelBytes >> 4 << 16 | u64{kGroupBytes} << 32 | u64{kRowBytes} << 56;
}

inline u64 moved_on(u64 descriptor, u32 bytes) { return descriptor + bytes / 16; }

using emulator::commit_products;
inline void begin_products() {}
template <int kPending>
void wait_for_products() {
  emulator::wait_for_products(kPending);
  sync_warp();
}
template <int kCount>
void keep_registers() {}
template <int kCount>
void take_registers() {}
template <class Sum>
void pin(Sum&) {}

template <class T>
inline constexpr emulator::Element kEmulated = kSame<T, f16>    ? emulator::Element::F16
                                               : kSame<T, bf16> ? emulator::Element::Bf16
                                               : kSame<T, f32>  ? emulator::Element::Tf32
                                               : kSame<T, e4m3> ? emulator::Element::E4m3
                                               : kSame<T, i8>   ? emulator::Element::I8
                                                                : emulator::Element::U8;

template <class T, class Sum, int kCount>
void multiply_async(Sum (&sums)[kCount], u64 a, u64 b, int accumulate) {
  emulator::multiply_async(kEmulated<T>, sums, 2 * kCount, a, b, accumulate != 0);
}

template <class T, class Sum, int kCount>
void multiply_async(Sum (&sums)[kCount], const u32 (&a)[4], u64 b, bool accumulate) {
  emulator::multiply_held(kEmulated<T>, sums, 2 * kCount, a, b, accumulate, false);
}

template <class T, int kCount>
void multiply_held(float (&sums)[kCount], const u32 (&a)[4], u64 b) {
  emulator::multiply_held(kEmulated<T>, sums, 2 * kCount, a, b, true, true);
}
