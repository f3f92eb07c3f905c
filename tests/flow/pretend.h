// A back end that the reference evaluator stands behind. As "pretend", it passes for a device, and counts its waits.
#pragma once

#include <gmock/gmock.h>

#include "backend/accelerator.h"
#include "flow/flow.h"
#include "flow/memory.h"
#include "flow/runners.h"
#include "passes/passes.h"
#include "reference/evaluate.h"
#include "support/regions.h"

namespace pn::test {

inline int reads_from_device = 0;
inline int allocations = 0;

class PretendTransfers : public Transfers {
 public:
  [[nodiscard]] Stream stream() const override { return &allocations; }
  std::shared_ptr<std::byte> allocate_pinned(int64_t bytes) override { return allocate(bytes); }
  void upload(void* device, const void* host, int64_t bytes) override { std::memcpy(device, host, bytes); }
  std::shared_ptr<std::byte> allocate(int64_t bytes) override {
    ++allocations;
    return Tensor(DType::U8, {bytes}).storage();
  }
  void copy(void* to, Memory where, const void* from, Memory /*source*/, int64_t bytes, Stream /*stream*/) override {
    reads_from_device += where == Memory::Host ? 1 : 0;
    std::memcpy(to, from, bytes);
  }
  void copy_runs(void* to, int64_t to_pitch, const void* from, int64_t from_pitch, int64_t bytes, int64_t count,
                 Stream stream) override {
    flow::BlockMemory(nullptr).copy_runs(to, to_pitch, from, from_pitch, bytes, count, stream);
  }
  void wait(Stream /*stream*/) override {}
};

inline const RegisterAccelerator kPretend({"pretend", [](int) -> std::unique_ptr<Transfers> {
                                             return std::make_unique<PretendTransfers>();
                                           }});

class PretendPlan : public Plan, public Executable {
 public:
  explicit PretendPlan(Graph graph) : graph_(std::move(graph)) {}
  [[nodiscard]] const std::vector<StepInfo>& steps() const override { return steps_; }
  [[nodiscard]] int64_t weight_bytes() const override { return 0; }
  [[nodiscard]] int64_t activation_bytes() const override { return 0; }
  [[nodiscard]] std::string fingerprint() const override { return graph_.text(); }
  void write(Writer& /*writer*/) const override {}
  [[nodiscard]] std::shared_ptr<Executable> load(int /*device*/) const override {
    return std::make_shared<PretendPlan>(graph_);
  }
  [[nodiscard]] std::unique_ptr<Session> create_session(const SessionOptions& /*options*/) const override {
    const auto run = [graph = graph_](const std::vector<Tensor>& inputs, SymbolValues sizes) {
      return reference::evaluate(graph, inputs, {}, sizes);
    };
    return flow::session_of(run, graph_);
  }

 private:
  Graph graph_;
  std::vector<StepInfo> steps_;
};

class PretendBackend : public Backend {
 public:
  explicit PretendBackend(bool is_device) : is_device_(is_device) {}
  [[nodiscard]] std::string_view name() const override { return is_device_ ? "pretend" : "host"; }
  [[nodiscard]] const Target& target() const override { return target_; }
  void optimize(Graph& graph, Choices& choices) override { passes::optimize(graph, choices); }
  [[nodiscard]] bool measures(const op::Measure& measure) const override {
    return is_device_ && measure.limit != op::Measure::kUnbounded;
  }
  std::shared_ptr<const Plan> lower(const Graph& graph, Choices& /*choices*/) override {
    graph.validate();
    return std::make_shared<PretendPlan>(graph);
  }

 private:
  bool is_device_;
  Target target_;
};

/// A graph, built and loaded.
struct Built {
  explicit Built(Graph model, bool is_device = true) : graph(std::move(model)) {
    graph.tidy();
    PretendBackend backend(is_device);
    Choices choices;
    program = flow::cut(graph, backend);
    flow::optimize(program, backend, choices);
    plan = flow::lower(program, backend, choices);
    session = plan->load(0)->create_session({});
    runner = flow::runner_of(session, program);
  }

  /// Compares a run with the reference's, and gives how often it had to wait for a number.
  int check(const std::vector<Tensor>& inputs) const {
    reads_from_device = 0;
    EXPECT_TRUE(close(runner(inputs, {}), reference::evaluate(graph, inputs), 1e-4));
    return reads_from_device;
  }

  Graph graph;
  flow::Program program;
  std::shared_ptr<const Plan> plan;
  std::shared_ptr<Session> session;
  precision::Runner runner;
};

inline Tensor whole(int64_t number) { return Tensor::from_integers({}, {number}); }
inline Tensor truth(bool holds) { return Tensor::filled(DType::Bool, {}, holds); }

}  // namespace pn::test
