#include "shared_engine.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

namespace pacenote::python {
namespace {

constexpr size_t kMostStreams = 32;
constexpr uintptr_t kPerThreadStream = 2;

Memory memory_of(const Array& array) { return is_on_host(array) ? Memory::Host : Memory::Device; }

/// Waiting with the GIL held would stop the mutex's owner from finishing.
std::unique_lock<std::mutex> lock_without_gil(std::mutex& mutex) {
  std::unique_lock lock(mutex, std::try_to_lock);
  if (!lock) {
    const nb::gil_scoped_release released;
    lock.lock();
  }
  return lock;
}

}  // namespace

std::vector<Array> SharedEngine::arrays_from(const nb::sequence& inputs) const {
  std::vector<Array> arrays;
  arrays.reserve(engine_.inputs().size());
  for (const TensorInfo& input : engine_.inputs()) {
    const Array& array = arrays.emplace_back(array_from(inputs[arrays.size()], input.name));
    if (const DataType type = type_of(array, input.name); type != input.type) {
      throw Error("The input '" + input.name + "' must be " + std::string(name_of(input.type)) + ", not " +
                  std::string(name_of(type)) + ". Convert it.");
    }
    if (!is_on_host(array) && engine_.backend() != "cpu" && array.device_id() != device_) {
      throw Error("The input '" + input.name + "' is on GPU " + std::to_string(array.device_id()) +
                  ", but the engine was loaded with device=" + std::to_string(device_) + ".");
    }
  }
  return arrays;
}

nb::list SharedEngine::run(const nb::sequence& inputs, const nb::dict& optional) {
  const std::vector<Array> arrays = arrays_from(inputs);
  std::vector<Array> optional_arrays;
  Tensors tensors = borrow_all(optional, optional_arrays);
  for (size_t i = 0; i < arrays.size(); ++i)
    tensors[engine_.inputs()[i].name] = borrow(arrays[i], engine_.inputs()[i].name);
  {
    const nb::gil_scoped_release released;
    std::list<Context> mine;
    if (const std::lock_guard lock(mutex_); !idle_.empty()) mine.splice(mine.end(), idle_, idle_.begin());
    if (mine.empty()) mine.emplace_back(engine_);
    tensors = mine.front().run(tensors);
    const std::lock_guard lock(mutex_);
    idle_.splice(idle_.begin(), mine);
  }
  nb::list outputs;
  for (const TensorInfo& output : engine_.outputs()) outputs.append(to_numpy(tensors.at(output.name)));
  return outputs;
}

std::shared_ptr<SharedEngine::StreamContext> SharedEngine::context_for(uintptr_t stream) {
  const std::thread::id thread = stream == kPerThreadStream ? std::this_thread::get_id() : std::thread::id();
  const std::lock_guard lock(mutex_);
  const auto found =
      std::ranges::find_if(by_stream_, [&](const auto& one) { return one->stream == stream && one->thread == thread; });
  if (found != by_stream_.end()) {
    by_stream_.splice(by_stream_.begin(), by_stream_, found);
  } else {
    if (by_stream_.size() == kMostStreams) by_stream_.pop_back();
    by_stream_.emplace_front(new StreamContext{stream, thread, Context(engine_)});
  }
  return by_stream_.front();
}

void SharedEngine::enqueue(const nb::sequence& inputs, const nb::dict& optional, const nb::callable& allocate,
                           uintptr_t stream) {
  const std::vector<Array> arrays = arrays_from(inputs);
  std::vector<Array> optional_arrays;
  const Tensors optional_values = borrow_all(optional, optional_arrays);
  const std::shared_ptr<StreamContext> held = context_for(stream);
  const std::unique_lock lock = lock_without_gil(held->mutex);
  Context& context = held->context;
  const std::vector<TensorInfo> present = context.inputs();
  Shapes changes;
  for (size_t i = 0; i < arrays.size(); ++i) {
    if (shape_of(arrays[i]) != present[i].shape) changes[present[i].name] = shape_of(arrays[i]);
  }
  if (!changes.empty()) {
    const nb::gil_scoped_release released;  // Buffers may have to grow.
    context.set_shapes(changes);
  }
  for (size_t i = 0; i < arrays.size(); ++i) {
    context.bind_input(present[i].name, arrays[i].data(), arrays[i].nbytes(), memory_of(arrays[i]));
  }
  for (const TensorInfo& input : engine_.optional_inputs()) context.bind_input(input.name, nullptr, 0);
  for (const auto& [name, value] : optional_values) context.bind_input(name, value.data(), value.bytes());

  // `allocate` is told the outputs by name: first those whose shapes are known, and after the run any others.
  std::vector<Array> outputs;
  const auto provide = [&](const std::vector<TensorInfo>& wanted, const auto& use) {
    const nb::object allocated = allocate(describe(wanted));
    for (size_t i = 0; i < wanted.size(); ++i) {
      const Array& array = outputs.emplace_back(array_from(allocated[i], wanted[i].name));
      use(wanted[i].name, const_cast<void*>(array.data()), array.nbytes(), memory_of(array));
    }
  };
  const auto handle = reinterpret_cast<Stream>(stream);
  std::vector<TensorInfo> known = context.outputs();
  const bool measures =
      std::erase_if(known, [](const TensorInfo& one) { return std::ranges::count(one.shape, -1); }) > 0;
  provide(known, [&](auto&&... binding) { context.bind_output(binding...); });
  {
    const nb::gil_scoped_release released;
    context.enqueue(handle);
    if (!measures) return;
    context.synchronize(handle);
  }
  std::vector<TensorInfo> measured = context.measured_outputs();
  std::erase_if(measured,
                [&](const TensorInfo& one) { return std::ranges::count(known, one.name, &TensorInfo::name); });
  provide(measured, [&](auto&&... binding) { context.read_output(binding..., handle); });
}

void SharedEngine::synchronize(uintptr_t stream) {
  const nb::gil_scoped_release released;
  const std::shared_ptr<StreamContext> held = context_for(stream);
  const std::lock_guard lock(held->mutex);
  held->context.synchronize(reinterpret_cast<Stream>(stream));
}

void bind_engine(nb::module_& module) {
  using WithoutGil = nb::call_guard<nb::gil_scoped_release>;
  const auto to_bytes = [](const std::string& text) { return nb::bytes(text.data(), text.size()); };
  nb::class_<SharedEngine>(module, "Engine")
      .def_static(
          "load",
          [](const std::filesystem::path& path, int device) {
            return new SharedEngine(Engine::load(path, device), device);
          },
          WithoutGil())
      .def_static("from_bytes",
                  [](const nb::bytes& bytes, int device) {
                    const std::string_view content(bytes.c_str(), bytes.size());
                    const nb::gil_scoped_release released;
                    return new SharedEngine(Engine::from_bytes(content, device), device);
                  })
      .def(
          "save", [](const SharedEngine& self, const std::filesystem::path& path) { self.engine().save(path); },
          WithoutGil())
      .def("to_bytes", [to_bytes](const SharedEngine& self) { return to_bytes(self.engine().bytes()); })
      .def("inputs", [](const SharedEngine& self) { return describe(self.engine().inputs()); })
      .def("outputs", [](const SharedEngine& self) { return describe(self.engine().outputs()); })
      .def("optional_inputs", [](const SharedEngine& self) { return describe(self.engine().optional_inputs()); })
      .def("profiles",
           [](const SharedEngine& self) {
             std::vector<std::vector<Shapes>> ranges;
             for (const auto& [min, opt, max] : self.engine().profiles()) ranges.push_back({min, opt, max});
             return ranges;
           })
      .def("backend", [](const SharedEngine& self) { return self.engine().backend(); })
      .def("build_route", [](const SharedEngine& self) { return self.engine().build_route(); })
      .def("metadata", [](const SharedEngine& self) { return self.engine().metadata(); })
      .def("run", &SharedEngine::run)
      .def("enqueue", &SharedEngine::enqueue)
      .def("synchronize", &SharedEngine::synchronize);
}

}  // namespace pacenote::python
