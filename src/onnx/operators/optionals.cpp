// Optionals. Tests of an optional input of the model have become reads of a flag (optional_inputs.h).
#include "onnx/lowering/operator.h"

namespace pn::importer {
namespace {

Val lower_has_element(const Call& call) { return scalar(call[0] ? 1 : 0, DType::Bool); }

Val lower_get_element(const Call& call) {
  require(static_cast<bool>(call[0]), "an optional that holds a value");
  return call[1] ? guarded(call[0], call[1]) : call[0];
}

const Family kOptionals{"Optionals",
                        {
                            {"OptionalGetElement", "", lower_get_element, "A run fails if the input was left out"},
                            {"OptionalHasElement", "", lower_has_element},
                        }};

}  // namespace
}  // namespace pn::importer
