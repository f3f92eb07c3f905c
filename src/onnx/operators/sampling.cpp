// Operators that read an image at run-time coordinates. Each corner around a point is one Gather of whole pixels.
#include <algorithm>
#include <cmath>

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
      const auto last = static_cast<double>(extents_[axis] - 1);
      for (auto& [position, weight] : axes[axis]) {
        weight = where((position >= 0) & (position <= last), weight, 0);
        position = clamp(cast(position, DType::I64), 0, last);
      }
    }
    end_of_step();
    Corners corners{{image, {}}};
    for (size_t axis = 0; axis < axes.size(); ++axis) {
      Corners finer;
      for (const auto& [row, weight] : corners) {
        for (const Corner& next : axes[axis]) {
          finer.push_back(
              {row * static_cast<double>(extents_[axis]) + next.position, weight ? weight * next.weight : next.weight});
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
  Shape extents_;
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
Val folded_inside(const Val& at, std::string_view padding, double extent, bool aligned) {
  if (padding == "zeros") return at;
  if (padding == "border" || extent == 1) return clamp(at, 0, extent - 1);
  const double low = aligned ? 0 : -0.5;
  const double span = aligned ? extent - 1 : extent;
  return clamp(span + low - apply(Fn::Abs, apply(Fn::Mod, {at - low, 2 * span}) - span), 0, extent - 1);
}

Val lower_grid_sample(const Call& call) {
  const Val x = is_float(call[0].type()) ? call[0] : cast(call[0], DType::F32);
  const Val grid = cast(call[1].of_rank(x.rank()), computing_type(call[1].type()));
  require(x.rank() >= 3 && x.rank() <= 6 && grid.dim(-1) == x.rank() - 2,
          "a coordinate for each of 1 to 4 spatial axes");
  const auto mode = call.choice("mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"});
  const auto padding = call.choice("padding_mode", {"zeros", "border", "reflection"});
  const bool aligned = call.flag("align_corners");
  std::vector<Corners> axes;
  for (int64_t axis = 2; axis < x.rank(); ++axis) {
    const auto extent = static_cast<double>(x.dim(axis));
    const Val unit = element(grid, -1, x.rank() - 1 - axis) + 1;
    const Val at = aligned ? unit * ((extent - 1) / 2) : (unit * extent - 1) * 0.5;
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
  const Shape space = part_of(call[1].integers(), 2);
  const Val& theta = call[0].of_rank(3);
  const DType type = computing_type(theta.type());
  Vals coordinates{full(space, 1, type)};
  for (int64_t axis = 0; axis < std::ssize(space); ++axis) {
    const auto extent = static_cast<double>(space[axis]);
    const Val steps = arange(space[axis], type) * 2;
    const Val unit = call.flag("align_corners") ? steps / std::max(extent - 1, 1.0) - 1 : (steps + 1) / extent - 1;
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
  for (const int64_t axis : {0, 1}) {
    const int64_t bins = call.size(axis == 0 ? "output_height" : "output_width", 1);
    const auto edge = [&](int64_t column) {
      return along(element(regions, 1, column), 0, 5) * call.real("spatial_scale", 1) - (half_pixel ? 0.5 : 0);
    };
    const Val start = edge(1 - axis);
    const Val bin =
        (half_pixel ? edge(3 - axis) - start : maximum(edge(3 - axis) - start, 1)) / static_cast<double>(bins);
    int64_t samples = call.size("sampling_ratio", 0, 0);
    if (samples == 0) samples = std::max<int64_t>(apply(Fn::Ceil, bin).integer(), 0);
    if (samples == 0)
      return full({1, call.size("output_height", 1), call.size("output_width", 1), call[0].dim(1)}, 0, call[0].type());
    const Val at = start + along(arange(bins, bin.type()), 1 + 2 * axis, 5) * bin +
                   along(arange(samples, bin.type()) + 0.5, 2 + 2 * axis, 5) * bin / static_cast<double>(samples);
    const auto extent = static_cast<double>(call[0].dim(2 + axis));
    for (Corner& corner : axes.emplace_back(linear_corners(clamp(at, 0, extent - 1)))) {
      corner.weight = where((at < -1) | (at > extent), 0, corner.weight);
    }
  }
  const Val points = pixels.sample(along(images, 0, 5), axes, average ? Fn::Add : Fn::Max);
  return squeeze(squeeze(reduce(average ? op::Combine::Mean : op::Combine::Max, points, {2, 4}), 4), 2);
}

Val lower_roi_align(const Call& call) {
  const Val regions = cast(call[1].of_rank(2), computing_type(call[1].type()));
  if (regions.count() == 0) {
    return Tensor(call[0].type(), {0, call[0].dim(1), call.size("output_height", 1), call.size("output_width", 1)});
  }
  const bool adaptive = call.size("sampling_ratio", 0, 0) == 0;
  if (adaptive && !regions.is_constant()) throw NeedsData{"takes a number of samples that depends on each region"};
  const Pixels pixels(call[0].of_rank(4));
  const int64_t together = adaptive ? 1 : regions.dim(0);
  Vals parts;
  for (int64_t first = 0; first < regions.dim(0); first += together) {
    parts.push_back(
        align_regions(call, pixels, slice(regions, 0, first, together), slice(call[2], 0, first, together)));
  }
  return move_axis(concat(parts, 0), 3, 1);
}

/// Samples what each tap sees, then applies the weights as a pointwise convolution.
Val lower_deform_conv(const Call& call) {
  const Val& x = call[0];
  const Val& weights = call[1].of_rank(x.rank());
  const int64_t rank = x.rank() - 2;
  const op::Window window = stated_window(call, rank);
  const Shape kernel = part_of(weights.shape(), 2);
  const Shape output = part_of(call[2].of_rank(x.rank()).shape(), 2);
  const int64_t images = element_count({x.dim(0), call.size("offset_group", 1)});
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
              {columns, reshape(weights, joined({weights.dim(0), -1}, ones)),
               call[3] ? call[3] : full({weights.dim(0)}, 0, x.type())});
}

const Family kSampling{
    "Resampling",
    {
        {"AffineGrid", "align_corners", lower_affine_grid},
        {"DeformConv", "dilations group kernel_shape offset_group pads strides", lower_deform_conv},
        {"GridSample", "align_corners mode padding_mode", lower_grid_sample},
        {"RoiAlign", "coordinate_transformation_mode mode output_height output_width sampling_ratio spatial_scale",
         lower_roi_align, "On the host with sampling_ratio 0."},
    }};

}  // namespace
}  // namespace pn::importer
