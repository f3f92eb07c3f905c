// Sizes as a step sees them: plain numbers, which it takes anew from the program's table when the shapes change.
#pragma once

#include "cpu/kernels/kernels.h"
#include "graph/graph.h"
#include "graph/size_table.h"
#include "graph/view.h"

namespace pn::cpu {

/// How an operand's elements are stored.
struct Format {
  DType type = DType::F32;
  bool quantized = false;
  float scale = 1;
  int32_t zero_point = 0;

  /// For a value with at most one scale.
  static Format of(const Value& value);
  /// Whether it holds real numbers in a type that the kernels read and write.
  [[nodiscard]] bool is_real() const;
  /// For a real format, or for one-byte integers and truth values.
  [[nodiscard]] Encoding encoding() const {
    const Storage storage = type == DType::F32    ? Storage::F32
                            : type == DType::BF16 ? Storage::BF16
                            : type == DType::F16  ? Storage::F16
                            : type == DType::I8   ? Storage::I8
                                                  : Storage::U8;
    return {storage, scale, static_cast<float>(zero_point)};
  }
  [[nodiscard]] int64_t bytes() const { return type == DType::F32 ? 4 : size_of(type); }
  bool operator==(const Format&) const = default;
};

/// A view of a buffer, as lowering sees it.
struct Operand {
  int32_t buffer = kNone;
  View view;
  Format format;

  explicit operator bool() const { return buffer != kNone; }
  [[nodiscard]] Operand with(View other) const { return {buffer, std::move(other), format}; }
  [[nodiscard]] const Size& extent(size_t axis) const { return view.shape[axis]; }
  [[nodiscard]] const Size& stride(size_t axis) const { return view.strides[axis]; }
  [[nodiscard]] Size count() const { return view.shape.count(); }
  /// Whether it names the same elements in every run.
  [[nodiscard]] bool is_fixed() const {
    return view.shape.are_numbers() && view.strides.are_numbers() && view.offset.is_number();
  }
};

/// What a step is fitted to.
struct Fit {
  SymbolValues symbols;
  std::span<const int64_t> table;  // The values of the program's SizeTable.
  int threads = 1;
};

/// A list of sizes. They start at their typical values.
class Numbers {
 public:
  Numbers() = default;
  Numbers(SizeTable& table, const Sizes& sizes);

  void bind(const Fit& fit) {
    for (const Open& open : open_) values_[open.position] = fit.table[open.place];
  }
  int64_t operator[](size_t position) const { return values_[position]; }

 private:
  struct Open {
    int32_t position, place;
  };
  std::vector<int64_t> values_;
  std::vector<Open> open_;
};

/// An Operand at the present sizes.
class Array {
 public:
  Array() = default;
  Array(SizeTable& table, const Operand& operand);

  void bind(const Fit& fit) { numbers_.bind(fit); }

  explicit operator bool() const { return buffer != kNone; }
  [[nodiscard]] size_t rank() const { return rank_; }
  [[nodiscard]] int64_t offset() const { return numbers_[0]; }
  [[nodiscard]] int64_t extent(size_t axis) const { return numbers_[1 + 2 * axis]; }
  [[nodiscard]] int64_t stride(size_t axis) const { return numbers_[2 + 2 * axis]; }
  [[nodiscard]] int64_t count() const {
    int64_t count = 1;
    for (size_t axis = 0; axis < rank_; ++axis) count *= extent(axis);
    return count;
  }
  [[nodiscard]] Shape shape() const;

  int32_t buffer = kNone;
  Format format;

 private:
  size_t rank_ = 0;
  Numbers numbers_;
};

template <class... Parts>
void bind_all(const Fit& fit, Parts&... parts) {
  (parts.bind(fit), ...);
}

}  // namespace pn::cpu
