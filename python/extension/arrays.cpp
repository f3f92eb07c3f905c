#include "arrays.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <array>
#include <optional>

namespace pacenote::python {
namespace {

/// DLPack's codes, in the order of DataType.
constexpr std::array<uint8_t, 15> kTypeCodes{2, 2, 4, 2, 0, 0, 0, 0, 1, 1, 1, 1, 6, 10, 12};

nb::dlpack::dtype dlpack_type(DataType type) {
  return {kTypeCodes.at(static_cast<size_t>(type)), static_cast<uint8_t>(8 * size_of(type)), 1};
}

std::string quoted(std::string_view name) { return "'" + std::string(name) + "'"; }

/// NumPy exports none of ml_dtypes' types, so their bits are taken as integers.
std::optional<Array> narrow_array_from(nb::handle object, std::string_view name) {
  constexpr std::pair<std::string_view, DataType> kTypes[] = {
      {"bfloat16", DataType::BF16}, {"float8_e4m3fn", DataType::F8E4M3}, {"float8_e5m2", DataType::F8E5M2}};
  const nb::str type_name(nb::getattr(object, "dtype", nb::none()));
  const auto* known = std::ranges::find(kTypes, type_name.c_str(), &std::pair<std::string_view, DataType>::first);
  if (known == std::end(kTypes)) return std::nullopt;
  const nb::object dense = object.attr("copy")("C").attr("view")(size_of(known->second) == 1 ? "uint8" : "uint16");
  const Array bits = array_from(dense, name);
  const std::vector<size_t> shape(bits.shape_ptr(), bits.shape_ptr() + bits.ndim());
  return Array(bits.data(), shape.size(), shape.data(), dense, nullptr, dlpack_type(known->second),
               nb::device::cpu::value);
}

}  // namespace

Array array_from(nb::handle object, std::string_view name) {
  Array array;
  if (!nb::try_cast(object, array) || !array.is_valid()) {
    if (const std::optional<Array> narrow = narrow_array_from(object, name)) return *narrow;
    const std::string message = quoted(name) + " must be an array of numbers, such as a numpy.ndarray, and is a " +
                                nb::inst_name(object).c_str() + ".";
    throw nb::type_error(message.c_str());
  }
  return array;
}

DataType type_of(const Array& array, std::string_view name) {
  for (size_t type = 0; type < kTypeCodes.size(); ++type) {
    if (dlpack_type(static_cast<DataType>(type)) == array.dtype()) return static_cast<DataType>(type);
  }
  throw Error(quoted(name) + " holds a type that no model takes. Convert it.");
}

nb::list describe(const std::vector<TensorInfo>& infos) {
  nb::list described;
  for (const TensorInfo& info : infos) {
    described.append(nb::make_tuple(info.name, name_of(info.type), nb::tuple(nb::cast(info.shape))));
  }
  return described;
}

Tensors borrow_all(const nb::dict& arrays, std::vector<Array>& keep_alive) {
  Tensors tensors;
  for (const auto& [key, value] : arrays) {
    const auto name = nb::cast<std::string>(key);
    tensors[name] = borrow(keep_alive.emplace_back(array_from(value, name)), name);
  }
  return tensors;
}

Shape shape_of(const Array& array) { return {array.shape_ptr(), array.shape_ptr() + array.ndim()}; }

bool is_on_host(const Array& array) {
  return array.device_type() == nb::device::cpu::value || array.device_type() == nb::device::cuda_host::value;
}

Tensor borrow(const Array& array, std::string_view name) {
  if (!is_on_host(array)) throw Error(quoted(name) + " is on a GPU. Move it to host memory.");
  auto* elements = static_cast<std::byte*>(const_cast<void*>(array.data()));
  return {type_of(array, name), shape_of(array), {std::shared_ptr<void>(), elements}};
}

nb::object to_numpy(const Tensor& tensor) {
  if (tensor.type() == DataType::BF16) {  // NumPy lacks it, and it is the upper half of FP32.
    const Tensor widened(DataType::F32, tensor.shape());
    std::ranges::transform(tensor.as<uint16_t>(), widened.as<uint32_t>().begin(),
                           [](uint32_t bits) { return bits << 16; });
    return to_numpy(widened);
  }
  using Storage = std::shared_ptr<std::byte>;
  const nb::capsule owner(new Storage(tensor.storage()),
                          [](void* held) noexcept { delete static_cast<Storage*>(held); });
  const std::vector<size_t> shape(tensor.shape().begin(), tensor.shape().end());
  const bool is_fp8 = tensor.type() == DataType::F8E4M3 || tensor.type() == DataType::F8E5M2;
  return nb::ndarray<nb::numpy>(tensor.data(), shape.size(), shape.data(), owner, nullptr,
                                dlpack_type(is_fp8 ? DataType::U8 : tensor.type()))
      .cast();
}

}  // namespace pacenote::python
