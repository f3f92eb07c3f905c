// The inputs and outputs of a joined plan.
#include "flow/session.h"

#include <algorithm>
#include <chrono>

#include "flow/interpreter.h"

namespace pn::flow {
namespace {

class JoinedSession final : public Session {
 public:
  JoinedSession(std::shared_ptr<const Script> script, std::vector<std::unique_ptr<Session>> blocks,
                std::unique_ptr<Transfers> transfers)
      : script_(std::move(script)),
        memory_(std::move(transfers)),
        interpreter_(*script_, std::move(blocks), memory_,
                     [this](size_t output, size_t bytes) { return destination(output, bytes); }) {
    const auto is_given = [&](const Symbol& symbol) { return std::ranges::count(script_->given, symbol.index) > 0; };
    for (const SizedPort& port : script_->inputs) inputs_.push_back({port.bytes()});
    for (const SizedPort& port : script_->outputs) {
      const Size bytes = port.bytes();
      outputs_.push_back({bytes, std::ranges::all_of(bytes.symbols(), is_given)});
    }
    set_sizes(script_->typical);
  }

  void set_sizes(SymbolValues values) override {
    interpreter_.set_sizes(values);
    for (Input& input : inputs_) input.bytes = input.size.at(sizes());
    for (Output& output : outputs_) {
      if (output.is_foreseen) output.bytes = output.size.at(sizes());
    }
  }
  [[nodiscard]] SymbolValues sizes() const override { return interpreter_.sizes(); }

  void* input_buffer(size_t index) override {
    Input& input = inputs_.at(index);
    input.is_exposed = true;
    input.mirrored = 0;
    return memory_.reserve(input.buffer, input.bytes).data;
  }
  void* output_buffer(size_t index) override { return own_output(index).data; }

  void write_input(size_t index, const void* data, size_t bytes, Memory where, Stream stream) override {
    Input& input = inputs_.at(index);
    PN_CHECK(bytes <= input.bytes);
    const Place from{static_cast<std::byte*>(const_cast<void*>(data)), bytes, where};
    memory_.copy(memory_.reserve(input.buffer, input.bytes).data, memory_.kind(), from, stream);
    input.mirrored = where == Memory::Host && bytes <= input.mirror.size() ? bytes : 0;
    std::copy_n(from.data, input.mirrored, input.mirror.begin());
  }

  void enqueue(Stream stream) override { enqueue_bound({}, {}, stream); }

  void enqueue_bound(std::span<const Binding> inputs, std::span<const Binding> outputs, Stream stream) override {
    try {
      run(inputs, outputs, stream, false);
    } catch (const Error&) {
      failure_ = std::current_exception();
    }
  }

  void read_output(size_t index, void* data, Memory where, Stream stream) override {
    memory_.copy(data, where, own_output(index), stream);
  }

  void read_output_start(size_t index, void* data, size_t bytes, Memory where, Stream stream) override {
    Place start = own_output(index);
    PN_CHECK(bytes <= outputs_[index].buffer.capacity);
    start.bytes = bytes;
    memory_.copy(data, where, start, stream);
  }

  void synchronize(Stream stream) override {
    // A block's own fault comes first: the host may have stumbled over what it left.
    const std::exception_ptr failure = std::exchange(failure_, nullptr);
    interpreter_.settle(stream);
    if (failure) std::rethrow_exception(failure);
  }

  /// The host takes part in the run, so its clock serves for the device's.
  RunTime timed_run() override {
    using Clock = std::chrono::steady_clock;
    const auto start = Clock::now();
    const auto elapsed = [&] { return std::chrono::duration<double, std::milli>(Clock::now() - start).count(); };
    enqueue(nullptr);
    const double enqueued = elapsed();
    synchronize(nullptr);
    const double total = elapsed();
    return {enqueued, total, total};
  }

  [[nodiscard]] std::vector<StepInfo> steps() const override { return interpreter_.steps(); }

  std::vector<double> profiled_run() override {
    run({}, {}, nullptr, true);
    synchronize(nullptr);
    return interpreter_.step_times();
  }

 private:
  struct Input {
    Size size;
    size_t bytes = 0;
    Buffer buffer;
    /// A small input that came from the host stays there too, to steer with.
    std::array<std::byte, kMostFormulaElements * sizeof(Scalar)> mirror{};
    size_t mirrored = 0;
    bool is_exposed = false;  // The caller may write the buffer behind our back, so the mirror serves just one run.
  };
  struct Output {
    Size size;
    bool is_foreseen = false;  // Its size is known before a run.
    size_t bytes = 0;
    Buffer buffer;
    Binding lent;  // The caller's memory, if this run may write there at any time.
  };

  Place own_output(size_t index) { return memory_.reserve(outputs_.at(index).buffer, outputs_[index].bytes); }

  Place destination(size_t index, size_t bytes) {
    Output& output = outputs_[index];
    const bool fits = output.lent.data && bytes <= output.lent.bytes;
    return fits ? memory_.place(output.lent.data, bytes) : memory_.reserve(output.buffer, bytes);
  }

  void bind_input(size_t index, const Binding* binding, Stream stream) {
    Input& input = inputs_[index];
    Place& place = interpreter_.place(static_cast<SlotId>(index));
    if (binding && memory_.holds(*binding) && binding->bytes == input.bytes) {
      place = memory_.place(binding->data, input.bytes);
      return;
    }
    if (binding) write_input(index, binding->data, binding->bytes, binding->where, stream);
    place = memory_.reserve(input.buffer, input.bytes);
    if (!place.on_host && input.mirrored == input.bytes) place.on_host = input.mirror.data();
    if (input.is_exposed) input.mirrored = 0;
  }

  void run(std::span<const Binding> inputs, std::span<const Binding> outputs, Stream stream, bool profiling) {
    for (size_t i = 0; i < inputs_.size(); ++i) bind_input(i, i < inputs.size() ? &inputs[i] : nullptr, stream);
    for (size_t i = 0; i < outputs_.size(); ++i) {
      // An output that shares memory must not land before the last block has read.
      const auto shares = [&](const Binding& other) {
        const auto mine = reinterpret_cast<uintptr_t>(outputs[i].data);
        const auto theirs = reinterpret_cast<uintptr_t>(other.data);
        return &other != &outputs[i] && mine < theirs + other.bytes && theirs < mine + outputs[i].bytes;
      };
      const bool lends = i < outputs.size() && memory_.holds(outputs[i]) && std::ranges::none_of(inputs, shares) &&
                         std::ranges::none_of(outputs, shares);
      outputs_[i].lent = lends ? outputs[i] : Binding();
      if (!outputs_[i].is_foreseen) outputs_[i].bytes = 0;
    }
    interpreter_.run(stream, profiling);
    for (size_t i = 0; i < outputs_.size(); ++i) {
      const Place& result = interpreter_.place(script_->results[i]);
      outputs_[i].bytes = outputs_[i].size.at(sizes());
      PN_CHECK(result.bytes == outputs_[i].bytes);
      memory_.copy(destination(i, result.bytes).data, memory_.kind(), result, stream);
    }
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (!outputs[i].data) continue;
      PN_CHECK(outputs_[i].bytes <= outputs[i].bytes);
      memory_.copy(outputs[i].data, outputs[i].where, destination(i, outputs_[i].bytes), stream);
    }
  }

  std::shared_ptr<const Script> script_;
  BlockMemory memory_;
  Interpreter interpreter_;
  std::vector<Input> inputs_;
  std::vector<Output> outputs_;
  std::exception_ptr failure_;
};

}  // namespace

std::unique_ptr<Session> join_sessions(std::shared_ptr<const Script> script,
                                       std::vector<std::unique_ptr<Session>> blocks,
                                       std::unique_ptr<Transfers> transfers) {
  return std::make_unique<JoinedSession>(std::move(script), std::move(blocks), std::move(transfers));
}

}  // namespace pn::flow
