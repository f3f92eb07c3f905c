// The bulk copy engine and the barriers that count its bytes, from sm_90. One thread starts each copy.
#pragma once

#include "kernels/cluster.cuh"

/// Taken as `const __grid_constant__ TensorMap`, or from global memory if it holds open sizes.
struct alignas(64) TensorMap {
  u64 opaque[16];
};

/// In shared memory. A phase ends when its arrivals are in and its expected bytes have landed.
struct alignas(8) Barrier {
  u64 state;
};

PN_DEVICE void init_barrier(Barrier* barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(barrier)), "r"(arrivals) : "memory");
}

/// As init_barrier. Memory that has held a barrier must be cleared of it first.
PN_DEVICE void set_up_barrier(Barrier* barrier, int arrivals, bool was_used) {
  if (was_used) asm volatile("mbarrier.inval.shared::cta.b64 [%0];" ::"r"(shared_address(barrier)) : "memory");
  init_barrier(barrier, arrivals);
}

/// After init_barrier, and before the block or cluster synchronises.
PN_DEVICE void publish_barriers() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }

/// Makes this thread's writes to shared memory visible to the copy engine and to warpgroup products.
PN_DEVICE void publish_to_async() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

PN_DEVICE void arrive(Barrier* barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(barrier)) : "memory");
}

/// On the barrier at the same place in block `rank`.
PN_DEVICE void arrive_in_block(Barrier* barrier, int rank) {
  asm volatile(
      "{.reg .u32 remote; mapa.shared::cluster.u32 remote, %0, %1; mbarrier.arrive.shared::cluster.b64 _, [remote];}" ::
          "r"(shared_address(barrier)),
      "r"(rank)
      : "memory");
}

PN_DEVICE void arrive_expecting(Barrier* barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(barrier)), "r"(bytes)
               : "memory");
}

PN_DEVICE void arrive_expecting_in_block(Barrier* barrier, int rank, int bytes) {
  asm volatile(
      "{.reg .u32 remote; mapa.shared::cluster.u32 remote, %0, %1;\n"
      "mbarrier.arrive.expect_tx.shared::cluster.b64 _, [remote], %2;}" ::"r"(shared_address(barrier)),
      "r"(rank), "r"(bytes)
      : "memory");
}

/// Waits for the end of the present phase if its parity is `parity`. Traps if that takes seconds: a bug must not
/// hang the GPU.
PN_DEVICE void wait_for_phase(Barrier* barrier, int parity) {
  asm volatile(
      "{.reg .pred done; .reg .u64 start, now;\n"
      "mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
      "@done bra DONE;\n"
      "mov.u64 start, %%clock64;\n"
      "AGAIN: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
      "@done bra DONE;\n"
      "mov.u64 now, %%clock64; sub.u64 now, now, start; setp.lt.s64 done, now, 8000000000;\n"
      "@done bra AGAIN;\n"
      "trap;\n"
      "DONE:}" ::"r"(shared_address(barrier)),
      "r"(parity)
      : "memory");
}

/// True for one lane of a warp whose lanes all call it.
PN_DEVICE bool elect_one() {
  u32 elected;
  asm volatile("{.reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p;}" : "=r"(elected));
  return elected != 0;
}

/// The addresses and the size are multiples of 16.
PN_DEVICE void copy_bulk(void* shared, const void* global, int bytes, Barrier* barrier) {
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(
                   shared_address(shared)),
               "l"(global), "r"(bytes), "r"(shared_address(barrier))
               : "memory");
}

/// To the same place in both blocks of a cluster, for one read of the L2 cache. Each block's barrier counts its bytes.
PN_DEVICE void copy_bulk_to_pair(void* shared, const void* global, int bytes, Barrier* barrier) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%0], [%1], %2, [%3], "
      "%4;" ::"r"(shared_address(shared)),
      "l"(global), "r"(bytes), "r"(shared_address(barrier)), "h"(u16{3})
      : "memory");
}

PN_DEVICE void prefetch_bulk(const void* global, int bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(global), "r"(bytes));
}

/// For a map in global memory that the host has rewritten, since the copy engine keeps maps in a cache of its own.
PN_DEVICE void acquire_map(const TensorMap& map) {
  asm volatile("fence.proxy.tensormap::generic.acquire.sys [%0], 128;" ::"l"(&map) : "memory");
}

PN_DEVICE void prefetch_map(const TensorMap& map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map)); }

PN_DEVICE void copy_box(void* shared, const TensorMap& map, int x, int y, Barrier* barrier) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%3, %4}], [%2];" ::"r"(
          shared_address(shared)),
      "l"(&map), "r"(shared_address(barrier)), "r"(x), "r"(y)
      : "memory");
}

PN_DEVICE void copy_box(void* shared, const TensorMap& map, int x, int y, int z, int w, Barrier* barrier) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%3, %4, %5, %6}], "
      "[%2];" ::"r"(shared_address(shared)),
      "l"(&map), "r"(shared_address(barrier)), "r"(x), "r"(y), "r"(z), "r"(w)
      : "memory");
}

PN_DEVICE void copy_box(void* shared, const TensorMap& map, int x, int y, int z, int w, int v, Barrier* barrier) {
  asm volatile(
      "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%3, %4, %5, %6, %7}], "
      "[%2];" ::"r"(shared_address(shared)),
      "l"(&map), "r"(shared_address(barrier)), "r"(x), "r"(y), "r"(z), "r"(w), "r"(v)
      : "memory");
}

/// One filter tap, (tap_x, tap_y) from the corner, for a run of windows whose first has its corner at (x, y).
PN_DEVICE void copy_windows(void* shared, const TensorMap& map, int channel, int x, int y, int image, u16 tap_x,
                            u16 tap_y, Barrier* barrier) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%3, %4, %5, %6}], [%2], {%7, %8};" ::"r"(shared_address(shared)),
      "l"(&map), "r"(shared_address(barrier)), "r"(channel), "r"(x), "r"(y), "r"(image), "h"(tap_x), "h"(tap_y)
      : "memory");
}

PN_DEVICE void copy_windows(void* shared, const TensorMap& map, int channel, int x, int y, int z, int image, u16 tap_x,
                            u16 tap_y, u16 tap_z, Barrier* barrier) {
  asm volatile(
      "cp.async.bulk.tensor.5d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%3, %4, %5, %6, %7}], [%2], {%8, %9, %10};" ::"r"(shared_address(shared)),
      "l"(&map), "r"(shared_address(barrier)), "r"(channel), "r"(x), "r"(y), "r"(z), "r"(image), "h"(tap_x), "h"(tap_y),
      "h"(tap_z)
      : "memory");
}

/// Stores 1, 2 or 4 words at the same place in block `rank`, and counts their bytes on that block's barrier.
template <int kWords>
PN_DEVICE void send_to_block(void* shared, int rank, const Vec<u32, kWords>& words, Barrier* barrier) {
  u32 to, counter;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(to) : "r"(shared_address(shared)), "r"(rank));
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(counter) : "r"(shared_address(barrier)), "r"(rank));
  if constexpr (kWords == 1) {
    asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b32 [%0], %2, [%1];" ::"r"(to),
                 "r"(counter), "r"(words.at[0])
                 : "memory");
  } else if constexpr (kWords == 2) {
    asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v2.b32 [%0], {%2, %3}, [%1];" ::"r"(to),
                 "r"(counter), "r"(words.at[0]), "r"(words.at[1])
                 : "memory");
  } else {
    asm volatile(
        "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [%0], {%2, %3, %4, %5}, [%1];" ::"r"(to),
        "r"(counter), "r"(words.at[0]), "r"(words.at[1]), "r"(words.at[2]), "r"(words.at[3])
        : "memory");
  }
}
