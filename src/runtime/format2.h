// The body of an engine file of format 2, which docs/engine-format.md describes.
#pragma once

#include "base/blob_table.h"
#include "runtime/engine.h"

namespace pn::engine {

/// The body in pieces, most of which are the engine's own weights.
struct Format2Body {
  /// For a header of that size.
  Format2Body(const Engine& engine, size_t header_bytes);
  Format2Body(const Format2Body&) = delete;
  Format2Body& operator=(const Format2Body&) = delete;

  std::vector<std::string_view> pieces;

 private:
  BlobTable table_;
  std::string directory_;
};

/// `body` lies in `file`, after its header.
Engine read_format2(const std::shared_ptr<const MappedFile>& file, std::string_view body);

}  // namespace pn::engine
