// Stores into rows whose length leaves each with an alignment of its own, such as the scores of 50,257 words.
#pragma once

#include "kernels/storage.cuh"

/// Each store reaches the cache as a write of its own, so this makes as few as the address allows.
PN_DEVICE void store_unaligned(f32* to, const Vec<f32, 4>& values) {
  const auto& [a, b, c, d] = values.at;
  const auto address = reinterpret_cast<u64>(to);
  if (address % 16 == 0) {
    store(to, values);
  } else if (address % 8 == 0) {
    store(to, Vec<f32, 2>{{a, b}});
    store(to + 2, Vec<f32, 2>{{c, d}});
  } else {
    to[0] = a;
    store(to + 1, Vec<f32, 2>{{b, c}});
    to[3] = d;
  }
}
