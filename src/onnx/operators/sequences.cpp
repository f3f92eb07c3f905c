// Sequences inside a model, as exporters write Python's lists. They exist only during lowering.
#include <algorithm>

#include "onnx/lowering/operator.h"
#include "onnx/lowering/sequences.h"

namespace pn::importer {
namespace {

/// The position in input `input`, from 0 to `last`; without that input, `last`.
int64_t sequence_position(const Call& call, size_t input, int64_t last) {
  int64_t position = call[input] ? call[input].integer() : last;
  if (position < 0) position += std::ssize(call[0].items());
  require(position >= 0 && position <= last, "a position inside its sequence");
  return position;
}

Val lower_sequence_at(const Call& call) {
  if (is_open_sequence(call[0])) return gather(rows_of(call[0]), 0, reshape(call[1], {}));
  const Vals& items = call[0].items();
  const auto is_like_first = [&](const Val& item) { return item.shape() == items[0].shape(); };
  if (!call[1].is_constant() && std::ranges::all_of(items, is_like_first)) {
    return gather(stack(items, 0), 0, reshape(call[1], {}));
  }
  return items[sequence_position(call, 1, std::ssize(items) - 1)];
}

Val lower_sequence_insert(const Call& call) {
  if (is_open_sequence(call[0]) && !call[2]) return with_rows_appended(call[0], unsqueeze(call[1], 0));
  Vals items = listed_items(call[0]);
  items.insert(items.begin() + sequence_position(call, 2, std::ssize(items)), call[1]);
  return Val::sequence(std::move(items));
}

Val lower_sequence_erase(const Call& call) {
  if (is_open_sequence(call[0]) && (!call[1] || call[1].known_size() == Size(-1))) {
    const Val rows = rows_of(call[0]);
    return open_sequence(slice(rows, 0, 0, rows.dim(0) - 1));
  }
  Vals items = listed_items(call[0]);
  items.erase(items.begin() + sequence_position(call, 1, std::ssize(items) - 1));
  return Val::sequence(std::move(items));
}

Val lower_split_to_sequence(const Call& call) {
  const Val& x = call[0];
  const int64_t axis = call.integer("axis", 0);
  Sizes sizes = call[1] ? call[1].sizes() : Sizes{1};
  if ((!call[1] || call[1].rank() == 0) && sizes[0] == 1 && !x.dim(axis).is_number()) {
    const Val rows = move_axis(x, axis, 0);
    return open_sequence(call[1] || call.flag("keepdims", true) ? unsqueeze(rows, x.axis(axis) + 1) : rows);
  }
  if (!call[1] || call[1].rank() == 0) {
    const Size size = least(sizes[0], kMaxElements);
    require_at_most(1, size, "a positive size");
    const int64_t count = table_size({fixed(ceil_div(x.dim(axis), size), "the length of a sequence")});
    sizes.assign(count, size);
    if (count > 0) sizes.back() = x.dim(axis) - size * (count - 1);
  }
  Vals items;
  Size start;
  for (const Size& size : sizes) {
    items.push_back(call[1] || call.flag("keepdims", true) ? slice(x, axis, start, size) : element(x, axis, start));
    start += size;
  }
  return Val::sequence(std::move(items));
}

Val lower_concat_from_sequence(const Call& call) {
  const int64_t axis = call.integer("axis");
  if (!is_open_sequence(call[0])) return (call.flag("new_axis") ? stack : concat)(call[0].items(), axis);
  const Val rows = rows_of(call[0]);
  if (call.flag("new_axis")) return move_axis(rows, 0, axis);
  const int64_t place = rows.axis(axis < 0 ? axis : axis + 1) - 1;
  require(place >= 0, "an axis that its items have");
  Sizes shape = part_of(rows.shape(), 1);
  shape[place] *= rows.dim(0);
  return reshape(move_axis(rows, 0, place), shape);
}

Val lower_sequence_length(const Call& call) {
  return as_data(is_open_sequence(call[0]) ? rows_of(call[0]).dim(0) : call[0].items().size());
}

const Family kSequences{"Sequences",
                        {
                            {"ConcatFromSequence", "axis new_axis", lower_concat_from_sequence},
                            {"SequenceAt", "", lower_sequence_at},
                            {"SequenceConstruct", "", [](const Call& call) { return Val::sequence(call.inputs()); }},
                            {"SequenceEmpty", "dtype", [](const Call&) { return Val::sequence({}); }},
                            {"SequenceErase", "", lower_sequence_erase},
                            {"SequenceInsert", "", lower_sequence_insert},
                            {"SequenceLength", "", lower_sequence_length},
                            {"SplitToSequence", "axis keepdims", lower_split_to_sequence},
                        }};

}  // namespace
}  // namespace pn::importer
