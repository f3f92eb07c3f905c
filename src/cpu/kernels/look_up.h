// Any function of a byte, from a table of its 256 results.
#pragma once

#include "cpu/kernels/vector.h"

namespace pn::cpu {
namespace {

void look_up_bytes(const uint8_t* table, const uint8_t* from, uint8_t* to, int64_t count) {
  int64_t at = 0;
#if defined(__AVX2__)
  // A shuffle looks up 16 entries, and gives zero for a byte whose top bit is set. Adding 0x70 with saturation leaves
  // that bit clear only for the bytes below 16.
  for (; count >= 32 && at < count; at += 32) {
    at = smaller(at, count - 32);
    auto bytes = load<__m256i>(from + at);
    __m256i results{};
    PN_UNROLL for (int first = 0; first < 256; first += 16) {
      const __m256i entries = _mm256_broadcastsi128_si256(load<__m128i>(table + first));
      results |= _mm256_shuffle_epi8(entries, _mm256_adds_epu8(bytes, _mm256_set1_epi8(0x70)));
      bytes = _mm256_sub_epi8(bytes, _mm256_set1_epi8(16));
    }
    store(to + at, results);
  }
#endif
  for (; at < count; ++at) to[at] = table[from[at]];
}

}  // namespace
}  // namespace pn::cpu
