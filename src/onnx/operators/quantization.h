// Quantised tensors as ONNX passes them: three inputs in a row, the values, their scale and their zero point.
#pragma once

#include "onnx/lowering/operator.h"

namespace pn::importer {

/// The real numbers of the triple that starts at input `first`. Several scales lie along `axis`.
Val dequantized(const Call& call, size_t first, int64_t axis = 1);
/// Quantises by the scale at input `scale` and the zero point after it. Without a zero point the type is `fallback`.
Val requantized(const Call& call, const Val& x, size_t scale, DType fallback);
/// The values, the scale and the zero point of DynamicQuantizeLinear.
Vals quantize_dynamically(const Val& x);

}  // namespace pn::importer
