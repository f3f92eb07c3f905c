// A sequence of a known length is a list of values. One whose length is open is a single tensor, with a row for each
// item, so its items have one shape.
#pragma once

#include "onnx/lowering/val.h"

namespace pn::importer {

Val open_sequence(const Val& rows);
bool is_open_sequence(const Val& value);
/// The items of a sequence of either kind, stacked.
Val rows_of(const Val& sequence);
/// A sequence with more items after its own.
Val with_rows_appended(const Val& sequence, const Val& rows);

}  // namespace pn::importer
