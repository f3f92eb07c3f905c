// The truth for a large batch at the price of a small one. If a model keeps the entries of a batch apart, a batch that
// repeats a few entries in an irregular order gives their results in that order.
#pragma once

#include "accuracy/gate.h"
#include "runtime/solver.h"

namespace pn::engine {

class RepeatedBatch {
 public:
  using InputMaker = std::function<std::vector<Tensor>(const Point&)>;

  /// Nothing unless a symbol is one whole axis of every output, and a trial of `truth` shows its entries to be apart.
  static std::optional<RepeatedBatch> find(const Solver& range, const accuracy::Runner& truth,
                                           const InputMaker& inputs);

  /// `point`, with a batch of just the distinct entries.
  [[nodiscard]] Point distinct(Point point) const;
  /// From tensors at distinct(point) to those at `point`.
  [[nodiscard]] std::vector<Tensor> repeat_inputs(const std::vector<Tensor>& inputs, const Point& point) const;
  [[nodiscard]] std::vector<Tensor> repeat_outputs(const std::vector<Tensor>& outputs, const Point& point) const;

 private:
  Symbol batch_;
  std::vector<int> input_axes_, output_axes_;  // Negative for a tensor without the batch.
};

}  // namespace pn::engine
