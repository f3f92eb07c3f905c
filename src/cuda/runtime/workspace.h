// The device memory that a session works in. All size classes share it, and it grows to the largest shapes seen.
#pragma once

#include "cuda/runtime/launches.h"

namespace pn::cuda {

/// A program on a device. Thread-safe.
struct LoadedProgram {
  LoadedProgram(std::shared_ptr<const Program> source, int device);

  std::shared_ptr<const Program> program;
  Residents residents;
  std::vector<ScheduleSizes> sizes;  // For each schedule.
  Sizes output_bytes;
};

/// The bytes that each buffer has room for.
struct Capacities {
  /// Growing stalls a call, so a range that is not very wide has room for all of it from the start.
  static Capacities at_first(const Program& program);
  static Capacities none(const Program& program);

  /// Whether a run of this schedule fits.
  [[nodiscard]] bool hold(const LoadedProgram& loaded, size_t schedule, SymbolValues symbols,
                          const ScheduleSizes::Values& values) const;
  /// Makes it fit, with some room to spare for open sizes.
  void grow(const LoadedProgram& loaded, size_t schedule, SymbolValues symbols, const ScheduleSizes::Values& values);

  Shape ports;
  std::vector<Shape> buffers;  // For each schedule.
};

struct Workspace {
  /// Inputs and outputs start as zeros.
  Workspace(const Program& program, Capacities room, CUstream stream);

  [[nodiscard]] Addresses addresses(const LoadedProgram& loaded, size_t schedule, std::byte* report) const;

  Capacities capacities;
  int64_t total_bytes = 0;
  Owned<std::byte*> memory;       // The arena, and then the ports.
  std::vector<std::byte*> ports;  // The inputs and then the outputs.
};

/// Host memory that kernels write a Report and measured sizes to. Null if no launch takes it.
Owned<std::byte*> allocate_report(const Program& program);

}  // namespace pn::cuda
