// The values of an engine's optional inputs, as a caller gives them by name.
#pragma once

#include <map>
#include <random>

#include "graph/optional_input.h"

namespace pn::engine {

using NamedTensors = std::map<std::string, Tensor, std::less<>>;

class OptionalValues {
 public:
  explicit OptionalValues(std::vector<OptionalInput> inputs);

  /// Null unless a caller may give an input of this name.
  [[nodiscard]] const OptionalInput* find(std::string_view name) const;
  /// For one run: a tensor for each optional input, or none if the fallbacks serve. A seed that is not given is drawn.
  /// Throws Error for a wrong type or shape.
  std::vector<Tensor> for_run(const NamedTensors& given);

 private:
  std::vector<OptionalInput> inputs_;
  std::mt19937_64 seeds_;
  int generation_;
};

}  // namespace pn::engine
