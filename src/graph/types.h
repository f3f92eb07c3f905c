// Element types and shapes.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/archive.h"

namespace pn {

enum class DType : uint8_t { F32, F16, BF16, F64, I8, I16, I32, I64, U8, U16, U32, U64, Bool, F8E4M3, F8E5M2 };

int size_of(DType type);
/// "fp32", "int64", "bool" and so on.
std::string_view name_of(DType type);
bool is_float(DType type);
bool is_signed_integer(DType type);

using Shape = std::vector<int64_t>;

/// Throws Error on a negative extent, or where the count would pass kMaxElements.
int64_t element_count(const Shape& shape);
inline constexpr int64_t kMaxElements = int64_t{1} << 40;
/// "1x3x640x640", or "scalar".
std::string shape_text(const Shape& shape);
/// Row-major strides, in elements.
Shape dense_strides(const Shape& shape);
/// NumPy's rule. Throws Error if the shapes do not fit.
Shape broadcast_shapes(const Shape& a, const Shape& b);

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t multiple) { return ceil_div(a, multiple) * multiple; }

/// A named input or output. Its memory is dense and row-major.
struct Port {
  std::string name;
  DType type = DType::F32;
  Shape shape;

  [[nodiscard]] int64_t bytes() const { return element_count(shape) * size_of(type); }
  bool operator==(const Port&) const = default;
  PN_FIELDS(name, type, shape)
};

}  // namespace pn
