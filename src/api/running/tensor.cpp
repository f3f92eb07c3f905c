#include "pacenote/tensor.h"

#include <algorithm>

#include "api/running/bridge.h"

namespace pacenote {

static_assert(static_cast<int>(DataType::F8E5M2) == static_cast<int>(pn::DType::F8E5M2));

size_t size_of(DataType type) { return pn::size_of(static_cast<pn::DType>(type)); }

std::string_view name_of(DataType type) { return pn::name_of(static_cast<pn::DType>(type)); }

size_t TensorInfo::bytes() const {
  if (std::ranges::count(shape, -1) > 0) pn::fail("The size of '{}' depends on the data. Use Context::run.", name);
  return pn::element_count(shape) * size_of(type);
}

Tensor::Tensor(DataType type, Shape shape)
    : type_(type), shape_(std::move(shape)), storage_(pn::Tensor(static_cast<pn::DType>(type), shape_).storage()) {}

Tensor::Tensor(DataType type, Shape shape, std::shared_ptr<std::byte> storage)
    : type_(type), shape_(std::move(shape)), storage_(std::move(storage)) {
  if (count() > 0 && !storage_)
    pn::fail("A tensor of shape {} needs memory, not a null pointer.", pn::shape_text(shape_));
}

Tensor::Tensor(Shape shape, std::span<const float> values) : Tensor(DataType::F32, std::move(shape)) {
  if (values.size() != count())
    pn::fail("The shape {} takes {} values, not {}.", pn::shape_text(shape_), count(), values.size());
  std::ranges::copy(values, as<float>().begin());
}

size_t Tensor::count() const { return pn::element_count(shape_); }

}  // namespace pacenote

namespace pn::api {

std::vector<Tensor> in_order(const std::vector<std::string>& names, const pacenote::Tensors& tensors) {
  for (const auto& [name, tensor] : tensors) {
    if (std::ranges::count(names, name) > 0) continue;
    engine::match_names(names, {name});
    fail("The model has no input '{}'. Give its name in full.", name);
  }
  std::vector<Tensor> ordered;
  ordered.reserve(names.size());
  for (const std::string& name : names) {
    const auto found = tensors.find(name);
    if (found == tensors.end()) fail("The input '{}' is missing. Give a tensor for every input.", name);
    ordered.push_back(to_internal(found->second));
  }
  return ordered;
}

std::vector<Tensor> in_order(const std::vector<std::string>& names, engine::OptionalValues& optional,
                             const pacenote::Tensors& tensors) {
  engine::NamedTensors given;
  for (const auto& [name, tensor] : tensors) {
    if (optional.find(name) != nullptr) given.emplace(name, to_internal(tensor));
  }
  pacenote::Tensors required;
  if (!given.empty()) {
    required = tensors;
    std::erase_if(required, [&](const auto& entry) { return given.contains(entry.first); });
  }
  std::vector<Tensor> ordered = in_order(names, given.empty() ? tensors : required);
  std::ranges::move(optional.for_run(given), std::back_inserter(ordered));
  return ordered;
}

std::vector<pacenote::TensorInfo> infos_of(const std::vector<Port>& ports) {
  std::vector<pacenote::TensorInfo> infos;
  infos.reserve(ports.size());
  for (const Port& port : ports) infos.push_back({port.name, static_cast<pacenote::DataType>(port.type), port.shape});
  return infos;
}

pacenote::Tensors by_name(const std::vector<std::string>& names, const std::vector<Tensor>& tensors) {
  pacenote::Tensors named;
  for (size_t i = 0; i < names.size(); ++i) named.emplace(names[i], to_public(tensors[i]));
  return named;
}

}  // namespace pn::api
