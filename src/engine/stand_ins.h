// Inputs for shapes at which the user gave none. They are as like the samples as can be.
#pragma once

#include "accuracy/samples.h"
#include "runtime/engine.h"

namespace pn::engine {

class StandIns {
 public:
  /// `samples` were opened for `model` with `options`.
  StandIns(vision::Interface model, accuracy::Samples samples, const accuracy::SampleOptions& options);

  [[nodiscard]] const vision::Interface& model() const { return model_; }
  /// `count` sets of inputs. Pictures are resized, arrays are cropped or repeated, and seeded values are drawn anew.
  [[nodiscard]] std::vector<std::vector<Tensor>> at(const InputShapes& shapes, size_t count) const;

 private:
  [[nodiscard]] std::vector<Tensor> from_arrays(const std::vector<Port>& ports, size_t seed) const;

  vision::Interface model_;
  accuracy::Samples samples_;
  fs::path pictures_;
  bool shows_pictures_;
};

/// `samples`, with each input that has an example filled from that.
accuracy::Samples with_examples(const accuracy::Samples& samples, const Examples& examples);
/// As Samples::open, but what stands in for missing data is of values that the engine takes.
accuracy::Samples samples_for(const Engine& engine, const vision::Interface& model,
                              const accuracy::SampleOptions& options);
/// Seeded values that the engine takes.
accuracy::Samples made_up_samples(const Engine& engine, const std::vector<Port>& inputs);

}  // namespace pn::engine
