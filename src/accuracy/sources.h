// Where samples come from.
#pragma once

#include "accuracy/samples.h"

namespace pn::accuracy {

using Entries = std::vector<Samples::Entry>;

/// At most `count` positions below `total`, evenly spread.
std::vector<size_t> spread_positions(size_t total, size_t count);
/// Seeded values for every input but those that are given.
std::vector<Tensor> seeded_inputs(const std::vector<Port>& inputs, uint64_t seed, std::vector<Tensor> first = {});

/// Whole batches of pictures. Those that cannot be read are named in the log, and taken out of `files`.
Entries image_entries(const vision::Interface& model, const vision::Preprocessing& preprocessing,
                      std::vector<fs::path>& files);
/// The stock photograph as a JPEG file, or empty if the build found none.
std::string_view built_in_photograph();
/// Empty if there is no stock photograph.
Entries photograph_entries(const vision::Interface& model, const vision::Preprocessing& preprocessing);

Entries array_entries(const std::vector<Port>& inputs, const std::vector<fs::path>& files,
                      const ShapeChooser& shapes_for = {});
Entries given_entries(const std::vector<Port>& inputs, const std::vector<Tensor>& arrays,
                      const ShapeChooser& shapes_for = {}, bool is_alone = false);
Samples::Entry raw_entry(const std::vector<Port>& inputs, const RawFiles& files);

}  // namespace pn::accuracy
