// Operators that rearrange elements in a regular way, and so become views where they can.
#include <algorithm>

#include "onnx/lowering/operator.h"

namespace pn::importer {
namespace {

Val lower_reshape(const Call& call) {
  Shape shape = call[1].integers();
  for (int64_t axis = 0; axis < std::ssize(shape) && !call.flag("allowzero"); ++axis) {
    if (shape[axis] == 0) shape[axis] = call[0].dim(axis);
  }
  return reshape(call[0], shape);
}

Val lower_flatten(const Call& call) {
  const Val& x = call[0];
  const int64_t axis = call.integer("axis", 1);
  require(axis >= -x.rank() && axis <= x.rank(), "an axis within its input's rank");
  return reshape(x, {element_count(part_of(x.shape(), 0, axis)), element_count(part_of(x.shape(), axis))});
}

Val lower_squeeze(const Call& call) {
  const Val& x = call[0];
  Shape axes = call.integers_or_input("axes", 1);
  for (int64_t& axis : axes) {
    require(x.dim(axis) == 1, "axes of extent 1 to remove");
    axis = x.axis(axis);
  }
  Shape shape;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (axes.empty() ? x.dim(axis) != 1 : std::ranges::count(axes, axis) == 0) shape.push_back(x.dim(axis));
  }
  return reshape(x, shape);
}

Val lower_unsqueeze(const Call& call) {
  Shape axes = call.integers_or_input("axes", 1);
  Shape shape = call[0].shape();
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

Val lower_slice(const Call& call) {
  const Val& x = call[0];
  const Shape starts = call.integers_or_input("starts", 1);
  const Shape ends = call.integers_or_input("ends", 2);
  const Shape axes = call.integers_or_input("axes", 3, count_up(std::ssize(starts)));
  const Shape steps = call.integers_or_input("steps", 4, Shape(starts.size(), 1));
  require(ends.size() == starts.size() && axes.size() == starts.size() && steps.size() == starts.size(),
          "starts, ends, axes and steps of one length");
  const op::Slice whole{Shape(x.rank(), 0), Shape(x.rank(), 1), x.shape()};
  op::Slice range = whole;
  for (size_t i = 0; i < starts.size(); ++i) {
    const int64_t axis = x.axis(axes[i]);
    const int64_t extent = x.dim(axis);
    const int64_t step = std::clamp(steps[i], -kMaxElements, kMaxElements);
    require(step != 0, "steps that are not zero");
    if (extent == 0) continue;
    const auto bound = [&](int64_t at, int64_t lowest) {
      return std::clamp(at < 0 ? at + extent : at, lowest, step > 0 ? extent : extent - 1);
    };
    const int64_t start = bound(starts[i], 0);
    const int64_t distance = step > 0 ? bound(ends[i], 0) - start : start - bound(ends[i], -1);
    range.starts[axis] = start;
    range.shape[axis] = ceil_div(std::max<int64_t>(distance, 0), std::abs(step));
    range.steps[axis] = range.shape[axis] > 1 ? step : 1;
  }
  return range == whole ? x : emit(range, {x});
}

Vals lower_split(const Call& call) {
  const int64_t axis = call.integer("axis", 0);
  const int64_t extent = call[0].dim(axis);
  Shape sizes = call.integers_or_input("split", 1);
  if (sizes.empty()) {
    const int64_t size = ceil_div(extent, call.output_count());
    for (int64_t i = 0; i < call.output_count(); ++i) sizes.push_back(std::clamp<int64_t>(extent - i * size, 0, size));
  }
  Vals parts;
  int64_t start = 0;
  for (const int64_t size : sizes) {
    parts.push_back(slice(call[0], axis, start, size));
    start += size;
  }
  require(start == extent && std::ssize(parts) == call.output_count(),
          "sizes that add up to its axis, one for each output");
  return parts;
}

Val lower_tile(const Call& call) {
  const Val& x = call[0];
  const Shape repeats = call[1].integers();
  require(std::ssize(repeats) == x.rank(), "one count for each axis");
  Shape source;
  Shape spread;
  Shape result;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (repeats[axis] != 1 && x.dim(axis) != 1) {
      source.push_back(1);
      spread.push_back(repeats[axis]);
    }
    result.push_back(element_count({repeats[axis], x.dim(axis)}));
    source.push_back(x.dim(axis));
    spread.push_back(x.dim(axis) == 1 ? repeats[axis] : x.dim(axis));
  }
  return reshape(broadcast(reshape(x, source), spread), result);
}

Val lower_depth_to_space(const Call& call) {
  const Val& x = call[0].of_rank(4);
  const int64_t block = call.size("blocksize", 0);
  const int64_t depth = x.dim(1) / (block * block);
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
        {"Expand", "",
         [](const Call& call) { return broadcast(call[0], broadcast_shapes(call[0].shape(), call[1].integers())); }},
        {"Flatten", "axis", lower_flatten},
        {"Identity", "", [](const Call& call) { return call[0]; }},
        {"Reshape", "allowzero", lower_reshape},
        {"Slice", "axes ends starts", lower_slice},
        {"SpaceToDepth", "blocksize mode", lower_space_to_depth},
        {"Split", "axis num_outputs split", lower_split},
        {"Squeeze", "axes", lower_squeeze},
        {"Tile", "", lower_tile},
        {"Transpose", "perm", lower_transpose},
        {"Unsqueeze", "axes", lower_unsqueeze},
    }};

}  // namespace
}  // namespace pn::importer
