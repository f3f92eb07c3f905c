// `pacenote inspect`: what an engine file holds, and what each of its layers costs.
#include <algorithm>

#include "base/log.h"
#include "cli/build_flags.h"
#include "cli/inspect_model.h"
#include "cli/reports.h"
#include "cli/verbs.h"
#include "engine/specializer.h"

namespace pn::cli {
namespace {

std::string type_shares(const std::vector<StepInfo>& steps) {
  std::map<DType, double> by_type;
  double total = 0;
  for (const StepInfo& step : steps) {
    if (step.multiply_adds > 0) by_type[step.type] += step.multiply_adds;
    total += step.multiply_adds;
  }
  std::string text = fmt::format("{:.4g} million multiply-adds", total / 1e6);
  for (const auto& [type, count] : by_type) text += fmt::format(", {:.1f}% in {}", 100 * count / total, name_of(type));
  return text;
}

void print_shapes(const engine::Engine& built) {
  const std::vector<Port>& inputs = built.main().inputs;
  if (built.profiles.size() == 1 && built.profiles[0].min == built.profiles[0].max) return;
  for (size_t i = 0; i < built.profiles.size(); ++i) {
    print_field(fmt::format("Profile {}", i), fmt::format("{} (opt {})", engine::range_text(inputs, built.profiles[i]),
                                                          engine::shapes_text(inputs, built.profiles[i].opt)));
  }
  print_field("Prebuilt", engine::shapes_text(inputs, engine::shapes_of(inputs)));
  for (const auto& other : built.prebuilt.differences) print_field("", engine::shapes_text(inputs, other.first));
  if (!built.padded.empty()) print_field("", "Other batches run with the plan of the next larger one.");
  if (engine::Specializer::is_embedded(built)) print_field("", "Other shapes in range are planned on first use.");
}

void print_summary(const engine::Engine& built) {
  constexpr double kBytesInMebibyte = 1 << 20;
  constexpr size_t kLongestValue = 100;
  const engine::Variant& main = built.main();
  const auto port_text = [](const Port& port) {
    return fmt::format("{}: {} {}", port.name, name_of(port.type), shape_text(port.shape));
  };
  print_field("Target",
              fmt::format("{} {}, built for {}", built.backend, built.target.architecture, built.target.device_name));
  print_field("Model", "SHA-256 " + built.model_hash);
  for (const Port& input : main.inputs) print_field("Input", port_text(input));
  if (main.tail) {
    for (const auto& out : main.tail->outputs()) {
      print_field("Output", fmt::format("{}: {} {}", out.name, name_of(out.type), out.text()));
    }
    print_field("On the host", main.tail->reason());
    for (const std::string& node : main.tail->node_names()) print_field("", node);
  } else {
    for (const Port& output : main.outputs) print_field("Output", port_text(output));
  }
  print_shapes(built);
  print_field("Precision", fmt::format("{} allowed; {}", built.precision, type_shares(main.plan->steps())));
  print_field("Memory", fmt::format("{:.1f} MiB of weights, and {:.1f} MiB of activations for each context",
                                    main.plan->weight_bytes() / kBytesInMebibyte,
                                    main.plan->activation_bytes() / kBytesInMebibyte));
  for (const auto& [key, value] : built.metadata) {
    print_field("Metadata",
                fmt::format("{} = {:.{}}{}", key, value, kLongestValue, value.size() > kLongestValue ? "..." : ""));
  }
  print_field("Route", built.route);
}

/// Empty if this machine cannot run the engine.
std::vector<std::vector<double>> step_times(const Arguments& arguments, const engine::Engine& built) {
  if (arguments.has("skipInference")) return {};
  const int64_t device = arguments.integer("device", 0, INT16_MAX);
  const int64_t runs = arguments.integer("iterations", 1, INT16_MAX);
  try {
    engine::Context context(std::make_shared<engine::Runtime>(built, device));
    context.write_inputs(accuracy::Samples::seeded(built.main().inputs).inputs(0));
    return engine::profile_steps(context, static_cast<int>(runs));
  } catch (const Error& error) {
    log::warning("The layers are not timed. {}", error.what());
    return {};
  }
}

int inspect_verb(const Arguments& arguments) {
  if (const std::string file = arguments.text(arguments.has("onnx") ? "onnx" : "loadEngine");
      arguments.has("onnx") || looks_like_model(file)) {
    inspect_model(file);
    return 0;
  }
  check_report_flags(arguments);
  const engine::Engine built = load_engine(arguments);
  const auto times = step_times(arguments, built);
  print_summary(built);

  const std::vector<StepInfo>& steps = built.main().plan->steps();
  size_t name_width = 5;
  for (const StepInfo& step : steps) name_width = std::max(name_width, std::min<size_t>(step.name.size(), 48));
  fmt::print("\n{:<{}}  {:<5}  {:>9}  Tactic\n", "Layer", name_width, "Type", "ms alone");
  for (size_t i = 0; i < steps.size(); ++i) {
    const std::string time = times.empty() ? "-" : fmt::format("{:.4f}", engine::Distribution(times[i]).median());
    const std::string reason = precision_reason(built, steps[i]);
    fmt::print("{:<{}}  {:<5}  {:>9}  {}\n", printable(steps[i].name), name_width, name_of(steps[i].type), time,
               printable(steps[i].tactic + (reason.empty() ? "" : "  (" + reason + ")")));
  }
  report_layers(arguments, built);
  return 0;
}

const RegisterVerb kInspectVerb({.name = "inspect",
                                 .usage = "ENGINE|MODEL",
                                 .help = "Show an engine's route, shapes and layers, or what a model needs.",
                                 .operand_flag = "loadEngine",
                                 .presets = {{"profilingVerbosity", "detailed"}},
                                 .banners = false,
                                 .run = inspect_verb});

}  // namespace
}  // namespace pn::cli
