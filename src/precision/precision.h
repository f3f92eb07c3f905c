// Chooses how each value is stored, and so the type that each layer multiplies in. Runs between a back end's passes
// and its lowering, and only relabels values (see graph/graph.h).
#pragma once

#include "graph/graph.h"
#include "route/choices.h"

namespace pn::precision {

class Calibration;

/// A named type is the lowest allowed. Auto allows any, and starts from FP16 where that is fast, else from FP32.
enum class Mode : uint8_t { Fp32, Fp16, Bf16, Int8, Auto };

/// Throws Error for anything but "fp32", "fp16", "bf16", "int8" and "auto".
Mode parse_mode(std::string_view text);
std::string_view name_of(Mode mode);

struct Options {
  Mode mode = Mode::Auto;
  std::vector<DType> fast_types;       // Target::fast_types. No other type below FP32 is used.
  Calibration* calibration = nullptr;  // Without one, safe rules apply and INT8 needs a Q/DQ model.
  std::vector<DType> slow_types;  // Backend::slow_types. They are used only where the mode or the route names them.
};

/// Why a node stayed higher than was asked.
struct Reason {
  std::string node;
  std::string text;
  PN_FIELDS(node, text)
};

struct Report {
  std::vector<Reason> reasons;
  /// What the user should be told once for the engine that is kept, such as "FP16 was asked for, but ...".
  std::vector<std::string> warnings;
  PN_FIELDS(reasons, warnings)
};

/// Reads the knob `-precision`, whose sites are the Conv, ConvTranspose, MatMul and Attention nodes. Inputs and outputs
/// keep their types.
Report assign(Graph& graph, Choices& choices, const Options& options);

/// Whether the route lets a GPU multiply FP32 layers in TF32.
bool allows_tf32(Choices& choices);

/// Settings of the model-wide knobs for one type. Each is more accurate than the one before.
using Rungs = std::vector<Route>;

/// What to try where the default route is inaccurate, from the lowest type to exact FP32.
std::vector<Rungs> ladder(const Options& options);
/// What to try for more speed: the types below FP16 that layers can take by degrees, the likeliest to pass first.
std::vector<Rungs> lower_types(const Options& options);

}  // namespace pn::precision
