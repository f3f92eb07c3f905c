// The files that describe a data set: Ultralytics' data.yaml, and lists of class names.
#pragma once

#include <vector>

#include "base/files.h"

namespace pn::vision {

bool is_dataset_file(const fs::path& path);
/// The folders and lists of its validation pictures, or of its others if it has none.
std::vector<fs::path> dataset_places(const fs::path& dataset);
/// How many numbers follow the box in each of its labels: 0 unless it has key points.
int64_t dataset_key_point_values(const fs::path& dataset);
/// The product of a `kpt_shape` such as "[17, 3]", or 0.
int64_t key_point_values(std::string_view shape);

/// By class number, from YAML, JSON or one name a line. A number that has no name is its own.
std::vector<std::string> read_class_names(const fs::path& path);

}  // namespace pn::vision
