// TopK and ArgExtreme.
#include <algorithm>
#include <cmath>

#include "cpu/steps/line_set.h"
#include "cpu/steps/scalars.h"

namespace pn::cpu {
namespace {

/// Loads lines as integers that sort as their numbers do, with the wanted end highest.
struct SortKeys {
  bool largest = true;
  bool nan_always_wins = false;  // Else it is the largest number.

  /// `reals` gets the numbers themselves, if they are real.
  void load(const Frame& frame, const LineSet& lines, int64_t offset, int64_t* keys, float* reals) const {
    const Array& x = lines.operands[0];
    const int64_t length = lines.length();
    const int64_t flip = largest ? 0 : -1;
    if (!x.format.is_real()) {
      load_integers(x.format.type, frame.address(x, offset), lines.stride(), length, keys);
      for (int64_t i = 0; i < length; ++i) keys[i] ^= flip;
      return;
    }
    frame.kernels.convert(frame.matrix(x, offset, 0, lines.stride()), {reals}, 1, length);
    const int64_t nan = nan_always_wins || largest ? INT64_MAX : INT64_MIN;
    for (int64_t i = 0; i < length; ++i) {
      const auto bits = std::bit_cast<int32_t>(reals[i] + 0.0F);  // Adding zero makes -0 and 0 tie.
      keys[i] = std::isnan(reals[i]) ? nan : (bits ^ (bits >> 31 & INT32_MAX)) ^ flip;
    }
  }
};

/// The operands are the input, the positions and, for a TopK, the values.
class SelectStep : public CopyableStep<SelectStep> {
 public:
  SelectStep(LineSet lines, SortKeys keys, bool last_of_ties)
      : lines_(std::move(lines)), keys_(keys), last_of_ties_(last_of_ties) {}

  bool bind(const Fit& fit) override {
    if (!lines_.bind(fit)) return false;
    k_ = lines_.length(1);
    PN_CHECK(k_ <= lines_.length());
    capacity_ = std::min(2 * k_ + 32, lines_.length());
    return true;
  }

  [[nodiscard]] int64_t scratch_bytes() const override {
    return capacity_ * sizeof(Candidate) + (lines_.length() + k_) * 12;
  }

  void run(const Frame& frame) const override {
    lines_.for_groups(frame, [&](const LineSet::Group& group, std::byte* scratch) {
      auto* best = reinterpret_cast<Candidate*>(scratch);
      auto* keys = reinterpret_cast<int64_t*>(best + capacity_);
      int64_t* integers = keys + lines_.length();
      auto* reals = reinterpret_cast<float*>(integers + k_);
      float* chosen = reals + lines_.length();
      for (int64_t line = 0; line < group.lines(); ++line) {
        const auto store = [&](size_t operand) {
          const Array& out = lines_.operands[operand];
          store_integers(out.format.type, integers, k_, frame.address(out, group.offset(operand, line)),
                         lines_.stride(operand));
        };
        keys_.load(frame, lines_, group.offset(0, line), keys, reals);
        select(keys, best);
        for (int64_t i = 0; i < k_; ++i) integers[i] = best[i].position;
        store(1);
        if (lines_.operands.size() < 3) continue;
        if (lines_.operands[2].format.is_real()) {
          for (int64_t i = 0; i < k_; ++i) chosen[i] = reals[best[i].position];
          frame.kernels.convert({chosen}, frame.matrix(lines_.operands[2], group.offset(2, line), 0, lines_.stride(2)),
                                1, k_);
        } else {
          for (int64_t i = 0; i < k_; ++i) integers[i] = keys_.largest ? best[i].key : ~best[i].key;
          store(2);
        }
      }
    });
  }

 private:
  struct Candidate {
    int64_t key, position;
    bool operator<(const Candidate& other) const {
      return key != other.key ? key > other.key : position < other.position;
    }
  };

  /// Collects whatever beats the k-th best so far, and thins the collection out whenever it is full.
  void select(const int64_t* keys, Candidate* best) const {
    if (k_ == 1) {
      Candidate leader{keys[0], 0};
      for (int64_t i = 1; i < lines_.length(); ++i) {
        if (keys[i] > leader.key || (last_of_ties_ && keys[i] == leader.key)) leader = {keys[i], i};
      }
      best[0] = leader;
      return;
    }
    int64_t count = 0;
    for (; count < capacity_; ++count) best[count] = {keys[count], count};
    for (int64_t i = capacity_;;) {
      std::nth_element(best, best + k_ - 1, best + count);
      if (i == lines_.length()) break;
      const int64_t bar = best[k_ - 1].key;
      for (count = k_; i < lines_.length() && count < capacity_; ++i) {
        best[count] = {keys[i], i};
        count += keys[i] > bar;
      }
    }
    std::sort(best, best + k_);
  }

  LineSet lines_;
  SortKeys keys_;
  bool last_of_ties_;
  int64_t k_ = 0, capacity_ = 0;
};

}  // namespace

bool lower_selection(Lowering& lowering, const Node& node) {
  const auto* top = node.as<op::TopK>();
  const auto* extreme = node.as<op::ArgExtreme>();
  if (!top && !extreme) return false;
  const Value& input = lowering.graph[node.inputs[0]];
  const Value& result = lowering.graph[node.outputs[0]];
  const auto is_ordered = [](const Value& value) { return is_real(value) || fits_int64(value.logical_type()); };
  if (input.count() == 0 || !is_ordered(input) || !is_ordered(result)) return false;
  const Shape axes{top ? top->axis : extreme->axis};
  std::vector<Operand> lines{input_lines(lowering, node.inputs[0], axes),
                             output_lines(lowering, node.outputs.back(), axes)};
  if (top) lines.push_back(output_lines(lowering, node.outputs[0], axes));
  const SortKeys keys{top ? top->largest : extreme->largest, !top};
  lowering.emit({top ? "top_k" : "arg_extreme", result.type},
                std::make_unique<SelectStep>(LineSet(lowering.arrays(lines)), keys, extreme && extreme->last_of_ties),
                lines);
  return true;
}

}  // namespace pn::cpu
