// RNN, GRU and LSTM layers in FP32. The cells are cut into slices, and a slice's weights for all gates lie together, so
// that its sums meet the gates in the first-level cache. Threads take whole sequences where there are enough of those,
// and else share out the slices of each time step, which keeps each thread's weights in its own cache.
#include <algorithm>

#include "cpu/lower/lowering.h"
#include "cpu/steps/panels.h"

namespace pn::cpu {
namespace {

constexpr int64_t kSliceCells = 64;
constexpr int64_t kSequencesAtOnce = 30;
constexpr int64_t kWorthSharing = 128 << 10;  // Multiply-adds of a time step that repay the threads' meeting after it.

static_assert(int(Cell::Tanh) == int(op::Recurrent::Cell::Tanh) && int(Cell::Gru) == int(op::Recurrent::Cell::Gru) &&
              int(Cell::Lstm) == int(op::Recurrent::Cell::Lstm));

struct RecurrentOperands {
  Array x, weights, bias, first, lengths, results, last;
};

class RecurrentStep : public CopyableStep<RecurrentStep> {
 public:
  RecurrentStep(const Lowering& lowering, const op::Recurrent& layer, RecurrentOperands operands)
      : layer_(layer),
        at_(std::move(operands)),
        directions_(at_.weights.extent(0)),
        cells_(at_.weights.extent(2)),
        slices_(ceil_div(cells_, kSliceCells)),
        pitch_(round_up(cells_, 32)),
        lanes_(lowering.lanes()) {}

  /// Returns the memory for its states, and after it for weights that it must pack in each run.
  Operand add_workspace(Lowering& lowering, const Size& batch, bool packs) {
    packs_in_runs_ = packs;
    Operand workspace = lowering.workspace(batch * (3 * directions_ * pitch_ * 4) + (packs ? weight_bytes() : 0));
    workspace_ = lowering.array(workspace);
    return workspace;
  }

  [[nodiscard]] Packing packing() const override {
    if (packs_in_runs_) return {};
    return {weight_bytes(), {at_.weights, at_.bias}, fmt::format("recurrent {}", lanes_)};
  }
  void pack(const Frame& frame, std::byte* packed) const override { pack_weights(frame, packed); }

  void prepare(const std::byte* packed) override {
    packed_ = packed;
    space_evenly(row_offsets_, kSequencesAtOnce, pitch_ * 4);
    space_evenly(depth_offsets_, cells_, 4);
  }

  bool bind(const Fit& fit) override {
    bind_all(fit, at_.x, at_.weights, at_.bias, at_.first, at_.lengths, at_.results, at_.last, workspace_);
    batch_ = at_.last.extent(2);
    if (batch_ == 0) return false;
    const int64_t work = batch_ * at_.weights.count();
    const int64_t parts = work * at_.x.extent(0) < kWorthSharing ? 1 : ceil_div(fit.threads, directions_);
    shares_slices_ = parts > 1 && batch_ < 6 * parts && slices_ > 1 && work >= kWorthSharing;
    group_ = even_share(batch_, kSequencesAtOnce, shares_slices_ ? 1 : parts);
    return true;
  }

  [[nodiscard]] int64_t scratch_bytes() const override { return group_ * columns_of(0) * 4; }

  void run(const Frame& frame) const override {
    const std::byte* packed = packed_;
    if (packs_in_runs_) {
      std::byte* place = frame.address(workspace_, 3 * directions_ * batch_ * pitch_ * 4);
      pack_weights(frame, place);
      packed = place;
    }
    const int64_t steps = at_.x.extent(0);
    const int64_t groups = ceil_div(batch_, group_);
    const auto sequences = [&](int64_t index) {
      const int64_t first = index % groups * group_;
      return Sequences{index / groups, first, std::min(group_, batch_ - first)};
    };
    if (!shares_slices_) {
      return frame.parallel(directions_ * groups, [&](int64_t task, Worker& worker) {
        const Sequences own = sequences(task);
        move_states(frame, own, at_.first, 0);
        for (int64_t done = 0; done < steps; ++done) {
          // Back and forth, so that weights that overflow the cache are partly found there.
          for (int64_t i = 0; i < slices_; ++i) {
            advance(frame, packed, own, done % 2 == 0 ? i : slices_ - 1 - i, done, worker.scratch);
          }
        }
        move_states(frame, own, at_.last, steps);
      });
    }
    for (int64_t i = 0; i < directions_ * groups; ++i) move_states(frame, sequences(i), at_.first, 0);
    for (int64_t done = 0; done < steps; ++done) {
      frame.parallel(directions_ * groups * slices_, [&](int64_t task, Worker& worker) {
        advance(frame, packed, sequences(task / slices_), task % slices_, done, worker.scratch);
      });
    }
    for (int64_t i = 0; i < directions_ * groups; ++i) move_states(frame, sequences(i), at_.last, steps);
  }

 private:
  struct Sequences {
    int64_t direction, first, count;
  };

  [[nodiscard]] int64_t cells_of(int64_t slice) const { return std::min(kSliceCells, cells_ - slice * kSliceCells); }
  /// Whole vectors for each gate, and whole panels in all.
  [[nodiscard]] int64_t columns_of(int64_t slice) const {
    return round_up(layer_.gates() * round_up(cells_of(slice), lanes_), 2 * lanes_);
  }
  /// A slice holds its bias and then its panels.
  [[nodiscard]] int64_t slice_bytes() const { return (1 + cells_) * columns_of(0) * 4; }
  [[nodiscard]] int64_t weight_bytes() const { return directions_ * slices_ * slice_bytes(); }

  /// Planes 0 and 1 hold the outputs before even and odd steps, and plane 2 an LSTM's memory.
  [[nodiscard]] float* state(const Frame& frame, int64_t plane, const Sequences& own) const {
    return frame.elements<float>(workspace_) + ((own.direction * 3 + plane) * batch_ + own.first) * pitch_;
  }

  void pack_weights(const Frame& frame, std::byte* packed) const {
    frame.parallel(directions_ * slices_, [&](int64_t task, Worker&) {
      const int64_t slice = task % slices_;
      auto* bias = reinterpret_cast<float*>(packed + task * slice_bytes());
      float* panels = bias + columns_of(slice);
      std::memset(bias, 0, slice_bytes());
      const auto part = [&](const Array& whole, int64_t row, int64_t row_stride) {
        return frame.matrix(whole, task / slices_ * whole.stride(0) + row * whole.stride(1), row_stride,
                            whole.stride(1));
      };
      for (int64_t gate = 0, column = 0; gate < layer_.gates(); ++gate) {
        for (int64_t cell = 0; cell < cells_of(slice); cell += lanes_, column += lanes_) {
          const int64_t row = gate * cells_ + slice * kSliceCells + cell;
          const int64_t count = std::min(lanes_, cells_of(slice) - cell);
          const int64_t inside = column % (2 * lanes_);
          frame.kernels.convert(part(at_.bias, row, 0), {bias + column}, 1, count);
          frame.kernels.convert(part(at_.weights, row, at_.weights.stride(2)),
                                {panels + (column - inside) * cells_ + inside, 2 * lanes_}, cells_, count);
        }
      }
    });
  }

  /// From the first states, or to the last.
  void move_states(const Frame& frame, const Sequences& own, const Array& states, int64_t done) const {
    for (int64_t kind = 0; kind < layer_.states(); ++kind) {
      const int64_t offset = kind * states.stride(0) + own.direction * states.stride(1) + own.first * states.stride(2);
      const Matrix outside = frame.matrix(states, offset, states.stride(2), states.stride(3));
      const Matrix inside{state(frame, kind == 1 ? 2 : done % 2, own), pitch_};
      const bool loads = &states == &at_.first;
      if (loads) std::memset(inside.data, 0, own.count * pitch_ * 4);
      frame.kernels.convert(loads ? outside : inside, loads ? inside : outside, own.count, cells_);
    }
  }

  void multiply(const Frame& frame, const float* states, int64_t rows, const float* bias, int64_t columns,
                float* sums) const {
    const int64_t width = 2 * lanes_;
    const float* panels = bias + columns;
    if (rows == 1) return frame.kernels.multiply_row(states, cells_, panels, columns / width, bias, sums);
    PanelProduct product{
        reinterpret_cast<const std::byte*>(states), row_offsets_.data(), depth_offsets_.data(), rows, cells_, width};
    product.sums_stride = columns;
    product.upcoming = reinterpret_cast<const std::byte*>(panels);
    product.upcoming_bytes = cells_ * width * 4;
    for (int64_t first = 0; first < columns; first += width) {
      product.panel = std::exchange(product.upcoming, product.upcoming + product.upcoming_bytes);
      product.start = bias + first;
      product.sums = sums + first;
      frame.kernels.multiply[int(Arithmetic::F32)](product);
    }
  }

  void advance(const Frame& frame, const std::byte* packed, const Sequences& own, int64_t slice, int64_t done,
               std::byte* scratch) const {
    const int64_t cell = slice * kSliceCells;
    const int64_t columns = columns_of(slice);
    const float* before = state(frame, done % 2, own);
    auto* sums = reinterpret_cast<float*>(scratch);
    multiply(frame, before, own.count,
             reinterpret_cast<const float*>(packed + (own.direction * slices_ + slice) * slice_bytes()), columns, sums);
    CellRow row{.count = cells_of(slice),
                .input_stride = cells_,
                .products = sums,
                .product_stride = round_up(cells_of(slice), lanes_),
                .before = before + cell,
                .after = state(frame, 1 - done % 2, own) + cell,
                .memory = state(frame, 2, own) + cell};
    const int64_t steps = at_.x.extent(0);
    const bool backwards = layer_.reverse != (own.direction == 1);
    for (int64_t sequence = own.first; sequence < own.first + own.count; ++sequence) {
      const int64_t length =
          at_.lengths
              ? std::min<int64_t>(*frame.elements<int32_t>(at_.lengths, sequence * at_.lengths.stride(0)), steps)
              : steps;
      const int64_t step = backwards && done < length ? length - 1 - done : done;
      const auto place = [&](const Array& whole) {
        return frame.elements<float>(
            whole, step * whole.stride(0) + sequence * whole.stride(1) + own.direction * whole.stride(2) + cell);
      };
      row.inputs = place(at_.x);
      row.result = place(at_.results);
      if (done < length) {
        frame.kernels.advance_cells(static_cast<Cell>(layer_.cell), row);
      } else {
        std::copy_n(row.before, row.product_stride, row.after);
        std::fill_n(row.result, row.count, 0.0F);
      }
      row.products += columns;
      row.before += pitch_;
      row.after += pitch_;
      row.memory += pitch_;
    }
  }

  op::Recurrent layer_;
  RecurrentOperands at_;
  int64_t directions_, cells_, slices_, pitch_, lanes_;
  Array workspace_;
  bool packs_in_runs_ = false, shares_slices_ = false;
  int64_t batch_ = 0, group_ = 1;
  const std::byte* packed_ = nullptr;
  std::vector<int32_t> row_offsets_, depth_offsets_;
};

}  // namespace

bool lower_recurrent(Lowering& lowering, const Node& node) {
  const auto* layer = node.as<op::Recurrent>();
  if (!layer) return false;
  const Graph& graph = lowering.graph;
  const auto holds_reals = [&](ValueId id) { return is_real(graph[id]); };
  if (!std::all_of(node.inputs.begin(), node.inputs.begin() + 4, holds_reals) ||
      !std::ranges::all_of(node.outputs, holds_reals)) {
    return false;
  }
  const auto is_plain = [](const Operand& rows) {
    return rows.format == Format{} && (rows.extent(3) == 1 || rows.stride(3) == 1);
  };
  Operand x = lowering.input(node.inputs[0]);
  if (!is_plain(x)) x = lowering.copied(x, row_major_order(4), {});
  const Operand weights = lowering.input(node.inputs[1]);
  const Operand bias = lowering.input(node.inputs[2]);
  const Operand first = lowering.input(node.inputs[3]);
  const Operand lengths = node.inputs.size() > 4 ? lowering.input(node.inputs[4]) : Operand{};
  const Operand wanted = lowering.output(node.outputs[0]);
  const Operand results = is_plain(wanted) ? wanted : lowering.temporary(wanted.view.shape, row_major_order(4), {});
  const Operand last = lowering.output(node.outputs[1]);

  auto step = std::make_unique<RecurrentStep>(
      lowering, *layer,
      RecurrentOperands{lowering.array(x), lowering.array(weights), lowering.array(bias), lowering.array(first),
                        lowering.array(lengths), lowering.array(results), lowering.array(last)});
  const bool packs = !lowering.is_constant(weights) || !lowering.is_constant(bias);
  std::vector<Operand> touched{x, first, lengths, results, last, step->add_workspace(lowering, last.extent(2), packs)};
  if (packs) touched.insert(touched.end(), {weights, bias});
  lowering.emit({"recurrent", DType::F32, x.count() * weights.extent(2)}, std::move(step), touched);
  emit_copy(lowering, results, wanted);
  return true;
}

}  // namespace pn::cpu
