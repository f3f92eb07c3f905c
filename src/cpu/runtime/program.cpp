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

}  // namespace pn::cpu
