// Instantiates a kernel template. What it writes is
//
//   #include "kernels/<header>"
//   struct Spec { <pointers>; <sizes>; <constants>; <functions that read and write elements> };
//   extern "C" __global__ void <function>_kernel(<pointers>) { <function>(Spec{<pointers>}); }
//
// and holds no name from the model, so layers of one shape share their machine code. Put a size into code by code_of().
#pragma once

#include <set>
#include <span>

#include "cuda/lower/code.h"
#include "cuda/lower/index.h"
#include "cuda/lower/lowering.h"

namespace pn::cuda {

struct Geometry {
  /// If it is open, a fixed grid takes these blocks in turn, with a barrier between turns: so no thread may leave a
  /// kernel by any way but returning. An axis that a cluster spans is fixed.
  std::array<Size, 3> grid{1, 1, 1};
  int64_t threads = 128;  // Also Spec::kThreads.
  int64_t shared_bytes = 0;
  std::array<int64_t, 3> cluster{1, 1, 1};
  int64_t blocks_per_multiprocessor = 1;  // That its registers must allow.
  /// It spends most of its time fetching constants, so by default its consumers start, and do the same, when it does.
  bool runs_ahead = false;
};

enum class Access : uint8_t { Read, Write };

class KernelWriter {
 public:
  /// Call Lowering::require and allocate before reading or writing the values concerned.
  KernelWriter(Lowering& lowering, std::string header, std::string function);

  /// The body of Spec.
  Code code;

  /// `static constexpr int name = value;`
  void constant(std::string_view name, int64_t value);
  void constants(std::initializer_list<std::pair<std::string_view, int64_t>> values);
  /// For "key_count": `int key_count() const`, and `using KeyCount = Extent<...>` with what is known of it.
  void extent(std::string_view name, const Size& size);
  /// `by_<name>() const`, which gives what quot() and rest() divide by.
  void divisor(std::string_view name, const Size& size);
  /// `using name = <storage type>;`
  void alias(std::string_view name, DType type);
  /// `<declaration>() const { return value; }`, where the declaration is such as "float limit".
  void getter(std::string_view declaration, std::string_view value);
  /// Starts `PN_DEVICE <signature> const {`. End it with code.close().
  void function(std::string_view signature);

  /// The code for a number that calibration gave. It is an argument, so that layers of one shape share their kernel.
  std::string calibrated(double value);
  /// As calibrated(), but zero is a constant, which saves instructions.
  std::string zero_point(int32_t value);
  /// The Rounding (kernels/scalar.cuh) with which the value is stored as `type`. Only bytes need one.
  std::string rounding_of(ValueId value, DType type);
  /// What a later kernel would read if `real` were stored as an element of the value. A grid also clips.
  std::string as_stored(ValueId value, const std::string& real);
  /// The real number for a `stored` one. `scale` is code, and by default the grid's only one.
  std::string dequantized(std::string_view stored, const Quantization& grid, std::string scale = {});

  /// Adds a member that points `offset` elements into a buffer, and returns its name; an empty name is made up.
  std::string pointer(std::string_view name, BufferId buffer, DType type, Access access, int64_t offset = 0);
  /// Adds a member `const TensorMap* name`. Of map.base, only the offset counts. It may hold no measured size. The
  /// thread that uses any calls Spec::prepare_maps() first, or another does and the block synchronises.
  void tensor_map(std::string_view name, BufferId buffer, TensorMap map, Access access);

  /// Writes the code that loads or computes these elements, which must exist. Neighbours share vector loads.
  Scalars read(ValueId value, const Lanes& lanes);
  /// As read(), from a copy of the value that lies at `from`.
  Scalars load(ValueId value, const Placement& from, const Lanes& lanes);
  /// As read(), for the lanes of a larger shape that the value broadcasts to.
  Scalars read_broadcast(ValueId value, Lanes lanes);
  /// As read(), but gives `outside` for a lane that lies outside the value on any axis.
  Scalars read_padded(ValueId value, const Lanes& lanes, const std::string& outside);
  /// A pointer to the first lane, if the lanes lie side by side in memory from a multiple of `boundary` bytes.
  std::optional<std::string> address(ValueId value, const Lanes& lanes, int64_t boundary = 16);
  /// From now on, read() takes `value` from there and not from memory.
  void hold(ValueId value, std::function<Scalars(const Lanes&)> source) { held_[value] = std::move(source); }
  void drop_held() { held_.clear(); }
  /// The expression that loads a row's RowMoments, which so many neighbouring lanes share: 1 or 4.
  std::string row_moments(const DeferredNorm& norm, const Index& row, int64_t sharers);
  /// The expression for the RowNorm of those `moments`.
  [[nodiscard]] std::string row_norm(const DeferredNorm& norm, const std::string& moments) const;
  /// The output of a node that could be lazy, from its inputs.
  Scalars compute(const Node& node, const Lanes& lanes);
  /// The same for a Map. `known` holds any of its inputs that the caller has at hand.
  Scalars compute_map(const Node& node, const Lanes& lanes, const std::map<ValueId, Scalars>& known);

  /// The unit's result, given its anchor's. `known` holds any inputs of the epilogue that the caller has at hand.
  Scalars apply_epilogue(const Unit& unit, const Lanes& lanes, const Scalars& values,
                         const std::map<ValueId, Scalars>& known = {});
  /// Rounds or quantises to the value's storage, and stores where it was allocated.
  void write(ValueId value, const Lanes& lanes, const Scalars& values);
  void write(ValueId value, const Placement& to, DType type, const Lanes& lanes, const Scalars& values);
  /// apply_epilogue, then write.
  void finish(const Unit& unit, const Lanes& lanes, const Scalars& values);

  /// For a vector of `width` elements from `first`, a multiple of `width` that may lie past `extent`: calls
  /// body(first, count) once for whole vectors and once for a last short one, each under its condition. An open
  /// extent that may end in a short one needs a width of at most 2.
  void within(const Index& first, int64_t width, const Size& extent,
              const std::function<void(const Index&, int64_t)>& body);

  /// Appends the step. Its name, nodes, type and costs come from `units`.
  void launch(const Geometry& geometry, std::string tactic, std::span<const Unit> units);
  void launch(const Geometry& geometry, StepInfo info);

 private:
  struct Member {
    std::string name, type;
    Argument argument;
  };

  /// Writes the functions that take_turns() needs, and gives the grid to launch.
  std::array<uint32_t, 3> write_turns(const Geometry& geometry);
  void write_map_preparation();
  /// A member of four bytes that is passed by value. With an empty name, equal ones are shared.
  std::string number(std::string_view name, std::string_view type, uint32_t bits);
  void touch(BufferId buffer, Access access);
  /// A pointer into whichever part holds the lanes, so that threads in different parts load together. `tests` say
  /// whether they lie before the end of each part.
  std::optional<std::string> address_among(const Node& concat, const Scalars& tests, Lanes lanes);
  /// Whether it is held, or a view of what is.
  [[nodiscard]] bool shows_held(ValueId value) const;
  Scalars compute_norm(const DeferredNorm& norm, const Lanes& lanes);
  Scalars compute_concat(const Node& node, const Lanes& lanes);
  Scalars compute_gather(const Node& node, const Lanes& lanes);

  Lowering& lowering_;
  const Graph& graph_;
  std::set<std::string> headers_;
  std::string function_;
  std::vector<Member> members_;
  std::map<ValueId, std::function<Scalars(const Lanes&)>> held_;
  std::vector<BufferId> reads_, writes_;
};

/// The option by which a route says when the kernel that starts with `node` lets its consumers start.
std::string trigger_option(const Context& context, const Node& node);

/// The name, nodes, type, multiply-adds and bytes of a step that computes `units`, at the typical sizes.
StepInfo describe(const Context& context, std::span<const Unit> units);

}  // namespace pn::cuda
