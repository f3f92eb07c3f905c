// Running an engine: one Runtime holds its weights and code on a device, and each thread runs a Context of its own.
#pragma once

#include <list>
#include <mutex>

#include "base/fork.h"
#include "engine/engine.h"

namespace pn::engine {

class Specializer;

/// A variant on a device.
struct LoadedVariant {
  Variant variant;
  std::shared_ptr<const Executable> executable;
};

/// How many shapes a Runtime keeps on the device, and how many a Context keeps buffers for.
inline constexpr size_t kCachedShapes = 16;

/// Thread-safe.
class Runtime {
 public:
  /// Throws Error if the device is missing or cannot run the engine.
  explicit Runtime(Engine engine, int device = 0);
  ~Runtime();

  [[nodiscard]] const Engine& engine() const { return engine_; }
  [[nodiscard]] int device() const { return device_; }
  /// Where its sessions' buffers are.
  [[nodiscard]] Memory memory() const { return engine_.backend == "cpu" ? Memory::Host : Memory::Device; }

  /// Compiles it if these shapes are new. Throws Error, stating the range, for shapes that no profile holds.
  [[nodiscard]] std::shared_ptr<const LoadedVariant> variant_for(const InputShapes& shapes) const;

 private:
  [[nodiscard]] std::shared_ptr<const LoadedVariant> find_loaded(const InputShapes& shapes) const;

  Engine engine_;
  int device_;
  mutable ForkSafeMutex cache_mutex_;
  mutable std::list<std::shared_ptr<const LoadedVariant>> loaded_;  // The most recently used first.
  mutable ForkSafeMutex compile_mutex_;
  mutable std::unique_ptr<Specializer> specializer_;
};

/// One inference at a time. It starts at the first profile's `opt` shapes.
class Context {
 public:
  explicit Context(std::shared_ptr<const Runtime> runtime, SessionOptions options = {});

  /// Each plan has a session, and so buffers, of its own.
  void set_shapes(const InputShapes& shapes);

  [[nodiscard]] const Runtime& runtime() const { return *runtime_; }
  /// These two are for the present shapes.
  [[nodiscard]] const Variant& variant() const { return padded_ ? padded_variant_ : slots_.front().loaded->variant; }
  [[nodiscard]] Session& session() { return padded_ ? *padded_ : *slots_.front().session; }

  /// Checks the types, sets the shapes, copies the inputs in, and waits.
  void write_inputs(const std::vector<Tensor>& inputs);
  /// Waits for the run, and gives the model's outputs as new tensors, running any host tail.
  std::vector<Tensor> read_outputs(Stream stream = nullptr);
  /// Host to host, in the model's order.
  std::vector<Tensor> run(const std::vector<Tensor>& inputs);

 private:
  struct Slot {
    std::shared_ptr<const LoadedVariant> loaded;
    std::unique_ptr<Session> session;
  };

  /// As write_inputs(), without the wait.
  void send_inputs(const std::vector<Tensor>& inputs);
  void select_slot(const InputShapes& shapes);

  std::shared_ptr<const Runtime> runtime_;
  SessionOptions options_;
  std::list<Slot> slots_;            // The present one first.
  std::unique_ptr<Session> padded_;  // Over the present slot, if its plan is for a larger batch.
  Variant padded_variant_;
};

}  // namespace pn::engine
