// The input shapes that an engine serves, and how users write them.
#pragma once

#include <algorithm>

#include "graph/tensor.h"

namespace pn::engine {

/// One shape for each input, in the model's order.
using InputShapes = std::vector<Shape>;

/// Shapes by name, as the user gave them. A name may hold one `*`.
using NamedShapes = std::vector<std::pair<std::string, Shape>>;

/// A range of shapes, tuned for `opt`.
struct Profile {
  InputShapes min, opt, max;

  [[nodiscard]] bool contains(const InputShapes& shapes) const;
  PN_FIELDS(min, opt, max)
};

/// Parses "name:1x3x224x224,'other:0':scalar". `flag` is for messages.
NamedShapes parse_named_shapes(std::string_view text, std::string_view flag);

/// Splits "name:value,..." where trtexec does: a name ends at the last colon, and may be single-quoted.
std::vector<std::pair<std::string, std::string>> parse_named_values(std::string_view text, std::string_view flag);

/// For each of `names`, the index of the pattern that names it (exactly if any does, else by `*`), or -1. Throws Error
/// for a pattern that names nothing.
std::vector<int> match_names(const std::vector<std::string>& names, const std::vector<std::string>& patterns);

/// For each input, the shape that the user gave it, or null.
template <class Input>
std::vector<const Shape*> shapes_by_input(const std::vector<Input>& inputs, const NamedShapes& given) {
  std::vector<std::string> names(inputs.size());
  std::vector<std::string> patterns(given.size());
  std::ranges::transform(inputs, names.begin(), &Input::name);
  std::ranges::transform(given, patterns.begin(), &NamedShapes::value_type::first);
  std::vector<const Shape*> shapes;
  for (const int index : match_names(names, patterns)) shapes.push_back(index < 0 ? nullptr : &given[index].second);
  return shapes;
}

/// Throws Error, stating the ranges, unless one of them contains `shapes`.
void check_in_range(const std::vector<Port>& inputs, const std::vector<Profile>& profiles, const InputShapes& shapes);

/// `base`, with the shapes that `changes` names.
InputShapes with_shapes(const std::vector<Port>& inputs, InputShapes base, const NamedShapes& changes);

/// Such as "x: 1x3x32x32 to 4x3x64x64, mask: 1x8".
std::string range_text(const std::vector<Port>& inputs, const Profile& profile);
std::string ranges_text(const std::vector<Port>& inputs, const std::vector<Profile>& profiles);
std::string shapes_text(const std::vector<Port>& inputs, const InputShapes& shapes);

InputShapes shapes_of(const std::vector<Port>& ports);
InputShapes shapes_of(const std::vector<Tensor>& tensors);

}  // namespace pn::engine
