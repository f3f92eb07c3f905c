// A knob is one compiler decision, declared once as a constant beside the code that it governs:
//
//   const Knob kFuseSilu({.name = "fuse_silu", .help = "Treat x * Sigmoid(x) as one function."});
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace pn {

struct KnobSpec {
  std::string name;                                 // No leading dash. "cuda:" or "cpu:" ties it to that back end.
  std::vector<std::string> values = {"on", "off"};  // For the whole model. The first is the default.
  bool per_site = false;                            // Whether `-name@site=value` can override it for one layer.
  bool is_structural = false;  // Whether it moves kernels' boundaries, so that the tuner settles it before their tiles.
  bool may_gain = true;        // False where no other value is ever faster, so that `auto` spends no time on it.
  std::string help;
};

class Knob {
 public:
  explicit Knob(KnobSpec spec);
  Knob(const Knob&) = delete;
  Knob& operator=(const Knob&) = delete;

  const KnobSpec* operator->() const { return &spec_; }

 private:
  KnobSpec spec_;
};

/// The knobs that apply to `backend` (all of them if it is empty), sorted by name.
std::vector<const Knob*> declared_knobs(std::string_view backend = {});

/// Null if no knob has that name.
const Knob* find_knob(std::string_view name);

}  // namespace pn
