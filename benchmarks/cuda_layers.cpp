// Where a model's time goes on the GPU, and how well the tactics' estimates hold. For work on kernels: it runs on
// seeded inputs and has no accuracy gate, but prints how far each route's outputs lie from those of plain TF32.
//
//   cuda_layers MODEL PRECISION SURVEY_SECONDS [ROUTE...]
//
// It times the default route, the route that a survey of the layers advises, and each ROUTE on top of the latter.
#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <random>

#include "base/log.h"
#include "cuda/lower/selection.h"
#include "cuda/runtime/plan.h"
#include "cuda/tactics/product/product.h"
#include "onnx/import.h"
#include "precision/calibration.h"
#include "precision/precision.h"

namespace pn {
namespace {

using Clock = std::chrono::steady_clock;
double milliseconds_since(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

std::vector<Tensor> seeded_inputs(const Graph& graph) {
  std::mt19937 random(1);
  std::vector<Tensor> inputs;
  for (const Port& port : graph.input_ports()) {
    Tensor& tensor = inputs.emplace_back(port.type, port.shape);
    for (int64_t i = 0; i < tensor.count(); ++i) tensor.set_real(i, random() % 1000 * (is_float(port.type) ? 1e-3 : 1));
  }
  return inputs;
}

std::vector<Tensor> infer(const Plan& plan, Session& session, const std::vector<Tensor>& inputs) {
  for (size_t i = 0; i < inputs.size(); ++i)
    session.write_input(i, inputs[i].data(), inputs[i].byte_size(), Memory::Host, nullptr);
  session.enqueue(nullptr);
  std::vector<Tensor> outputs;
  for (const Port& port : typical_ports(cuda::program_of(plan).outputs)) {
    outputs.emplace_back(port.type, port.shape);
    session.read_output(outputs.size() - 1, outputs.back().data(), Memory::Host, nullptr);
  }
  session.synchronize(nullptr);
  return outputs;
}

double relative_error(const Tensor& actual, const Tensor& expected) {
  double error = 0;
  double size = 0;
  for (int64_t i = 0; i < expected.count(); ++i) {
    error += std::pow(actual.real(i) - expected.real(i), 2);
    size += std::pow(expected.real(i), 2);
  }
  return std::sqrt(error / size);
}

double median_call(Session& session) {
  std::vector<double> times(101);
  for (double& time : times) {
    const auto start = Clock::now();
    session.enqueue(nullptr);
    session.synchronize(nullptr);
    time = milliseconds_since(start);
  }
  std::ranges::sort(times);
  return times[times.size() / 2];
}

void print_profile(const Plan& plan, Session& session) {
  const std::vector<double> times = session.profiled_run();
  for (size_t i = 0; i < times.size(); ++i) {
    const StepInfo& step = plan.steps()[i];
    fmt::print("  {:7.2f} us {:8.1f} MMAC {:7.2f} MB {:<28} {}\n", times[i] * 1e3, step.multiply_adds * 1e-6,
               step.bytes * 1e-6, step.tactic, step.name);
  }
}

/// What the cost models know of each product, to go with the survey's times.
void print_products(const Graph& graph) {
  Choices choices;
  cuda::BuildCache cache;
  const cuda::DeviceFacts device = cuda::device_facts(0);
  const cuda::Context context(graph, choices, device, true, cache);
  for (const cuda::Unit& unit : context.units.all()) {
    if (const auto product = cuda::Product::of(context, unit))
      fmt::print("Product {} {}\n", cuda::tactic_option(context, unit), product->key());
  }
}

void study(const std::vector<std::string>& arguments) {
  const auto backend = find_backend("cuda").create({});
  Graph graph = importer::Model::load(arguments[0]).lower();
  Choices passes;
  backend->optimize(graph, passes);
  const std::vector<Tensor> inputs = seeded_inputs(graph);
  const auto runner_for = [&](const Graph& exact) -> precision::Runner {
    Choices choices(Route::parse("-cuda:wgmma=off -cuda:fuse_layers=off"));
    return [plan = backend->lower(exact, choices)](const std::vector<Tensor>& data, SymbolValues /*sizes*/) {
      return infer(*plan, *plan->load(0)->create_session({}), data);
    };
  };
  const Tensor expected = runner_for(graph)(inputs, {})[0];
  const precision::Mode mode = precision::parse_mode(arguments[1]);
  precision::Calibration calibration({1, [&](size_t) { return std::vector(inputs); }}, runner_for);
  precision::assign(graph, passes,
                    {mode, backend->target().fast_types, mode == precision::Mode::Int8 ? &calibration : nullptr});

  const auto report = [&](std::string_view label, const Route& route, bool with_profile) {
    Choices choices(route);
    const auto start = Clock::now();
    const auto plan = backend->lower(graph, choices);
    const double build = milliseconds_since(start);
    const auto session = plan->load(0)->create_session({});
    const double load = milliseconds_since(start) - build;
    const double error = relative_error(infer(*plan, *session, inputs)[0], expected);
    fmt::print("Route {}: {:.4f} ms, error {:.1e}, {} kernels, lowered in {:.0f} ms, loaded in {:.0f} ms\n", label,
               median_call(*session), error, plan->steps().size(), build, load);
    if (with_profile) print_profile(*plan, *session);
    std::fflush(stdout);
  };
  report("default", {}, true);
  print_products(graph);
  log::set_level(log::Level::Verbose);
  const Advice advice = backend->advise(graph, {}, std::stod(arguments[2]));
  log::set_level(log::Level::Info);
  const Route advised = advice.routes.empty() ? Route() : advice.routes[0];
  if (!advice.routes.empty()) report("advised", advised, true);
  for (size_t i = 3; i < arguments.size(); ++i) report(arguments[i], advised.with(Route::parse(arguments[i])), false);
}

}  // namespace
}  // namespace pn

int main(int argc, char** argv) {
  try {
    if (argc < 4) pn::fail("Usage: cuda_layers MODEL PRECISION SURVEY_SECONDS [ROUTE...]");
    pn::study({argv + 1, argv + argc});
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
