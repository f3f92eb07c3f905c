// Kernels that show how fast a GPU is (cuda/lower/pace.cpp). Each stores only if nothing that it can meet comes true,
// which keeps the compiler from dropping its work.
#pragma once

#include "kernels/ptx.cuh"

template <int kVectors, int kPasses>
PN_DEVICE void read_memory(Vec<u32, 4>* vectors, int blocks) {
  u32 seen = 0;
  for (int pass = 0; pass < kPasses; ++pass) {
#pragma unroll 4
    for (int i = (blockIdx.x + pass * 37) % blocks * 256 + threadIdx.x; i < kVectors; i += blocks * 256) {
      for (const u32 word : load_once(vectors + i).at) seen |= word;
    }
  }
  if (seen == 1) vectors[0].at[0] = seen;
}

template <int kRounds>
PN_DEVICE void multiply_registers(Vec<u32, 4>* vectors) {
  const Vec<u32, 4> words = vectors[threadIdx.x];
  float sums[8][4] = {};
#pragma unroll 4
  for (int round = 0; round < kRounds; ++round) {
#pragma unroll
    for (int i = 0; i < 8; ++i) mma_f16(sums[i], words.at, words.at[0] + i, words.at[1]);
  }
  float total = 0;
  for (const auto& four : sums) total += four[0] + four[1] + four[2] + four[3];
  if (total == 0.12345F) vectors[0].at[0] = 0;
}
