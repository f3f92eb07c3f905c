// Loads a program, and runs it on the calling thread and a borrowed team.
#include <algorithm>
#include <chrono>

#include "cpu/runtime/packing.h"
#include "cpu/runtime/pages.h"
#include "cpu/runtime/program.h"
#include "graph/symbols.h"

namespace pn::cpu {
namespace {

using SessionClock = std::chrono::steady_clock;

double milliseconds_since(SessionClock::time_point start) {
  return std::chrono::duration<double, std::milli>(SessionClock::now() - start).count();
}

bool overlap(const Binding& a, const Binding& b) {
  const auto start = [](const Binding& binding) { return reinterpret_cast<uintptr_t>(binding.data); };
  return a.data && b.data && start(a) < start(b) + b.bytes && start(b) < start(a) + a.bytes;
}

class CpuExecutable : public Executable, public std::enable_shared_from_this<CpuExecutable> {
 public:
  CpuExecutable(Program lowered, const Kernels& table)
      : program(std::move(lowered)), kernels(table), threads(program.threads()) {
    for (Buffer& buffer : program.buffers) {
      if (buffer.decode && buffer.first_step >= 0) buffer.constant = std::exchange(buffer.decode, {})(*buffer.constant);
    }
    packed = pack_constants(program, kernels, threads);
    for (Buffer& buffer : program.buffers) {
      if (buffer.first_step < 0) buffer.constant.reset();
    }
  }

  [[nodiscard]] std::unique_ptr<Session> create_session(const SessionOptions& options) const override;

  Program program;
  const Kernels& kernels;
  int threads;
  std::vector<std::shared_ptr<std::byte>> packed;  // By step.
};

class CpuSession : public Session {
 public:
  CpuSession(std::shared_ptr<const CpuExecutable> executable, const SessionOptions& options)
      : executable_(std::move(executable)),
        program_(executable_->program),
        symbols_(typical_values(program_.symbols)),
        offsets_(program_.buffers.size()),
        addresses_(program_.constant_addresses()),
        workers_(executable_->threads),
        patience_(options.spin_wait ? 1000 : 50) {
    steps_.reserve(program_.steps.size());
    for (size_t i = 0; i < program_.steps.size(); ++i) {
      steps_.push_back({program_.steps[i]->copy()});
      steps_.back().step->prepare(executable_->packed[i].get());
    }
    bind_steps();
  }

  void set_sizes(SymbolValues values) override {
    const auto is_unchanged = [&](const Symbol& symbol) { return values[symbol.index] == symbols_[symbol.index]; };
    PN_CHECK(program_.symbols.empty() || program_.symbols.back().index < std::ssize(values));
    is_bound_ = is_bound_ && std::ranges::all_of(program_.symbols, is_unchanged);
    if (values.data() != symbols_.data()) symbols_.assign(values.begin(), values.end());
    if (!is_bound_) bind_steps();
  }

  [[nodiscard]] SymbolValues sizes() const override { return symbols_; }
  [[nodiscard]] std::vector<StepInfo> steps() const override { return program_.infos_at(symbols_); }

  void* input_buffer(size_t index) override { return addresses_[program_.inputs.at(index)]; }
  void* output_buffer(size_t index) override { return addresses_[program_.outputs.at(index)]; }

  void write_input(size_t index, const void* data, size_t bytes, Memory /*where*/, Stream /*stream*/) override {
    PN_CHECK(bytes <= bytes_of(program_.inputs.at(index)));
    if (bytes > 0 && data != input_buffer(index)) std::memcpy(input_buffer(index), data, bytes);
  }

  void read_output(size_t index, void* data, Memory where, Stream stream) override {
    read_output_start(index, data, bytes_of(program_.outputs.at(index)), where, stream);
  }

  void read_output_start(size_t index, void* data, size_t bytes, Memory /*where*/, Stream /*stream*/) override {
    if (bytes > 0 && data != output_buffer(index)) std::memcpy(data, output_buffer(index), bytes);
  }

  void enqueue(Stream /*stream*/) override {
    try {
      run_steps(nullptr);
    } catch (const Error&) {
      failure_ = std::current_exception();
    }
  }

  void enqueue_bound(std::span<const Binding> inputs, std::span<const Binding> outputs, Stream stream) override {
    PN_CHECK(inputs.size() <= program_.inputs.size() && outputs.size() <= program_.outputs.size());
    const Loans loans{*this};
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!borrow(program_.inputs[i], inputs[i])) write_input(i, inputs[i].data, inputs[i].bytes, Memory::Host, stream);
    }
    for (size_t i = 0; i < outputs.size(); ++i) {
      const auto collides = [&](const Binding& other) { return &other != &outputs[i] && overlap(other, outputs[i]); };
      if (outputs[i].bytes >= kWorthBorrowing && std::ranges::none_of(inputs, collides) &&
          std::ranges::none_of(outputs, collides)) {
        borrow(program_.outputs[i], outputs[i]);
      }
    }
    enqueue(stream);
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (outputs[i].data) read_output(i, outputs[i].data, Memory::Host, stream);
    }
  }

  void synchronize(Stream /*stream*/) override {
    if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
  }

  RunTime timed_run() override {
    const auto start = SessionClock::now();
    run_steps(nullptr);
    const double time = milliseconds_since(start);
    return {time, time, time};
  }

  std::vector<double> profiled_run() override {
    std::vector<double> times(program_.steps.size());
    run_steps(times.data());
    return times;
  }

 private:
  struct BoundStep {
    std::unique_ptr<Step> step;
    bool has_work = false;
  };

  /// Points the inputs and outputs at the session's own memory again when it ends.
  struct Loans {
    CpuSession& session;
    ~Loans() {
      for (const std::vector<int32_t>* ports : {&session.program_.inputs, &session.program_.outputs}) {
        for (const int32_t id : *ports) session.addresses_[id] = session.memory_.data() + session.offsets_[id];
      }
    }
  };
  static constexpr size_t kWorthBorrowing = 1024;

  /// Lets the steps work on the caller's memory, if they can.
  bool borrow(int32_t buffer, const Binding& binding) {
    const bool can = binding.data && (binding.is_updated || binding.bytes >= kWorthBorrowing) &&
                     binding.bytes == bytes_of(buffer) && reinterpret_cast<uintptr_t>(binding.data) % 8 == 0 &&
                     !overlap(binding, {memory_.data(), size_t(memory_.size())});
    PN_CHECK(can || !binding.is_updated);
    if (can) addresses_[buffer] = static_cast<std::byte*>(binding.data);
    return can;
  }

  [[nodiscard]] size_t bytes_of(int32_t buffer) const {
    PN_CHECK(is_bound_);
    return program_.buffers[buffer].bytes.at(symbols_);
  }

  void bind_steps() {
    const bool is_open = !program_.symbols.empty();
    program_.table.evaluate(symbols_, table_);
    const int64_t arena = program_.arena.lay_out(table_, offsets_);
    if (arena > kMaxElements) memory_.reserve(arena, false);  // Refuses sizes that would overflow in the steps.
    const Fit fit{symbols_, table_, executable_->threads};
    int64_t scratch = 128;
    for (auto& [step, has_work] : steps_) {
      has_work = step->bind(fit);
      if (has_work) scratch = std::max(scratch, round_up(step->scratch_bytes(), 128) + 128);
    }
    memory_.reserve(arena + scratch * fit.threads, is_open);
    for (const Arena::Place& place : program_.arena.places) {
      addresses_[place.buffer] = memory_.data() + offsets_[place.buffer];
    }
    for (size_t i = 0; i < workers_.size(); ++i) workers_[i].scratch = memory_.data() + arena + i * scratch;
    is_bound_ = true;
  }

  void run_steps(double* times) {
    PN_CHECK(is_bound_);
    const BorrowedTeam team(executable_->threads);
    (*team).set_patience(patience_);
    const Frame frame{executable_->kernels, *team, addresses_, workers_};
    for (const auto& [step, has_work] : steps_) {
      const auto start = times ? SessionClock::now() : SessionClock::time_point();
      if (has_work) step->run(frame);
      if (times) *times++ = milliseconds_since(start);
    }
  }

  std::shared_ptr<const CpuExecutable> executable_;
  const Program& program_;
  std::vector<BoundStep> steps_;
  std::vector<int64_t> symbols_, table_, offsets_;
  bool is_bound_ = false;  // False after sizes were refused.
  std::vector<std::byte*> addresses_;
  std::vector<Worker> workers_;
  int64_t patience_;
  GrowingPages memory_;
  std::exception_ptr failure_;
};

std::unique_ptr<Session> CpuExecutable::create_session(const SessionOptions& options) const {
  return std::make_unique<CpuSession>(shared_from_this(), options);
}

}  // namespace

std::shared_ptr<Executable> make_executable(Program program, const Kernels& kernels) {
  return std::make_shared<CpuExecutable>(std::move(program), kernels);
}

}  // namespace pn::cpu
