// Operators that read or write at positions which a tensor gives.
#include <algorithm>

#include "onnx/lowering/operator.h"

namespace pn::importer {
namespace {

/// With the node's reduction.
Val scattered(const Call& call, int64_t axis, const Val& data, const Val& indices, const Val& updates) {
  using enum op::Combine;
  const auto name = call.choice("reduction", {"none", "add", "mul", "max", "min", "mean"});
  if (updates.count() == 0) return data;
  if (name != "mean") {
    const auto combine = name == "add"   ? Sum
                         : name == "mul" ? Product
                         : name == "max" ? Max
                         : name == "min" ? Min
                                         : Replace;
    return emit(op::Scatter{axis, combine}, {data, indices, updates});
  }
  const DType wide = is_float(data.type())       ? computing_type(data.type())
                     : data.type() == DType::U64 ? DType::U64
                                                 : DType::I64;
  const Val sums = emit(op::Scatter{axis, Sum}, {cast(data, wide), indices, cast(updates, wide)});
  const Val counts =
      emit(op::Scatter{axis, Sum}, {full(data.shape(), 1, wide), indices, full(updates.shape(), 1, wide)});
  return cast((is_float(wide) ? sums : sums - apply(Fn::Mod, {sums, counts})) / counts, data.type());
}

/// Turns the tuples on the last axis of `indices` into row-major positions in `extents`. A tuple that is out of range
/// gives a position that is too, so that the primitive reports it.
Val flat_positions(const Val& indices, const Sizes& extents) {
  if (extents.size() == 1) return squeeze(indices, -1);
  Vals parts;
  for (int64_t i = 0; i < std::ssize(extents); ++i) parts.push_back(cast(element(indices, -1, i), DType::I64));
  const auto is_inside = [](const Val& part, const Size& extent) { return require_inside(part, extent); };
  if (!parts.empty() && std::ranges::equal(parts, extents, is_inside)) {
    for (size_t i = 1; i < parts.size(); ++i) parts[0] = parts[0] * amount(extents[i]) + parts[i];
    return parts[0];
  }
  Val position = full(part_of(indices.shape(), 0, -1), 0, DType::I64);
  Val valid = scalar(1, DType::Bool);
  for (size_t i = 0; i < extents.size(); ++i) {
    const Operand extent = amount(extents[i]);
    const Val index = where(parts[i] < 0, parts[i] + extent, parts[i]);
    position = i == 0 ? index : position * extent + index;
    valid = valid & (index >= 0) & (index < extent);
  }
  return where(valid, position, amount(extents.count()));
}

Val lower_gather_nd(const Call& call) {
  const Val& x = call[0];
  const Val& indices = call[1];
  const int64_t batch_axes = call.size("batch_dims", 0, 0);
  const int64_t end = batch_axes + fixed(indices.dim(-1), "the length of an index");
  require(batch_axes < indices.rank() && end <= x.rank(), "indices no longer than its data's rank");
  const Sizes extents = part_of(x.shape(), batch_axes, end);
  const Sizes item = part_of(x.shape(), end);
  const Val positions = flat_positions(indices, extents);
  if (batch_axes == 0) return gather(reshape(x, joined({element_count(extents)}, item)), 0, positions);

  const Sizes batch = part_of(x.shape(), 0, batch_axes);
  require_equal(part_of(indices.shape(), 0, batch_axes), batch, "data and indices with the same batch dimensions");
  const Val rows = reshape(x, {element_count(batch), element_count(extents), element_count(item)});
  const Val wanted = reshape(positions, {rows.dim(0), part_of(positions.shape(), batch_axes).count(), 1});
  return reshape(emit(op::GatherElements{1}, {rows, broadcast(wanted, with_dim(wanted, 2, rows.dim(2)))}),
                 joined(positions.shape(), item));
}

Val lower_scatter_nd(const Call& call) {
  const Val& x = call[0];
  const int64_t depth = fixed(call[1].dim(-1), "the length of an index");
  require(depth <= x.rank(), "indices no longer than its data's rank");
  const Sizes extents = part_of(x.shape(), 0, depth);
  const Val rows = reshape(x, {element_count(extents), element_count(part_of(x.shape(), depth))});
  const Val positions = reshape(flat_positions(call[1], extents), {-1, 1});
  const Val updates = reshape(call[2], {positions.dim(0), rows.dim(1)});
  return reshape(scattered(call, 0, rows, broadcast(positions, updates.shape()), updates), x.shape());
}

Val lower_scatter_elements(const Call& call) {
  return scattered(call, call[0].axis(call.integer("axis", 0)), call[0], call[1], call[2]);
}

Val lower_tensor_scatter(const Call& call) {
  const Val& cache = call[0];
  const Val& update = call[1];
  const int64_t axis = cache.axis(call.integer("axis", -2));
  if (call.choice("mode", {"linear", "circular"}) == "linear") {
    const Val starts = call[2] ? call[2] : full({cache.dim(0)}, 0, DType::I64);
    return emit(op::Append{axis, cache.dim(axis), cache.dim(axis)}, {cache, update, starts});
  }
  Val positions = along(arange(update.dim(axis)), axis, cache.rank());
  if (call[2]) positions = positions + along(call[2], 0, cache.rank());
  positions = apply(Fn::Mod, {positions, amount(cache.dim(axis))});
  return emit(op::Scatter{axis}, {cache, broadcast(positions, update.shape()), update});
}

Val lower_reverse_sequence(const Call& call) {
  const Val& x = call[0];
  const int64_t axis = x.axis(call.integer("time_axis", 0));
  const Val times = along(arange(x.dim(axis)), axis, x.rank());
  const Val lengths = along(call[1], x.axis(call.integer("batch_axis", 1)), x.rank());
  return emit(op::GatherElements{axis}, {x, broadcast(where(times < lengths, lengths - 1 - times, times), x.shape())});
}

const Family kIndexing{
    "Indexing",
    {
        {"Gather", "axis", [](const Call& call) { return gather(call[0], call.integer("axis", 0), call[1]); },
         "Regular constant indices become a view."},
        {"GatherElements", "axis",
         [](const Call& call) {
           return emit(op::GatherElements{call[0].axis(call.integer("axis", 0))}, {call[0], call[1]});
         }},
        {"GatherND", "batch_dims", lower_gather_nd},
        {"ReverseSequence", "batch_axis time_axis", lower_reverse_sequence},
        {"Scatter", "axis", lower_scatter_elements},
        {"ScatterElements", "axis reduction", lower_scatter_elements},
        {"ScatterND", "reduction", lower_scatter_nd},
        {"TensorScatter", "axis mode", lower_tensor_scatter},
    }};

}  // namespace
}  // namespace pn::importer
