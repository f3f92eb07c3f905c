#include "engine/gpu_witness.h"

#include <algorithm>
#include <cmath>

#include "base/log.h"
#include "base/progress.h"
#include "engine/truth.h"
#include "flow/flow.h"
#include "graph/batch.h"

namespace pn::engine {
namespace {

/// Of an output's root mean square. It is far below any gate's limit, and far above FP32's rounding in a calm model.
constexpr double kMostDisagreement = 1e-3;

/// Whether `all` starts with the same numbers.
bool starts_like(const Tensor& all, const Tensor& start) {
  if (all.count() < start.count()) return false;
  double squares = 0;
  for (int64_t i = 0; i < start.count(); ++i) squares += std::isfinite(start.real(i)) ? std::pow(start.real(i), 2) : 0;
  const double typical = std::sqrt(squares / double(std::max<int64_t>(start.count(), 1)));
  const double tolerance = !is_float(start.type())     ? 0
                           : size_of(start.type()) > 2 ? kMostDisagreement
                                                       : 16 * kMostDisagreement;
  for (int64_t i = 0; i < start.count(); ++i) {
    const double want = start.real(i), got = all.real(i);
    if (got == want || (std::isnan(got) && std::isnan(want))) continue;
    if (!std::isfinite(want) || !(std::abs(got - want) <= tolerance * (typical + std::abs(want)))) return false;
  }
  return true;
}

/// The first entry of an open batch, if the model takes that.
std::vector<Tensor> smallest_batch(const Graph& model, const std::vector<Tensor>& inputs) {
  std::vector<Tensor> first = inputs;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Sizes& shape = model[model.inputs[i].value].shape;
    if (!shape.empty() && shape[0].low() <= 1 && inputs[i].shape()[0] > 1)
      first[i] = batch_part(inputs[i], 0, inputs[i].shape()[0]);
  }
  std::vector<int64_t> sizes;
  return precision::takes_shapes(model.sized_inputs(), model.conditions, first, sizes) ? first : inputs;
}

}  // namespace

GpuWitness::GpuWitness(Graph model, Inputs sample, int device)
    : model_(std::move(model)), sample_(std::move(sample)), device_(device) {}

precision::Runner GpuWitness::compile(const Graph& graph) {
  if (!backend_) backend_ = find_backend("cuda").create({.device = device_, .allow_tf32 = false});
  const Route plain =
      Route::parse("-cuda:concurrency=off -cuda:fuse_layers=off -cuda:class_width=whole -cuda:fast_math=off");
  return flow::lending_runner(graph, *backend_, plain);
}

bool GpuWitness::agrees_with_cpu() {
  const Activity activity("Confirming the GPU's FP32 results on the CPU");
  const std::vector<Tensor> inputs = smallest_batch(model_, model_.with_fallbacks(sample_()));
  const std::vector<Tensor> found = compile(model_)(inputs, {});
  const std::optional<FirstPart> first = FirstPart::of(model_, 1);
  const std::vector<Tensor> wanted =
      first ? exact_runner(first->graph, 1)(first->inputs(inputs)) : exact_runner(model_, 1)(inputs);
  return std::ranges::equal(found, wanted, [&](const Tensor& all, const Tensor& start) {
    return all.count() == start.count() * (first ? first->parts : 1) && starts_like(all, start);
  });
}

std::optional<precision::Runner> GpuWitness::runner_for(const Graph& graph) try {
  const std::scoped_lock lock(mutex_);
  if (!is_confirmed_) {
    is_confirmed_ = false;
    is_confirmed_ = agrees_with_cpu();
    log::info("{}", *is_confirmed_
                        ? "The FP32 model runs on the GPU, whose results the CPU has confirmed."
                        : "The GPU and the CPU round the FP32 model too differently, so it runs on the CPU.");
  }
  return is_confirmed_.value_or(false) ? std::optional(compile(graph)) : std::nullopt;
} catch (const Error& error) {
  log::info("The FP32 model runs on the CPU, since it cannot on the GPU. {}", error.what());
  return std::nullopt;
}

}  // namespace pn::engine
