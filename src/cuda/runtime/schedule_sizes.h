// All that the host works out when a schedule meets new sizes, prepared when the engine is loaded.
#pragma once

#include <map>

#include "cuda/runtime/driver.h"
#include "cuda/runtime/program.h"
#include "graph/size_table.h"

namespace pn::cuda {

/// A schedule's table in device memory holds its open tensor maps, and then its words.
class ScheduleSizes {
 public:
  /// The values of its formulas at some sizes.
  using Values = std::vector<int64_t>;

  /// The schedule must outlive it.
  explicit ScheduleSizes(const Schedule& schedule);

  /// Throws Error if a tensor would be too large for the kernels.
  void evaluate(SymbolValues symbols, Values& values) const;
  [[nodiscard]] int64_t buffer_bytes(size_t buffer, const Values& values) const { return values[buffers_[buffer]]; }

  [[nodiscard]] int64_t table_bytes() const { return words_offset() + std::ssize(words_) * 4; }
  [[nodiscard]] int64_t words_offset() const { return std::ssize(maps_) * int64_t{sizeof(CUtensorMap)}; }
  [[nodiscard]] int64_t offset_of(const TensorMap& open) const { return map_offsets_.at(&open); }
  /// `table` has room for table_bytes(). `start_of` gives where a buffer starts.
  void fill(const Values& values, const std::function<std::byte*(const Pointer&)>& start_of, CUtensorMap* table) const;

 private:
  struct OpenMap {
    const TensorMap* recipe;
    int32_t offset;
    std::vector<int32_t> extents, byte_strides;
  };

  std::vector<int32_t> places_of(const Sizes& sizes);

  const Schedule& schedule_;
  SizeTable formulas_;
  std::vector<int32_t> words_, buffers_, counts_;  // Places among the Values.
  std::vector<OpenMap> maps_;
  std::map<const TensorMap*, int64_t> map_offsets_;
};

/// For a recipe whose sizes are all numbers.
void encode_fixed_map(const TensorMap& recipe, void* base, CUtensorMap& map);

}  // namespace pn::cuda
