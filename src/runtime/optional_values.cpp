#include "runtime/optional_values.h"

#include <algorithm>

#include "base/fork.h"

namespace pn::engine {

using Kind = OptionalInput::Kind;

OptionalValues::OptionalValues(std::vector<OptionalInput> inputs)
    : inputs_(std::move(inputs)), seeds_(inputs_.size()), generation_(fork_generation() - 1) {}

const OptionalInput* OptionalValues::find(std::string_view name) const {
  const auto found = std::ranges::find(inputs_, name, &OptionalInput::name);
  return found == inputs_.end() || found->kind == Kind::Presence ? nullptr : &*found;
}

std::vector<Tensor> OptionalValues::for_run(const NamedTensors& given) {
  std::vector<Tensor> values;
  bool all_fall_back = given.empty();
  bool previous_is_given = false;
  for (const auto& [name, kind, fallback] : inputs_) {
    const auto found = given.find(name);
    if (kind == Kind::Presence) {
      values.push_back(Tensor::filled(DType::Bool, {}, previous_is_given ? 1 : 0));
    } else if (found != given.end()) {
      const Tensor& value = values.emplace_back(found->second);
      if (value.type() != fallback.type() || value.shape() != fallback.shape()) {
        fail("The input '{}' must be {} {}, not {} {}. Convert it.", name, name_of(fallback.type()),
             shape_text(fallback.shape()), name_of(value.type()), shape_text(value.shape()));
      }
    } else if (kind == Kind::Value) {
      values.push_back(fallback);
    } else {
      // Forked workers must not all draw their parent's series.
      if (kind == Kind::Seed && std::exchange(generation_, fork_generation()) != fork_generation()) {
        std::random_device entropy;
        seeds_.seed(uint64_t{entropy()} << 32 | entropy());
      }
      values.push_back(Tensor::from_integers({}, {static_cast<int64_t>(seeds_() >> 1)}));
      all_fall_back = false;
    }
    previous_is_given = found != given.end();
  }
  if (all_fall_back) values.clear();
  return values;
}

}  // namespace pn::engine
