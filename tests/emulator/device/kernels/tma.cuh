// The host's twin of src/cuda/kernels/tma.cuh.
#pragma once

#include "kernels/cluster.cuh"

struct alignas(64) TensorMap {
  u64 opaque[16];
};

struct alignas(8) Barrier {
  u64 state;
};

using emulator::copy_bulk;
using emulator::init_barrier;
using emulator::wait_for_phase;
inline void set_up_barrier(Barrier* barrier, int arrivals, bool) { init_barrier(barrier, arrivals); }
inline void publish_barriers() {}
inline void publish_to_async() {}
inline void arrive(Barrier* barrier) { emulator::arrive(barrier, 0); }
inline void arrive_expecting(Barrier* barrier, int bytes) { emulator::arrive(barrier, bytes); }
inline void arrive_in_block(Barrier* barrier, int rank) { arrive(in_block(barrier, rank)); }
inline void arrive_expecting_in_block(Barrier* barrier, int rank, int bytes) {
  arrive_expecting(in_block(barrier, rank), bytes);
}
inline void copy_bulk_to_pair(void* shared, const void* global, int bytes, Barrier* barrier) {
  for (int rank = 0; rank < 2; ++rank) copy_bulk(in_block(shared, rank), global, bytes, in_block(barrier, rank));
}
inline bool elect_one() {
  sync_warp();
  return threadIdx.x % 32 == 0;
}
inline void prefetch_bulk(const void*, int) {}
inline void acquire_map(const TensorMap&) {}
inline void prefetch_map(const TensorMap&) {}

inline void copy_box(void* shared, const TensorMap& map, int x, int y, Barrier* barrier) {
  const int corner[] = {x, y};
  emulator::copy_tensor(shared, &map, 2, corner, nullptr, barrier);
}

inline void copy_box(void* shared, const TensorMap& map, int x, int y, int z, int w, Barrier* barrier) {
  const int corner[] = {x, y, z, w};
  emulator::copy_tensor(shared, &map, 4, corner, nullptr, barrier);
}

inline void copy_windows(void* shared, const TensorMap& map, int channel, int x, int y, int image, u16 tap_x, u16 tap_y,
                         Barrier* barrier) {
  const int corner[] = {channel, x, y, image};
  const int taps[] = {tap_x, tap_y};
  emulator::copy_tensor(shared, &map, 4, corner, taps, barrier);
}

inline void copy_box(void* shared, const TensorMap& map, int x, int y, int z, int w, int v, Barrier* barrier) {
  const int corner[] = {x, y, z, w, v};
  emulator::copy_tensor(shared, &map, 5, corner, nullptr, barrier);
}

inline void copy_windows(void* shared, const TensorMap& map, int channel, int x, int y, int z, int image, u16 tap_x,
                         u16 tap_y, u16 tap_z, Barrier* barrier) {
  const int corner[] = {channel, x, y, z, image};
  const int taps[] = {tap_x, tap_y, tap_z};
  emulator::copy_tensor(shared, &map, 5, corner, taps, barrier);
}

template <int kWords>
void send_to_block(void* shared, int rank, const Vec<u32, kWords>& words, Barrier* barrier) {
  emulator::copy_bulk(in_block(shared, rank), &words, 4 * kWords, in_block(barrier, rank), 4 * kWords);
}
