#include "cpu/runtime/program.h"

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

Encoding Format::encoding() const {
  const Storage storage = type == DType::F32    ? Storage::F32
                          : type == DType::BF16 ? Storage::BF16
                          : type == DType::F16  ? Storage::F16
                          : type == DType::I8   ? Storage::I8
                                                : Storage::U8;
  return {storage, scale, static_cast<float>(zero_point)};
}

std::byte* Frame::address(const Operand& operand, int64_t offset) const {
  const int size = operand.format.type == DType::F32 ? 4 : size_of(operand.format.type);
  return buffers[operand.buffer] + (operand.view.offset + offset) * size;
}

Matrix Frame::matrix(const Operand& operand, int64_t offset, int64_t row_stride, int64_t column_stride) const {
  return {address(operand, offset), row_stride, column_stride, operand.format.encoding()};
}

}  // namespace pn::cpu
