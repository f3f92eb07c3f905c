#include "graph/types.h"

#include <fmt/format.h>

#include <algorithm>

namespace pn {
namespace {

struct TypeFacts {
  std::string_view name;
  int size;
};

const TypeFacts& facts_of(DType type) {
  static constexpr std::array<TypeFacts, 15> kFacts{{{"fp32", 4},
                                                     {"fp16", 2},
                                                     {"bf16", 2},
                                                     {"fp64", 8},
                                                     {"int8", 1},
                                                     {"int16", 2},
                                                     {"int32", 4},
                                                     {"int64", 8},
                                                     {"uint8", 1},
                                                     {"uint16", 2},
                                                     {"uint32", 4},
                                                     {"uint64", 8},
                                                     {"bool", 1},
                                                     {"fp8e4m3", 1},
                                                     {"fp8e5m2", 1}}};
  Reader::require(static_cast<size_t>(type) < kFacts.size());  // Only a damaged file holds another value.
  return kFacts[static_cast<size_t>(type)];
}

}  // namespace

int size_of(DType type) { return facts_of(type).size; }

std::string_view name_of(DType type) { return facts_of(type).name; }

bool is_float(DType type) { return type <= DType::F64 || type == DType::F8E4M3 || type == DType::F8E5M2; }

bool is_signed_integer(DType type) { return type >= DType::I8 && type <= DType::I64; }

int64_t element_count(const Shape& shape) {
  int64_t count = 1;
  bool empty = false;
  for (const int64_t extent : shape) {
    if (extent < 0) fail("The shape {} has a negative dimension.", shape_text(shape));
    empty |= extent == 0;
    if (__builtin_mul_overflow(count, std::max<int64_t>(extent, 1), &count) || count > kMaxElements) {
      fail("The shape {} is too large: a tensor may hold at most 2^40 elements.", shape_text(shape));
    }
  }
  return empty ? 0 : count;
}

std::string shape_text(const Shape& shape) {
  return shape.empty() ? "scalar" : fmt::format("{}", fmt::join(shape, "x"));
}

Shape dense_strides(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * std::max<int64_t>(shape[axis], 1);
  return strides;
}

Shape broadcast_shapes(const Shape& a, const Shape& b) {
  if (a.size() < b.size()) return broadcast_shapes(b, a);
  Shape result = a;
  for (size_t axis = 0; axis < b.size(); ++axis) {
    int64_t& extent = result[a.size() - b.size() + axis];
    if (extent == 1) extent = b[axis];
    if (b[axis] != 1 && b[axis] != extent) fail("The shapes {} and {} do not broadcast.", shape_text(a), shape_text(b));
  }
  return result;
}

}  // namespace pn
