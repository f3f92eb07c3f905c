#include "onnx/lowering/sequences.h"

#include "onnx/lowering/arrays.h"

namespace pn::importer {

// Its first item is missing, as none of a list can be, and its second is the tensor.
Val open_sequence(const Val& rows) { return Val::sequence({Val(), rows}); }

bool is_open_sequence(const Val& value) {
  return value.is_sequence() && value.items().size() == 2 && !value.items()[0];
}

Val rows_of(const Val& sequence) {
  if (is_open_sequence(sequence)) return sequence.items()[1];
  if (sequence.items().empty()) unsupported("An empty sequence that is more than appended to at run time");
  return stack(sequence.items(), 0);
}

Val with_rows_appended(const Val& sequence, const Val& rows) {
  return open_sequence(sequence.items().empty() ? rows : concat({rows_of(sequence), rows}, 0));
}

}  // namespace pn::importer
