#include "cpu/kernels/table.h"

namespace pn::cpu {

Kernels avx2_kernels() { return kernel_table(); }

Kernels avx2_spreading_kernels() {
  Kernels table = kernel_table();
  table.multiply[int(Arithmetic::Int8)] = multiply<Arithmetic::Int8>;
  table.spread_bytes = [](const std::byte* from, int64_t count, std::byte* to) {
    for (int64_t at = 0; at < count; at += 16) store(to + 2 * at, _mm256_cvtepu8_epi16(load<__m128i>(from + at)));
  };
  // A step's first two weights go to the even bytes, and the others to the odd ones.
  table.interleave = [](Arithmetic arithmetic, const float* rows, int64_t depth, int64_t width, std::byte* panel) {
    interleave(arithmetic, rows, depth, width, panel);
    for (int64_t at = 0; arithmetic == Arithmetic::Int8 && at < depth * width * 4; at += sizeof(Words)) {
      const auto words = load<Words>(panel + at);
      store(panel + at, (words & 0xff0000ffU) | (words << 8 & 0xff0000U) | (words >> 8 & 0xff00U));
    }
  };
  return table;
}

}  // namespace pn::cpu
