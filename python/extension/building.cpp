// build() and tune(). The Python side checks the options' names and fills in their defaults.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <cstring>

#include "api/options.h"
#include "shared_engine.h"

namespace pacenote::python {
namespace {

using pn::api::Option;
using pn::api::Settings;

template <class Value>
void convert(const Option& option, nb::handle given, Value& value) {
  if constexpr (std::is_same_v<Value, std::optional<Precision>>) {
    std::string name;
    convert(option, given, name);
    if (!name.empty()) value = static_cast<Precision>(pn::api::parse_choice(option.keyword, name, option.choices));
  } else if constexpr (std::is_same_v<Value, std::vector<Profile>>) {
    std::vector<std::vector<Shapes>> ranges;
    convert(option, given, ranges);
    for (const std::vector<Shapes>& range : ranges) {
      if (range.size() != 3) throw Error("A profile is three dicts of shapes: min, opt and max.");
      value.push_back({range[0], range[1], range[2]});
    }
  } else if (!nb::try_cast(given, value)) {
    throw nb::type_error((std::string(option.keyword) + " cannot be " + nb::repr(given).c_str() + ".").c_str());
  }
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
Settings settings_from(const nb::dict& options) {
  Settings settings;
  for (const pn::api::OptionGroup& group : pn::api::option_groups()) {
    for (const Option& option : group.options) {
      const nb::str keyword(option.keyword.data(), option.keyword.size());
      if (!options.contains(keyword) || options[keyword].is_none()) continue;
      pn::api::visit_value(option, settings,
                           [&](auto& value) { convert(option, nb::object(options[keyword]), value); });
    }
  }
  BuilderConfig& config = settings.config;
  config.stop = nb::cast<const std::stop_source&>(options["stop"]).get_token();
  for (const nb::handle sample : options["samples"]) {
    Tensors& tensors = config.samples.emplace_back();
    for (const auto [key, array] : nb::cast<nb::dict>(sample)) {
      const auto name = nb::cast<std::string>(key);
      tensors[name] = copy_of(borrow(array_from(array, name), name));
    }
  }
  if (const nb::handle metric = nb::object(options["metric"]); !metric.is_none()) {
    config.accuracy.metric = [metric](const Tensors& outputs, const Tensors& reference) {
      const nb::gil_scoped_acquire acquired;
      return nb::cast<double>(metric(numpy_copies(outputs), numpy_copies(reference)));
    };
  }
  return settings;
}

SharedEngine* build_engine(const std::filesystem::path& model, const nb::dict& options) {
  const BuilderConfig config = settings_from(options).config;
  const nb::gil_scoped_release released;
  return new SharedEngine(build(model, config), config.device);
}

nb::tuple tune_engine(const std::filesystem::path& model, const nb::dict& options, const nb::callable& on_progress) {
  Settings settings = settings_from(options);
  const BuilderConfig& config = settings.config;
  TuneOptions& search = settings.search;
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

nb::list described_options() {
  nb::list rows;
  for (const auto& [title, options] : pn::api::option_groups()) {
    for (const Option& option : options)
      rows.append(nb::make_tuple(title, option.keyword, option.flag, option.value, option.help, option.choices));
  }
  return rows;
}

}  // namespace

void bind_building(nb::module_& module) {
  nb::class_<std::stop_source>(module, "Stop").def(nb::init<>()).def("request", [](std::stop_source& self) {
    self.request_stop();
  });
  module.def("options", described_options);
  module.def("build", build_engine).def("tune", tune_engine).def("build_routes", [](const std::string& backend) {
    BuilderConfig config;
    config.backend = backend;
    return config.all_build_routes();
  });
}

}  // namespace pacenote::python
