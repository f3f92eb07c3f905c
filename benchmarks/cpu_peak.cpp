// The most multiply-adds a second that this machine's cores can issue, for cpu_peers.py to set its times against.
// Prints "TYPE BILLIONS" for each type that the processor multiplies in.
#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdio>

#include "base/parallel.h"

namespace {

constexpr int kRounds = 20000;

/// `work` does `multiply_adds` of them, in independent chains. Each core's best burst counts.
template <class Work>
void report(const char* type, double multiply_adds, const Work& work) {
  std::atomic<double> total = 0;
  pn::parallel_for(pn::usable_cores(), [&](int64_t) {
    double best = 1e9;
    for (int burst = 0; burst < 3000; ++burst) {
      const auto start = std::chrono::steady_clock::now();
      for (int round = 0; round < kRounds; ++round) work();
      best = std::min(best, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
    }
    total += multiply_adds * kRounds / best;
  });
  std::printf("%s %.1f\n", type, total / 1e9);
}

}  // namespace

#define PN_CHAINS(instruction, kind)                                                                            \
  [] {                                                                                                          \
    asm volatile(".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13\n" instruction " %%" kind "14, %%" kind "15, %%" kind  \
                 "\\n\n.endr" ::                                                                                \
                     : "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", "xmm10", \
                       "xmm11", "xmm12", "xmm13");                                                              \
  }

int main() {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx512f")) {
    report("fp32", 14 * 16, PN_CHAINS("vfmadd231ps", "zmm"));
  } else if (__builtin_cpu_supports("fma")) {
    report("fp32", 14 * 8, PN_CHAINS("vfmadd231ps", "ymm"));
  }
  if (__builtin_cpu_supports("avx512bf16")) report("bf16", 14 * 32, PN_CHAINS("vdpbf16ps", "zmm"));
  if (__builtin_cpu_supports("avx512vnni")) report("int8", 14 * 64, PN_CHAINS("vpdpbusd", "zmm"));
#endif
}
