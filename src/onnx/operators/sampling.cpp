// Operators that read an image at run-time coordinates. Each corner around a point is one Gather of whole pixels.
#include <algorithm>
#include <cmath>

#include "onnx/lowering/positions.h"
#include "onnx/lowering/region.h"
#include "onnx/operators/windows.h"

namespace pn::importer {
namespace {

/// A position along one axis, as whole numbers in floats, and its share of the result.
struct Corner {
  Val position, weight;
};
using Corners = std::vector<Corner>;

/// The pixels of x [N, C, ...] as the rows of a matrix.
class Pixels {
 public:
  explicit Pixels(const Val& x)
      : extents_(part_of(x.shape(), 2)), rows_(reshape(move_axis(x, 1, -1), {-1, x.dim(1)})) {}

  /// Combines the weighted pixels at every choice of one corner for each axis. What lies outside counts as zero.
  /// `image` holds int64 positions on the first axis. Gives the shape of the points, then the channels.
  [[nodiscard]] Val sample(const Val& image, std::vector<Corners> axes, Fn combine = Fn::Add) const {
    for (size_t axis = 0; axis < axes.size(); ++axis) {
      const Size last = extents_[axis] - 1;
      for (auto& [position, weight] : axes[axis]) {
        weight = where((position >= 0) & (position <= amount(last, position.type())), weight, 0);
        position = clamp(cast(position, DType::I64), 0, amount(last));
      }
    }
    end_of_step();
    Corners corners{{image, {}}};
    for (size_t axis = 0; axis < axes.size(); ++axis) {
      Corners finer;
      for (const auto& [row, weight] : corners) {
        for (const Corner& next : axes[axis]) {
          finer.push_back({row * amount(extents_[axis]) + next.position, weight ? weight * next.weight : next.weight});
        }
      }
      corners = finer;
    }
    Val total;
    for (const auto& [row, weight] : corners) {
      const Val term = gather(rows_, 0, row) * unsqueeze(weight, -1);
      total = total ? apply(combine, {total, term}) : term;
    }
    return total;
  }

 private:
  Sizes extents_;
  Val rows_;
};

Corners linear_corners(const Val& at) {
  const Val low = apply(Fn::Floor, at);
  return {{low, 1 - (at - low)}, {low + 1, at - low}};
}

Corners cubic_corners(const Val& at) {
  constexpr double kA = -0.75;
  const auto near = [](const Val& d) { return (d * (kA + 2) - (kA + 3)) * d * d + 1; };
  const auto far = [](const Val& d) { return ((d - 5) * d + 8) * d * kA - 4 * kA; };
  const Val low = apply(Fn::Floor, at);
  const Val t = at - low;
  return {{low - 1, far(t + 1)}, {low, near(t)}, {low + 1, near(1 - t)}, {low + 2, far(2 - t)}};
}

/// Brings a coordinate inside, as GridSample's padding mode says.
Val folded_inside(const Val& at, std::string_view padding, const Size& extent, bool aligned) {
  if (padding == "zeros") return at;
  const Operand last = amount(extent - 1, at.type());
  if (padding == "border" || extent == 1) return clamp(at, 0, last);
  const double low = aligned ? 0 : -0.5;
  const Size span = aligned ? greatest(extent - 1, 1) : extent;
  const Val turned = apply(Fn::Mod, {at - low, amount(span * 2, at.type())}) - amount(span, at.type());
  return clamp(amount(span, at.type(), 1, low) - apply(Fn::Abs, turned), 0, last);
}

Val lower_grid_sample(const Call& call) {
  const Val x = is_float(call[0].type()) ? call[0] : cast(call[0], DType::F32);
  const Val grid = cast(call[1].of_rank(x.rank()), computing_type(call[1].type()));
  require(x.rank() >= 3 && x.rank() <= 6, "1 to 4 spatial axes");
  require_equal(grid.dim(-1), x.rank() - 2, "a coordinate for each spatial axis");
  const auto mode = call.choice("mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"});
  const auto padding = call.choice("padding_mode", {"zeros", "border", "reflection"});
  const bool aligned = call.flag("align_corners");
  std::vector<Corners> axes;
  for (int64_t axis = 2; axis < x.rank(); ++axis) {
    const Size extent = x.dim(axis);
    const Val unit = element(grid, -1, x.rank() - 1 - axis) + 1;
    const Val at =
        aligned ? unit * amount(extent - 1, unit.type(), 0.5) : (unit * amount(extent, unit.type()) - 1) * 0.5;
    const auto inside = [&](const Val& position) { return folded_inside(position, padding, extent, aligned); };
    if (mode.ends_with("cubic")) {
      for (Corner& corner : axes.emplace_back(cubic_corners(at))) corner.position = inside(corner.position);
    } else if (mode == "nearest") {
      axes.push_back({{apply(Fn::Round, inside(at)), scalar(1, at.type())}});
    } else {
      axes.push_back(linear_corners(inside(at)));
    }
  }
  return cast(move_axis(Pixels(x).sample(along(arange(x.dim(0)), 0, x.rank() - 1), axes), -1, 1), call[0].type());
}

Val lower_affine_grid(const Call& call) {
  const Sizes space = slice(call.list("size", 1), 0, 2, call[1].count() - 2).sizes();
  const Val& theta = call[0].of_rank(3);
  const DType type = computing_type(theta.type());
  Vals coordinates{full(space, 1, type)};
  for (int64_t axis = 0; axis < std::ssize(space); ++axis) {
    const Size& extent = space[axis];
    const Val steps = arange(space[axis], type) * 2;
    const Val unit = call.flag("align_corners") ? steps / amount(greatest(extent - 1, 1), type) - 1
                                                : (steps + 1) / amount(extent, type) - 1;
    coordinates.insert(coordinates.begin(), broadcast(along(unit, axis, std::ssize(space)), space));
  }
  const Val points = reshape(stack(coordinates, -1), {-1, std::ssize(coordinates)});
  const Val moved = matmul(points, transposed(cast(theta, type)));
  return cast(reshape(moved, joined(joined({theta.dim(0)}, space), {theta.dim(1)})), theta.type());
}

/// Gives [R, height, width, C]. The points lie on the axes [R, height, samples, width, samples].
Val align_regions(const Call& call, const Pixels& pixels, const Val& regions, const Val& images) {
  const bool half_pixel = call.opset() >= 16 && call.choice("coordinate_transformation_mode",
                                                            {"half_pixel", "output_half_pixel"}) == "half_pixel";
  const bool average = call.choice("mode", {"avg", "max"}) == "avg";
  std::vector<Corners> axes;
  Val has_samples;
  for (const int64_t axis : {0, 1}) {
    const int64_t bins = call.size(axis == 0 ? "output_height" : "output_width", 1);
    const auto edge = [&](int64_t column) {
      return along(element(regions, 1, column), 0, 5) * call.real("spatial_scale", 1) - (half_pixel ? 0.5 : 0);
    };
    const Val start = edge(1 - axis);
    const Val bin =
        (half_pixel ? edge(3 - axis) - start : maximum(edge(3 - axis) - start, 1)) / static_cast<double>(bins);
    Size samples = call.size("sampling_ratio", 0, 0);
    if (samples == 0) {
      has_samples = has_samples ? has_samples & (bin > 0) : bin > 0;
      samples = maximum(cast(apply(Fn::Ceil, bin), DType::I64), 1).size();
    }
    const Val at = start + along(arange(bins, bin.type()), 1 + 2 * axis, 5) * bin +
                   along(arange(samples, bin.type()) + 0.5, 2 + 2 * axis, 5) * bin / amount(samples, bin.type());
    const Size extent = call[0].dim(2 + axis);
    for (Corner& corner : axes.emplace_back(linear_corners(clamp(at, 0, amount(extent - 1, at.type()))))) {
      corner.weight = where((at < -1) | (at > amount(extent, at.type())), 0, corner.weight);
    }
  }
  const Val points = pixels.sample(along(images, 0, 5), axes, average ? Fn::Add : Fn::Max);
  const Val bins = reduce(average ? op::Combine::Mean : op::Combine::Max, points, {2, 4});
  return squeeze(squeeze(has_samples ? where(has_samples, bins, 0) : bins, 4), 2);
}

Val lower_roi_align(const Call& call) {
  const Val regions = cast(call[1].of_rank(2), computing_type(call[1].type()));
  if (regions.count() == 0) {
    return full({0, call[0].dim(1), call.size("output_height", 1), call.size("output_width", 1)}, 0, call[0].type());
  }
  const Pixels pixels(call[0].of_rank(4));
  if (call.size("sampling_ratio", 0, 0) != 0) return move_axis(align_regions(call, pixels, regions, call[2]), 3, 1);
  // Each region has its own number of samples.
  const Vals aligned = iterate(regions.dim(0), {}, [&](const Val& turn, const Vals& /*state*/) {
    const Val one = unsqueeze(turn, 0);
    return Vals{squeeze(align_regions(call, pixels, gather(regions, 0, one), gather(call[2], 0, one)), 0)};
  });
  return move_axis(aligned[0], 3, 1);
}

/// Samples what each tap sees, then applies the weights as a pointwise convolution.
Val lower_deform_conv(const Call& call) {
  const Val& x = call[0];
  const Val& weights = call[1].of_rank(x.rank());
  const int64_t rank = x.rank() - 2;
  const op::Window window = stated_window(call, rank);
  const Shape kernel = kernel_of(weights);
  const Sizes output = part_of(call[2].of_rank(x.rank()).shape(), 2);
  const Size images = x.dim(0) * call.size("offset_group", 1);
  const int64_t taps = element_count(kernel);
  const Val offsets = reshape(cast(call[2], computing_type(x.type())), joined({images, taps, rank}, output));
  std::vector<Corners> axes;
  for (int64_t axis = 0; axis < rank; ++axis) {
    Shape shifts = count_up(taps);
    const int64_t inner = element_count(part_of(kernel, axis + 1));
    for (int64_t& tap : shifts) tap = tap / inner % kernel[axis] * window.dilations[axis] - window.pad_before[axis];
    const Val base = along(integer_list(shifts), 1, rank + 2) +
                     along(arange(output[axis]), axis + 2, rank + 2) * static_cast<double>(window.strides[axis]);
    axes.push_back(linear_corners(element(offsets, 2, axis) + cast(base, offsets.type())));
  }
  Val seen =
      Pixels(reshape(x, joined({images, -1}, part_of(x.shape(), 2)))).sample(along(arange(images), 0, rank + 2), axes);
  if (call[4]) seen = seen * reshape(call[4], with_dim(seen, -1, 1));
  const Val columns = reshape(move_axis(seen, -1, 1), joined({x.dim(0), -1}, output));
  const Shape ones(rank, 1);
  const Shape zeros(rank, 0);
  return emit(op::Conv{{ones, ones, zeros, zeros}, call.size("group", 1)},
              {columns, reshape(weights, joined(Sizes{weights.dim(0), -1}, ones)),
               call[3] ? call[3] : full({weights.dim(0)}, 0, x.type())});
}

const Family kSampling{
    "Resampling",
    {
        {"AffineGrid", "align_corners", lower_affine_grid},
        {"DeformConv", "dilations group kernel_shape offset_group pads strides", lower_deform_conv},
        {"GridSample", "align_corners mode padding_mode", lower_grid_sample},
        {"RoiAlign", "coordinate_transformation_mode mode output_height output_width sampling_ratio spatial_scale",
         lower_roi_align, "One region at a time with sampling_ratio 0."},
    }};

}  // namespace
}  // namespace pn::importer
