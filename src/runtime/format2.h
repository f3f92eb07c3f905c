// The body of an engine file of format 2, which docs/engine-format.md describes.
#pragma once

#include "runtime/engine.h"

namespace pn::engine {

/// Appends it to the header that `file` holds.
void append_format2(std::string& file, const Engine& engine);
/// `body` lies in `file`, after its header.
Engine read_format2(const std::shared_ptr<const MappedFile>& file, std::string_view body);

}  // namespace pn::engine
