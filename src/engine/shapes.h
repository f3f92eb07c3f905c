// The input shapes that an engine serves, and trtexec's rules for working them out from what the user gave.
#pragma once

#include "onnx/import.h"

namespace pn::engine {

/// One shape for each input, in the model's order.
using InputShapes = std::vector<Shape>;

/// Shapes by name, as the user gave them. A name may hold one `*`.
using NamedShapes = std::vector<std::pair<std::string, Shape>>;

struct NamedProfile {
  NamedShapes min, opt, max;
};

/// A range of shapes, tuned for `opt`.
struct Profile {
  InputShapes min, opt, max;

  [[nodiscard]] bool contains(const InputShapes& shapes) const;
  PN_FIELDS(min, opt, max)
};

/// Parses "name:1x3x224x224,'other:0':scalar". `flag` is for messages.
NamedShapes parse_named_shapes(std::string_view text, std::string_view flag);

/// Splits "name:value,..." where trtexec does: a name ends at the last colon, and may be single-quoted.
std::vector<std::pair<std::string, std::string>> parse_named_values(std::string_view text, std::string_view flag);

/// For each of `names`, the index of the pattern that names it (exactly if any does, else by `*`), or -1. Throws Error
/// for a pattern that names nothing.
std::vector<int> match_names(const std::vector<std::string>& names, const std::vector<std::string>& patterns);

/// At least one profile. An input with no range takes its shape from `run_shapes`, else from the model, where a
/// dynamic dimension becomes 1.
std::vector<Profile> resolve_profiles(const std::vector<importer::Declaration>& inputs,
                                      const std::vector<NamedProfile>& profiles, const NamedShapes& run_shapes);

/// Every set of shapes in the range, where dimensions of one symbol move together. Nothing if there are over `limit`.
std::optional<std::vector<InputShapes>> list_shapes(const std::vector<importer::Declaration>& inputs,
                                                    const Profile& profile, size_t limit);

/// `base`, with the shapes that `changes` names.
InputShapes with_shapes(const std::vector<Port>& inputs, InputShapes base, const NamedShapes& changes);

/// Such as "x: 1x3x32x32 to 4x3x64x64, mask: 1x8".
std::string range_text(const std::vector<Port>& inputs, const Profile& profile);
std::string shapes_text(const std::vector<Port>& inputs, const InputShapes& shapes);

InputShapes shapes_of(const std::vector<Port>& ports);
InputShapes shapes_of(const std::vector<Tensor>& tensors);

}  // namespace pn::engine
