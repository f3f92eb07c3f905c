// Count and Positions.
#include <algorithm>

#include "cpu/lower/lowering.h"

namespace pn::cpu {
namespace {

class CountStep : public CopyableStep<CountStep> {
 public:
  CountStep(Array out, Numbers terms) : out_(std::move(out)), terms_(std::move(terms)) {}

  bool bind(const Fit& fit) override {
    bind_all(fit, out_, terms_);
    return out_.count() > 0;
  }

  void run(const Frame& frame) const override {
    auto* out = frame.elements<uint64_t>(out_);
    const uint64_t first = terms_[0];
    const uint64_t step = terms_[1];
    for (int64_t i = 0, count = out_.count(); i < count; ++i) out[i] = first + i * step;
  }

 private:
  Array out_;
  Numbers terms_;  // The first, and the step.
};

class PositionsStep : public CopyableStep<PositionsStep> {
 public:
  PositionsStep(Array truths, Array positions, Array count)
      : truths_(std::move(truths)), positions_(std::move(positions)), count_(std::move(count)) {}

  bool bind(const Fit& fit) override {
    bind_all(fit, truths_, positions_, count_);
    return true;
  }

  void run(const Frame& frame) const override {
    const auto* truths = frame.elements<uint8_t>(truths_);
    auto* positions = frame.elements<int64_t>(positions_);
    const int64_t length = truths_.count();
    int64_t found = 0;
    for (int64_t first = 0; first < length; first += 8) {
      uint64_t any = 1;
      if (first + 8 <= length) std::memcpy(&any, truths + first, 8);
      for (int64_t i = first; any != 0 && i < std::min(first + 8, length); ++i) {
        positions[found] = i;
        found += truths[i] != 0;
      }
    }
    std::fill(positions + found, positions + length, 0);
    *frame.elements<int64_t>(count_) = found;
  }

 private:
  Array truths_, positions_, count_;
};

}  // namespace

bool lower_counting(Lowering& lowering, const Node& node) {
  if (const auto* count = node.as<op::Count>()) {
    const Operand out = lowering.dense_output(node.outputs[0]);
    lowering.emit({"count", DType::I64},
                  std::make_unique<CountStep>(lowering.array(out), lowering.numbers({count->first, count->step})),
                  {out});
    return true;
  }
  if (!node.as<op::Positions>()) return false;
  const Operand truths = lowering.dense(lowering.input(node.inputs[0]));
  const Operand positions = lowering.dense_output(node.outputs[0]);
  const Operand count = lowering.output(node.outputs[1]);
  lowering.emit(
      {"positions", DType::I64},
      std::make_unique<PositionsStep>(lowering.array(truths), lowering.array(positions), lowering.array(count)),
      {truths, positions, count});
  return true;
}

}  // namespace pn::cpu
