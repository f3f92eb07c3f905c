#include "cpu/runtime/array.h"

namespace pn::cpu {

Format Format::of(const Value& value) {
  if (!value.quantization) return {value.type};
  return {value.type, true, value.quantization->scales[0], value.quantization->zero_point};
}

bool Format::is_real() const {
  if (quantized) {
    const int32_t unsigned_zero = zero_point + (type == DType::I8 ? 128 : 0);
    return (type == DType::U8 || type == DType::I8) && unsigned_zero >= 0 && unsigned_zero <= 255;
  }
  return type == DType::F32 || type == DType::BF16 || type == DType::F16;
}

Numbers::Numbers(SizeTable& table, const Sizes& sizes) : values_(sizes.typical()) {
  for (int32_t i = 0; i < std::ssize(sizes); ++i) {
    if (!sizes[i].is_number()) open_.push_back({i, table.add(sizes[i])});
  }
}

Array::Array(SizeTable& table, const Operand& operand)
    : buffer(operand.buffer), format(operand.format), rank_(operand.view.shape.size()) {
  if (!operand) return;
  Sizes sizes(1, operand.view.offset);
  for (size_t axis = 0; axis < rank_; ++axis) sizes.insert(sizes.end(), {operand.extent(axis), operand.stride(axis)});
  numbers_ = Numbers(table, sizes);
}

Shape Array::shape() const {
  Shape shape(rank_);
  for (size_t axis = 0; axis < rank_; ++axis) shape[axis] = extent(axis);
  return shape;
}

}  // namespace pn::cpu
