// How the blocks of a cluster hand each other data: by stores that count their bytes on the receiver's barrier. Plain
// stores would need a cluster barrier, which first waits for every store of the thread to reach the L2 cache.
#pragma once

#include "kernels/tma.cuh"

/// Comes between setting barriers up and using them. No block may be written to before it has come so far.
template <bool kInCluster>
PN_DEVICE void share_barriers() {
  publish_barriers();
  sync_block();
  if constexpr (kInCluster) {
    arrive_in_cluster_relaxed();
    wait_for_cluster();
  }
}

/// By one thread. The barrier's first phase ends once so many bytes have come.
PN_DEVICE void expect_bytes(Barrier* barrier, int bytes, bool was_used) {
  set_up_barrier(barrier, 1, was_used);
  arrive_expecting(barrier, bytes);
}

template <int kCount>
PN_DEVICE Vec<u32, kCount> bits_of(const Vec<float, kCount>& values) {
  Vec<u32, kCount> words;
#pragma unroll
  for (int i = 0; i < kCount; ++i) words.at[i] = __float_as_uint(values.at[i]);
  return words;
}
