// What a model's open dimensions stand for, as far as their names and places tell.
#pragma once

#include "onnx/declaration.h"

namespace pn::engine {

enum class Role : uint8_t {
  Fixed,
  Batch,
  Tokens,       // The length of a sequence of integers.
  Frames,       // Of a sequence of vectors.
  Samples,      // Of a waveform.
  PastTokens,   // Of a decoder's cache, which may be empty.
  PastFrames,   // Of an encoder, in its decoder's cache.
  AllTokens,    // The past and the new ones together.
  PictureSide,  // Of an input with one or three channels.
  MapSide,      // Of any other with two or more spatial axes.
  Channels,
};

/// For each input, one for each axis. None for an input whose rank is open.
using Roles = std::vector<std::vector<Role>>;
Roles roles_of(const std::vector<importer::Declaration>& inputs);

}  // namespace pn::engine
