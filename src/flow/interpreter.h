// Follows a script. It allocates only while buffers grow, and waits for the device only to read a number from it.
#pragma once

#include "flow/memory.h"
#include "flow/script.h"

namespace pn::flow {

class Interpreter {
 public:
  /// Where a block should write `bytes` that are to become this output.
  using Destination = std::function<Place(size_t output, size_t bytes)>;

  /// The script and the memory outlive it.
  Interpreter(const Script& script, std::vector<std::unique_ptr<Session>> blocks, BlockMemory& memory,
              Destination destination);

  void set_sizes(SymbolValues values);
  [[nodiscard]] SymbolValues sizes() const { return symbols_; }
  /// Set the inputs' before a run, and read the results' after it.
  Place& place(SlotId slot) { return slots_[slot].place; }

  /// Throws Error where the inputs do not suit the model. When profiling, blocks run step by step.
  void run(Stream stream, bool profiling = false);
  /// Waits for the blocks that have been started, and throws if one failed.
  void settle(Stream stream);

  [[nodiscard]] std::vector<StepInfo> steps() const;
  /// Of the last run that was profiled, summed over a loop's trips.
  [[nodiscard]] std::vector<double> step_times() const;

 private:
  struct SlotState {
    Place place;
    Scalar scalar;  // What the host computed.
    Buffer buffer;  // For a constant, and for what a loop carries or collects.
    Buffer spare;
  };
  struct BlockState {
    std::unique_ptr<Session> session;
    bool is_sized = false;
    bool is_running = false;
    std::vector<int64_t> sizes;  // Of the symbols that it is given.
    std::vector<Binding> inputs, outputs;
    std::vector<double> times;
  };

  void follow(RoutineId routine);
  void take(const step::Run& run);
  void take(const step::Compute& compute);
  void take(const step::Measure& measure);
  void take(const step::Check& check);
  void take(const step::Define& define);
  void take(const step::Pass& pass);
  void take(const step::Branch& branch);
  void take(const step::Repeat& loop);

  void resize(const step::Run& run, BlockState& block);
  void profile(BlockState& block);
  void collect(const step::Repeat& loop, int64_t trip);
  void carry(const step::Repeat& loop);
  void set(const Defined& symbol, int64_t value, const std::string& node, int64_t limit = INT64_MAX);
  Scalar read(SlotId slot, int64_t element = 0);
  int64_t read_integer(SlotId slot) { return read(slot).integer(script_.slots[slot].type); }
  void hold(SlotId slot, Scalar scalar);

  const Script& script_;
  BlockMemory& memory_;
  Destination destination_;
  std::vector<int64_t> symbols_;
  std::vector<SlotState> slots_;
  std::vector<BlockState> blocks_;
  Stream stream_ = nullptr;
  bool profiling_ = false;
  // Scratch, which no step needs across a routine that it calls.
  std::vector<Scalar> scalars_;
  std::vector<int64_t> numbers_;
  std::vector<Place> places_;
};

}  // namespace pn::flow
