// Operators that rearrange elements in a regular way, and so become views where they can.
#include <algorithm>

#include "base/log.h"
#include "onnx/lowering/operator.h"
#include "onnx/lowering/positions.h"

namespace pn::importer {
namespace {

/// An open size is taken as it is, even where it turns out to be 0. Any other element may mean "the same" or "the
/// rest".
Val lower_reshape(const Call& call) {
  const Val& x = call[0];
  const Val stated = call.list("shape", 1);
  const bool copies_zeros = !call.flag("allowzero");
  Vals extents;
  for (int64_t axis = 0; axis < stated.count().number(); ++axis) {
    Val extent = slice(stated, 0, axis, 1);
    const std::optional<Size> known = extent.known_size();
    if (copies_zeros && known == Size(0)) extent = size_list({x.dim(axis)});
    if (copies_zeros && !known && axis < x.rank()) extent = where(equal(extent, 0), amount(x.dim(axis)), extent);
    extents.push_back(extent);
  }
  const bool names_the_rest =
      std::ranges::count(extents, Size(-1), [](const Val& one) { return one.known_size(); }) > 0;
  Sizes shape;
  for (const Val& extent : extents) {
    if (names_the_rest || extent.known_size()) {
      shape.push_back(extent.size());
    } else {
      const Val others = apply(Fn::Abs, reduce(op::Combine::Product, concat(extents, 0), {0}));
      shape.push_back(where(equal(extent, -1), amount(x.count()) / others, extent).size());
    }
  }
  return reshape(x, shape);
}

Val lower_flatten(const Call& call) {
  const Val& x = call[0];
  const int64_t axis = call.integer("axis", 1);
  require(axis >= -x.rank() && axis <= x.rank(), "an axis within its input's rank");
  return reshape(x, {element_count(part_of(x.shape(), 0, axis)), element_count(part_of(x.shape(), axis))});
}

Val lower_squeeze(const Call& call) {
  const Val& x = call[0];
  const Val stated = call.list("axes", 1);
  if (stated && !stated.is_constant()) {
    return without_flagged_axes(x, axes_as_flags(stated, x.rank()), stated.count().number());
  }
  Shape axes = stated ? stated.integers() : Shape();
  for (int64_t& axis : axes) {
    require_equal(x.dim(axis), 1, "axes of extent 1 to remove");
    axis = x.axis(axis);
  }
  Sizes shape;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (axes.empty() ? x.dim(axis) != 1 : std::ranges::count(axes, axis) == 0) shape.push_back(x.dim(axis));
  }
  if (axes.empty() &&
      std::ranges::any_of(shape, [](const Size& extent) { return extent.low() <= 1 && extent.high() >= 1; })) {
    log::warning("The Squeeze '{}' names no axes. It keeps those of an open size, even in a run where that is 1.",
                 call.name());
  }
  return shape == x.shape() ? x : emit_fitting(op::Reshape{shape}, {x});
}

Val unsqueeze_by_run_time_axes(const Val& x, const Val& axes) {
  const int64_t rank = x.rank() + axes.count().number();
  const Val is_old = cast(apply(Fn::Not, axes_as_flags(axes, rank)), DType::I64);
  const Val numbers = emit(op::Accumulate{}, {is_old}) * is_old;
  return reshape(x, gather(size_list(joined({1}, x.shape())), 0, numbers)
                        .sizes({}, joined(Shape(rank - x.rank(), 1), x.shape().typical())));
}

Val lower_unsqueeze(const Call& call) {
  if (call[1] && !call[1].is_constant()) return unsqueeze_by_run_time_axes(call[0], call.list("axes", 1));
  Shape axes = call.integers_or_input("axes", 1);
  Sizes shape = call[0].shape();
  const int64_t rank = call[0].rank() + std::ssize(axes);
  for (int64_t& axis : axes) axis += axis < 0 ? rank : 0;
  std::ranges::sort(axes);
  for (const int64_t axis : axes) {
    require(axis >= 0 && axis <= std::ssize(shape), "axes within its output's rank");
    shape.insert(shape.begin() + axis, 1);
  }
  return reshape(call[0], shape);
}

Val lower_transpose(const Call& call) {
  Shape reversed = count_up(call[0].rank());
  std::ranges::reverse(reversed);
  return transpose(call[0], call.integers("perm", reversed));
}

Val lower_expand(const Call& call) {
  const Val& x = call[0];
  const Val stated = call.list("shape", 1);
  Sizes wanted(stated.count().number());
  for (int64_t i = 0; i < std::ssize(wanted); ++i) {
    const Val extent = element(stated, 0, i);
    const int64_t axis = i + x.rank() - std::ssize(wanted);
    // Beside a number above 1, data can only say that number or 1.
    const bool is_settled = !extent.known_size() && axis >= 0 && x.dim(axis).low() > 1;
    wanted[i] = is_settled ? x.dim(axis) : extent.size();
  }
  const Val ready = ready_to_broadcast(x, wanted);
  const Sizes shape = broadcast_sizes(ready.shape(), wanted);
  for (size_t i = 0; i < wanted.size(); ++i) {
    if (wanted[i] != 1)
      require_equal(wanted[i], shape[shape.size() - wanted.size() + i], "a shape that its input broadcasts to");
  }
  return broadcast(ready, shape);
}

Val lower_tile(const Call& call) {
  const Val& x = call[0];
  const Sizes repeats = call[1].sizes();
  require(std::ssize(repeats) == x.rank(), "one count for each axis");
  Sizes source;
  Sizes spread;
  Sizes result;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (repeats[axis] != 1 && x.dim(axis) != 1) {
      source.push_back(1);
      spread.push_back(repeats[axis]);
    }
    result.push_back(Sizes{repeats[axis], x.dim(axis)}.count());
    source.push_back(x.dim(axis));
    spread.push_back(x.dim(axis) == 1 ? repeats[axis] : x.dim(axis));
  }
  return reshape(broadcast(reshape(x, source), spread), result);
}

Val lower_depth_to_space(const Call& call) {
  const Val& x = call[0].of_rank(4);
  const int64_t block = call.size("blocksize", 0);
  const Size depth = x.dim(1) / (block * block);
  const Val blocks =
      call.choice("mode", {"DCR", "CRD"}) == "DCR"
          ? transpose(reshape(x, {x.dim(0), block, block, depth, x.dim(2), x.dim(3)}), {0, 3, 4, 1, 5, 2})
          : transpose(reshape(x, {x.dim(0), depth, block, block, x.dim(2), x.dim(3)}), {0, 1, 4, 2, 5, 3});
  return reshape(blocks, {x.dim(0), depth, x.dim(2) * block, x.dim(3) * block});
}

Val lower_space_to_depth(const Call& call) {
  const Val& x = call[0].of_rank(4);
  const int64_t block = call.size("blocksize", 0);
  const Val blocks = reshape(x, {x.dim(0), x.dim(1), x.dim(2) / block, block, x.dim(3) / block, block});
  const Shape order = call.choice("mode", {"DCR", "CRD"}) == "DCR" ? Shape{0, 3, 5, 1, 2, 4} : Shape{0, 1, 3, 5, 2, 4};
  return reshape(transpose(blocks, order), {x.dim(0), x.dim(1) * block * block, blocks.dim(2), blocks.dim(4)});
}

const Family kLayout{
    "Layout",
    {
        {"Concat", "axis", [](const Call& call) { return concat(call.inputs(), call.integer("axis", 1)); }},
        {"DepthToSpace", "blocksize mode", lower_depth_to_space},
        {"Expand", "", lower_expand},
        {"Flatten", "axis", lower_flatten},
        {"Identity", "", [](const Call& call) { return call[0]; }},
        {"Reshape", "allowzero", lower_reshape},
        {"SpaceToDepth", "blocksize mode", lower_space_to_depth},
        {"Squeeze", "axes", lower_squeeze, "Without axes, it keeps those of an open size."},
        {"Tile", "", lower_tile},
        {"Transpose", "perm", lower_transpose},
        {"Unsqueeze", "axes", lower_unsqueeze},
    }};

}  // namespace
}  // namespace pn::importer
