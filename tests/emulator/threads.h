// Runs a grid, one cluster at a time, with a fibre for each thread.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "emulator/device/machine.h"

namespace emulator {

/// Runs a kernel's thread, or with null only gives the sizes of its parameters, ended by 0.
using KernelEntry = const int* (*)(void** arguments);

struct Grid {
  KernelEntry entry = nullptr;
  Index3 blocks{}, cluster{1, 1, 1};
  unsigned threads = 0, shared_bytes = 0;
  /// Set for a dependent launch: the memory that earlier kernels may still be writing.
  std::vector<std::span<std::byte>> unready;
};

/// Empty, or what went wrong and where. Not thread-safe.
std::string run_grid(const Grid& grid, void** arguments);

/// Work that was started, and that happens only when it is waited for.
template <class Work>
struct InFlight {
  std::vector<Work> work;
  std::vector<size_t> group_ends;

  void commit() { group_ends.push_back(work.size()); }
  template <class Finish>
  void wait(size_t pending_groups, const Finish& finish) {
    if (group_ends.size() <= pending_groups) return;
    const size_t count = group_ends[group_ends.size() - pending_groups - 1];
    for (size_t i = 0; i < count; ++i) finish(work[i]);
    work.erase(work.begin(), work.begin() + count);
    group_ends.erase(group_ends.begin(), group_ends.end() - pending_groups);
    for (size_t& end : group_ends) end -= count;
  }
};

struct SmallCopy {
  void* to;
  int size;
  std::array<std::byte, 16> bytes;
};

struct Product {
  Element type;
  void* sums;
  int columns;
  uint64_t a, b;
  bool accumulate;
  /// This lane's two rows of a, if registers hold it.
  std::optional<std::array<std::array<uint32_t, 8>, 2>> held;
  bool is_transposed = false;  // Whether the sum runs down b's rows.
};

struct Meeting {
  int arrived = 0;
  uint32_t generation = 0;
};

struct Warp {
  Meeting meeting;
  int live = 0;
  void (*finish)(Warp&) = nullptr;
  std::array<void*, 32> operands{};
  std::array<std::array<unsigned, 32>, 2> exchanged{};  // Alternates, as a fast lane may give its next value early.
};

struct Block {
  unsigned char* shared = nullptr;
  int live = 0;
  std::array<Meeting, 16> barriers{};
  bool waited_for_producers = false;
};

struct Thread {
  void* stack_pointer = nullptr;
  const uint32_t* watched = nullptr;  // It sleeps while this holds `seen`.
  uint32_t seen = 0;
  bool done = false;
  uint32_t cluster_generation = 0;
  Place place{};
  Warp* warp = nullptr;
  Block* block = nullptr;
  InFlight<SmallCopy> copies;
  InFlight<Product> products;
};

Thread& this_thread();
/// Lets other threads run until `word` changes.
void sleep_on(const uint32_t& word);
/// The last lane to arrive calls `finish`, which finds every lane's `operands` in the warp.
void meet_in_warp(void* operands, void (*finish)(Warp&));
/// Traps unless the bytes lie in the shared memory of a running block of the cluster.
void require_shared(const void* start, size_t bytes, size_t alignment);

/// Forgets the barriers of the cluster that has ended. False if bytes were still on their way to one.
bool clear_barriers();

}  // namespace emulator
