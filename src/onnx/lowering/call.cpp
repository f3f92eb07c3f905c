#include <algorithm>

#include "onnx/lowering/operator.h"
#include "onnx/lowering/scope.h"

namespace pn::importer {
namespace {

template <class T>
const T& only_value(const std::vector<T>& values, std::string_view name, std::string_view kind) {
  if (values.size() != 1) fail("It needs {} as its attribute '{}'.", kind, name);
  return values[0];
}

}  // namespace

const Val& Call::operator[](size_t position) const {
  static const Val nothing;
  return position < inputs_.size() ? inputs_[position] : nothing;
}

const Attribute* Call::find(std::string_view name) const {
  const auto found = std::ranges::find(node_.attributes, name, &Attribute::name);
  return found == node_.attributes.end() ? nullptr : &*found;
}

int64_t Call::integer(std::string_view name) const { return only_value(integers(name), name, "an integer"); }

int64_t Call::integer(std::string_view name, int64_t fallback) const { return has(name) ? integer(name) : fallback; }

int64_t Call::size(std::string_view name, int64_t fallback, int64_t lowest) const {
  const int64_t value = integer(name, fallback);
  if (value < lowest || value > INT32_MAX)
    fail("It needs its attribute '{}' to be from {} to 2^31, not {}.", name, lowest, value);
  return value;
}

double Call::real(std::string_view name, float fallback) const {
  return has(name) ? only_value(find(name)->reals, name, "a float") : fallback;
}

std::string Call::text(std::string_view name, std::string_view fallback) const {
  return has(name) ? only_value(find(name)->texts, name, "a string") : std::string(fallback);
}

std::string_view Call::choice(std::string_view name, std::initializer_list<std::string_view> choices) const {
  const std::string given = text(name);
  const auto* found = given.empty() ? choices.begin() : std::ranges::find(choices, given);
  if (found == choices.end()) unsupported(fmt::format("The {} '{}'", name, given));
  return *found;
}

Shape Call::integers(std::string_view name, const Shape& fallback) const {
  return has(name) ? find(name)->integers : fallback;
}

Shape Call::integers_or_input(std::string_view name, size_t position, const Shape& fallback) const {
  return (*this)[position] ? (*this)[position].integers() : integers(name, fallback);
}

Val Call::list(std::string_view name, size_t position) const {
  if (!(*this)[position]) return has(name) ? integer_list(integers(name)) : Val();
  return reshape(cast((*this)[position], DType::I64), {fixed((*this)[position].count(), "the length of a list")});
}

DType Call::element(std::string_view name, DType fallback) const {
  return integer(name, 0) == 0 ? fallback : element_type(integer(name));
}

const GraphDef& Call::graph(std::string_view name) const {
  if (!has(name)) fail("It needs a graph as its attribute '{}'.", name);
  return only_value(find(name)->graphs, name, "a graph");
}

Vals Call::run(const GraphDef& subgraph, const Vals& arguments) const {
  return Scope(subgraph, arguments, &scope_).lower_all();
}

Val Call::lower_as(std::string_view type, Vals inputs, std::vector<Attribute> attributes) const {
  const NodeDef part{
      .name = name(), .type = std::string(type), .opset = kNewestOpset, .attributes = std::move(attributes)};
  return operator_for(part).one(Call(part, std::move(inputs), scope_));
}

}  // namespace pn::importer
