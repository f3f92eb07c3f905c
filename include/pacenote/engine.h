// Loading and running engines. Every failure throws pacenote::Error.
#pragma once

#include <filesystem>

#include "pacenote/tensor.h"

namespace pacenote {

namespace detail {
struct Access;
}

enum class Memory : uint8_t { Host, Device };

/// A cudaStream_t. Null is the context's own stream; for CUDA's default stream, pass cudaStreamLegacy. A CPU engine
/// ignores it.
using Stream = void*;

/// A compiled model, with its weights on a device. Copies share them, and any thread may use any copy.
class PACENOTE_API Engine {
 public:
  static Engine load(const std::filesystem::path& path, int device = 0);
  static Engine from_bytes(std::string_view bytes, int device = 0);

  /// Writes the file whole or not at all.
  void save(const std::filesystem::path& path) const;
  [[nodiscard]] std::string bytes() const;

  /// In the model's order, at the first profile's `opt` shapes. An extent that depends on the data is -1.
  [[nodiscard]] const std::vector<TensorInfo>& inputs() const;
  [[nodiscard]] const std::vector<TensorInfo>& outputs() const;
  /// Inputs that a call may leave out: optionals, those with defaults, and "random_seed". They are in host memory.
  [[nodiscard]] std::vector<TensorInfo> optional_inputs() const;
  [[nodiscard]] std::vector<Profile> profiles() const;
  /// "cpu" or "cuda".
  [[nodiscard]] const std::string& backend() const;
  /// Every decision of its build. Building this route gives the same engine.
  [[nodiscard]] const std::string& build_route() const;
  /// The model's metadata_props.
  [[nodiscard]] const std::map<std::string, std::string>& metadata() const;

 private:
  friend struct detail::Access;
  struct State;
  explicit Engine(std::shared_ptr<const State> state) : state_(std::move(state)) {}
  std::shared_ptr<const State> state_;
};

/// The buffers for one inference at a time: give each thread its own. It keeps its engine alive.
class PACENOTE_API Context {
 public:
  explicit Context(const Engine& engine);
  Context(Context&&) noexcept;
  Context& operator=(Context&&) noexcept;
  ~Context();

  /// Runs from host memory to host memory, at the inputs' shapes. Later runs never touch the tensors returned.
  Tensors run(const Tensors& inputs);

  /// Changes the shapes of the named inputs, within the engine's profiles. A change clears all bindings.
  void set_shapes(const Shapes& shapes);
  /// At the present shapes.
  [[nodiscard]] std::vector<TensorInfo> inputs() const;
  [[nodiscard]] std::vector<TensorInfo> outputs() const;

  /// Each later enqueue() reads the input from `data`, which must hold exactly the tensor. Null leaves an
  /// optional input out again.
  void bind_input(std::string_view name, const void* data, size_t bytes, Memory where = Memory::Host);
  /// Each later enqueue() writes the output to `data`. An output that is not bound is dropped.
  void bind_output(std::string_view name, void* data, size_t bytes, Memory where = Memory::Host);
  /// Orders the inference and any copies on `stream`. It may return before they are done: leave the bound memory
  /// alone until then, and synchronize() before moving the context to another stream. Device memory is used in place
  /// where it can be.
  void enqueue(Stream stream = nullptr);
  /// Waits for `stream`, and throws if the inference failed.
  void synchronize(Stream stream = nullptr);

  /// An output whose shape depends on the data cannot be bound. After enqueue() and synchronize(), this gives the
  /// shapes that the run found, and read_output() orders a copy of one on `stream`.
  [[nodiscard]] std::vector<TensorInfo> measured_outputs() const;
  void read_output(std::string_view name, void* data, size_t bytes, Memory where = Memory::Host,
                   Stream stream = nullptr);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// One conversation or stream. Outputs that feed inputs of the next call, such as a cache of keys and values, stay in
/// the engine's memory. Sessions are independent, and each serves one thread at a time.
class PACENOTE_API Session {
 public:
  explicit Session(const Engine& engine);
  Session(Session&&) noexcept;
  Session& operator=(Session&&) noexcept;
  ~Session();

  /// All but the state.
  [[nodiscard]] std::vector<TensorInfo> inputs() const;
  [[nodiscard]] std::vector<TensorInfo> outputs() const;
  /// From host memory to host memory. If it throws, as for a full cache, the state stays as it was.
  Tensors run(const Tensors& inputs);
  /// The next call starts from zeros, or from an empty cache.
  void reset();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace pacenote
