// Runs an engine call after call, and keeps its state in the back end's memory in between.
#pragma once

#include "backend/accelerator.h"
#include "runtime/runtime.h"
#include "runtime/state_pairs.h"

namespace pn::engine {

/// A run reads one copy of the state and writes another, which takes over only if the run succeeds.
class StatefulContext {
 public:
  /// Throws Error if the engine has no state.
  explicit StatefulContext(std::shared_ptr<const Runtime> runtime);

  /// All but the state, in the model's order.
  [[nodiscard]] const std::vector<Port>& inputs() const { return inputs_; }
  [[nodiscard]] const std::vector<Port>& outputs() const { return outputs_; }

  /// Host to host. `optional` is as for a Context. If it throws, the state is as it was.
  std::vector<Tensor> run(const std::vector<Tensor>& inputs, std::span<const Tensor> optional);
  /// The next run starts from zeros, or from an empty cache.
  void reset() { has_started_ = false; }

 private:
  struct Copy {
    std::shared_ptr<std::byte> memory;
    int64_t capacity = 0;
    Shape shape;
  };
  struct Held {
    Copy present, next;
  };

  void choose_shapes(const std::vector<Tensor>& inputs);
  void refuse_full_cache() const;
  Binding room_for(Copy& copy, const Port& port);
  std::vector<Tensor> collect(std::vector<Tensor> outputs);

  Context context_;
  std::unique_ptr<Transfers> transfers_;  // Null on the CPU.
  std::vector<StatePair> pairs_;
  std::vector<Held> held_;  // By pair.
  std::vector<Port> inputs_, outputs_;
  std::vector<size_t> input_places_, output_places_;  // Of those, among the model's.
  bool has_started_ = false;
};

}  // namespace pn::engine
