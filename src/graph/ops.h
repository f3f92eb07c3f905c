// The primitives: every ONNX operator is lowered to these on import. Axes are never negative.
// Unless a comment says otherwise, a primitive has one output with the type of its first input.
#pragma once

#include <variant>

#include "graph/expr.h"
#include "graph/size.h"

// Declares a primitive's name, and the members that define it.
#define PN_PRIMITIVE(Name, ...)                    \
  static constexpr std::string_view kName = #Name; \
  bool operator==(const Name&) const = default;    \
  PN_FIELDS(__VA_ARGS__)

namespace pn {
class Graph;
}

namespace pn::op {

/// Element-wise, over one or more inputs that broadcast together. Only the number 1 broadcasts: an open size never
/// does.
struct Map {
  Expr expr;
  PN_PRIMITIVE(Map, expr)
};

struct Reshape {
  Sizes shape;
  PN_PRIMITIVE(Reshape, shape)
};

/// Output axis i is input axis order[i].
struct Transpose {
  Shape order;
  PN_PRIMITIVE(Transpose, order)
};

/// out[i] = in[starts + i * steps] on every axis. Steps may be negative.
struct Slice {
  Sizes starts;
  Shape steps;
  Sizes shape;
  PN_PRIMITIVE(Slice, starts, steps, shape)
};

struct Broadcast {
  Sizes shape;
  PN_PRIMITIVE(Broadcast, shape)
};

struct Concat {
  int64_t axis = 0;
  PN_PRIMITIVE(Concat, axis)
};

/// Surrounds the input with `value`. One non-negative amount for every axis.
struct Pad {
  Sizes before, after;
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
  Size k = 1;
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

/// Takes no input, and gives int64 [count] with out[i] = first + i * step. This is how a size becomes data.
struct Count {
  Size first, step = 1, count;
  PN_PRIMITIVE(Count, first, step, count)
};

/// How data becomes a size: passes on an int64 scalar, which from then on is the value of `symbol`. Every node that
/// mentions the symbol depends on this one. A value below the symbol's bound or above `limit` is an error at run time.
struct Measure {
  static constexpr int64_t kUnbounded = kMaxElements;
  Size symbol;
  Size limit = kUnbounded;  // An expression over earlier symbols.
  PN_PRIMITIVE(Measure, symbol, limit)
};

/// Of bool [N]. Gives int64 [N], the positions of the true elements in order and then zeros, and their int64 count.
struct Positions {
  PN_PRIMITIVE(Positions)
};

/// Greedy selection for each class, of (boxes [B, N, 4] as two corners with the lower first, scores [B, C, N], the
/// most overlap that is allowed, the score to exceed); the last two are scalars. The lower position wins a tie, and a
/// NaN score is never picked. Gives int64 [B, C, limit]: the positions of the boxes, best first, and then -1.
struct PickBoxes {
  Size limit;
  PN_PRIMITIVE(PickBoxes, limit)
};

/// A recurrent layer of H cells with G gates each, in ONNX's order and with its default activations, in D directions.
/// Takes (the projected inputs with their biases [T, B, D, G H], weights [D, G H, H], a bias [D, G H] that is added to
/// the weights' product, the first states [S, D, B, H]), where S is 2 for an LSTM's output and cell and else 1, and an
/// optional fifth input, int32 lengths [B], past which results are zero and states stand still. A GRU resets after
/// the product. Gives the results [T, B, D, H] and the last states [S, D, B, H].
struct Recurrent {
  enum class Cell : uint8_t { Tanh, Relu, Gru, Lstm };
  Cell cell = Cell::Lstm;
  bool reverse = false;  // Of the first direction. A second goes the other way.

  [[nodiscard]] int64_t gates() const { return cell == Cell::Lstm ? 4 : cell == Cell::Gru ? 3 : 1; }
  [[nodiscard]] int64_t states() const { return cell == Cell::Lstm ? 2 : 1; }
  PN_PRIMITIVE(Recurrent, cell, reverse)
};

/// (x [..., K], scales [N, G], uint8 codes [N, G block bits / 8]) and an optional fourth input, uint8 zeros [N, G]. All
/// but x are constants. Gives x w, where w[k, n] = (code - zero) * scale for each of the G blocks that cover K, which
/// is a multiple of 32. A byte holds its first code in its low bits. Without zeros, they are half the codes' range.
struct PackedMatMul {
  int64_t bits = 4;    // Or 8.
  int64_t block = 32;  // 16, or a multiple of 32.
  PN_PRIMITIVE(PackedMatMul, bits, block)
};

/// (cache, updates) and an optional third input, int64 starts, one for each position on axis 0. Gives `length`
/// positions of `axis`: the first `kept` of the cache and then zeros, with the updates written over them from their
/// start on, or else from `kept`. Updates that do not fit are an error at run time.
struct Append {
  int64_t axis = 0;
  Size kept, length;
  /// The cache is then an input with room for the result, and the run writes there. Only flow/caches.h sets it.
  bool in_place = false;
  PN_PRIMITIVE(Append, axis, kept, length, in_place)
};

/// A graph within a node. It sees the symbols around it. No back end meets one, so no plan stores one.
struct Region {
  std::shared_ptr<const Graph> graph;
  bool operator==(const Region&) const = default;
  void write(Writer& writer) const;
  static Region read(Reader& reader);
};

/// (bool scalar, operands...). Gives the outputs of one region, and each takes all the operands. `shapes` are the
/// outputs'; where the regions differ they hold a symbol of `defines`, which takes the extent that the run gives.
struct If {
  Region then, otherwise;
  std::vector<Sizes> shapes;
  Sizes defines;
  PN_PRIMITIVE(If, then, otherwise, shapes, defines)
};

/// (int64 scalar trips, bool scalar, `carried` values, other operands...). The body takes the trip's number in place of
/// the first, and gives (whether to go on, the carried values, values to collect). The node gives the last carried
/// values, and then each collected one stacked on a new first axis. `shapes` and `defines` are as for If. A carried
/// value whose shape changes has symbols of the body's own in its input, which `defines` lists too.
struct Loop {
  Region body;
  int64_t carried = 0;
  std::vector<Sizes> shapes;
  Sizes defines;
  PN_PRIMITIVE(Loop, body, carried, shapes, defines)
};

}  // namespace pn::op

namespace pn {

/// Stored in engine files by position: add new primitives at the end.
using Op = std::variant<op::Map, op::Reshape, op::Transpose, op::Slice, op::Broadcast, op::Concat, op::Pad,
                        op::Upsample, op::Gather, op::GatherElements, op::Scatter, op::Reduce, op::ArgExtreme,
                        op::Accumulate, op::Softmax, op::Normalize, op::TopK, op::MatMul, op::Conv, op::ConvTranspose,
                        op::Pool, op::Attention, op::Suppress, op::Count, op::Measure, op::Positions, op::PickBoxes,
                        op::Recurrent, op::If, op::Loop, op::PackedMatMul, op::Append>;

std::string_view name_of(const Op& op);

/// Whether the primitive only changes how its input's memory is indexed: Reshape, Transpose, Slice or Broadcast.
bool is_view(const Op& op);

/// Visits each size among the primitive's members, but not those within its regions.
void for_each_size(Op& op, const std::function<void(Size&)>& visit);
/// The symbols that get their values when the primitive runs.
Sizes symbols_defined_by(const Op& op);

struct TensorType {
  DType type = DType::F32;
  Sizes shape;
};

/// The shape rules. Throws Error where the inputs do not suit the primitive. What is needed of open sizes but cannot be
/// proved is appended to `conditions`; without those, it must hold at the typical sizes, and is taken on trust.
std::vector<TensorType> infer_outputs(const Op& op, const std::vector<TensorType>& inputs,
                                      std::vector<Condition>* conditions = nullptr);

/// NumPy's rule, for shapes that are known to fit. Of two open sizes, it keeps the first.
Sizes broadcast_sizes(const Sizes& a, const Sizes& b);

}  // namespace pn
