// Every size is checked against the data that is really there before anything is allocated.
#include "onnx/file/protos.h"

namespace pn::importer {
namespace {

constexpr int64_t kMaxSparseElements = int64_t{1} << 28;
// Older schemas have no names for these.
constexpr int32_t kOnnxUint4 = 21;
constexpr int32_t kOnnxInt4 = 22;

Shape stored_shape(const std::string& name, const google::protobuf::RepeatedField<int64_t>& dims) {
  if (dims.size() > kMaxRank) fail("The tensor '{}' has {} dimensions; the limit is {}.", name, dims.size(), kMaxRank);
  Shape shape(dims.begin(), dims.end());
  try {
    element_count(shape);
  } catch (const Error& error) {
    fail("The tensor '{}' has dimensions that overflow or are negative. {}", name, error.what());
  }
  return shape;
}

void require_amount(const onnx::TensorProto& proto, const Shape& shape, int64_t found, int64_t needed,
                    const char* unit) {
  if (found == needed) return;
  fail("The tensor '{}' holds {} {}, but its shape {} takes {}. Export the model again.", proto.name(), found, unit,
       shape_text(shape), needed);
}

/// Narrow types are stored in the low bytes of a wider field.
template <class Field>
Tensor from_field(const onnx::TensorProto& proto, DType type, const Shape& shape, Field& field) {
  require_amount(proto, shape, field.size(), element_count(shape), "values");
  Tensor tensor(type, shape);
  const int size = size_of(type);
  for (int i = 0; i < field.size(); ++i) std::memcpy(tensor.data() + int64_t{i} * size, &field[i], size);
  Field().Swap(&field);
  return tensor;
}

}  // namespace

Tensor TensorReader::decode(onnx::TensorProto& proto) {
  const DType type = element_type(proto.data_type());
  const Shape shape = stored_shape(proto.name(), proto.dims());
  if (proto.data_location() == onnx::TensorProto::EXTERNAL) {
    std::map<std::string, std::string> entries;
    for (const auto& entry : proto.external_data()) entries[entry.key()] = entry.value();
    return external_.reserve(proto.name(), type, shape, entries);
  }
  if (!proto.raw_data().empty()) {
    require_amount(proto, shape, std::ssize(proto.raw_data()), element_count(shape) * size_of(type), "bytes");
    const std::shared_ptr<std::string> bytes(proto.release_raw_data());
    return {type, shape, {bytes, reinterpret_cast<std::byte*>(bytes->data())}};
  }
  switch (type) {
    case DType::F32:
      return from_field(proto, type, shape, *proto.mutable_float_data());
    case DType::F64:
      return from_field(proto, type, shape, *proto.mutable_double_data());
    case DType::I64:
      return from_field(proto, type, shape, *proto.mutable_int64_data());
    case DType::U32:
    case DType::U64:
      return from_field(proto, type, shape, *proto.mutable_uint64_data());
    default:
      return from_field(proto, type, shape, *proto.mutable_int32_data());
  }
}

Tensor TensorReader::read(const onnx::TensorProto& proto) {
  if (const auto known = decoded_.find(&proto); known != decoded_.end()) return known->second;
  return decoded_[&proto] = decode(const_cast<onnx::TensorProto&>(proto));
}

bool is_four_bit(const onnx::TensorProto& proto) {
  return proto.data_type() == kOnnxUint4 || proto.data_type() == kOnnxInt4;
}

Tensor TensorReader::read_widened(const onnx::TensorProto& proto) {
  if (const auto known = decoded_.find(&proto); known != decoded_.end()) return known->second;
  const Shape shape = stored_shape(proto.name(), proto.dims());
  onnx::TensorProto as_bytes = proto;
  as_bytes.set_data_type(onnx::TensorProto::UINT8);
  as_bytes.clear_dims();
  as_bytes.add_dims(ceil_div(element_count(shape), 2));
  const Tensor packed = decode(as_bytes);
  Tensor wide(proto.data_type() == kOnnxInt4 ? DType::I8 : DType::U8, shape);
  external_.after_reading([packed, wide]() mutable {
    const int sign = wide.type() == DType::I8 ? 8 : 0;
    const std::span<const uint8_t> pairs = packed.as<uint8_t>();
    const std::span<int8_t> numbers = wide.as<int8_t>();
    for (size_t i = 0; i < numbers.size(); ++i) {
      numbers[i] = static_cast<int8_t>((((pairs[i / 2] >> (i % 2 * 4)) & 15) ^ sign) - sign);
    }
  });
  return decoded_[&proto] = wide;
}

Tensor TensorReader::read(const onnx::SparseTensorProto& proto) {
  const std::string& name = proto.values().name();
  const Shape shape = stored_shape(name, proto.dims());
  const Tensor values = read(proto.values());
  const Tensor indices = read(proto.indices());
  const auto require = [&](bool sound) {
    if (!sound) fail("The sparse tensor '{}' is too large, external or inconsistent. Export it as a dense one.", name);
  };
  require(proto.values().external_data().empty() && proto.indices().external_data().empty());
  const Shape extents = indices.shape().size() == 1 ? Shape{element_count(shape)} : shape;
  require(element_count(shape) <= kMaxSparseElements && indices.count() == values.count() * std::ssize(extents));
  Tensor dense(values.type(), shape);
  const int size = size_of(dense.type());
  for (int64_t i = 0, next = 0; i < values.count(); ++i) {
    int64_t position = 0;
    for (const int64_t extent : extents) {
      const int64_t index = indices.integer(next++);
      require(index >= 0 && index < extent);
      position = position * extent + index;
    }
    std::memcpy(dense.data() + position * size, values.data() + i * size, size);
  }
  return dense;
}

}  // namespace pn::importer
