#include "cpu/plan.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <set>

#include "base/fork.h"
#include "base/hash.h"
#include "base/log.h"
#include "cpu/lower/lowering.h"
#include "cpu/lower/narrow_storage.h"
#include "graph/symbols.h"

namespace pn::cpu {
namespace {

constexpr uint32_t kPlanFormat = 1;

/// Remembers the hashes of large tensors for as long as they live, since the builds of a model share most of them.
std::string content_hash(const Tensor& tensor) {
  if (tensor.byte_size() < 16384) return sha256(tensor.bytes());
  static ForkSafeMutex mutex;
  static std::map<std::string_view::const_pointer, std::tuple<std::weak_ptr<std::byte>, int64_t, std::string>> known;
  static size_t next_sweep = 1024;
  const std::lock_guard lock(mutex);
  if (known.size() >= next_sweep) {
    std::erase_if(known, [](const auto& entry) { return std::get<0>(entry.second).expired(); });
    next_sweep = 2 * known.size() + 1024;
  }
  auto& [owner, bytes, hash] = known[tensor.bytes().data()];
  if (owner.expired() || bytes != tensor.byte_size()) {
    owner = tensor.storage();
    bytes = tensor.byte_size();
    hash = sha256(tensor.bytes());
  }
  return hash;
}

/// Each warning once, since an engine may hold many plans.
void warn_of_other_kernels(const InstructionSet& wanted, const InstructionSet& own,
                           const std::vector<StepInfo>& steps) {
  const bool widens = std::ranges::any_of(steps, [&](const StepInfo& step) {
    return step.multiply_adds > 0 && ((step.type == DType::BF16 && !own.bf16) || (step.type == DType::I8 && !own.int8));
  });
  static std::mutex mutex;
  static std::set<std::pair<std::string_view, bool>> given;
  const std::lock_guard lock(mutex);
  if (given.contains({wanted.name, true}) || !given.emplace(wanted.name, widens).second) return;
  log::warning(
      "This engine was built for the instruction set {}, and runs on this processor's {}{}. One that is built on this "
      "machine may be faster.",
      wanted.name, own.name, widens ? ", which multiplies its BF16 or INT8 layers in FP32" : "");
}

class CpuPlan : public Plan {
 public:
  CpuPlan(Graph graph, const InstructionSet& isa, Decisions decisions)
      : graph_(std::move(graph)), isa_(instruction_set(isa.name)) {
    program_ = Lowering(graph_, isa, decisions).run();
    record_ = decisions.record();
    const std::vector<int64_t> typical = typical_values(program_.symbols);
    steps_ = program_.infos_at(typical);
    activation_bytes_ = program_.arena_bytes_at(typical);
    for (const auto& step : program_.steps) weight_bytes_ += step->packing().bytes;
    for (const Buffer& buffer : program_.buffers)
      weight_bytes_ += buffer.constant && buffer.first_step >= 0 ? buffer.bytes.number() : 0;
  }

  [[nodiscard]] const std::vector<StepInfo>& steps() const override { return steps_; }
  [[nodiscard]] int64_t weight_bytes() const override { return weight_bytes_; }
  [[nodiscard]] int64_t activation_bytes() const override { return activation_bytes_; }

  [[nodiscard]] std::string fingerprint() const override {
    Writer writer;
    writer(std::string(isa_.name), record_, graph_.inputs, graph_.outputs);
    for (const Node& node : graph_.nodes) writer(node);
    for (const Value& value : graph_.values) {
      writer(value.type, value.shape, value.quantization, value.constant ? content_hash(*value.constant) : "");
    }
    return sha256(writer.bytes());
  }

  void write(Writer& writer) const override { writer(kPlanFormat, std::string(isa_.name), record_, graph_); }

  [[nodiscard]] std::shared_ptr<Executable> load(int /*device*/) const override {
    if (isa_.supported) return make_executable(program_, isa_.kernels);
    // The graph fixes how every value is stored, so other kernels differ only in their FP32 rounding.
    const InstructionSet& own = instruction_set();
    warn_of_other_kernels(isa_, own, steps_);
    Decisions decisions(record_);
    return make_executable(Lowering(graph_, own, decisions).run(), own.kernels);
  }

 private:
  Graph graph_;
  const InstructionSet& isa_;
  Decisions::Record record_;
  Program program_;
  std::vector<StepInfo> steps_;
  int64_t weight_bytes_ = 0, activation_bytes_ = 0;
};

}  // namespace

std::shared_ptr<const Plan> make_plan(const Graph& graph, const InstructionSet& isa, Choices& choices) {
  return std::make_shared<CpuPlan>(with_narrow_storage(graph, isa, choices), isa, Decisions(choices));
}

std::shared_ptr<const Plan> read_plan(Reader& reader) {
  if (const auto format = reader.read<uint32_t>(); format != kPlanFormat) {
    fail("This engine's CPU plan has format {}, and this version reads format {}. Upgrade Pacenote or build it again.",
         format, kPlanFormat);
  }
  const InstructionSet& isa = instruction_set(reader.read<std::string>());
  const auto record = reader.read<Decisions::Record>();
  return std::make_shared<CpuPlan>(reader.read<Graph>(), isa, Decisions(record));
}

}  // namespace pn::cpu
