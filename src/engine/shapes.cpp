#include "engine/shapes.h"

#include <algorithm>
#include <charconv>

#include "base/log.h"

namespace pn::engine {
namespace {

using importer::Declaration;

Shape parse_shape(std::string_view text, std::string_view flag) {
  if (text == "scalar") return {};
  Shape shape;
  for (size_t start = 0; start <= text.size();) {
    const size_t end = std::min(text.find('x', start), text.size());
    int64_t extent = -1;
    const auto [stop, error] = std::from_chars(text.data() + start, text.data() + end, extent);
    if (error != std::errc() || stop != text.data() + end || extent < 0) {
      fail("--{} has the shape '{}'. Write it as 1x3x224x224, or as scalar.", flag, text);
    }
    shape.push_back(extent);
    start = end + 1;
  }
  element_count(shape);
  return shape;
}

bool wildcard_matches(std::string_view pattern, std::string_view name) {
  const size_t star = pattern.find('*');
  return star != std::string_view::npos && name.size() + 1 >= pattern.size() &&
         name.starts_with(pattern.substr(0, star)) && name.ends_with(pattern.substr(star + 1));
}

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

Shape undeclared_shape(const Declaration& input) {
  if (!input.has_rank) fail("The model gives no shape for '{0}'. Set one with --shapes={0}:1x3x224x224.", input.name);
  if (!input.is_static()) {
    log::warning("The input '{}' is dynamic ({}) and has no shape set, so it is built as {}. Set one with --shapes.",
                 input.name, input.text(), shape_text(input.shape(1)));
  }
  return input.shape(1);
}

void check_declared(const Declaration& input, const Shape& shape) {
  const auto fits = [](const importer::Dimension& declared, int64_t extent) {
    return declared.extent < 0 || declared.extent == extent;
  };
  if (input.has_rank && !std::ranges::equal(input.dimensions, shape, fits)) {
    fail("The input '{}' cannot be {}: the model declares it as {}. Change the shape, or export the model again.",
         input.name, shape_text(shape), input.text());
  }
}

bool at_most(const Shape& lower, const Shape& upper) { return std::ranges::equal(lower, upper, std::less_equal{}); }

Profile resolve_profile(const std::vector<Declaration>& inputs, const NamedProfile& named, const NamedShapes& run) {
  const auto least = shapes_by_input(inputs, named.min);
  const auto best = shapes_by_input(inputs, named.opt);
  const auto most = shapes_by_input(inputs, named.max);
  const auto at_run = shapes_by_input(inputs, run);
  Profile profile;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Shape* given = best[i] ? best[i] : most[i] ? most[i] : least[i] ? least[i] : at_run[i];
    const Shape& opt = profile.opt.emplace_back(given ? *given : undeclared_shape(inputs[i]));
    const Shape& min = profile.min.emplace_back(least[i] ? *least[i] : opt);
    const Shape& max = profile.max.emplace_back(most[i] ? *most[i] : opt);
    for (const Shape* shape : {&min, &opt, &max}) check_declared(inputs[i], *shape);
    if (!at_most(min, opt) || !at_most(opt, max)) {
      fail("The shapes of '{}' are out of order: min {}, opt {}, max {}. Each dimension needs min <= opt <= max.",
           inputs[i].name, shape_text(min), shape_text(opt), shape_text(max));
    }
  }
  return profile;
}

}  // namespace

bool Profile::contains(const InputShapes& shapes) const {
  return std::ranges::equal(min, shapes, at_most) && std::ranges::equal(shapes, max, at_most);
}

std::vector<std::pair<std::string, std::string>> parse_named_values(std::string_view text, std::string_view flag) {
  std::vector<std::pair<std::string, std::string>> pairs;
  for (size_t start = 0; start < text.size();) {
    const size_t closing_quote = text[start] == '\'' ? text.find("':", start + 1) : std::string_view::npos;
    const bool quoted = closing_quote != std::string_view::npos;
    const size_t end = std::min(text.find(',', quoted ? closing_quote : start), text.size());
    const std::string_view item = text.substr(start, end - start);
    const size_t colon = quoted ? closing_quote + 1 - start : item.rfind(':');
    if (colon == std::string_view::npos || colon == 0 || colon + 1 == item.size()) {
      fail("--{} has the item '{}'. Write each as NAME:VALUE, with commas between them.", flag, item);
    }
    std::string name(quoted ? item.substr(1, colon - 2) : item.substr(0, colon));
    if (std::ranges::any_of(pairs, [&](const auto& pair) { return pair.first == name; })) {
      fail("--{} names '{}' twice. Keep one.", flag, name);
    }
    pairs.emplace_back(std::move(name), item.substr(colon + 1));
    start = end + 1;
  }
  return pairs;
}

NamedShapes parse_named_shapes(std::string_view text, std::string_view flag) {
  NamedShapes shapes;
  for (const auto& [name, value] : parse_named_values(text, flag)) shapes.emplace_back(name, parse_shape(value, flag));
  return shapes;
}

std::vector<int> match_names(const std::vector<std::string>& names, const std::vector<std::string>& patterns) {
  std::vector<int> matches(names.size(), -1);
  for (int p = 0; p < patterns.size(); ++p) {
    bool used = false;
    for (size_t n = 0; n < names.size(); ++n) {
      const bool exact = patterns[p] == names[n];
      if (!exact && !wildcard_matches(patterns[p], names[n])) continue;
      used = true;
      if (exact || matches[n] < 0) matches[n] = p;
    }
    if (used) continue;
    std::string known;
    for (const std::string& name : names) known += fmt::format("{}'{}'", known.empty() ? "" : ", ", name);
    fail("The model has no tensor '{}' there. Choose from: {}.", patterns[p], known);
  }
  return matches;
}

std::vector<Profile> resolve_profiles(const std::vector<Declaration>& inputs, const std::vector<NamedProfile>& profiles,
                                      const NamedShapes& run_shapes) {
  if (profiles.empty()) return {resolve_profile(inputs, {}, run_shapes)};
  std::vector<Profile> resolved;
  resolved.reserve(profiles.size());
  for (const NamedProfile& named : profiles) resolved.push_back(resolve_profile(inputs, named, run_shapes));
  return resolved;
}

std::optional<std::vector<InputShapes>> list_shapes(const std::vector<Declaration>& inputs, const Profile& profile,
                                                    size_t limit) {
  struct Position {
    size_t input, axis;
  };
  std::map<std::string, Position> first_of_symbol;
  std::vector<InputShapes> listed{profile.min};
  for (size_t input = 0; input < inputs.size(); ++input) {
    for (size_t axis = 0; axis < profile.min[input].size(); ++axis) {
      const int64_t least = profile.min[input][axis];
      const int64_t most = profile.max[input][axis];
      const std::string symbol = inputs[input].has_rank ? inputs[input].dimensions[axis].symbol : "";
      // Exporters reuse one symbol for unrelated axes of a tensor, so only other inputs follow it.
      const auto [leader, is_new] = first_of_symbol.try_emplace(symbol, Position{input, axis});
      const auto [lead_input, lead_axis] = leader->second;
      const bool follows = !symbol.empty() && !is_new && lead_input != input &&
                           profile.min[lead_input][lead_axis] == least && profile.max[lead_input][lead_axis] == most;
      if (follows) {
        for (InputShapes& shapes : listed) shapes[input][axis] = shapes[lead_input][lead_axis];
        continue;
      }
      if (most - least >= limit || listed.size() * (most - least + 1) > limit) return std::nullopt;
      const size_t before = listed.size();
      for (int64_t extent = least + 1; extent <= most; ++extent) {
        for (size_t i = 0; i < before; ++i) listed.emplace_back(InputShapes(listed[i]))[input][axis] = extent;
      }
    }
  }
  return listed;
}

InputShapes with_shapes(const std::vector<Port>& inputs, InputShapes base, const NamedShapes& changes) {
  const auto given = shapes_by_input(inputs, changes);
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (given[i]) base[i] = *given[i];
  }
  return base;
}

std::string range_text(const std::vector<Port>& inputs, const Profile& profile) {
  std::string text;
  for (size_t i = 0; i < inputs.size(); ++i) {
    text += fmt::format("{}{}: {}", i ? ", " : "", inputs[i].name, shape_text(profile.min[i]));
    if (profile.min[i] != profile.max[i]) text += " to " + shape_text(profile.max[i]);
  }
  return text;
}

std::string shapes_text(const std::vector<Port>& inputs, const InputShapes& shapes) {
  return range_text(inputs, {shapes, shapes, shapes});
}

InputShapes shapes_of(const std::vector<Port>& ports) {
  InputShapes shapes(ports.size());
  std::ranges::transform(ports, shapes.begin(), &Port::shape);
  return shapes;
}

InputShapes shapes_of(const std::vector<Tensor>& tensors) {
  InputShapes shapes(tensors.size());
  std::ranges::transform(tensors, shapes.begin(), &Tensor::shape);
  return shapes;
}

}  // namespace pn::engine
