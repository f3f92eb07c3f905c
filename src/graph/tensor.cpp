#include "graph/tensor.h"

#include <algorithm>
#include <cstdlib>
#include <limits>

#include "base/pieces.h"
#include "graph/narrow_floats.h"

namespace pn {
namespace {

template <class Integer>
Integer saturate(double value) {
  using Limits = std::numeric_limits<Integer>;
  if (std::isnan(value)) return 0;
  if (value <= static_cast<double>(Limits::min())) return Limits::min();
  return value >= static_cast<double>(Limits::max()) ? Limits::max() : static_cast<Integer>(value);
}

/// Calls `use` with a zero of the C++ type that holds `type`, which is not a float type.
template <class Use>
auto with_integer_type(DType type, const Use& use) {
  switch (type) {
    case DType::I8:
      return use(int8_t{});
    case DType::I16:
      return use(int16_t{});
    case DType::I32:
      return use(int32_t{});
    case DType::I64:
      return use(int64_t{});
    case DType::U16:
      return use(uint16_t{});
    case DType::U32:
      return use(uint32_t{});
    case DType::U64:
      return use(uint64_t{});
    default:
      return use(uint8_t{});
  }
}

template <class T>
T& element(const std::shared_ptr<std::byte>& storage, int64_t index) {
  return reinterpret_cast<T*>(storage.get())[index];
}

}  // namespace

Tensor::Tensor(DType type, Shape shape, std::shared_ptr<std::byte> storage)
    : type_(type), shape_(std::move(shape)), count_(element_count(shape_)), storage_(std::move(storage)) {}

Tensor::Tensor(DType type, Shape shape) : Tensor(type, std::move(shape), nullptr) {
  // calloc leaves untouched pages unmapped.
  const std::shared_ptr<void> block(std::calloc(byte_size() + 64, 1), std::free);
  if (!block)
    fail("Out of host memory for a {} tensor of shape {}. Use smaller shapes.", name_of(type), shape_text(shape_));
  storage_ = {block, static_cast<std::byte*>(block.get()) + (-reinterpret_cast<uintptr_t>(block.get()) & 63)};
}

Tensor Tensor::from_bytes(DType type, Shape shape, std::string_view bytes) {
  Tensor tensor(type, std::move(shape));
  PN_CHECK(tensor.byte_size() == static_cast<int64_t>(bytes.size()));
  std::ranges::copy(bytes, reinterpret_cast<char*>(tensor.data()));
  return tensor;
}

Tensor Tensor::from_floats(Shape shape, const std::vector<float>& values) {
  return from_bytes(DType::F32, std::move(shape), {reinterpret_cast<const char*>(values.data()), values.size() * 4});
}

Tensor Tensor::from_integers(Shape shape, const std::vector<int64_t>& values) {
  return from_bytes(DType::I64, std::move(shape), {reinterpret_cast<const char*>(values.data()), values.size() * 8});
}

Tensor Tensor::filled(DType type, Shape shape, double value) {
  Tensor tensor(type, std::move(shape));
  for (int64_t i = 0; i < tensor.count(); ++i) tensor.set_real(i, value);
  return tensor;
}

double Tensor::real(int64_t index) const {
  switch (type_) {
    case DType::F32:
      return element<float>(storage_, index);
    case DType::F64:
      return element<double>(storage_, index);
    case DType::F16:
      return half_to_float(element<uint16_t>(storage_, index));
    case DType::BF16:
      return bfloat_to_float(element<uint16_t>(storage_, index));
    case DType::F8E4M3:
      return fp8_to_float(element<uint8_t>(storage_, index), 3);
    case DType::F8E5M2:
      return fp8_to_float(element<uint8_t>(storage_, index), 2);
    case DType::U64:
      return static_cast<double>(element<uint64_t>(storage_, index));
    default:
      return static_cast<double>(integer(index));
  }
}

int64_t Tensor::integer(int64_t index) const {
  if (is_float(type_)) return saturate<int64_t>(real(index));
  if (type_ == DType::Bool) return element<uint8_t>(storage_, index) != 0;
  return with_integer_type(type_, [&]<class T>(T) { return static_cast<int64_t>(element<T>(storage_, index)); });
}

void Tensor::set_real(int64_t index, double value) {
  const auto single = static_cast<float>(value);
  switch (type_) {
    case DType::F32:
      element<float>(storage_, index) = single;
      break;
    case DType::F64:
      element<double>(storage_, index) = value;
      break;
    case DType::F16:
      element<uint16_t>(storage_, index) = float_to_half(single);
      break;
    case DType::BF16:
      element<uint16_t>(storage_, index) = float_to_bfloat(single);
      break;
    case DType::F8E4M3:
      element<uint8_t>(storage_, index) = float_to_fp8(single, 3);
      break;
    case DType::F8E5M2:
      element<uint8_t>(storage_, index) = float_to_fp8(single, 2);
      break;
    case DType::Bool:
      element<uint8_t>(storage_, index) = value != 0;
      break;
    default:
      with_integer_type(type_, [&]<class T>(T) { element<T>(storage_, index) = saturate<T>(value); });
  }
}

void Tensor::set_integer(int64_t index, int64_t value) {
  if (is_float(type_) || type_ == DType::Bool) return set_real(index, static_cast<double>(value));
  with_integer_type(type_, [&]<class T>(T) { element<T>(storage_, index) = static_cast<T>(value); });
}

std::vector<int64_t> Tensor::integers() const {
  std::vector<int64_t> values(count_);
  for (int64_t i = 0; i < count_; ++i) values[i] = integer(i);
  return values;
}

Tensor Tensor::reshaped(Shape shape) const {
  PN_CHECK(element_count(shape) == count_);
  return {type_, std::move(shape), storage_};
}

Tensor Tensor::converted(DType type) const {
  if (type == type_) return *this;
  Tensor result(type, shape_);
  for_pieces(count_, [&](int64_t first, int64_t end) {
    if (type_ == DType::F32 && type == DType::F16) {  // Most weights come this way.
      std::ranges::transform(as<float>().subspan(first, end - first), result.as<uint16_t>().begin() + first,
                             float_to_half);
    } else if (type_ == DType::F16 && type == DType::F32) {
      std::ranges::transform(as<uint16_t>().subspan(first, end - first), result.as<float>().begin() + first,
                             half_to_float);
    } else if (is_float(type_) || is_float(type)) {
      for (int64_t i = first; i < end; ++i) result.set_real(i, real(i));
    } else {
      for (int64_t i = first; i < end; ++i) result.set_integer(i, integer(i));
    }
  });
  return result;
}

void Tensor::write(Writer& writer) const {
  writer(type_, shape_);
  writer.blob({storage_, size_t(byte_size())});
}

Tensor Tensor::read(Reader& reader) {
  const auto type = reader.read<DType>();
  const auto shape = reader.read<Shape>();
  return {type, shape, reader.blob(element_count(shape) * size_of(type))};
}

}  // namespace pn
