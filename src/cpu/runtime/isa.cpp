#include "cpu/runtime/isa.h"

#if defined(__x86_64__)
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif

#include <algorithm>
#include <cstdlib>
#include <vector>

#include "base/error.h"

namespace pn::cpu {

namespace {

using InstructionSets = std::vector<InstructionSet>;

InstructionSets::const_iterator find_set(const InstructionSets& sets, std::string_view name) {
  const auto found = std::ranges::find(sets, name, &InstructionSet::name);
  if (found != sets.end()) return found;
  std::string known;
  for (const InstructionSet& set : sets) known += fmt::format("{}{}", known.empty() ? "" : ", ", set.name);
  fail("The CPU back end has no instruction set '{}'. Choose one of: {}.", name, known);
}

#if defined(__x86_64__)
/// Linux hands out the tile registers only to a process that has asked for them.
bool may_use_amx() {
  constexpr unsigned kTilesInBf16AndInt8 = 1U << 22 | 1U << 24 | 1U << 25;
  constexpr int kRequestPermission = 0x1023, kTileData = 18;
  unsigned features[4] = {};
  __get_cpuid_count(7, 0, &features[0], &features[1], &features[2], &features[3]);
  return (features[3] & kTilesInBf16AndInt8) == kTilesInBf16AndInt8 &&
         syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
}
#endif

/// From the weakest to the best.
InstructionSets detect_instruction_sets() {
  InstructionSets sets{{.name = "portable", .supported = true, .kernels = portable_kernels()}};
#if defined(__x86_64__)
  unsigned features[4] = {};
  __get_cpuid_count(7, 1, &features[0], &features[1], &features[2], &features[3]);
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi2");
  const bool avx2_vnni = avx2 && (features[0] & 1U << 4) != 0;
  const bool avx512 = avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  const bool vnni = avx512 && __builtin_cpu_supports("avx512vnni");
  const bool bf16 = vnni && __builtin_cpu_supports("avx512bf16");

  const Kernels narrow = avx2 ? avx2_kernels() : Kernels{.tiles = kNarrowTiles<8>};
  const Kernels wide = avx512 ? avx512_kernels() : Kernels{.tiles = kWideTiles};
  sets.push_back({"avx2", avx2, false, true, narrow, true});
  if (avx2) sets.back().kernels.multiply[int(Arithmetic::Int8)] = avx2_grouped_multiply();
  sets.push_back({"avx2_vnni", avx2_vnni, false, true, narrow});
  if (avx2_vnni) sets.back().kernels.multiply[int(Arithmetic::Int8)] = avx2_int8_multiply();
  sets.push_back({"avx512", avx512, false, false, wide});
  sets.push_back({"avx512_vnni", vnni, false, true, wide});
  if (vnni) sets.back().kernels.multiply[int(Arithmetic::Int8)] = avx512_int8_multiply();
  sets.push_back({"avx512_bf16", bf16, true, true, bf16 ? avx512_bf16_kernels() : wide});
  sets.push_back({"amx", bf16 && may_use_amx(), true, true, sets.back().kernels});
  for (const Arithmetic type : {Arithmetic::BF16, Arithmetic::Int8}) {
    if (sets.back().supported) sets.back().kernels.multiply[int(type)] = amx_multiply(type);
  }
#endif
  if (const char* limit = std::getenv("PACENOTE_MAX_ISA"); limit && *limit) {
    for (size_t i = find_set(sets, limit) - sets.cbegin() + 1; i < sets.size(); ++i) sets[i].supported = false;
  }
  return sets;
}

}  // namespace

const InstructionSet& instruction_set(std::string_view name) {
  static const InstructionSets sets = detect_instruction_sets();
  if (!name.empty()) return *find_set(sets, name);
  return *std::find_if(sets.rbegin(), sets.rend(), [](const InstructionSet& set) { return set.supported; });
}

// Intel's cores with AVX512-FP16 leave fast BF16 to AMX. Timing it instead would let noise change an engine.
bool has_slow_bf16() {
#if defined(__x86_64__)
  unsigned features[4] = {};
  __get_cpuid_count(7, 0, &features[0], &features[1], &features[2], &features[3]);
  return __builtin_cpu_is("intel") && (features[3] & 1U << 23) != 0 && instruction_set().name != "amx";
#else
  return false;
#endif
}

// Measured on Zen 3.
bool has_fast_last_cache() {
#if defined(__x86_64__)
  return __builtin_cpu_is("amdfam19h");
#else
  return false;
#endif
}

// Measured on Zen 3. Later cores have such adders too, and the tuner finds out there.
bool has_spare_adders() {
#if defined(__x86_64__)
  return __builtin_cpu_is("amdfam19h") && instruction_set().name == "avx2";
#else
  return false;
#endif
}

}  // namespace pn::cpu
