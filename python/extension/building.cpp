// build() and tune(). The Python side checks the options' names and fills in their defaults.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "pacenote/build.h"
#include "shared_engine.h"

namespace pacenote::python {
namespace {

/// Leaves `field` alone if the option is absent or None.
template <class Field>
void read_option(const nb::dict& options, const char* name, Field& field) {
  if (!options.contains(name) || options[name].is_none() || nb::try_cast(options[name], field)) return;
  throw nb::type_error((std::string(name) + " cannot be " + nb::repr(options[name]).c_str() + ".").c_str());
}

Precision precision_named(const std::string& name) {
  constexpr std::array<std::string_view, 5> kNames{"fp32", "fp16", "bf16", "int8", "auto"};
  const auto* found = std::ranges::find(kNames, name);
  if (found == kNames.end()) throw Error("Unknown precision '" + name + "'. Use fp32, fp16, bf16, int8 or auto.");
  return static_cast<Precision>(found - kNames.begin());
}

Tensor copy_of(const Tensor& tensor) {
  Tensor copy(tensor.type(), tensor.shape());
  if (tensor.bytes() > 0) std::memcpy(copy.data(), tensor.data(), tensor.bytes());
  return copy;
}

/// Copies, so that a metric can neither spoil the reference nor see its arrays change.
nb::dict numpy_copies(const Tensors& tensors) {
  nb::dict arrays;
  for (const auto& [name, tensor] : tensors) arrays[name.c_str()] = to_numpy(copy_of(tensor));
  return arrays;
}

/// `options` must outlive the result, which borrows its metric.
BuilderConfig config_from(const nb::dict& options) {
  BuilderConfig config;
  std::string precision;
  std::string route;
  std::vector<std::vector<Shapes>> profiles;
  read_option(options, "backend", config.backend);
  read_option(options, "device", config.device);
  read_option(options, "precision", precision);
  read_option(options, "allow_tf32", config.allow_tf32);
  read_option(options, "route", route);
  read_option(options, "shapes", config.shapes);
  read_option(options, "profiles", profiles);
  read_option(options, "prebuilt_shapes", config.prebuilt_shapes);
  read_option(options, "compile_new_shapes", config.compile_new_shapes);
  read_option(options, "data", config.data);
  read_option(options, "preprocess", config.preprocess);
  read_option(options, "head", config.head);
  read_option(options, "class_names", config.class_names);
  AccuracyBudget& budget = config.accuracy;
  read_option(options, "max_map_drop", budget.max_map_drop);
  read_option(options, "labels", budget.labels);
  read_option(options, "min_top1_agreement", budget.min_top1_agreement);
  read_option(options, "min_cosine", budget.min_cosine);
  read_option(options, "max_relative_error", budget.max_relative_error);
  read_option(options, "threshold", budget.threshold);
  read_option(options, "loss", budget.loss);
  read_option(options, "atol", budget.atol);
  read_option(options, "rtol", budget.rtol);

  config.stop = nb::cast<const std::stop_source&>(options["stop"]).get_token();
  if (!precision.empty()) config.precision = precision_named(precision);
  config.set_build_route(route);
  for (const std::vector<Shapes>& range : profiles) {
    if (range.size() != 3) throw Error("A profile is three dicts of shapes: min, opt and max.");
    config.profiles.push_back({range[0], range[1], range[2]});
  }
  for (const nb::handle sample : options["samples"]) {
    Tensors& tensors = config.samples.emplace_back();
    for (const auto [key, array] : nb::cast<nb::dict>(sample)) {
      const auto name = nb::cast<std::string>(key);
      tensors[name] = copy_of(borrow(array_from(array, name), name));
    }
  }
  if (const nb::handle metric = nb::object(options["metric"]); !metric.is_none()) {
    budget.metric = [metric](const Tensors& outputs, const Tensors& reference) {
      const nb::gil_scoped_acquire acquired;
      return nb::cast<double>(metric(numpy_copies(outputs), numpy_copies(reference)));
    };
  }
  return config;
}

SharedEngine* build_engine(const std::filesystem::path& model, const nb::dict& options) {
  const BuilderConfig config = config_from(options);
  const nb::gil_scoped_release released;
  return new SharedEngine(build(model, config), config.device);
}

nb::tuple tune_engine(const std::filesystem::path& model, const nb::dict& options, const nb::callable& on_progress) {
  const BuilderConfig config = config_from(options);
  TuneOptions search;
  read_option(options, "routes", search.routes);
  read_option(options, "search", search.search);
  read_option(options, "objective", search.objective);
  read_option(options, "seconds", search.seconds);
  read_option(options, "max_trials", search.max_trials);
  read_option(options, "max_device_bytes", search.max_device_bytes);
  read_option(options, "save_engine", search.save_engine);
  read_option(options, "cache", search.cache);
  read_option(options, "report", search.report);
  read_option(options, "resume", search.resume);
  search.on_progress = [&](const TuneProgress& progress) {
    const nb::gil_scoped_acquire acquired;
    return nb::cast<bool>(on_progress(progress.trials, progress.default_ms, progress.best_ms, progress.seconds));
  };
  const TuneResult result = [&] {
    const nb::gil_scoped_release released;
    return tune(model, config, search);
  }();
  return nb::make_tuple(nb::cast(new SharedEngine(result.engine, config.device), nb::rv_policy::take_ownership),
                        nb::make_tuple(result.default_ms, result.best_ms, result.significant, result.trials,
                                       result.changes, result.accuracy, result.summary));
}

}  // namespace

void bind_building(nb::module_& module) {
  nb::class_<std::stop_source>(module, "Stop").def(nb::init<>()).def("request", [](std::stop_source& self) {
    self.request_stop();
  });
  module.def("build", build_engine).def("tune", tune_engine).def("build_routes", [](const std::string& backend) {
    BuilderConfig config;
    config.backend = backend;
    return config.all_build_routes();
  });
}

}  // namespace pacenote::python
