#include "engine/profiles.h"

#include <algorithm>

#include "base/log.h"

namespace pn::engine {
namespace {

using importer::Declaration;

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
    if (!Profile{.min = {min}, .max = {max}}.contains({opt})) {
      fail("The shapes of '{}' are out of order: min {}, opt {}, max {}. Each dimension needs min <= opt <= max.",
           inputs[i].name, shape_text(min), shape_text(opt), shape_text(max));
    }
  }
  return profile;
}

}  // namespace

std::vector<Profile> resolve_profiles(const std::vector<Declaration>& inputs, const std::vector<NamedProfile>& profiles,
                                      const NamedShapes& run_shapes) {
  if (profiles.empty()) return {resolve_profile(inputs, {}, run_shapes)};
  std::vector<Profile> resolved;
  resolved.reserve(profiles.size());
  for (const NamedProfile& named : profiles) resolved.push_back(resolve_profile(inputs, named, run_shapes));
  return resolved;
}

}  // namespace pn::engine
