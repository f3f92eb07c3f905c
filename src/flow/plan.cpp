// Plans that wrap a back end's own: that of a block with caches, and those of a script's blocks as one.
#include <algorithm>

#include "base/hash.h"
#include "flow/caches.h"
#include "flow/flow.h"
#include "flow/session.h"

namespace pn::flow {
namespace {

constexpr uint32_t kJoinedPlanVersion = 2;

enum class PlanKind : uint8_t { Own, Joined, Caching };

class CachingExecutable final : public Executable {
 public:
  CachingExecutable(std::shared_ptr<Executable> block, std::vector<Cache> caches, const Accelerator* accelerator,
                    int device)
      : block_(std::move(block)), caches_(std::move(caches)), accelerator_(accelerator), device_(device) {}

  [[nodiscard]] std::unique_ptr<Session> create_session(const SessionOptions& options) const override {
    return with_caches(block_->create_session(options), caches_, options.rooms,
                       accelerator_ ? accelerator_->open_transfers(device_) : nullptr);
  }

 private:
  std::shared_ptr<Executable> block_;
  std::vector<Cache> caches_;
  const Accelerator* accelerator_;
  int device_;
};

class CachingPlan final : public Plan {
 public:
  CachingPlan(std::shared_ptr<const Plan> block, std::vector<Cache> caches, std::string_view backend)
      : block_(std::move(block)), caches_(std::move(caches)), accelerator_(find_accelerator(backend)) {}

  [[nodiscard]] const std::vector<StepInfo>& steps() const override { return block_->steps(); }
  [[nodiscard]] int64_t weight_bytes() const override { return block_->weight_bytes(); }
  [[nodiscard]] int64_t activation_bytes() const override { return block_->activation_bytes(); }
  [[nodiscard]] int size_class(SymbolValues values) const override { return block_->size_class(values); }
  [[nodiscard]] std::string fingerprint() const override { return block_->fingerprint(); }

  void write(Writer& writer) const override {
    writer(caches_);
    writer.nested([&] { block_->write(writer); });
  }

  static std::shared_ptr<const Plan> read(Reader& reader, const BackendEntry& backend) {
    auto caches = reader.read<std::vector<Cache>>();
    std::shared_ptr<const Plan> block;
    reader.nested([&] { block = backend.read_plan(reader); });
    Reader::require(block != nullptr);
    return std::make_shared<CachingPlan>(std::move(block), std::move(caches), backend.name);
  }

  [[nodiscard]] std::shared_ptr<Executable> load(int device) const override {
    return std::make_shared<CachingExecutable>(block_->load(device), caches_, accelerator_, device);
  }

 private:
  std::shared_ptr<const Plan> block_;
  std::vector<Cache> caches_;
  const Accelerator* accelerator_;
};

template <class Joined>
std::shared_ptr<const Plan> read_any(Reader& reader, const BackendEntry& backend, const Joined& read_joined) {
  const auto kind = reader.read<PlanKind>();
  if (kind > PlanKind::Caching)
    fail("The engine's plan is of a kind that this Pacenote does not know. Update Pacenote.");
  std::shared_ptr<const Plan> plan;
  reader.nested([&] {
    plan = kind == PlanKind::Own       ? backend.read_plan(reader)
           : kind == PlanKind::Caching ? CachingPlan::read(reader, backend)
                                       : read_joined(reader, backend);
  });
  Reader::require(plan != nullptr);
  return plan;
}

std::shared_ptr<const Plan> read_block(Reader& reader, const BackendEntry& backend) {
  return read_any(reader, backend, [](Reader&, const BackendEntry&) { return nullptr; });
}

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
      for (const auto& block : blocks_) writer.nested([&] { write_plan(writer, *block); });
    });
  }

  static std::shared_ptr<const Plan> read(Reader& reader, const BackendEntry& backend) {
    const auto version = reader.read<uint32_t>();
    if (version == 0 || version > kJoinedPlanVersion) {
      fail("The engine's control flow has format {}, and this version of Pacenote reads up to {}. Update Pacenote.",
           version, kJoinedPlanVersion);
    }
    auto script = std::make_shared<const Script>(reader.read<Script>());
    const auto count = reader.read<uint64_t>();
    std::vector<std::shared_ptr<const Plan>> blocks;
    reader.nested([&] {
      for (uint64_t i = 0; i < count && blocks.size() == i; ++i) {
        reader.nested(
            [&] { blocks.push_back(version == 1 ? backend.read_plan(reader) : read_block(reader, backend)); });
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

PlanKind kind_of(const Plan& plan) {
  if (dynamic_cast<const JoinedPlan*>(&plan) != nullptr) return PlanKind::Joined;
  return dynamic_cast<const CachingPlan*>(&plan) != nullptr ? PlanKind::Caching : PlanKind::Own;
}

PendingPlan lower_blocks(const Program& program, std::string_view backend,
                         const std::function<PendingPlan(const Graph&)>& begin) {
  using Block = std::pair<PendingPlan, std::optional<std::vector<Cache>>>;
  const auto begun = std::make_shared<std::vector<Block>>();
  for (size_t block = 0; block < program.blocks.size(); ++block) {
    const std::optional<BlockInPlace> kept = in_place(program, block);
    begun->emplace_back(begin(kept ? kept->graph : program.blocks[block]),
                        kept ? std::optional(kept->caches) : std::nullopt);
  }
  const auto wait = [begun, script = program.script, backend]() -> std::shared_ptr<const Plan> {
    std::vector<std::shared_ptr<const Plan>> blocks;
    blocks.reserve(begun->size());
    for (const auto& [plan, caches] : *begun) {
      blocks.push_back(caches ? std::make_shared<CachingPlan>(plan.wait(), *caches, backend) : plan.wait());
    }
    return script ? std::make_shared<JoinedPlan>(script, std::move(blocks), backend) : blocks[0];
  };
  return {wait, [begun] { return std::ranges::all_of(*begun, [](const Block& one) { return one.first.is_ready(); }); }};
}

}  // namespace

std::shared_ptr<const Plan> lower(const Program& program, Backend& backend, Choices& choices) {
  const auto at_once = [&](const Graph& block) { return backend.Backend::begin_lowering(block, choices); };
  return lower_blocks(program, backend.name(), at_once).wait();
}

PendingPlan begin_lowering(const Program& program, Backend& backend, Choices& choices) {
  return lower_blocks(program, backend.name(),
                      [&](const Graph& block) { return backend.begin_lowering(block, choices); });
}

bool is_joined(const Plan& plan) { return kind_of(plan) != PlanKind::Own; }

void write_plan(Writer& writer, const Plan& plan) {
  writer(kind_of(plan));
  writer.nested([&] { plan.write(writer); });
}

std::shared_ptr<const Plan> read_plan(Reader& reader, const BackendEntry& backend) {
  return read_any(reader, backend, JoinedPlan::read);
}

}  // namespace pn::flow
