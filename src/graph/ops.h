// The primitives: every ONNX operator is lowered to these on import. Axes are never negative and shapes are static.
// Unless a comment says otherwise, a primitive has one output with the type of its first input.
#pragma once

#include <variant>

#include "graph/expr.h"

// Declares a primitive's name, and the members that define it.
#define PN_PRIMITIVE(Name, ...)                    \
  static constexpr std::string_view kName = #Name; \
  bool operator==(const Name&) const = default;    \
  PN_FIELDS(__VA_ARGS__)

namespace pn::op {

/// Element-wise, over one or more inputs that broadcast together.
struct Map {
  Expr expr;
  PN_PRIMITIVE(Map, expr)
};

struct Reshape {
  Shape shape;
  PN_PRIMITIVE(Reshape, shape)
};

/// Output axis i is input axis order[i].
struct Transpose {
  Shape order;
  PN_PRIMITIVE(Transpose, order)
};

/// out[i] = in[starts + i * steps] on every axis. Steps may be negative.
struct Slice {
  Shape starts, steps, shape;
  PN_PRIMITIVE(Slice, starts, steps, shape)
};

struct Broadcast {
  Shape shape;
  PN_PRIMITIVE(Broadcast, shape)
};

struct Concat {
  int64_t axis = 0;
  PN_PRIMITIVE(Concat, axis)
};

/// Surrounds the input with `value`. One non-negative amount for every axis.
struct Pad {
  Shape before, after;
  double value = 0;
  PN_PRIMITIVE(Pad, before, after, value)
};

/// out[i] = in[i / factors] on every axis.
struct Upsample {
  Shape factors;
  PN_PRIMITIVE(Upsample, factors)
};

/// (data, indices), as in ONNX. Here and in the next two, a negative index counts from the end, and one that is out
/// of range is an error at run time: never a stray access.
struct Gather {
  int64_t axis = 0;
  PN_PRIMITIVE(Gather, axis)
};

struct GatherElements {
  int64_t axis = 0;
  PN_PRIMITIVE(GatherElements, axis)
};

enum class Combine : uint8_t { Sum, Mean, Product, Max, Min, Replace };

/// (data, indices, updates): ONNX's ScatterElements. Updates to one place apply in row-major order.
struct Scatter {
  int64_t axis = 0;
  Combine combine = Combine::Replace;
  PN_PRIMITIVE(Scatter, axis, combine)
};

/// The reduced axes, in ascending order, stay with extent 1. NaN wins a Max or Min.
struct Reduce {
  Combine combine = Combine::Sum;
  Shape axes;
  PN_PRIMITIVE(Reduce, combine, axes)
};

/// The int64 position of the extreme; the axis stays with extent 1.
struct ArgExtreme {
  int64_t axis = 0;
  bool largest = true;
  bool last_of_ties = false;
  PN_PRIMITIVE(ArgExtreme, axis, largest, last_of_ties)
};

/// A running Sum or Product.
struct Accumulate {
  int64_t axis = 0;
  Combine combine = Combine::Sum;
  bool exclusive = false;
  bool reverse = false;
  PN_PRIMITIVE(Accumulate, axis, combine, exclusive, reverse)
};

struct Softmax {
  int64_t axis = 0;
  bool log = false;
  PN_PRIMITIVE(Softmax, axis, log)
};

/// (x - mean) / sqrt(variance + epsilon) over the axes from `first_axis` on; with `centred` off,
/// x / sqrt(mean(x * x) + epsilon). Any scale and shift are a Map after it.
struct Normalize {
  int64_t first_axis = 0;
  double epsilon = 1e-5;
  bool centred = true;
  PN_PRIMITIVE(Normalize, first_axis, epsilon, centred)
};

/// Gives sorted values and their int64 positions. The lower position wins a tie; NaN is the largest value.
struct TopK {
  int64_t axis = 0;
  int64_t k = 1;
  bool largest = true;
  PN_PRIMITIVE(TopK, axis, k, largest)
};

/// (a [..., M, K], b [..., K, N]), each of rank 2 or more. The leading axes broadcast.
struct MatMul {
  PN_PRIMITIVE(MatMul)
};

/// How a window slides: one entry for each of the 1 to 3 spatial axes.
struct Window {
  Shape strides, dilations, pad_before, pad_after;
  bool operator==(const Window&) const = default;
  PN_FIELDS(strides, dilations, pad_before, pad_after)
};

/// (x [N, C, ...], weights [K, C / groups, ...], bias [K]). The bias is always there.
struct Conv {
  Window window;
  int64_t groups = 1;
  PN_PRIMITIVE(Conv, window, groups)
};

/// (x [N, C, ...], weights [C, K / groups, ...], bias [K]). The pads crop the output; negative ones extend it.
struct ConvTranspose {
  Window window;
  int64_t groups = 1;
  PN_PRIMITIVE(ConvTranspose, window, groups)
};

/// The Max, Sum or Mean of those elements of a window that lie inside x [N, C, ...]. Extents round down.
struct Pool {
  Combine combine = Combine::Max;
  Shape kernel;
  Window window;
  PN_PRIMITIVE(Pool, combine, kernel, window)
};

/// softmax(scale * q k' + mask) v, for (q [B, H, S, D], k [B, H, T, D], v [B, H, T, E]) and an optional fourth input,
/// a float mask that broadcasts to [B, H, S, T]. Gives [B, H, S, E].
struct Attention {
  double scale = 1;
  PN_PRIMITIVE(Attention, scale)
};

/// Greedy non-maximum suppression of (boxes [B, N, 4] as x1 y1 x2 y2 with the best first, integer classes [B, N]).
/// Gives bool [B, N]: true unless an earlier kept box of the same class overlaps it by more than `iou`.
struct Suppress {
  double iou = 0.5;
  PN_PRIMITIVE(Suppress, iou)
};

}  // namespace pn::op

namespace pn {

/// Stored in engine files by position: add new primitives at the end.
using Op = std::variant<op::Map, op::Reshape, op::Transpose, op::Slice, op::Broadcast, op::Concat, op::Pad,
                        op::Upsample, op::Gather, op::GatherElements, op::Scatter, op::Reduce, op::ArgExtreme,
                        op::Accumulate, op::Softmax, op::Normalize, op::TopK, op::MatMul, op::Conv, op::ConvTranspose,
                        op::Pool, op::Attention, op::Suppress>;

std::string_view name_of(const Op& op);

/// Whether the primitive only changes how its input's memory is indexed: Reshape, Transpose, Slice or Broadcast.
bool is_view(const Op& op);

struct TensorType {
  DType type = DType::F32;
  Shape shape;
};

/// The shape rules. Throws Error where the inputs do not suit the primitive.
std::vector<TensorType> infer_outputs(const Op& op, const std::vector<TensorType>& inputs);

}  // namespace pn
