// The CUDA back end: passes, then a kernel for each run of units, then a schedule, then machine code.
#include <algorithm>
#include <deque>
#include <mutex>

#include "backend/registration.h"
#include "cuda/compiler/target.h"
#include "cuda/general/kernels.h"
#include "cuda/general/lower.h"
#include "cuda/lower/pace.h"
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
                     .may_gain = false,
                     .help = "Kernels generated for each layer, or at fixed shapes the slower ones that dynamic "
                             "engines of format 1 hold."});

const Knob kCutBatch(
    {.name = "cuda:cut_batch",
     .values = {"off", "2", "2apart", "4apart", "early2", "early4", "early8"},
     .is_structural = true,
     .help = "Compute so many parts of a fixed batch separately. Parts that are apart each plan for their "
             "share of the GPU; early ones join once their tensors fit the L2 cache."});

constexpr passes::Pass kEarlyPasses[] = {{"dequantize_early", passes::dequantize_early_on_gpu},
                                         {"narrow_integer_convolutions", passes::narrow_integer_convolutions_on_gpu}};

/// Memory is set aside for the most that a measured size can be, so a larger one is left to the host.
constexpr int64_t kMostMeasured = int64_t{1} << 24;

/// One size class on its way to kernels.
struct ClassBuild {
  std::optional<Graph> own_graph;  // Unless the original serves.
  std::optional<Context> context;
};

/// What a cache remembers holds for one pace and one share of the GPU.
struct PacedDevice {
  explicit PacedDevice(DeviceFacts facts) : facts(std::move(facts)) {}

  DeviceFacts facts;
  BuildCache cache;
};

class CudaBackend : public Backend {
 public:
  CudaBackend(const BackendOptions& options, const BuildTarget& gpu)
      : allow_tf32_(options.allow_tf32),
        device_(gpu.facts),
        can_run_(gpu.runs_here),
        can_time_(gpu.is_this_gpu && device_.has_nvidia_driver),
        target_{device_.architecture, device_.name, {DType::F16}},
        index_(options.device),
        survey_(options.device) {
    if (device_.multiplies_bf16) target_.fast_types.push_back(DType::BF16);
    target_.fast_types.insert(target_.fast_types.end(), {DType::I8, DType::U8});
    if (device_.has_fp8()) target_.fast_types.push_back(DType::F8E4M3);
  }

  [[nodiscard]] std::string_view name() const override { return "cuda"; }
  [[nodiscard]] const Target& target() const override { return target_; }
  [[nodiscard]] bool can_run() const override { return can_run_; }

  void optimize(Graph& graph, Choices& choices) override {
    passes::optimize(graph, choices, kEarlyPasses, passes::kGpuPasses);
  }

  [[nodiscard]] bool measures(const op::Measure& measure) const override {
    return measure.limit.typical() <= kMostMeasured;
  }

  std::shared_ptr<const Plan> lower(const Graph& graph, Choices& choices) override {
    Program program = program_for(graph, choices);
    if (general_kernels_.empty() || !any_shape::can_lower(graph)) compiler().compile(program.kernels);
    for (Kernel& kernel : program.kernels) {
      if (kernel.cubin) continue;
      const auto stored = std::ranges::find(general_kernels_, kernel.entry, &Kernel::entry);
      Reader::require(stored != general_kernels_.end());
      kernel = *stored;
    }
    return make_plan(std::move(program));
  }

  PendingPlan begin_lowering(const Graph& graph, Choices& choices) override {
    if (!general_kernels_.empty()) return Backend::begin_lowering(graph, choices);
    Program program = program_for(graph, choices);
    std::function<bool()> are_compiled = compiler().compile_later(program.kernels);
    return {[this, program = std::move(program)]() mutable {
              compiler().compile(program.kernels);
              return make_plan(std::move(program));
            },
            std::move(are_compiled)};
  }

  Advice advise(const Graph& graph, Choices choices, double seconds) override {
    const std::deque<ClassBuild> builds = classes_of(graph, choices);
    if (is_general(graph, choices)) return {.sites = choices.sites()};
    std::vector<const Context*> contexts;
    for (const ClassBuild& build : builds) lower_units(*contexts.emplace_back(&build.context.value()));
    return survey_.advise(contexts, compiler(), choices.sites(), can_time_ ? seconds : 0);
  }

  std::string general_code() override {
    std::vector<Kernel> kernels = any_shape::all_kernels(device_);
    compiler().compile(kernels);
    return any_shape::write_kernels(kernels);
  }

  void use_general_code(std::string_view code) override { general_kernels_ = any_shape::read_kernels(code); }

 private:
  std::deque<ClassBuild> classes_of(const Graph& graph, Choices& choices) {
    std::deque<ClassBuild> builds;
    const Pace pace = is_general(graph, choices) ? Pace{} : settled_pace(choices, [&] { return own_pace(); });
    for (SizeClass& sizes : cut_into_classes(graph, choices)) {
      std::optional<Graph>& own = builds.emplace_back().own_graph;
      const auto rewrite = [&](const auto& step) {
        if (auto next = step(own ? *own : graph)) own = std::move(next);
      };
      int sharers = 1;
      if (!sizes.suffix.empty()) own = sizes.centred(graph);
      if (is_general(graph, choices)) {
        own = spread_reductions(graph, choices, {});
      } else {
        if (const std::string& cut = choices.get(kCutBatch); cut != "off") {
          const int parts = cut[cut.find_first_of("248")] - '0';
          const int64_t least_bytes = cut.starts_with("early") ? (int64_t{pace.cache_megabytes} << 20) / 3 : 0;
          if (auto next = cut_batch(own ? *own : graph, parts, least_bytes)) {
            own = std::move(next);
            sharers = cut.ends_with("apart") ? parts : 1;
          }
        }
        rewrite(expand_attention);
        rewrite(unfold_patches);
        rewrite(pad_wide_windows);
        rewrite(unflatten_groups);
        rewrite([&](const Graph& latest) { return spread_sums(latest, choices); });
        rewrite([&](const Graph& latest) { return spread_reductions(latest, choices, find_pixel_rows(latest)); });
      }
      PacedDevice& paced = paced_device(pace, sharers);
      builds.back().context.emplace(own ? *own : graph, choices, paced.facts, uses_tf32(choices), paced.cache,
                                    std::move(sizes));
    }
    return builds;
  }

  Program program_for(const Graph& graph, Choices& choices) {
    const std::deque<ClassBuild> builds = classes_of(graph, choices);
    if (is_general(graph, choices)) return schedule(any_shape::lower(builds[0].context.value()));
    const auto is_typical = [](const ClassBuild& build) { return build.context.value().sizes.suffix.empty(); };
    ProgramBuilder builder(std::ranges::find_if(builds, is_typical)->context.value());
    for (const ClassBuild& build : builds) builder.add_schedule(lower_units(build.context.value()));
    if (builds.size() > 1) builder.program.work = work_of(graph);
    return std::move(builder.program);
  }

  Pace own_pace() {
    const std::scoped_lock lock(mutex_);
    if (!own_pace_) own_pace_ = can_time_ ? measured_pace(device_, compiler(), index_) : stated_pace(device_);
    return *own_pace_;
  }

  PacedDevice& paced_device(const Pace& pace, int sharers) {
    DeviceFacts facts = device_;
    facts.multiprocessors = std::max(device_.multiprocessors / sharers, 1);
    facts.pace = pace;
    const std::scoped_lock lock(mutex_);
    return paced_devices_.try_emplace({text_of(pace), sharers}, std::move(facts)).first->second;
  }

  bool uses_tf32(Choices& choices) const { return allow_tf32_ && precision::allows_tf32(choices); }
  bool is_general(const Graph& graph, Choices& choices) const {
    return (!general_kernels_.empty() || choices.get(kKernels) == "general") && any_shape::can_lower(graph);
  }

  /// Made on first use, since the general code needs no NVRTC.
  const KernelCompiler& compiler() {
    const std::scoped_lock lock(mutex_);
    return compiler_ ? *compiler_ : compiler_.emplace(device_.architecture);
  }

  bool allow_tf32_;
  DeviceFacts device_;
  bool can_run_, can_time_;
  Target target_;
  std::optional<KernelCompiler> compiler_;
  std::vector<Kernel> general_kernels_;
  int index_;
  Survey survey_;
  std::recursive_mutex mutex_;  // For what is made on first use.
  std::optional<Pace> own_pace_;
  std::map<std::pair<std::string, int>, PacedDevice> paced_devices_;
};

const RegisterCompiler kCudaCompiler("cuda", [](const BackendOptions& options) -> std::unique_ptr<Backend> {
  return std::make_unique<CudaBackend>(options, build_target(options.device, options.architecture));
});

}  // namespace
}  // namespace pn::cuda
