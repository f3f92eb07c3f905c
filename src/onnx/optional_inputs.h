// Three things in ONNX become inputs that a caller may leave out: optionals, inputs with an initializer, and the seed
// of random operators.
#pragma once

#include <set>

#include "onnx/definition.h"

namespace pn::importer {

/// For an input that `model.graph` lists, of ONNX's type optional(tensor). Throws Error unless its shape is fixed.
void add_optional_tensor(ModelDef& model, const Declaration& input);

/// `listed` are the initializers that the file also lists as inputs. Some exporters list every weight, so only a few
/// small settings that element-wise arithmetic reads become inputs. The others stay constants.
void add_inputs_with_defaults(ModelDef& model, const std::set<std::string>& listed);

/// If the model has random operators, gives each the seed as its second input.
void add_random_seed(ModelDef& model);

/// An attribute of a random operator, which tells its numbers from those of the others.
inline constexpr const char* kRandomStream = "_stream";

}  // namespace pn::importer
