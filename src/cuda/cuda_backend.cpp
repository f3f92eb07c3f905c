// The CUDA back end: passes, then a kernel for each run of units, then a schedule, then machine code.
#include <algorithm>
#include <unordered_set>

#include "cuda/general/kernels.h"
#include "cuda/general/lower.h"
#include "cuda/lower/schedule.h"
#include "cuda/lower/survey.h"
#include "cuda/rewrites/rewrites.h"
#include "cuda/runtime/plan.h"
#include "passes/passes.h"
#include "precision/precision.h"

namespace pn::cuda {
namespace {

const Knob kKernels({.name = "cuda:kernels",
                     .values = {"specialised", "general"},
                     .help = "Kernels generated for each layer's shape, or the slower ones that take any shape."});

class CudaBackend : public Backend {
 public:
  explicit CudaBackend(const BackendOptions& options)
      : allow_tf32_(options.allow_tf32),
        device_(options.architecture.empty() ? device_facts(options.device) : facts_for(options.architecture)),
        can_time_(options.architecture.empty() && device_.name != "Emulated GPU"),
        target_{device_.architecture, device_.name, {DType::F16}},
        survey_(options.device) {
    if (device_.capability >= 80) target_.fast_types.push_back(DType::BF16);
    target_.fast_types.insert(target_.fast_types.end(), {DType::I8, DType::U8});
    if (device_.capability == 90) target_.fast_types.push_back(DType::F8E4M3);
  }

  [[nodiscard]] std::string_view name() const override { return "cuda"; }
  [[nodiscard]] const Target& target() const override { return target_; }

  void optimize(Graph& graph, Choices& choices) override { passes::optimize(graph, choices); }

  std::shared_ptr<const Plan> lower(const Graph& graph, Choices& choices) override {
    Program program = program_for(graph, choices);
    if (general_kernels_.empty()) compiler().compile(program.kernels);
    for (Kernel& kernel : program.kernels) {
      if (kernel.cubin) continue;
      const auto stored = std::ranges::find(general_kernels_, kernel.entry, &Kernel::entry);
      Reader::require(stored != general_kernels_.end());
      kernel = *stored;
    }
    return make_plan(std::move(program));
  }

  void prefetch(const Graph& graph, const std::vector<Choices>& builds) override {
    std::vector<Kernel> kernels;
    std::unordered_set<std::string> sources;
    for (Choices choices : builds) {
      try {
        for (Kernel& kernel : program_for(graph, choices).kernels) {
          if (sources.insert(kernel.source).second) kernels.push_back(std::move(kernel));
        }
      } catch (const Error&) {
        continue;  // The route's own build reports it.
      }
    }
    compiler().compile(kernels);
  }

  Advice advise(const Graph& graph, Choices choices, double seconds) override {
    const std::optional<Graph> reshaped = reshape_for_kernels(graph, choices);
    const Context context(reshaped ? *reshaped : graph, choices, device_, uses_tf32(choices), cache_);
    if (is_general(choices)) return {.sites = choices.sites()};
    lower_units(context);
    return survey_.advise(context, compiler(), choices.sites(), can_time_ ? seconds : 0);
  }

  std::string general_code() override {
    std::vector<Kernel> kernels = any_shape::all_kernels(device_);
    compiler().compile(kernels);
    return any_shape::write_kernels(kernels);
  }

  void use_general_code(std::string_view code) override { general_kernels_ = any_shape::read_kernels(code); }

 private:
  /// Nothing if no rewrite applies.
  std::optional<Graph> reshape_for_kernels(const Graph& graph, Choices& choices) const {
    if (is_general(choices)) return spread_reductions(graph, choices, {});
    std::optional<Graph> reshaped;
    const auto rewrite = [&](const auto& step) {
      if (auto next = step(reshaped ? *reshaped : graph)) reshaped = std::move(next);
    };
    rewrite(expand_attention);
    rewrite(unfold_patches);
    rewrite(unflatten_groups);
    rewrite([&](const Graph& latest) { return spread_reductions(latest, choices, find_pixel_rows(latest)); });
    return reshaped;
  }

  Program program_for(const Graph& graph, Choices& choices) {
    const std::optional<Graph> reshaped = reshape_for_kernels(graph, choices);
    const Context context(reshaped ? *reshaped : graph, choices, device_, uses_tf32(choices), cache_);
    return schedule(is_general(choices) ? any_shape::lower(context) : lower_units(context));
  }

  bool uses_tf32(Choices& choices) const { return allow_tf32_ && precision::allows_tf32(choices); }
  bool is_general(Choices& choices) const { return !general_kernels_.empty() || choices.get(kKernels) == "general"; }

  /// Made on first use, since the general code needs no NVRTC.
  const KernelCompiler& compiler() { return compiler_ ? *compiler_ : compiler_.emplace(device_.architecture); }

  bool allow_tf32_;
  DeviceFacts device_;
  bool can_time_;
  Target target_;
  std::optional<KernelCompiler> compiler_;
  std::vector<Kernel> general_kernels_;
  Survey survey_;
  BuildCache cache_;
};

const RegisterBackend kCudaBackend({
    .name = "cuda",
    .unavailable = unavailable_reason,
    .create = [](const BackendOptions& options) -> std::unique_ptr<Backend> {
      return std::make_unique<CudaBackend>(options);
    },
    .read_plan = read_plan,
});

}  // namespace
}  // namespace pn::cuda
