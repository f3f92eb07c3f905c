// Thread-block clusters, from sm_90. A block's shared memory may be touched only between its start and its exit, so
// the first and the last remote access each need a cluster barrier.
#pragma once

#include "kernels/ptx.cuh"

PN_DEVICE int cluster_rank() {
  int rank;
  asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
  return rank;
}

/// Every thread of the cluster arrives, then waits; it then sees what the others wrote before they arrived.
PN_DEVICE void arrive_in_cluster() { asm volatile("barrier.cluster.arrive.release;" ::: "memory"); }
PN_DEVICE void wait_for_cluster() { asm volatile("barrier.cluster.wait.acquire;" ::: "memory"); }
/// Cheaper, as it publishes no writes.
PN_DEVICE void arrive_in_cluster_relaxed() { asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory"); }
PN_DEVICE void sync_cluster() {
  arrive_in_cluster();
  wait_for_cluster();
}

/// The same place in the shared memory of block `rank`, for ordinary loads and stores.
template <class T>
PN_DEVICE T* in_block(T* shared, int rank) {
  T* remote;
  asm("mapa.u64 %0, %1, %2;" : "=l"(remote) : "l"(shared), "r"(rank));
  return remote;
}
