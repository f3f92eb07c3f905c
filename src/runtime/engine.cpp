#include "runtime/engine.h"

#include <algorithm>

#include "graph/symbols.h"
#include "runtime/format1.h"

namespace pn::engine {

Signature Signature::of(const Graph& graph) {
  Signature signature{graph.sized_inputs(), graph.sized_outputs(), symbols_of(graph), {}, graph.optional_inputs};
  signature.inputs.resize(graph.required_inputs());
  for (const Condition& condition : graph.conditions) {
    if (signature.knows(condition.left) && signature.knows(condition.right)) signature.conditions.push_back(condition);
  }
  return signature;
}

bool Signature::knows(const Size& size) const {
  return std::ranges::all_of(size.symbols(), [&](const Symbol& symbol) {
    const auto holds_it = [&](const Size& extent) { return std::ranges::count(extent.symbols(), symbol) > 0; };
    return std::ranges::any_of(inputs,
                               [&](const SizedPort& port) { return std::ranges::any_of(port.shape, holds_it); });
  });
}

Profile Signature::range() const {
  Profile profile;
  for (const SizedPort& input : inputs) {
    profile.opt.push_back(input.shape.typical());
    std::ranges::transform(input.shape, std::back_inserter(profile.min.emplace_back()), &Size::low);
    std::ranges::transform(input.shape, std::back_inserter(profile.max.emplace_back()), &Size::high);
  }
  return profile;
}

std::vector<Port> Signature::typical_outputs() const {
  std::vector<Port> ports = typical_ports(outputs);
  for (size_t i = 0; i < ports.size(); ++i) {
    for (size_t axis = 0; axis < ports[i].shape.size(); ++axis) {
      if (!knows(outputs[i].shape[axis])) ports[i].shape[axis] = kMeasured;
    }
  }
  return ports;
}

std::vector<Profile> Engine::profiles() const {
  if (format1) return format1->profiles();
  std::vector<Profile> ranges;
  ranges.reserve(variants.size());
  for (const Variant& variant : variants) ranges.push_back(variant.signature.range());
  return ranges;
}

std::vector<Port> Engine::outputs() const {
  return format1 ? format1->outputs() : variants.front().signature.typical_outputs();
}

std::vector<std::string> Engine::output_names() const {
  std::vector<std::string> names;
  for (const Port& output : outputs()) names.push_back(output.name);
  return names;
}

bool is_measured(const Port& output) { return std::ranges::count(output.shape, kMeasured) > 0; }

}  // namespace pn::engine
