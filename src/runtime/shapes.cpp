#include "runtime/shapes.h"

#include <algorithm>
#include <charconv>

namespace pn::engine {
namespace {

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

bool at_most(const Shape& lower, const Shape& upper) { return std::ranges::equal(lower, upper, std::less_equal{}); }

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

InputShapes with_shapes(const std::vector<Port>& inputs, InputShapes base, const NamedShapes& changes) {
  const auto given = shapes_by_input(inputs, changes);
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (given[i]) base[i] = *given[i];
  }
  return base;
}

std::string ranges_text(const std::vector<Port>& inputs, const std::vector<Profile>& profiles) {
  std::string text;
  for (const Profile& profile : profiles) text += (text.empty() ? "" : "; or ") + range_text(inputs, profile);
  return text;
}

void check_in_range(const std::vector<Port>& inputs, const std::vector<Profile>& profiles, const InputShapes& shapes) {
  if (shapes.size() != inputs.size()) fail("The engine takes {} inputs, not {}.", inputs.size(), shapes.size());
  if (std::ranges::any_of(profiles, [&](const Profile& profile) { return profile.contains(shapes); })) return;
  fail("The shapes ({}) are outside the engine's range ({}). Build it with wider --minShapes and --maxShapes.",
       shapes_text(inputs, shapes), ranges_text(inputs, profiles));
}

std::string range_text(const std::vector<Port>& inputs, const Profile& profile) {
  constexpr size_t kMostListed = 8;  // A decoder has two caches for each of its layers.
  std::string text;
  for (size_t i = 0, end = 0; i < inputs.size(); i = end) {
    for (end = i; end < inputs.size() && profile.min[end] == profile.min[i] && profile.max[end] == profile.max[i];)
      ++end;
    if (end - i <= kMostListed) end = i + 1;
    text += fmt::format("{}{}{}: {}", i ? ", " : "", inputs[i].name,
                        end - i > 1 ? fmt::format(" and the next {}", end - i - 1) : "", shape_text(profile.min[i]));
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
