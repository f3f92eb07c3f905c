#include "pacenote/build.h"

#include "api/bridge.h"
#include "api/single_build.h"
#include "base/log.h"
#include "base/progress.h"
#include "route/knob_database.h"

namespace pn::api {
namespace {

static_assert(static_cast<int>(pacenote::Precision::Auto) == static_cast<int>(precision::Mode::Auto));

engine::NamedShapes named(const pacenote::Shapes& shapes) { return {shapes.begin(), shapes.end()}; }

/// Samples and metrics go by name in public, and by the model's order within.
void add_named_parts(engine::BuildOptions& options, const pacenote::BuilderConfig& config) {
  const importer::Model model = importer::Model::load(options.model);
  for (pacenote::Tensors sample : config.samples) {
    for (const OptionalInput& input : model.optional_inputs()) {
      if (const auto given = sample.extract(input.name))
        options.optional_values.emplace(input.name, to_internal(given.mapped()));
    }
    const bool unnamed = sample.size() == 1 && sample.contains("");
    if (unnamed && model.inputs().size() != 1) fail("The model has several inputs. Name each array of a sample.");
    options.samples.given_is_stack = unnamed && config.samples.size() == 1;
    options.samples.given.push_back(
        in_order(unnamed ? std::vector<std::string>{""} : names_of(model.inputs()), sample));
  }
  if (!config.accuracy.metric) return;
  options.gate.metric = [metric = config.accuracy.metric, names = names_of(model.outputs())](
                            const std::vector<Tensor>& outputs, const std::vector<Tensor>& reference) {
    return metric(by_name(names, outputs), by_name(names, reference));
  };
}

}  // namespace

accuracy::GateOptions gate_options(const pacenote::AccuracyBudget& budget) {
  if (budget.metric && !budget.threshold) fail("An accuracy metric needs a limit. Set the threshold too.");
  return {.max_map_drop = budget.max_map_drop,
          .labels = budget.labels,
          .min_top1 = budget.min_top1_agreement,
          .min_cosine = budget.min_cosine,
          .max_relative_error = budget.max_relative_error,
          .threshold = budget.threshold,
          .loss = accuracy::parse_loss(budget.loss),
          .tolerance = {static_cast<float>(budget.atol), static_cast<float>(budget.rtol)}};
}

engine::BuildOptions build_options(const fs::path& model, const pacenote::BuilderConfig& config,
                                   pacenote::Precision fallback) {
  engine::BuildOptions options{.model = model,
                               .backend = config.backend,
                               .target = {.device = config.device, .allow_tf32 = config.allow_tf32},
                               .precision = static_cast<precision::Mode>(config.precision.value_or(fallback)),
                               .shapes = named(config.shapes),
                               .image = {config.preprocess, config.head, config.class_names},
                               .samples = {.data = config.data},
                               .gate = gate_options(config.accuracy)};
  options.state = config.state;
  for (const auto& [min, opt, max] : config.profiles) options.profiles.push_back({named(min), named(opt), named(max)});
  for (const pacenote::Shapes& shapes : config.prebuilt_shapes) options.wanted_shapes.push_back(named(shapes));
  if (!config.samples.empty() || config.accuracy.metric) add_named_parts(options, config);
  options.keeps_integers = !config.precision && fallback == pacenote::Precision::Fp32;
  return options;
}

}  // namespace pn::api

namespace pacenote {

std::string BuilderConfig::all_build_routes() const {
  return pn::KnobDatabase::declared(pn::engine::choose_backend(backend)).json();
}

void BuilderConfig::set_build_route(std::string_view route) {
  route_ = pn::Choices(pn::Route::parse(route)).route().text();
}

Engine build(const std::filesystem::path& model, const BuilderConfig& config) {
  return pn::until_stopped(config.stop, [&] {
    const pn::Activity activity("Building");
    const auto builder = std::make_shared<pn::engine::Builder>(pn::api::build_options(model, config, Precision::Fp32));
    pn::api::RouteSource source{.timing_cache = config.timing_cache, .optimization_level = config.optimization_level};
    if (!config.build_route().empty()) source.given = pn::Route::parse(config.build_route());
    auto [engine, verdict, warnings] = pn::api::build_checked(builder, source);
    for (const std::string& warning : warnings) pn::log::warning("{}", warning);
    if (!verdict.passed())
      pn::fail("The accuracy check failed. {} tune() searches for a route that passes.", verdict.reason);
    return detail::Access::wrap(std::make_shared<pn::engine::Runtime>(std::move(engine), config.device));
  });
}

}  // namespace pacenote
