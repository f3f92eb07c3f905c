// An engine that any Python thread may call: it lends each call a context.
#pragma once

#include <list>
#include <mutex>
#include <thread>

#include "arrays.h"
#include "pacenote/engine.h"

namespace pacenote::python {

class SharedEngine {
 public:
  SharedEngine(Engine engine, int device) : engine_(std::move(engine)), device_(device) {}

  [[nodiscard]] const Engine& engine() const { return engine_; }

  /// From host arrays to new NumPy arrays, both in the model's order. Optional inputs go by name.
  nb::list run(const nb::sequence& inputs, const nb::dict& optional);
  /// Orders an inference on `stream`. Once the shapes are known, `allocate` turns a list of each output's shape and
  /// type into a list of arrays, which are filled.
  void enqueue(const nb::sequence& inputs, const nb::dict& optional, const nb::callable& allocate, uintptr_t stream);
  void synchronize(uintptr_t stream);

 private:
  /// Work on one stream is ordered, so its calls share a context.
  struct StreamContext {
    uintptr_t stream;
    std::thread::id thread;  // Set only for CUDA's per-thread stream, whose handle is the same in every thread.
    Context context;
    std::mutex mutex;
  };

  std::vector<Array> arrays_from(const nb::sequence& inputs) const;
  std::shared_ptr<StreamContext> context_for(uintptr_t stream);

  Engine engine_;
  int device_;
  std::mutex mutex_;
  std::list<Context> idle_;
  std::list<std::shared_ptr<StreamContext>> by_stream_;  // The most recently used first.
};

}  // namespace pacenote::python
