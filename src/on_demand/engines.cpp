#include "on_demand/engines.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <bit>

#include "base/hash.h"
#include "base/log.h"

namespace pn::on_demand {
namespace {

using pacenote::Error;

constexpr size_t kMostEngines = 16;  // Each holds the weights.

pacenote::Shapes shapes_in(const pacenote::Tensors& tensors) {
  pacenote::Shapes shapes;
  for (const auto& [name, tensor] : tensors) shapes[name] = tensor.shape();
  return shapes;
}

bool takes(pacenote::Context& context, const pacenote::Shapes& shapes) {
  try {
    context.set_shapes(shapes);
    return true;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

pacenote::Profile range_around(const std::vector<pacenote::Shapes>& seen) {
  pacenote::Profile range{seen.back(), seen.back(), seen.back()};
  for (const auto& [name, last] : seen.back()) {
    for (size_t axis = 0; axis < last.size(); ++axis) {
      uint64_t least = last[axis];
      uint64_t most = last[axis];
      for (const pacenote::Shapes& shapes : seen) {
        if (shapes.at(name).size() != last.size()) continue;
        least = std::min<uint64_t>(least, shapes.at(name)[axis]);
        most = std::max<uint64_t>(most, shapes.at(name)[axis]);
      }
      if (least == most) continue;
      // Powers of two suit a model that halves its sizes.
      range.min[name][axis] = static_cast<int64_t>((std::bit_floor(least) + 1) / 2);
      range.max[name][axis] = static_cast<int64_t>(std::bit_ceil(most) * 2);
    }
  }
  return range;
}

pacenote::Engine Engines::obtain(const pacenote::BuilderConfig& config) const {
  // The list of knobs tells the back ends apart, and changes with the compiler.
  std::string key = fmt::format("{}\n{}\n{}", recipe_.text, config.all_build_routes(), config.shapes);
  for (const pacenote::Profile& range : config.profiles) key += fmt::format("{}{}", range.min, range.max);
  const fs::path file = model_.parent_path() / (sha256(key) + ".plan");
  try {
    if (fs::exists(file)) return pacenote::Engine::load(file, config.device);
  } catch (const Error& error) {
    log::verbose("A cached engine is built again. {}", error.what());
  }
  pacenote::Engine engine = recipe_.tuning_seconds > 0
                                ? pacenote::tune(model_, config, {.seconds = recipe_.tuning_seconds}).engine
                                : pacenote::build(model_, config);
  try {
    engine.save(file);
  } catch (const Error& error) {
    log::warning("The engine is not cached. {} See PACENOTE_CACHE.", error.what());
  }
  return engine;
}

void Engines::add_default() {
  const std::scoped_lock lock(mutex_);
  engines_.push_back(obtain(recipe_.config));
}

pacenote::Engine Engines::obtain_for(const pacenote::Tensors& inputs) {
  const pacenote::Shapes shapes = shapes_in(inputs);
  pacenote::BuilderConfig config = recipe_.config;
  if (config.data.empty()) config.samples = {inputs};
  missed_.push_back(shapes);
  if (const pacenote::Profile range = range_around(missed_); range.min != range.max) {
    try {
      config.profiles = {range};
      pacenote::Engine engine = obtain(config);
      pacenote::Context(engine).set_shapes(shapes);
      return engine;
    } catch (const Error& error) {
      log::verbose("The engine is built for one shape, as a range failed. {}", error.what());
    }
  }
  config.profiles.clear();
  config.shapes = shapes;
  return obtain(config);
}

std::vector<pacenote::Engine> Engines::after(size_t known, const pacenote::Tensors& inputs) {
  const std::scoped_lock lock(mutex_);
  if (known == kMostEngines) {
    throw CannotBuild(fmt::format("The model has needed {} engines, which is the limit, and none takes the shapes {}.",
                                  known, shapes_in(inputs)));
  }
  try {
    if (known == engines_.size()) engines_.push_back(obtain_for(inputs));
  } catch (const Error& error) {
    missed_.pop_back();
    throw CannotBuild(error.what());
  }
  return {engines_.begin() + static_cast<ptrdiff_t>(known), engines_.end()};
}

pacenote::Context& Caller::context_for(const pacenote::Tensors& inputs) {
  const auto same = [](const auto& input, const auto& known) { return input.second.shape() == known.second; };
  if (is_set_ && std::ranges::equal(inputs, shapes_, same)) return contexts_.front();
  is_set_ = false;
  shapes_ = shapes_in(inputs);
  for (size_t tried = 0; !is_set_; ++tried) {
    if (tried == contexts_.size()) {
      for (const pacenote::Engine& engine : engines_.after(tried, inputs)) contexts_.emplace_back(engine);
    }
    is_set_ = takes(contexts_[tried], shapes_);
    if (is_set_ && tried > 0) std::swap(contexts_.front(), contexts_[tried]);
  }
  return contexts_.front();
}

}  // namespace pn::on_demand
