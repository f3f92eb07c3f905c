// Between the public types and the runtime's own.
#pragma once

#include "pacenote/engine.h"
#include "runtime/optional_values.h"
#include "runtime/runtime.h"

struct pacenote::detail::Access {
  static Engine wrap(std::shared_ptr<const pn::engine::Runtime> runtime);
  static const std::shared_ptr<const pn::engine::Runtime>& runtime(const Engine& engine);
};

namespace pn::api {

using pacenote::detail::Access;

/// These share the elements.
inline Tensor to_internal(const pacenote::Tensor& tensor) {
  return {static_cast<DType>(tensor.type()), tensor.shape(), tensor.storage()};
}
inline pacenote::Tensor to_public(const Tensor& tensor) {
  return {static_cast<pacenote::DataType>(tensor.type()), tensor.shape(), tensor.storage()};
}

/// In the order of `names`. Throws Error if one is missing, or if `tensors` holds any other.
std::vector<Tensor> in_order(const std::vector<std::string>& names, const pacenote::Tensors& tensors);
/// The same for one run, followed by what `optional` gives for the optional inputs.
std::vector<Tensor> in_order(const std::vector<std::string>& names, engine::OptionalValues& optional,
                             const pacenote::Tensors& tensors);
std::vector<pacenote::TensorInfo> infos_of(const std::vector<Port>& ports);
pacenote::Tensors by_name(const std::vector<std::string>& names, const std::vector<Tensor>& tensors);

template <class Named>
std::vector<std::string> names_of(const std::vector<Named>& items) {
  std::vector<std::string> names;
  names.reserve(items.size());
  for (const Named& item : items) names.push_back(item.name);
  return names;
}

}  // namespace pn::api
