// The CPU's compiler.
#include <fstream>

#include "backend/registration.h"
#include "cpu/advise.h"
#include "cpu/plan.h"
#include "passes/passes.h"

namespace pn::cpu {
namespace {

std::string processor_name() {
  std::ifstream info("/proc/cpuinfo");
  for (std::string line; std::getline(info, line);) {
    const size_t colon = line.find(": ");
    if (line.starts_with("model name") && colon != std::string::npos) return line.substr(colon + 2);
  }
  return "CPU";
}

class CpuBackend : public Backend {
 public:
  explicit CpuBackend(const BackendOptions& options)
      : isa_(instruction_set(options.architecture)), target_{std::string(isa_.name), processor_name()} {
    if (isa_.bf16) target_.fast_types.push_back(DType::BF16);
    if (isa_.int8) target_.fast_types.insert(target_.fast_types.end(), {DType::I8, DType::U8});
    // An engine for a named instruction set must not depend on the machine that builds it.
    if (isa_.bf16 && options.architecture.empty() && has_slow_bf16()) slow_types_.push_back(DType::BF16);
    isa_.spare_adders = options.architecture.empty() && has_spare_adders();
  }

  [[nodiscard]] std::string_view name() const override { return "cpu"; }
  [[nodiscard]] const Target& target() const override { return target_; }
  [[nodiscard]] std::vector<DType> slow_types() const override { return slow_types_; }

  void optimize(Graph& graph, Choices& choices) override {
    constexpr passes::Pass kOwnPasses[] = {{"share_key_heads", passes::share_key_heads}};
    constexpr passes::Pass kEarlyPasses[] = {{"dequantize_early", passes::dequantize_early},
                                             {"narrow_integer_convolutions", passes::narrow_integer_convolutions},
                                             {"look_up_one_hot", passes::look_up_one_hot}};
    passes::optimize(graph, choices, kEarlyPasses);
    passes::run(graph, choices, kOwnPasses);
  }

  std::shared_ptr<const Plan> lower(const Graph& graph, Choices& choices) override {
    return make_plan(graph, isa_, choices);
  }

  Advice advise(const Graph& graph, Choices choices, double seconds) override {
    return cpu::advise(graph, isa_, choices, seconds);
  }

 private:
  InstructionSet isa_;
  Target target_;
  std::vector<DType> slow_types_;
};

const RegisterCompiler kCpuCompiler("cpu", [](const BackendOptions& options) -> std::unique_ptr<Backend> {
  return std::make_unique<CpuBackend>(options);
});

}  // namespace
}  // namespace pn::cpu
