// Running an engine: one Runtime holds its weights and code on a device, and each thread runs a Context of its own.
#pragma once

#include "runtime/format1.h"
#include "runtime/solver.h"

namespace pn::engine {

/// Thread-safe.
class Runtime {
 public:
  /// Throws Error if the device is missing or cannot run the engine.
  explicit Runtime(Engine engine, int device = 0);
  Runtime(const Runtime&) = delete;
  Runtime& operator=(const Runtime&) = delete;

  [[nodiscard]] const Engine& engine() const { return engine_; }
  [[nodiscard]] int device() const { return device_; }
  /// Where its sessions' buffers are.
  [[nodiscard]] Memory memory() const { return engine_.backend == "cpu" ? Memory::Host : Memory::Device; }

 private:
  friend class Context;

  Engine engine_;
  int device_;
  std::vector<Solver> solvers_;  // These two are by profile.
  std::vector<std::shared_ptr<const Executable>> executables_;
  Format1ContextMaker format1_;
};

/// The solver whose typical shapes are `shapes`, else the first that takes them. Throws Error, with what would be
/// accepted, if none does.
size_t choose_profile(std::span<const Solver> solvers, const InputShapes& shapes, Solver::Solution& solution);

/// One inference at a time. It starts at the first profile's `opt` shapes.
class Context {
 public:
  explicit Context(std::shared_ptr<const Runtime> runtime, SessionOptions options = {});

  /// The session's buffers may move, and lose their contents. If it throws, the shapes stay as they were.
  void set_shapes(const InputShapes& shapes);

  [[nodiscard]] const Runtime& runtime() const { return *runtime_; }
  /// These three are for the present shapes. An output may have kMeasured extents.
  [[nodiscard]] const std::vector<Port>& inputs() const { return inputs_; }
  [[nodiscard]] const std::vector<Port>& outputs() const { return outputs_; }
  [[nodiscard]] Session& session() { return *session_; }
  [[nodiscard]] size_t profile() const { return profile_; }
  /// Only an engine of format 1 has one. The session's outputs are then not the model's.
  [[nodiscard]] bool has_host_tail() const { return has_host_tail_; }
  /// As the last run gave them, once it has been waited for. Not with a host tail.
  [[nodiscard]] std::vector<Port> measured_outputs() const;

  /// Checks the types, sets the shapes, copies the inputs in, and waits. Here and below, the optional inputs follow
  /// the others: all of them, or none for their fallbacks.
  void write_inputs(const std::vector<Tensor>& inputs);
  /// Waits for the run, and gives the model's outputs as new tensors.
  std::vector<Tensor> read_outputs(Stream stream = nullptr);
  /// Host to host, in the model's order.
  std::vector<Tensor> run(const std::vector<Tensor>& inputs);
  /// As the session's, with a binding for each required input.
  void enqueue_bound(std::span<const Binding> inputs, std::span<const Tensor> optional,
                     std::span<const Binding> outputs, Stream stream);

 private:
  /// As write_inputs(), without the wait.
  void send_inputs(const std::vector<Tensor>& all);
  void select(const InputShapes& shapes);
  void send_optional_inputs(std::span<const Tensor> values, Stream stream);

  std::shared_ptr<const Runtime> runtime_;
  SessionOptions options_;
  std::vector<Port> inputs_, outputs_;
  std::vector<std::unique_ptr<Session>> sessions_;  // By profile, each made when it is first needed.
  std::unique_ptr<Format1Context> format1_;
  bool has_host_tail_ = false;
  bool holds_fallbacks_ = false;
  size_t profile_ = 0;
  Session* session_ = nullptr;
  Solver::Solution solution_;
};

/// A runtime for one plan, with no file behind it.
std::shared_ptr<const Runtime> load_variant(std::string_view backend, Variant variant, int device = 0);

}  // namespace pn::engine
