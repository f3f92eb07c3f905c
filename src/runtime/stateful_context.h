// Runs an engine call after call, and keeps its state in the back end's memory in between.
#pragma once

#include "flow/caches.h"
#include "runtime/runtime.h"
#include "runtime/state_pairs.h"

namespace pn::engine {

/// A run lengthens a cache where it lies (flow/caches.h). Of any other state it reads one copy and writes another.
/// Either counts only if the run succeeds.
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
  void reset();

 private:
  struct Held {
    Shape shape;
    flow::Buffer present, next;  // Dense. Unused while the state lies in its room.
    CacheRoom* room = nullptr;
  };

  void choose_shapes(const std::vector<Tensor>& inputs);
  void refuse_full_cache() const;
  Tensor unused_output(size_t index, const Port& port);
  void leave_rooms();
  Binding bind(flow::Buffer& buffer, const Port& port);
  std::vector<Tensor> collect(std::vector<Tensor> outputs);

  std::shared_ptr<CacheRooms> rooms_ = std::make_shared<CacheRooms>();
  Context context_;
  flow::BlockMemory memory_;
  std::vector<StatePair> pairs_;
  std::vector<Held> held_;  // By pair.
  std::vector<Port> inputs_, outputs_;
  std::vector<size_t> input_places_, output_places_;  // Of those, among the model's.
  std::vector<std::array<Tensor, 2>> results_;        // Of the last two calls.
  InputShapes shapes_;                                // Kept for its memory.
  bool has_started_ = false;
  size_t profile_ = 0;  // Whose plan the rooms are for.
};

}  // namespace pn::engine
