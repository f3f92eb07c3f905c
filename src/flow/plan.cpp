// The plans of a script's blocks, as one.
#include <algorithm>

#include "base/hash.h"
#include "flow/flow.h"
#include "flow/session.h"

namespace pn::flow {
namespace {

constexpr uint32_t kJoinedPlanVersion = 1;

class JoinedExecutable final : public Executable {
 public:
  JoinedExecutable(std::shared_ptr<const Script> script, std::vector<std::shared_ptr<Executable>> blocks,
                   const Accelerator* accelerator, int device)
      : script_(std::move(script)), blocks_(std::move(blocks)), accelerator_(accelerator), device_(device) {}

  [[nodiscard]] std::unique_ptr<Session> create_session(const SessionOptions& options) const override {
    std::vector<std::unique_ptr<Session>> sessions;
    sessions.reserve(blocks_.size());
    for (const auto& block : blocks_) sessions.push_back(block->create_session(options));
    return join_sessions(script_, std::move(sessions), accelerator_ ? accelerator_->open_transfers(device_) : nullptr);
  }

 private:
  std::shared_ptr<const Script> script_;
  std::vector<std::shared_ptr<Executable>> blocks_;
  const Accelerator* accelerator_;
  int device_;
};

class JoinedPlan final : public Plan {
 public:
  JoinedPlan(std::shared_ptr<const Script> script, std::vector<std::shared_ptr<const Plan>> blocks,
             std::string_view backend)
      : script_(std::move(script)), blocks_(std::move(blocks)), accelerator_(find_accelerator(backend)) {
    for (const auto& block : blocks_) std::ranges::copy(block->steps(), std::back_inserter(steps_));
  }

  [[nodiscard]] const std::vector<StepInfo>& steps() const override { return steps_; }
  [[nodiscard]] int64_t weight_bytes() const override { return total(&Plan::weight_bytes); }
  [[nodiscard]] int64_t activation_bytes() const override { return total(&Plan::activation_bytes); }

  /// With the sizes that a run finds taken as typical.
  [[nodiscard]] int size_class(SymbolValues values) const override {
    std::vector<int64_t> all = script_->typical;
    for (const int32_t index : script_->given) {
      if (index < std::ssize(values)) all[index] = values[index];
    }
    return static_cast<int>(total([&](const Plan& block) { return block.size_class(all); }));
  }

  [[nodiscard]] std::string fingerprint() const override {
    Writer all;
    for (const auto& block : blocks_) all(block->fingerprint());
    return sha256(all.bytes());
  }

  void write(Writer& writer) const override {
    writer(kJoinedPlanVersion, *script_, uint64_t{blocks_.size()});
    writer.nested([&] {
      for (const auto& block : blocks_) writer.nested([&] { block->write(writer); });
    });
  }

  static std::shared_ptr<const Plan> read(Reader& reader, const BackendEntry& backend) {
    if (const auto version = reader.read<uint32_t>(); version != kJoinedPlanVersion) {
      fail("The engine's control flow has format {}, and this version of Pacenote reads format {}. Update Pacenote.",
           version, kJoinedPlanVersion);
    }
    auto script = std::make_shared<const Script>(reader.read<Script>());
    const auto count = reader.read<uint64_t>();
    std::vector<std::shared_ptr<const Plan>> blocks;
    reader.nested([&] {
      for (uint64_t i = 0; i < count && blocks.size() == i; ++i) {
        reader.nested([&] { blocks.push_back(backend.read_plan(reader)); });
      }
    });
    Reader::require(blocks.size() == count);
    script->validate(count);
    return std::make_shared<JoinedPlan>(std::move(script), std::move(blocks), backend.name);
  }

  [[nodiscard]] std::shared_ptr<Executable> load(int device) const override {
    std::vector<std::shared_ptr<Executable>> loaded;
    loaded.reserve(blocks_.size());
    for (const auto& block : blocks_) loaded.push_back(block->load(device));
    return std::make_shared<JoinedExecutable>(script_, std::move(loaded), accelerator_, device);
  }

 private:
  template <class Amount>
  [[nodiscard]] int64_t total(const Amount& amount) const {
    int64_t sum = 0;
    for (const auto& block : blocks_) sum += std::invoke(amount, *block);
    return sum;
  }

  std::shared_ptr<const Script> script_;
  std::vector<std::shared_ptr<const Plan>> blocks_;
  const Accelerator* accelerator_;
  std::vector<StepInfo> steps_;
};

}  // namespace

std::shared_ptr<const Plan> lower(const Program& program, Backend& backend, Choices& choices) {
  std::vector<std::shared_ptr<const Plan>> blocks;
  blocks.reserve(program.blocks.size());
  for (const Graph& block : program.blocks) blocks.push_back(backend.lower(block, choices));
  return program.script ? std::make_shared<JoinedPlan>(program.script, std::move(blocks), backend.name()) : blocks[0];
}

bool is_joined(const Plan& plan) { return dynamic_cast<const JoinedPlan*>(&plan) != nullptr; }

void write_plan(Writer& writer, const Plan& plan) {
  writer(is_joined(plan));
  writer.nested([&] { plan.write(writer); });
}

std::shared_ptr<const Plan> read_plan(Reader& reader, const BackendEntry& backend) {
  const bool joined = reader.read<bool>();
  std::shared_ptr<const Plan> plan;
  reader.nested([&] { plan = joined ? JoinedPlan::read(reader, backend) : backend.read_plan(reader); });
  Reader::require(plan != nullptr);
  return plan;
}

}  // namespace pn::flow
