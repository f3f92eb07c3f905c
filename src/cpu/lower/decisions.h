// A plan stores its graph and what the route decided, and is lowered again when it is loaded. So weights are stored
// once, in a form that outlives any change to the kernels, and a damaged file cannot steer a step out of its buffers.
#pragma once

#include <map>

#include "route/choices.h"

namespace pn::cpu {

class Decisions {
 public:
  using Record = std::vector<std::pair<std::string, std::string>>;

  /// Asks the route.
  explicit Decisions(Choices& choices) : choices_(&choices) {}
  /// Repeats a record. Whatever it lacks takes the default, and a tactic that is not on offer the nearest one.
  explicit Decisions(const Record& record) : made_(record.begin(), record.end()) {}

  std::string get(const Knob& knob);
  bool on(const Knob& knob) { return get(knob) == "on"; }
  bool on(const Knob& knob, std::string_view site);
  /// The model-wide value, where all that it does is to rank the values of pick().
  std::string preference(const Knob& knob) { return choices_ ? choices_->get(knob) : knob->values.front(); }
  std::string pick(const Knob& knob, std::string_view site, const std::vector<std::string>& ranked);

  [[nodiscard]] Record record() const { return {made_.begin(), made_.end()}; }

 private:
  std::string recorded(const std::string& option, const std::vector<std::string>& values);

  Choices* choices_ = nullptr;
  std::map<std::string, std::string> made_;
};

}  // namespace pn::cpu
