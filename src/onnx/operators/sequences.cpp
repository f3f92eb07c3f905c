// Sequences inside a model, as exporters write Python's lists. They exist only during lowering (lowering/sequences.h).
#include <algorithm>

#include "onnx/lowering/branches.h"
#include "onnx/lowering/operator.h"
#include "onnx/lowering/sequences.h"

namespace pn::importer {
namespace {

/// A position that is known only at run time, counted from the front. The run stops unless it is at most `last`.
Val checked_position(const Val& given, const Size& length, const Size& last) {
  const Val number = cast(reshape(given, {}), DType::I64);
  const Val position = where(number < 0, number + as_data(length), number);
  return guarded(position, (position >= 0) & (position <= as_data(last)));
}

using AtPosition = std::function<Val(int64_t position)>;

Val branch_on(const Val& position, int64_t first, int64_t last, const AtPosition& lower) {
  if (first == last) return lower(first);
  const int64_t middle = (first + last) / 2;
  return choose(
      position <= as_data(middle), [&] { return Vals{branch_on(position, first, middle, lower)}; },
      [&] { return Vals{branch_on(position, middle + 1, last, lower)}; })[0];
}

/// For a list, at a position from 0 to `last`; without one, at `last`. One that is not known gets a branch for each.
Val at_position(const Vals& items, const Val& given, int64_t last, const AtPosition& lower) {
  require(last >= 0, "a position inside its sequence");
  if (given && !given.is_constant()) return branch_on(checked_position(given, items.size(), last), 0, last, lower);
  int64_t position = given ? given.integer() : last;
  if (position < 0) position += std::ssize(items);
  require(position >= 0 && position <= last, "a position inside its sequence");
  return lower(position);
}

/// Whether to work on the sequence's rows: it is open, or the position is and its items, with any other, are alike.
bool works_on_rows(const Val& sequence, const Val& position, const Val& other = {}) {
  if (is_open_sequence(sequence)) return true;
  const Vals& items = sequence.items();
  const auto is_like_first = [&](const Val& item) { return !item || item.shape() == items[0].shape(); };
  return position && !position.is_constant() && !items.empty() && std::ranges::all_of(items, is_like_first) &&
         is_like_first(other);
}

Val lower_sequence_at(const Call& call) {
  if (works_on_rows(call[0], call[1])) return gather(rows_of(call[0]), 0, reshape(call[1], {}));
  const Vals& items = call[0].items();
  return at_position(items, call[1], std::ssize(items) - 1, [&](int64_t position) { return items[position]; });
}

Val lower_sequence_insert(const Call& call) {
  if (works_on_rows(call[0], call[2], call[1])) {
    const Val longer = with_rows_appended(call[0], unsqueeze(call[1], 0));
    if (!call[2]) return longer;
    const Size length = rows_of(longer).dim(0) - 1;
    const Val position = checked_position(call[2], length, length);
    const Val places = arange(length + 1);
    const Val sources = where(places < position, places, where(equal(places, position), as_data(length), places - 1));
    return open_sequence(gather(rows_of(longer), 0, sources));
  }
  return at_position(call[0].items(), call[2], std::ssize(call[0].items()), [&](int64_t position) {
    Vals items = call[0].items();
    items.insert(items.begin() + position, call[1]);
    return Val::sequence(std::move(items));
  });
}

Val lower_sequence_erase(const Call& call) {
  if (works_on_rows(call[0], call[1])) {
    const Val rows = rows_of(call[0]);
    const Size last = rows.dim(0) - 1;
    if (!call[1]) return open_sequence(slice(rows, 0, 0, last));
    const Val places = arange(last);
    const Val stays = places < checked_position(call[1], last + 1, last);
    return open_sequence(gather(rows, 0, where(stays, places, places + 1)));
  }
  return at_position(call[0].items(), call[1], std::ssize(call[0].items()) - 1, [&](int64_t position) {
    Vals items = call[0].items();
    items.erase(items.begin() + position);
    return Val::sequence(std::move(items));
  });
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
