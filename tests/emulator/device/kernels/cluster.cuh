// The host's twin of src/cuda/kernels/cluster.cuh.
#pragma once

#include "kernels/ptx.cuh"

using emulator::arrive_in_cluster;
using emulator::wait_for_cluster;
inline int cluster_rank() { return emulator::place.rank; }
inline void arrive_in_cluster_relaxed() { arrive_in_cluster(); }
inline void sync_cluster() {
  arrive_in_cluster();
  wait_for_cluster();
}

template <class T>
T* in_block(T* shared, int rank) {
  return static_cast<T*>(emulator::in_block(shared, rank));
}
