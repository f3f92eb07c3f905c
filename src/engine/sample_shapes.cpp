#include "engine/sample_shapes.h"

#include "accuracy/arrays.h"
#include "engine/roles.h"
#include "runtime/runtime.h"

namespace pn::engine {
namespace {

using Declarations = std::vector<importer::Declaration>;

/// An array with more entries than this is a stack, even among other arrays.
constexpr int64_t kLargestOwnBatch = 64;

bool is_stack(const Roles& roles, const InputShapes& arrays, bool is_alone) {
  bool has_batch = false;
  bool is_large = false;
  for (size_t i = 0; i < roles.size(); ++i) {
    const auto batch = std::ranges::find(roles[i], Role::Batch);
    if (batch == roles[i].end()) continue;
    if (batch != roles[i].begin()) return false;
    has_batch = true;
    is_large |= arrays[i].size() == roles[i].size() && arrays[i][0] > kLargestOwnBatch;
  }
  return has_batch && (is_alone || is_large);
}

/// The shapes of one sample. If `firsts` are given, they replace the first extents.
InputShapes sample_in(const Declarations& inputs, const Roles& roles, InputShapes arrays, const InputShapes* firsts) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    Shape& shape = arrays[i];
    const std::vector<importer::Dimension>& declared = inputs[i].dimensions;
    if (!inputs[i].has_rank) continue;
    if (shape.size() == declared.size() + 1) {
      shape.erase(shape.begin());
      continue;
    }
    if (shape.size() + 1 == declared.size()) shape.insert(shape.begin(), 1);
    if (shape.size() != declared.size() || shape.empty()) continue;
    // The only axis of a vector is its length, unless it is called a batch.
    if (firsts != nullptr && (shape.size() > 1 || roles[i][0] == Role::Batch)) shape[0] = (*firsts)[i][0];
    if (declared[0].extent >= 0) shape[0] = declared[0].extent;
  }
  return arrays;
}

/// Empty if the file lacks an input, which opening the samples will report.
InputShapes shapes_in_file(const Declarations& inputs, const fs::path& file) {
  const std::vector<accuracy::NamedArray> arrays = accuracy::read_arrays(file);
  if (inputs.size() == 1 && arrays.size() == 1) return {arrays[0].values.shape()};
  InputShapes shapes;
  for (const importer::Declaration& input : inputs) {
    const auto found = std::ranges::find(arrays, input.name, &accuracy::NamedArray::name);
    if (found == arrays.end()) return {};
    shapes.push_back(found->values.shape());
  }
  return shapes;
}

bool is_as_declared(const importer::Declaration& input, const Shape& shape) {
  return !input.has_rank || std::ranges::equal(input.dimensions, shape, [](const auto& declared, int64_t extent) {
    return declared.extent < 0 || declared.extent == extent;
  });
}

}  // namespace

std::vector<InputShapes> shapes_in_data(const Declarations& inputs, const accuracy::SampleOptions& samples,
                                        bool all_are_stacks) {
  const Roles roles = roles_of(inputs);
  InputShapes ones;
  for (const importer::Declaration& input : inputs) ones.push_back(input.shape(1));
  std::vector<InputShapes> found;
  const auto add = [&](const InputShapes& arrays, bool is_alone) {
    if (arrays.size() != inputs.size()) return;
    InputShapes shapes =
        sample_in(inputs, roles, arrays, all_are_stacks || is_stack(roles, arrays, is_alone) ? &ones : nullptr);
    if (std::ranges::equal(inputs, shapes, is_as_declared)) found.push_back(std::move(shapes));
  };
  for (const std::vector<Tensor>& arrays : samples.given) add(shapes_of(arrays), samples.given_is_stack);
  if (samples.data.empty()) return found;
  const bool takes_pictures = !inputs.empty() && inputs[0].dimensions.size() == 4;
  const std::vector<fs::path> files = accuracy::array_files(samples, takes_pictures);
  for (const fs::path& file : files) add(shapes_in_file(inputs, file), files.size() == 1);
  return found;
}

accuracy::ShapeChooser shape_chooser(const Declarations& inputs, std::vector<Solver> profiles) {
  return [inputs, roles = roles_of(inputs), profiles = std::move(profiles)](const InputShapes& arrays, bool is_alone) {
    const InputShapes typical = profiles[0].shapes_at(profiles[0].typical());
    InputShapes own = sample_in(inputs, roles, arrays, nullptr);
    InputShapes cut = sample_in(inputs, roles, arrays, &typical);
    const auto is_taken = [&](const InputShapes& shapes) {
      return std::ranges::any_of(profiles, [&](const Solver& profile) { return profile.solve(shapes).has_value(); });
    };
    if (is_taken(cut) && (is_stack(roles, arrays, is_alone) || !is_taken(own))) return cut;
    Solver::Solution unused;
    choose_profile(profiles, own, unused);
    return own;
  };
}

accuracy::ShapeChooser shape_chooser(const Engine& engine) {
  std::vector<Solver> profiles;
  for (const Variant& variant : engine.variants) profiles.emplace_back(variant.signature);
  if (profiles.size() == 1 && profiles[0].open_symbols().empty()) return {};
  Declarations inputs;
  for (size_t i = 0; const SizedPort& port : profiles[0].signature().inputs) {
    importer::Declaration& input = inputs.emplace_back(importer::Declaration{port.name, port.type});
    const auto agrees = [&](const Solver& other) { return other.signature().inputs[i].shape == port.shape; };
    const bool all_agree = std::ranges::all_of(profiles, agrees);
    for (const Size& extent : port.shape)
      input.dimensions.push_back({all_agree && extent.is_number() ? extent.number() : -1});
    ++i;
  }
  return shape_chooser(inputs, std::move(profiles));
}

}  // namespace pn::engine
