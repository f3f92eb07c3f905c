#include <nanobind/stl/string.h>

#include "shared_engine.h"

namespace pacenote::python {
namespace {

/// Python threads take turns at it.
class SharedSession {
 public:
  explicit SharedSession(const SharedEngine& engine) : session_(engine.engine()), outputs_(session_.outputs()) {}

  [[nodiscard]] nb::list inputs() const { return describe(session_.inputs()); }
  [[nodiscard]] nb::list outputs() const { return describe(outputs_); }

  nb::list run(const nb::dict& inputs) {
    std::vector<Array> arrays;
    Tensors tensors = borrow_all(inputs, arrays);
    {
      const nb::gil_scoped_release released;
      const std::lock_guard lock(mutex_);
      tensors = session_.run(tensors);
    }
    nb::list results;
    for (const TensorInfo& output : outputs_) results.append(to_numpy(tensors.at(output.name)));
    return results;
  }

  void reset() {
    const nb::gil_scoped_release released;
    const std::lock_guard lock(mutex_);
    session_.reset();
  }

 private:
  Session session_;
  std::vector<TensorInfo> outputs_;
  std::mutex mutex_;
};

}  // namespace

void bind_session(nb::module_& module) {
  nb::class_<SharedSession>(module, "Session")
      .def(nb::init<const SharedEngine&>())
      .def("inputs", &SharedSession::inputs)
      .def("outputs", &SharedSession::outputs)
      .def("run", &SharedSession::run)
      .def("reset", &SharedSession::reset);
}

}  // namespace pacenote::python
