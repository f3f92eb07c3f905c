#include "cuda/runtime/workspace.h"

#include <algorithm>
#include <numeric>

#include "graph/symbols.h"

namespace pn::cuda {
namespace {

/// For the arena, and again for the ports.
constexpr int64_t kEagerBytes = int64_t{1} << 30;

int64_t with_spare_room(int64_t needed, const Size& bytes) {
  return std::max(needed, std::min(needed + needed / 2, bytes.high()));
}

bool takes_report(const Schedule& schedule) {
  return std::ranges::any_of(schedule.launches, [](const Launch& launch) {
    return std::ranges::any_of(launch.arguments, [](const Argument& argument) {
      return pointer_in(argument).space == Pointer::Space::Report;
    });
  });
}

}  // namespace

LoadedProgram::LoadedProgram(std::shared_ptr<const Program> source, int device)
    : program(std::move(source)), residents(make_resident(*program, device)) {
  sizes.reserve(program->schedules.size());
  for (const Schedule& schedule : program->schedules) sizes.emplace_back(schedule);
  for (const SizedPort& output : program->outputs) output_bytes.push_back(output.bytes());
}

Capacities Capacities::none(const Program& program) {
  Capacities room{Shape(program.port_bytes.size())};
  for (const Schedule& schedule : program.schedules) room.buffers.emplace_back(schedule.buffers.size());
  return room;
}

Capacities Capacities::at_first(const Program& program) {
  // For the whole range; else for a few times the typical sizes, which is more than a class spans; else for nothing.
  const auto afford = [](const Sizes& sizes, const std::function<int64_t(const Shape&)>& total) {
    for (const bool is_whole : {true, false}) {
      Shape bytes;
      for (const Size& size : sizes) {
        bytes.push_back(std::min({size.high(), is_whole ? INT64_MAX : 3 * size.typical(), kEagerBytes + 1}));
      }
      if (total(bytes) <= kEagerBytes) return bytes;
    }
    return Shape(sizes.size());
  };
  Capacities room{
      afford(program.port_bytes, [](const Shape& bytes) { return std::reduce(bytes.begin(), bytes.end()); })};
  for (const Schedule& schedule : program.schedules) {
    Sizes sizes;
    for (const ArenaBuffer& buffer : schedule.buffers) sizes.push_back(buffer.bytes);
    room.buffers.push_back(
        afford(sizes, [&](const Shape& bytes) { return arena_offsets(schedule.buffers, bytes).back(); }));
  }
  return room;
}

bool Capacities::hold(const LoadedProgram& loaded, size_t schedule, SymbolValues symbols,
                      const ScheduleSizes::Values& values) const {
  for (size_t i = 0; i < buffers[schedule].size(); ++i) {
    if (loaded.sizes[schedule].buffer_bytes(i, values) > buffers[schedule][i]) return false;
  }
  return std::ranges::equal(loaded.program->port_bytes, ports,
                            [&](const Size& bytes, int64_t room) { return bytes.at(symbols) <= room; });
}

void Capacities::grow(const LoadedProgram& loaded, size_t schedule, SymbolValues symbols,
                      const ScheduleSizes::Values& values) {
  const Program& program = *loaded.program;
  for (size_t i = 0; i < ports.size(); ++i) {
    ports[i] = std::max(ports[i], with_spare_room(program.port_bytes[i].at(symbols), program.port_bytes[i]));
  }
  for (size_t i = 0; int64_t & room : buffers[schedule]) {
    room = std::max(room, with_spare_room(loaded.sizes[schedule].buffer_bytes(i, values),
                                          program.schedules[schedule].buffers[i].bytes));
    ++i;
  }
}

Workspace::Workspace(const Program& program, Capacities room, CUstream stream) : capacities(std::move(room)) {
  int64_t arena_bytes = padded_bytes(0);
  for (size_t i = 0; i < program.schedules.size(); ++i) {
    arena_bytes = std::max(arena_bytes, arena_offsets(program.schedules[i].buffers, capacities.buffers[i]).back());
  }
  total_bytes = arena_bytes + padded_bytes(0);
  for (const int64_t bytes : capacities.ports) total_bytes += padded_bytes(bytes);
  memory = allocate_on_device(total_bytes);
  std::byte* next = memory.get() + arena_bytes;
  check(driver().cuMemsetD32Async(device_address(next), 0, (total_bytes - arena_bytes) / 4, stream),
        "clear its buffers");
  for (const int64_t bytes : capacities.ports) ports.push_back(std::exchange(next, next + padded_bytes(bytes)));
}

Addresses Workspace::addresses(const LoadedProgram& loaded, size_t schedule, std::byte* report) const {
  return {&loaded.residents,
          &loaded.sizes[schedule],
          memory.get(),
          arena_offsets(loaded.program->schedules[schedule].buffers, capacities.buffers[schedule]),
          ports,
          loaded.program->inputs.size(),
          report};
}

Owned<std::byte*> allocate_report(const Program& program) {
  if (std::ranges::none_of(program.schedules, takes_report)) return nullptr;
  const size_t bytes = sizeof(Report) + typical_values(program.symbols).size() * sizeof(int64_t);
  void* report = nullptr;
  check(driver().cuMemHostAlloc(&report, bytes, CU_MEMHOSTALLOC_DEVICEMAP), "share memory with the host");
  std::memset(report, 0, bytes);
  return own(static_cast<std::byte*>(report), driver().cuMemFreeHost);
}

}  // namespace pn::cuda
