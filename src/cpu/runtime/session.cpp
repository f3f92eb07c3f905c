// Loads a program, and runs it on the calling thread and a borrowed team.
#include <chrono>

#include "cpu/runtime/packing.h"
#include "cpu/runtime/pages.h"
#include "cpu/runtime/program.h"

namespace pn::cpu {
namespace {

using SessionClock = std::chrono::steady_clock;

double milliseconds_since(SessionClock::time_point start) {
  return std::chrono::duration<double, std::milli>(SessionClock::now() - start).count();
}

std::vector<std::byte*> constant_addresses(const Program& program) {
  std::vector<std::byte*> addresses;
  addresses.reserve(program.buffers.size());
  for (const Buffer& buffer : program.buffers) {
    addresses.push_back(buffer.constant ? buffer.constant->storage().get() : nullptr);
  }
  return addresses;
}

class CpuExecutable : public Executable, public std::enable_shared_from_this<CpuExecutable> {
 public:
  CpuExecutable(Program lowered, const Kernels& table) : program(std::move(lowered)), kernels(table) {
    const BorrowedTeam team(program.threads);
    const std::vector<std::byte*> addresses = constant_addresses(program);
    std::vector<Worker> workers(program.threads);
    packed_ = pack_constants(program, {kernels, *team, addresses, workers});
    for (size_t i = 0; i < packed_.size(); ++i) program.steps[i]->prepare(packed_[i].get());
    for (Buffer& buffer : program.buffers) {
      if (buffer.first_step < 0) buffer.constant.reset();
    }
  }

  [[nodiscard]] std::unique_ptr<Session> create_session(const SessionOptions& options) const override;

  Program program;
  const Kernels& kernels;

 private:
  std::vector<std::shared_ptr<std::byte>> packed_;
};

class CpuSession : public Session {
 public:
  CpuSession(std::shared_ptr<const CpuExecutable> executable, const SessionOptions& options)
      : executable_(std::move(executable)),
        program_(executable_->program),
        addresses_(constant_addresses(program_)),
        workers_(program_.threads),
        patience_(options.spin_wait ? 1000 : 50) {
    int64_t scratch = 0;
    for (const auto& step : program_.steps) scratch = std::max(scratch, round_up(step->scratch_bytes(), 128) + 128);
    memory_ = allocate_pages(program_.arena_bytes + scratch * program_.threads);
    for (size_t i = 0; i < addresses_.size(); ++i) {
      if (!program_.buffers[i].constant) addresses_[i] = memory_.get() + program_.buffers[i].offset;
    }
    for (size_t i = 0; i < workers_.size(); ++i)
      workers_[i].scratch = memory_.get() + program_.arena_bytes + i * scratch;
  }

  void* input_buffer(size_t index) override { return addresses_[program_.inputs.at(index)]; }
  void* output_buffer(size_t index) override { return addresses_[program_.outputs.at(index)]; }

  void write_input(size_t index, const void* data, size_t bytes, Memory /*where*/, Stream /*stream*/) override {
    PN_CHECK(bytes <= size_t(program_.buffers[program_.inputs.at(index)].bytes));
    if (bytes > 0 && data != input_buffer(index)) std::memcpy(input_buffer(index), data, bytes);
  }

  void read_output(size_t index, void* data, Memory where, Stream stream) override {
    read_output_start(index, data, program_.buffers[program_.outputs.at(index)].bytes, where, stream);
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
  void run_steps(double* times) {
    const BorrowedTeam team(program_.threads);
    (*team).set_patience(patience_);
    const Frame frame{executable_->kernels, *team, addresses_, workers_};
    for (const auto& step : program_.steps) {
      const auto start = times ? SessionClock::now() : SessionClock::time_point();
      step->run(frame);
      if (times) *times++ = milliseconds_since(start);
    }
  }

  std::shared_ptr<const CpuExecutable> executable_;
  const Program& program_;
  std::vector<std::byte*> addresses_;
  std::vector<Worker> workers_;
  int64_t patience_;
  std::shared_ptr<std::byte> memory_;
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
