// `pacenote inspect`: what an engine file holds, and what each of its layers costs.
#include <algorithm>

#include "base/log.h"
#include "cli/build_flags.h"
#include "cli/inspect_model.h"
#include "cli/reports.h"
#include "cli/verbs.h"
#include "runtime/state_pairs.h"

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
  const std::vector<Port> inputs = built.inputs();
  const std::vector<engine::Profile> profiles = built.profiles();
  for (size_t i = 0; i < profiles.size() && (profiles.size() > 1 || profiles[0].min != profiles[0].max); ++i) {
    print_field(fmt::format("Profile {}", i), fmt::format("{} (opt {})", engine::range_text(inputs, profiles[i]),
                                                          engine::shapes_text(inputs, profiles[i].opt)));
    if (built.format1) continue;
    for (const std::string& rule : engine::Solver(built.variants[i].signature).rules()) print_field("", rule);
  }
  if (!built.format1) return;
  for (const std::string& note : built.format1->notes()) print_field("Format 1", note);
}

void print_summary(const engine::Engine& built) {
  constexpr double kBytesInMebibyte = 1 << 20;
  constexpr size_t kLongestValue = 100;
  const Plan& plan = built.plan();
  const auto port_text = [](const Port& port) {
    std::string shape;
    for (const int64_t extent : port.shape) {
      shape += (shape.empty() ? "" : "x") + (extent == engine::kMeasured ? "?" : std::to_string(extent));
    }
    return fmt::format("{}: {} {}", port.name, name_of(port.type), shape.empty() ? shape_text(port.shape) : shape);
  };
  print_field("Target",
              fmt::format("{} {}, built for {}", built.backend, built.target.architecture, built.target.device_name));
  print_field("Model", "SHA-256 " + built.model_hash);
  for (const Port& input : built.inputs()) print_field("Input", port_text(input));
  for (const auto& [name, kind, fallback] : built.optional_inputs()) {
    if (kind != OptionalInput::Kind::Presence)
      print_field("Optional", port_text({name, fallback.type(), fallback.shape()}));
  }
  for (const Port& output : built.outputs()) print_field("Output", port_text(output));
  if (const std::vector<engine::StatePair> pairs = state_pairs(built); !pairs.empty()) {
    print_field("State",
                fmt::format("{} feeds {}{}", built.outputs()[pairs[0].output].name, built.inputs()[pairs[0].input].name,
                            pairs.size() > 1 ? fmt::format(", and {} more likewise", pairs.size() - 1) : ""));
  }
  print_shapes(built);
  print_field("Precision", fmt::format("{} allowed; {}", built.precision, type_shares(plan.steps())));
  print_field("Memory",
              fmt::format("{:.1f} MiB of weights, and {:.1f} MiB of activations for each context",
                          plan.weight_bytes() / kBytesInMebibyte, plan.activation_bytes() / kBytesInMebibyte));
  for (const auto& [key, value] : built.metadata) {
    print_field("Metadata",
                fmt::format("{} = {:.{}}{}", key, value, kLongestValue, value.size() > kLongestValue ? "..." : ""));
  }
  print_field("Route", built.route);
}

/// Empty if this machine cannot run the engine. Otherwise `steps` become those that ran.
std::vector<std::vector<double>> step_times(const Arguments& arguments, const engine::Engine& built,
                                            std::vector<StepInfo>& steps) {
  if (arguments.has("skipInference")) return {};
  const int64_t device = arguments.integer("device", 0, INT16_MAX);
  const int64_t runs = arguments.integer("iterations", 1, INT16_MAX);
  try {
    engine::Context context(std::make_shared<engine::Runtime>(built, device));
    context.write_inputs(engine::made_up_samples(built, built.inputs()).inputs(0));
    auto times = engine::profile_steps(context, static_cast<int>(runs));
    steps = context.session().steps();
    return times;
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
  std::vector<StepInfo> steps = built.plan().steps();
  const auto times = step_times(arguments, built, steps);
  print_summary(built);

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
