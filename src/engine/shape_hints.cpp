#include "engine/shape_hints.h"

#include <algorithm>

#include "accuracy/arrays.h"
#include "base/log.h"
#include "vision/image.h"
#include "vision/text.h"

namespace pn::engine {
namespace {

std::optional<Shape> array_shape(const importer::Declaration& input, const std::vector<accuracy::NamedArray>& arrays) {
  for (const auto& [name, values] : arrays) {
    if (!name.empty() && name != input.name) continue;
    Shape shape = values.shape();
    if (!input.has_rank) return shape;
    const size_t rank = input.dimensions.size();
    if (shape.size() == rank + 1) {
      shape.erase(shape.begin());  // A stack of samples.
    } else if (shape.size() + 1 == rank) {
      shape.insert(shape.begin(), 1);
    } else if (shape.size() == rank && rank > 1) {
      shape[0] = 1;
    }
    if (shape.size() == rank) return shape;
  }
  return std::nullopt;
}

std::optional<Shape> picture_shape(const importer::Declaration& input, const importer::Model& model) {
  const auto size = model.metadata().find("imgsz");
  if (size == model.metadata().end() || input.dimensions.size() != 4) return std::nullopt;
  Shape shape{1, 3};
  for (const std::string_view piece : vision::pieces(size->second, "[](),")) {
    const double side = vision::to_number(piece).value_or(0);
    if (side >= 1 && side <= INT16_MAX) shape.push_back(static_cast<int64_t>(side));
  }
  return shape.size() == 4 ? std::optional(shape) : std::nullopt;
}

std::vector<accuracy::NamedArray> first_arrays(const fs::path& data) {
  if (data.empty()) return {};
  for (const fs::path& file : vision::find_files(data, {".npy", ".npz"})) {
    const std::string extension = vision::lower_case(file.extension().string());
    if (extension == ".npy" || extension == ".npz") return accuracy::read_arrays(file);
  }
  return {};
}

}  // namespace

NamedShapes with_hinted_shapes(const importer::Model& model, const BuildOptions& options) {
  NamedShapes shapes = options.shapes;
  if (!shapes.empty() || !options.profiles.empty()) return shapes;
  for (const importer::Declaration& input : model.inputs()) {
    if (input.is_static()) continue;
    std::optional<Shape> hint = &input == &model.inputs().front() ? picture_shape(input, model) : std::nullopt;
    const bool from_metadata = hint.has_value();
    if (!hint) hint = array_shape(input, first_arrays(options.samples.data));
    if (!hint) continue;
    for (size_t axis = 0; axis < input.dimensions.size(); ++axis) {
      if (input.dimensions[axis].extent >= 0) (*hint)[axis] = input.dimensions[axis].extent;
    }
    log::info("The dynamic input '{}' is built as {}, after the {}. --shapes sets another.", input.name,
              shape_text(*hint), from_metadata ? "model's metadata" : "data");
    shapes.emplace_back(input.name, std::move(*hint));
  }
  return shapes;
}

}  // namespace pn::engine
