// What the attention operators of ONNX and of ONNX Runtime share. Heads are [B, H, S, D].
#pragma once

#include "onnx/lowering/operator.h"

namespace pn::importer {

/// From [B, S, H * D]. What has four axes is already so.
Val split_heads(const Val& x, const Size& heads);
Val merge_heads(const Val& x);
/// Each head serves a run of `heads`.
Val shared_heads(const Val& x, const Size& heads);
double default_scale(const Val& heads);
/// Turns the first `turned` elements of each head in pairs. The cosines and sines are [B, S, turned / 2].
Val rotate_heads(const Val& x, const Size& turned, const Val& cosines, const Val& sines, bool interleaved);

}  // namespace pn::importer
