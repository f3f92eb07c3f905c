// The CUDA back end: passes, then a kernel for each run of units, then a schedule, then machine code.
#include <unordered_set>

#include "cuda/lower/schedule.h"
#include "cuda/lower/survey.h"
#include "cuda/runtime/plan.h"
#include "passes/passes.h"

namespace pn::cuda {
namespace {

class CudaBackend : public Backend {
 public:
  explicit CudaBackend(const BackendOptions& options)
      : allow_tf32_(options.allow_tf32),
        device_(options.architecture.empty() ? device_facts(options.device) : facts_for(options.architecture)),
        can_time_(options.architecture.empty() && device_.name != "Emulated GPU"),
        target_{device_.architecture, device_.name, {DType::F16}},
        compiler_(device_.architecture),
        survey_(compiler_, options.device) {
    if (device_.capability >= 80) target_.fast_types.push_back(DType::BF16);
    target_.fast_types.insert(target_.fast_types.end(), {DType::I8, DType::U8});
    if (device_.capability == 90) target_.fast_types.push_back(DType::F8E4M3);
  }

  [[nodiscard]] std::string_view name() const override { return "cuda"; }
  [[nodiscard]] const Target& target() const override { return target_; }

  void optimize(Graph& graph, Choices& choices) override { passes::optimize(graph, choices); }

  std::shared_ptr<const Plan> lower(const Graph& graph, Choices& choices) override {
    Program program = program_for(graph, choices);
    compiler_.compile(program.kernels);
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
    compiler_.compile(kernels);
  }

  Advice advise(const Graph& graph, Choices choices, double seconds) override {
    const Context context(graph, choices, device_, allow_tf32_, cache_);
    lower_units(context);
    return survey_.advise(context, choices.sites(), can_time_ ? seconds : 0);
  }

 private:
  Program program_for(const Graph& graph, Choices& choices) {
    const Context context(graph, choices, device_, allow_tf32_, cache_);
    return schedule(lower_units(context));
  }

  bool allow_tf32_;
  DeviceFacts device_;
  bool can_time_;
  Target target_;
  KernelCompiler compiler_;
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
