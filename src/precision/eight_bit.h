// Gives INT8 and FP8 layers quantised weights and a quantised input, which the node before them writes.
#pragma once

#include "precision/calibrators.h"
#include "precision/layers.h"

namespace pn::precision {

struct EightBitSettings {
  Calibrator calibrator = Calibrator::Percentile;
  bool zero_points = false;  // Integer activations are U8 with a zero point, instead of symmetric I8.
  bool correct_bias = true;
  bool share_grids = true;  // Whether the parts of a Concat take its grid, so that they can be written in place.

  /// The storage of the input of a layer of that type.
  [[nodiscard]] DType input_type(DType layer_type) const {
    return layer_type == DType::I8 && zero_points ? DType::U8 : layer_type;
  }
};

/// Eight-bit matrix units want this many input channels. With fewer there is little to gain and much to lose.
inline constexpr int64_t kFewestChannels = 16;

/// Whether the layer has a form with weights of that 8-bit type.
bool has_eight_bit_form(const Graph& graph, const Node& layer, DType type);

/// Replaces the weights of a layer, and corrects its bias for their mean error. With `as_numbers`, they stay FP32.
void quantize_weights(Graph& graph, Node& layer, DType type, const Statistics* input, bool as_numbers = false);

/// `own` holds the grids of a Q/DQ model; a layer's input without one needs measurements. Leaves the graph tidy.
void choose_eight_bit_storage(Graph& graph, const Owners& owners, const std::vector<Layer>& layers,
                              const Measurements& measured, const std::vector<std::optional<Grid>>& own,
                              const EightBitSettings& settings);

}  // namespace pn::precision
