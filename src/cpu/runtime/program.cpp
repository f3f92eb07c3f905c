#include "cpu/runtime/program.h"

#include <algorithm>

#include "base/parallel.h"

namespace pn::cpu {

int Program::threads() const {
  return cores == CoreShare::All ? usable_cores() : cores == CoreShare::Half ? (usable_cores() + 1) / 2 : 1;
}

std::vector<std::byte*> Program::constant_addresses() const {
  std::vector<std::byte*> addresses;
  addresses.reserve(buffers.size());
  for (const Buffer& buffer : buffers)
    addresses.push_back(buffer.constant ? buffer.constant->storage().get() : nullptr);
  return addresses;
}

std::vector<StepInfo> Program::infos_at(SymbolValues values) const {
  std::vector<StepInfo> infos;
  infos.reserve(reports.size());
  for (const StepReport& report : reports) {
    StepInfo& info = infos.emplace_back(report.info);
    info.multiply_adds = report.multiply_adds.at(values);
    for (const auto& [buffer, bytes] : report.traffic) {
      info.bytes += std::min(buffers[buffer].bytes.at(values), bytes.at(values));
    }
  }
  return infos;
}

int64_t Program::arena_bytes_at(SymbolValues values) const {
  std::vector<int64_t> sizes;
  std::vector<int64_t> offsets(buffers.size());
  table.evaluate(values, sizes);
  return arena.lay_out(sizes, offsets);
}

}  // namespace pn::cpu
