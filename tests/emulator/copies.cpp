// Asynchronous copies, tensor maps and the barriers that count bytes.
#include <cuda.h>

#include <algorithm>
#include <cstring>
#include <map>

#include "emulator/threads.h"

namespace emulator {
namespace {

struct BulkCopy {
  unsigned char* to;
  std::vector<unsigned char> bytes;
  unsigned swizzle_bytes = 0;
};

struct CountingBarrier {
  int arrivals = 0, missing_arrivals = 0;
  int64_t missing_bytes = 0;
  uint32_t phase = 0;
  uint32_t changes = 0;
  std::vector<BulkCopy> copies;

  void advance() {
    ++changes;
    if (missing_arrivals != 0 || missing_bytes != 0) return;
    missing_arrivals = arrivals;
    ++phase;
  }
};

std::map<void*, CountingBarrier> counting_barriers;

CountingBarrier& barrier_at(void* address) {
  const auto found = counting_barriers.find(address);
  if (found == counting_barriers.end()) trap("a barrier that was not initialised");
  return found->second;
}

template <class Write>
void for_each_chunk(const BulkCopy& copy, const Write& write) {
  const uintptr_t mask = copy.swizzle_bytes == 0 ? 0 : copy.swizzle_bytes - 16;
  for (size_t at = 0; at < copy.bytes.size(); at += 16) {
    const auto address = reinterpret_cast<uintptr_t>(copy.to + at);
    write(reinterpret_cast<void*>(address ^ (address >> 3 & mask)), &copy.bytes[at],
          std::min<size_t>(16, copy.bytes.size() - at));
  }
}

void start_copy(BulkCopy copy, void* address) {
  for_each_chunk(copy, [](void* to, const void*, size_t bytes) { std::memset(to, 0xff, bytes); });
  CountingBarrier& barrier = barrier_at(address);
  barrier.copies.push_back(std::move(copy));
  ++barrier.changes;
}

/// What this driver keeps in a CUtensorMap.
struct MapRecipe {
  const unsigned char* base;
  std::array<uint64_t, 5> strides;  // In bytes, with the first axis.
  std::array<int, 5> extents, box, steps;
  std::array<int8_t, 3> lower, upper;
  uint8_t rank, swizzle_bytes;
  bool im2col;
};
static_assert(sizeof(MapRecipe) <= sizeof(CUtensorMap));

/// Appends one run along the first axis.
void read_run(const MapRecipe& map, const std::array<int, 5>& at, std::vector<unsigned char>& bytes) {
  bool inside = true;
  const unsigned char* run = map.base;
  for (int axis = 1; axis < map.rank; ++axis) {
    inside = inside && at[axis] >= 0 && at[axis] < map.extents[axis];
    run += at[axis] * map.strides[axis];
  }
  const size_t start = bytes.size();
  const size_t size = map.strides[0];
  bytes.resize(start + map.box[0] * size);
  const int first = std::max(at[0], 0);
  const int end = std::min(at[0] + map.box[0], map.extents[0]);
  if (inside && first < end)
    std::memcpy(&bytes[start + (first - at[0]) * size], run + first * size, (end - first) * size);
}

CUresult encode(CUtensorMap* out, MapRecipe map, CUtensorMapDataType type, const cuuint64_t* extents,
                const cuuint64_t* strides, const cuuint32_t* steps, CUtensorMapSwizzle swizzle) {
  map.swizzle_bytes = swizzle == CU_TENSOR_MAP_SWIZZLE_NONE ? 0 : 16 << swizzle;
  map.strides[0] = type == CU_TENSOR_MAP_DATA_TYPE_TFLOAT32 ? 4 : 1 << type;
  const uint64_t run_bytes = map.box[0] * map.strides[0];
  // The hardware pads a shorter run to the swizzle's width, which no kernel here expects.
  bool valid = reinterpret_cast<uintptr_t>(map.base) % 16 == 0 && run_bytes % 16 == 0 &&
               (map.swizzle_bytes == 0 || run_bytes == map.swizzle_bytes);
  for (int axis = 0; axis < map.rank; ++axis) {
    map.extents[axis] = static_cast<int>(extents[axis]);
    map.steps[axis] = static_cast<int>(steps[axis]);
    if (axis > 0) map.strides[axis] = strides[axis - 1];
    valid = valid && extents[axis] > 0 && steps[axis] >= 1 && steps[axis] <= 8 &&
            (axis == 0 || strides[axis - 1] % 16 == 0) && (map.im2col || (map.box[axis] >= 1 && map.box[axis] <= 256));
  }
  std::memcpy(out, &map, sizeof map);
  return valid ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

}  // namespace

void copy_async(void* shared, const void* global, int size, int bytes_read) {
  require_shared(shared, size, size);
  if (bytes_read > 0 && reinterpret_cast<uintptr_t>(global) % size != 0) trap("a copy from a misaligned address");
  SmallCopy copy{shared, size, {}};
  std::memcpy(copy.bytes.data(), global, bytes_read);
  std::memset(shared, 0xff, size);
  this_thread().copies.work.push_back(copy);
}

void commit_copies() { this_thread().copies.commit(); }

void wait_for_copies(int pending) {
  this_thread().copies.wait(pending, [](const SmallCopy& copy) { std::memcpy(copy.to, copy.bytes.data(), copy.size); });
}

void init_barrier(void* barrier, int arrivals) {
  require_shared(barrier, 8, 8);
  counting_barriers[barrier] = {.arrivals = arrivals, .missing_arrivals = arrivals};
}

void arrive(void* address, int expected_bytes) {
  CountingBarrier& barrier = barrier_at(address);
  if (--barrier.missing_arrivals < 0) trap("too many arrivals at a barrier");
  barrier.missing_bytes += expected_bytes;
  barrier.advance();
}

void wait_for_phase(void* address, int parity) {
  CountingBarrier& barrier = barrier_at(address);
  while (barrier.phase % 2 == parity) {
    if (barrier.copies.empty()) {
      sleep_on(barrier.changes);
      continue;
    }
    for (const BulkCopy& copy : barrier.copies) {
      for_each_chunk(copy, [](void* to, const void* from, size_t bytes) { std::memcpy(to, from, bytes); });
      barrier.missing_bytes -= std::ssize(copy.bytes);
    }
    barrier.copies.clear();
    barrier.advance();
  }
}

bool clear_barriers() {
  bool idle = true;
  for (const auto& [address, barrier] : counting_barriers) idle = idle && barrier.copies.empty();
  counting_barriers.clear();
  return idle;
}

void copy_bulk(void* shared, const void* from, int bytes, void* barrier, int alignment) {
  require_shared(shared, bytes, alignment);
  if (bytes % alignment != 0 || reinterpret_cast<uintptr_t>(from) % alignment != 0) trap("a misaligned bulk copy");
  const auto* source = static_cast<const unsigned char*>(from);
  start_copy({static_cast<unsigned char*>(shared), {source, source + bytes}}, barrier);
}

void copy_tensor(void* shared, const void* encoded, int rank, const int* corner, const int* taps, void* barrier) {
  const auto& map = *static_cast<const MapRecipe*>(encoded);
  if (map.rank != rank || map.im2col != (taps != nullptr)) trap("a copy that does not suit its tensor map");
  if (corner[0] * map.strides[0] % 16 != 0) trap("a tensor copy from a misaligned address");
  BulkCopy copy{static_cast<unsigned char*>(shared), {}, map.swizzle_bytes};
  std::array<int, 5> at{};
  std::memcpy(at.data(), corner, rank * sizeof(int));
  if (taps != nullptr) {
    for (int pixel = 0; pixel < map.box[1]; ++pixel) {
      std::array<int, 5> tap = at;
      for (int axis = 1; axis < rank - 1; ++axis) tap[axis] += taps[axis - 1];
      read_run(map, tap, copy.bytes);
      int axis = 1;
      for (; axis < rank - 1 && (at[axis] += map.steps[axis]) >= map.extents[axis] + map.upper[axis - 1]; ++axis) {
        at[axis] = int{map.lower[axis - 1]};
      }
      if (axis == rank - 1) ++at[axis];
    }
  } else {
    for (int axis = 1; axis < rank;) {
      read_run(map, at, copy.bytes);
      for (axis = 1; axis < rank && (at[axis] += map.steps[axis]) >= corner[axis] + map.box[axis]; ++axis) {
        at[axis] = corner[axis];
      }
    }
  }
  for (size_t at = 0; at < copy.bytes.size() && map.strides[0] == 4; at += 4) {
    auto& bits = reinterpret_cast<uint32_t&>(copy.bytes[at]);
    if (bits << 1 < 0xff000000U) bits = (bits + 0x1000U) & ~0x1fffU;
  }
  require_shared(shared, copy.bytes.size(), 128);
  start_copy(std::move(copy), barrier);
}

}  // namespace emulator

CUresult cuTensorMapEncodeTiled(CUtensorMap* out, CUtensorMapDataType type, cuuint32_t rank, void* base,
                                const cuuint64_t* extents, const cuuint64_t* strides, const cuuint32_t* box,
                                const cuuint32_t* steps, CUtensorMapInterleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion, CUtensorMapFloatOOBfill) {
  if (rank < 2 || rank > 5) return CUDA_ERROR_NOT_SUPPORTED;
  emulator::MapRecipe map{.base = static_cast<unsigned char*>(base), .rank = static_cast<uint8_t>(rank)};
  std::copy_n(box, rank, map.box.begin());
  return encode(out, map, type, extents, strides, steps, swizzle);
}

CUresult cuTensorMapEncodeIm2col(CUtensorMap* out, CUtensorMapDataType type, cuuint32_t rank, void* base,
                                 const cuuint64_t* extents, const cuuint64_t* strides, const int* lower,
                                 const int* upper, cuuint32_t channels, cuuint32_t pixels, const cuuint32_t* steps,
                                 CUtensorMapInterleave, CUtensorMapSwizzle swizzle, CUtensorMapL2promotion,
                                 CUtensorMapFloatOOBfill) {
  if (rank != 4 && rank != 5) return CUDA_ERROR_NOT_SUPPORTED;
  if (channels > 256 || pixels > 1024) return CUDA_ERROR_INVALID_VALUE;
  emulator::MapRecipe map{.base = static_cast<unsigned char*>(base),
                          .box = {static_cast<int>(channels), static_cast<int>(pixels)},
                          .rank = static_cast<uint8_t>(rank),
                          .im2col = true};
  const int reach = rank == 4 ? 128 : 16;
  for (size_t axis = 0; axis < rank - 2; ++axis) {
    const auto [low, high] = std::minmax(lower[axis], upper[axis]);
    if (low < -reach || high >= reach) return CUDA_ERROR_INVALID_VALUE;
    map.lower[axis] = static_cast<int8_t>(lower[axis]);
    map.upper[axis] = static_cast<int8_t>(upper[axis]);
  }
  return encode(out, map, type, extents, strides, steps, swizzle);
}
