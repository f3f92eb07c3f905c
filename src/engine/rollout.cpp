#include "engine/rollout.h"

#include <random>

#include "accuracy/sources.h"
#include "flow/flow.h"
#include "graph/symbols.h"
#include "vision/text.h"

namespace pn::engine {
namespace {

constexpr size_t kCalls = 4;
constexpr int64_t kPromptTokens = 24;
constexpr int64_t kCommonTokens = 1000;  // Vocabularies start with their common pieces.

enum class Part : uint8_t { State, Tokens, Mask, Positions, UsesCache, Other };

Part part_of(const SizedPort& input) {
  const std::string name = vision::lower_case(input.name);
  const auto mentions = [&](std::string_view word) { return name.find(word) != std::string::npos; };
  if (mentions("mask")) return Part::Mask;
  if (input.type == DType::Bool && mentions("cache")) return Part::UsesCache;
  if (input.type != DType::I32 && input.type != DType::I64) return Part::Other;
  if (input.shape.empty() || mentions("type")) return Part::Other;
  if (mentions("position")) return Part::Positions;
  return input.shape.size() == 2 && (mentions("ids") || mentions("token")) ? Part::Tokens : Part::Other;
}

class Rollout {
 public:
  Rollout(const Solver& range, const std::vector<StatePair>& pairs) : range_(range), pairs_(pairs) {
    for (const SizedPort& input : range.signature().inputs) parts_.push_back(part_of(input));
    for (const StatePair& pair : pairs) parts_[pair.input] = Part::State;
  }

  std::vector<Tensor> next_inputs() {
    const InputShapes shapes = next_shapes();
    std::vector<Port> ports = typical_ports(range_.signature().inputs);
    for (size_t i = 0; i < ports.size(); ++i) ports[i].shape = shapes[i];
    std::vector<Tensor> inputs = accuracy::seeded_inputs(ports, 0);
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (parts_[i] == Part::State) {
        inputs[i] = previous_.empty() ? Tensor(ports[i].type, shapes[i]) : previous_[i];
      } else if (parts_[i] != Part::Other) {
        for (int64_t k = 0; k < inputs[i].count(); ++k) inputs[i].set_integer(k, value_of(parts_[i], shapes[i], k));
      }
    }
    position_ += steps_;
    return previous_ = inputs;
  }

  void take(const std::vector<Tensor>& outputs) {
    for (const auto& [input, output] : pairs_) {
      if (outputs[output].count() > 0) previous_[input] = outputs[output];
    }
    const Tensor& scores = outputs[0];
    if (scores.shape().size() != 3 || scores.count() == 0 || scores.shape()[2] < vocabulary_of_prompt()) return;
    const int64_t last_row = scores.count() - scores.shape()[2];
    int64_t best = 0;
    for (int64_t i = 1; i < scores.shape()[2]; ++i) {
      if (scores.real(last_row + i) > scores.real(last_row + best)) best = i;
    }
    best_token_ = best;
  }

 private:
  [[nodiscard]] int64_t vocabulary_of_prompt() const {
    const Sizes& scores = range_.signature().outputs[0].shape;
    return scores.size() == 3 && scores[2].is_number() ? std::clamp<int64_t>(scores[2].number(), 1, kCommonTokens) : 2;
  }

  int64_t value_of(Part part, const Shape& shape, int64_t element) {
    if (part == Part::UsesCache) return previous_.empty() ? 0 : 1;
    if (part == Part::Positions) return position_ + element % shape.back();
    if (part == Part::Mask) return 1;
    return best_token_ ? *best_token_ : static_cast<int64_t>(prompt_() % vocabulary_of_prompt());
  }

  InputShapes next_shapes() {
    const Signature& signature = range_.signature();
    Point point = range_.typical();
    const auto set = [&](const Size& extent, int64_t wanted) {
      std::vector<int64_t> values(point.size(), kUnsolved);
      if (extent.is_number() || !solve_sizes({extent}, {std::clamp(wanted, extent.low(), extent.high())}, values))
        return;
      point[extent.symbols()[0].index] = values[extent.symbols()[0].index];
    };
    for (size_t i = 0; i < parts_.size(); ++i) {
      if (parts_[i] != Part::Tokens) continue;
      set(signature.inputs[i].shape.back(), previous_.empty() ? kPromptTokens : 1);
      steps_ = signature.inputs[i].shape.at(point).back();
    }
    // A mask covers the cache and the new tokens, unless it is the encoder's.
    for (size_t i = 0; i < parts_.size(); ++i) {
      const SizedPort& input = signature.inputs[i];
      if (parts_[i] != Part::Mask || input.shape.empty() || input.name.starts_with("encoder")) continue;
      set(input.shape.back(), position_ + steps_);
    }
    InputShapes shapes = range_.shapes_at(point);
    if (previous_.empty()) shapes = with_first_state(signature, pairs_, shapes);
    for (size_t i = 0; i < previous_.size(); ++i) {
      if (parts_[i] == Part::State) shapes[i] = previous_[i].shape();
    }
    if (!range_.solve(shapes)) fail("The range lacks ({}).", shapes_text(typical_ports(signature.inputs), shapes));
    return shapes;
  }

  const Solver& range_;
  const std::vector<StatePair>& pairs_;
  std::vector<Part> parts_;  // By input.
  std::vector<Tensor> previous_;
  std::minstd_rand prompt_{pairs_.size()};
  std::optional<int64_t> best_token_;
  int64_t position_ = 0, steps_ = 0;
};

}  // namespace

accuracy::Samples rollout_samples(const Solver& range, const std::vector<StatePair>& pairs,
                                  const accuracy::Runner& model) {
  const flow::LoopLimit limit;
  Rollout rollout(range, pairs);
  std::vector<accuracy::Samples::Entry> entries;
  for (size_t call = 0; call < kCalls; ++call) {
    const std::vector<Tensor> inputs = rollout.next_inputs();
    rollout.take(model(inputs));
    entries.push_back({.load = [inputs] { return accuracy::Sample{inputs}; }});
  }
  // The fullest state comes first, since that sample is the example for others.
  std::ranges::reverse(entries);
  return {accuracy::Samples::Origin::Rollout, fmt::format("{} calls in a row, with its own state", kCalls),
          std::move(entries)};
}

}  // namespace pn::engine
