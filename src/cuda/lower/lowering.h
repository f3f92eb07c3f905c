// The state of one graph's way to kernels: where each value lies, and the launches so far.
#pragma once

#include <map>

#include "cuda/lower/build_cache.h"
#include "cuda/lower/pixel_rows.h"
#include "cuda/lower/size_class.h"
#include "cuda/lower/units.h"
#include "cuda/runtime/device.h"
#include "cuda/runtime/program.h"
#include "graph/view.h"

namespace pn::cuda {

using BufferId = int32_t;

struct Buffer {
  Pointer place;  // The schedule gives arena buffers their offsets and constants their indices.
  Size bytes;
  Tensor constant;
  std::shared_ptr<const Recipe> recipe;  // In place of the constant, where size classes share its sources.
  std::string recipe_key;
};

/// Elements of the value's own storage type. Padding between them holds rubbish, which may be NaN.
struct Placement {
  BufferId buffer = kNone;
  View view;
};

/// Channels [first, first + count) of `value`.
struct Part {
  ValueId value = kNone;
  int64_t first = 0, count = 0;
  bool operator==(const Part&) const = default;
};

/// A Normalize whose result is not stored (kernels/moments.cuh).
struct DeferredNorm {
  const Node* node = nullptr;
  BufferId moments = kNone;
  int64_t parts = 0;  // Of a row.
};

/// A launch before scheduling: each Pointer::index among its arguments is a BufferId.
struct Step {
  Kernel kernel;
  Launch launch;
  StepInfo info;
  std::vector<BufferId> reads, writes;
  std::vector<SizeWord> words;  // What its argument in the space Words points to.
};

/// What stays the same through the build of one size class.
struct Context {
  Context(const Graph& graph, Choices& choices, const DeviceFacts& device, bool allow_tf32, BuildCache& cache,
          SizeClass sizes = {});

  /// `value` as runs along `axis`, which is fixed, of other values, looking through lazy Slices and Concats.
  [[nodiscard]] std::vector<Part> parts(ValueId value, int64_t axis) const;
  /// What `value` is made of by lazy Reshapes that keep its last axis; else itself.
  [[nodiscard]] ValueId same_rows(ValueId value) const;
  /// Whether `reader` is all that reads `value`, and does so as its first input, through any lazy Reshapes.
  [[nodiscard]] bool feeds_only(ValueId value, const Node& reader) const;
  /// An order of `value`'s axes in memory, with the last innermost, in which a Transpose that reads it is dense.
  [[nodiscard]] Shape order_for_reader(ValueId value) const;
  /// Whether only the GPU knows it, so that it cannot go into a tensor map.
  [[nodiscard]] bool is_measured(const Size& size) const;
  /// The most that it can be, as a size that the host knows.
  [[nodiscard]] Size host_bound(const Size& size) const;
  /// What to multiply the time of a kernel by that wants its weights in a layout of its own. Where size classes share
  /// many weights, a further copy of them is worth only a large gain.
  [[nodiscard]] double price_of_repacking() const;
  /// Where a route sets a knob for this node in this class.
  [[nodiscard]] std::string site(const std::string& node) const { return node + sizes.suffix; }

  const Graph& graph;
  Choices& choices;
  const DeviceFacts& device;
  bool allow_tf32;
  BuildCache& cache;
  SizeClass sizes;
  std::map<int32_t, const Node*> measures;  // By the index of the symbol.
  Uses uses;
  Units units;
  std::unordered_map<ValueId, PixelRows> pixel_rows;
  int64_t weight_bytes = 0;
};

/// A copy can try out a tactic without harm to the original.
class Lowering {
 public:
  explicit Lowering(const Context& context);

  [[nodiscard]] const Context& context() const { return *context_; }
  [[nodiscard]] const Graph& graph() const { return context_->graph; }

  /// Where strides alone can find `value`; nothing if it has to be computed.
  std::optional<Placement> placement(ValueId value);
  /// Its placement, after a kernel that computes it if need be.
  Placement require(ValueId value);
  /// A placement with unit stride along order.back(), and the offset and every other stride a multiple of 16 bytes.
  /// If the value lies otherwise, a kernel copies it with its axes in `order`, outermost first.
  Placement require_aligned(ValueId value, const Shape& order);
  /// The same, stored as `type`, which is neither quantised nor FP8 unless it is the value's own.
  Placement require_aligned(ValueId value, const Shape& order, DType type);
  /// The axes as they lie in the memory that `value` comes from, outermost first.
  Shape memory_order(ValueId value);

  /// Makes room for a unit's result, with rows padded to a multiple of `row_bytes`. A graph output is dense whatever
  /// the order.
  Placement allocate(ValueId value, const Shape& order, int64_t row_bytes = 16);
  /// For a result whose innermost axes a reader will join.
  Placement allocate_unpadded(ValueId value, const Shape& order);
  /// Says that a unit leaves its result there.
  Placement place(ValueId value, const Placement& at) { return placements_[value] = at; }
  /// Channels-last, as convolutions like it, unless the route says otherwise.
  Placement allocate_image(ValueId value);
  /// Workspace in the arena, with rows padded likewise.
  Placement make_room(const Sizes& shape, const Shape& order, DType type, int64_t row_bytes = 16);
  BufferId add_scratch(const Size& bytes);
  /// What `make` computed from `value` for `purpose`. It runs for the first caller only.
  BufferId derived(ValueId value, const std::string& purpose, const std::function<BufferId()>& make);
  BufferId add_constant(const Tensor& tensor);
  BufferId add_packed(Recipe recipe);
  /// A copy of a constant value with one axis moved innermost.
  Placement reordered_constant(ValueId value, int64_t innermost);
  [[nodiscard]] BufferId output_buffer(size_t index) const { return output_buffers_[index]; }
  [[nodiscard]] BufferId report() const { return 0; }
  [[nodiscard]] BufferId size_table() const { return 1; }
  [[nodiscard]] BufferId numbers() const { return 2; }

  void defer(const DeferredNorm& norm) { deferred_[norm.node->outputs[0]] = norm; }
  /// Null unless `value` is the result of one.
  [[nodiscard]] const DeferredNorm* deferred_norm(ValueId value) const;

  /// Copies whatever outputs are not yet in their buffers.
  void finish_outputs();
  /// Such as that of a mask which attention turned out not to need.
  void drop_unread_steps();

  std::vector<Buffer> buffers;
  std::vector<Step> steps;
  Sizes counts;  // As in Schedule.

 private:
  void limit_count(const Size& count, const std::string& name);
  BufferId add_buffer(Pointer::Space space, int32_t index, const Size& bytes);

  const Context* context_;
  std::unordered_map<ValueId, Placement> placements_;
  std::unordered_map<ValueId, Placement> output_places_;
  std::map<std::tuple<ValueId, int64_t, DType>, Placement> aligned_copies_;
  std::map<std::pair<ValueId, std::string>, BufferId> derived_;
  std::unordered_map<ValueId, DeferredNorm> deferred_;
  std::vector<BufferId> output_buffers_;
};

/// {0, 1, ..., rank - 1}
Shape dense_order(int64_t rank);
/// The innermost axis of `order` that may have more than one element; the last if there is none, and -1 for a scalar.
int64_t innermost_axis(const Shape& order, const Sizes& shape);
/// Whether `view` has unit stride along `axis`, and the rest of it keeps 16-byte alignment.
bool is_aligned(const View& view, int64_t axis, DType type);

}  // namespace pn::cuda
