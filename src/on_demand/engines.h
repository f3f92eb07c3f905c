// The engines of a model whose shapes are known only when it is called.
#pragma once

#include <mutex>

#include "base/files.h"
#include "pacenote/build.h"

namespace pn::on_demand {

struct Recipe {
  pacenote::BuilderConfig config;
  double tuning_seconds = 0;  // 0: build one route.
  std::string text;           // Equal for two recipes only if they give the same engines.
};

/// No engine could be made for a call, which may well be valid.
class CannotBuild : public pacenote::Error {
 public:
  using Error::Error;
};

/// Any thread may use it. Engines are kept beside the model, and are read from there if they exist.
class Engines {
 public:
  Engines(fs::path model, Recipe recipe) : model_(std::move(model)), recipe_(std::move(recipe)) {}

  /// Adds the engine for the range that the builder chooses. Throws Error if there is none.
  void add_default();
  /// The engines after the first `known`. If there are none, it makes one that takes `inputs`, or throws CannotBuild.
  std::vector<pacenote::Engine> after(size_t known, const pacenote::Tensors& inputs);

 private:
  [[nodiscard]] pacenote::Engine obtain(const pacenote::BuilderConfig& config) const;
  pacenote::Engine obtain_for(const pacenote::Tensors& inputs);

  fs::path model_;
  Recipe recipe_;
  std::mutex mutex_;
  std::vector<pacenote::Engine> engines_;
  std::vector<pacenote::Shapes> missed_;  // Those that each needed a new engine.
};

/// Runs one call at a time, on whichever of the engines takes its shapes.
class Caller {
 public:
  explicit Caller(Engines& engines) : engines_(engines) {}

  /// A context that is set to the shapes of `inputs`.
  pacenote::Context& context_for(const pacenote::Tensors& inputs);

 private:
  Engines& engines_;
  std::vector<pacenote::Context> contexts_;  // One for each engine, with the last one used in front.
  pacenote::Shapes shapes_;
  bool is_set_ = false;
};

/// A range around `seen`, tuned for the last, in which only the dimensions that have differed are open.
pacenote::Profile range_around(const std::vector<pacenote::Shapes>& seen);

}  // namespace pn::on_demand
