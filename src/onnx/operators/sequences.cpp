// Sequences inside a model, as exporters write Python's lists. They exist only during lowering (lowering/sequences.h).
#include <algorithm>

#include "onnx/lowering/branches.h"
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

/// A position that is known only at run time, counted from the front. The run stops unless it is at most `last`.
Val checked_position(const Val& given, const Size& length, const Size& last) {
  const Val number = cast(reshape(given, {}), DType::I64);
  const Val position = where(number < 0, number + as_data(length), number);
  return guarded(position, (position >= 0) & (position <= as_data(last)));
}

/// Among items of different shapes, from `first` to before `end`.
Val item_at(const Vals& items, const Val& position, int64_t first, int64_t end) {
  if (end - first == 1) return items[first];
  const int64_t middle = (first + end) / 2;
  return choose(
      position < as_data(middle), [&] { return Vals{item_at(items, position, first, middle)}; },
      [&] { return Vals{item_at(items, position, middle, end)}; })[0];
}

Val lower_sequence_at(const Call& call) {
  if (is_open_sequence(call[0])) return gather(rows_of(call[0]), 0, reshape(call[1], {}));
  const Vals& items = call[0].items();
  const auto is_like_first = [&](const Val& item) { return item.shape() == items[0].shape(); };
  const int64_t length = std::ssize(items);
  if (call[1].is_constant()) return items[sequence_position(call, 1, length - 1)];
  if (std::ranges::all_of(items, is_like_first)) return gather(stack(items, 0), 0, reshape(call[1], {}));
  return item_at(items, checked_position(call[1], length, length - 1), 0, length);
}

Val lower_sequence_insert(const Call& call) {
  if (is_open_sequence(call[0]) || (call[2] && !call[2].is_constant())) {
    const Val longer = with_rows_appended(call[0], unsqueeze(call[1], 0));
    if (!call[2]) return longer;
    const Size length = rows_of(longer).dim(0) - 1;
    const Val position = checked_position(call[2], length, length);
    const Val places = arange(length + 1);
    const Val sources = where(places < position, places, where(equal(places, position), as_data(length), places - 1));
    return open_sequence(gather(rows_of(longer), 0, sources));
  }
  Vals items = call[0].items();
  items.insert(items.begin() + sequence_position(call, 2, std::ssize(items)), call[1]);
  return Val::sequence(std::move(items));
}

Val lower_sequence_erase(const Call& call) {
  if (is_open_sequence(call[0]) || (call[1] && !call[1].is_constant())) {
    const Val rows = rows_of(call[0]);
    const Size last = rows.dim(0) - 1;
    if (!call[1]) return open_sequence(slice(rows, 0, 0, last));
    const Val places = arange(last);
    return open_sequence(
        gather(rows, 0, where(places < checked_position(call[1], last + 1, last), places, places + 1)));
  }
  Vals items = call[0].items();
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
