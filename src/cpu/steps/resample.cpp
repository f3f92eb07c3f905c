#include "cpu/steps/resample.h"

#include <algorithm>

#include "cpu/steps/scalars.h"
#include "cpu/steps/sweep.h"

namespace pn::cpu {
namespace {

const Knob kResample({.name = "cpu:resample", .help = "Compute each axis of a linear or cubic Resize in one step."});

class ResampleStep : public CopyableStep<ResampleStep> {
 public:
  /// The views are the output, the image without a stride along the resized axis, and the position along that axis.
  ResampleStep(std::vector<Array> views, std::vector<Array> offsets, std::vector<Array> weights)
      : views_(std::move(views)), offsets_(std::move(offsets)), weights_(std::move(weights)) {}

  bool bind(const Fit& fit) override {
    for (size_t tap = 0; tap < offsets_.size(); ++tap) bind_all(fit, offsets_[tap], weights_[tap]);
    return sweep_.bind(fit, views_, 4096);
  }

  void run(const Frame& frame) const override {
    frame.parallel(sweep_.tasks(), [&](int64_t task, Worker&) {
      sweep_.for_blocks(task, [&](const Sweep::Block& block) { run_block(frame, block); });
    });
  }

 private:
  void run_block(const Frame& frame, const Sweep::Block& block) const {
    ResampledRows job{.source = frame.elements<float>(views_[1], sweep_.offset(1, block)),
                      .out = frame.elements<float>(views_[0], sweep_.offset(0, block)),
                      .source_stride = sweep_.row_stride(1),
                      .out_stride = sweep_.row_stride(0),
                      .position_stride = sweep_.row_stride(2),
                      .rows = block.rows,
                      .columns = block.columns,
                      .taps = std::ssize(offsets_)};
    for (int64_t tap = 0; tap < job.taps; ++tap) {
      job.offsets[tap] = frame.elements<int64_t>(offsets_[tap], sweep_.offset(2, block));
      job.weights[tap] = frame.elements<float>(weights_[tap], sweep_.offset(2, block));
    }
    const std::array across{sweep_.column_stride(0), sweep_.column_stride(1), sweep_.column_stride(2)};
    if (across == std::array<int64_t, 3>{1, 1, 0}) return frame.kernels.resample(job);
    job.taps == 2   ? blend_singly<2>(job, across)
    : job.taps == 3 ? blend_singly<3>(job, across)
                    : blend_singly<4>(job, across);
  }

  template <int Taps>
  static void blend_singly(const ResampledRows job, const std::array<int64_t, 3> across) {
    for (int64_t row = 0; row < job.rows; ++row) {
      for (int64_t column = 0; column < job.columns; ++column) {
        const float* source = job.source + row * job.source_stride + column * across[1];
        const int64_t at = row * job.position_stride + column * across[2];
        float sum = job.weights[0][at] * source[job.offsets[0][at]];
        for (int64_t tap = 1; tap < Taps; ++tap) sum += job.weights[tap][at] * source[job.offsets[tap][at]];
        job.out[row * job.out_stride + column * across[0]] = sum;
      }
    }
  }

  std::vector<Array> views_, offsets_, weights_;
  Sweep sweep_;
};

class SumMatcher {
 public:
  SumMatcher(const Lowering& lowering, const Node& map)
      : graph_(lowering.graph), uses_(lowering.uses()), map_(map), code_(map.as<op::Map>()->expr.code) {}

  /// Appends the taps of the sum at `position`. False if it has any other term.
  bool add_terms(int32_t position, std::vector<Resampling::Tap>& taps) const {
    const Instruction& step = code_[position];
    const auto [a, b, unused] = step.operands;
    if (step.type != DType::F32 || (step.function != Fn::Add && step.function != Fn::Mul)) return false;
    if (step.function == Fn::Add) return is_read_once(a) && is_read_once(b) && add_terms(a, taps) && add_terms(b, taps);
    return add_tap(a, b, taps) || add_tap(b, a, taps);
  }

 private:
  [[nodiscard]] bool is_read_once(int32_t position) const {
    int64_t reads = 0;
    for (const Instruction& step : code_) {
      reads += std::count(step.operands.begin(), step.operands.begin() + arity_of(step.function), position);
    }
    return reads == 1;
  }

  [[nodiscard]] ValueId input_of(const Instruction& step) const {
    return step.function == Fn::Input ? map_.inputs[step.integer] : kNone;
  }

  bool add_tap(int32_t picked, int32_t factor, std::vector<Resampling::Tap>& taps) const {
    const ValueId gathered = input_of(code_[picked]);
    const ValueId weights = input_of(code_[factor]);
    if (gathered == kNone || weights == kNone || uses_.producer(gathered) == kNone) return false;
    const Node& node = graph_.nodes[uses_.producer(gathered)];
    const auto* gather = node.as<op::Gather>();
    const Sizes& shape = graph_[map_.outputs[0]].shape;
    if (!gather || uses_.only_reader(gathered) == kNone || graph_[gathered].shape != shape ||
        graph_[node.inputs[1]].rank() != 1 || !fits_int64(graph_[node.inputs[1]].type) ||
        !is_real(graph_[node.inputs[0]]) || graph_[node.inputs[0]].count() == 0 || !is_real(graph_[weights])) {
      return false;
    }
    const auto names_it = [&](const Instruction& step) { return input_of(step) == gathered; };
    if (!is_read_once(picked) || std::ranges::count_if(code_, names_it) != 1) return false;
    Sizes along(shape.size(), 1);
    along[gather->axis] = shape[gather->axis];
    Sizes given = graph_[weights].shape;
    given.insert(given.begin(), shape.size() - given.size(), 1);
    const Node& first = taps.empty() ? node : graph_.nodes[uses_.producer(taps[0].gathered)];
    if (given != along || first.op != node.op || first.inputs[0] != node.inputs[0]) return false;
    taps.push_back({gathered, weights});
    return true;
  }

  const Graph& graph_;
  const Uses& uses_;
  const Node& map_;
  const std::vector<Instruction>& code_;
};

}  // namespace

std::optional<Resampling> find_resampling(const Lowering& lowering, const Node& map) {
  if (!map.as<op::Map>() || map.inputs.size() < 3 || !has_real_operands(lowering.graph, map)) return std::nullopt;
  const std::vector<Instruction>& code = map.as<op::Map>()->expr.code;
  // What is left of the Map must be able to run as one.
  if (std::ranges::any_of(code, [](const Instruction& step) { return step.type != DType::F32; })) return std::nullopt;
  const SumMatcher matcher(lowering, map);
  for (auto sum = static_cast<int32_t>(code.size()); sum-- > 0;) {
    Resampling found{{}, sum};
    if (matcher.add_terms(sum, found.taps) && found.taps.size() > 1 && found.taps.size() <= ResampledRows::kMostTaps) {
      return lowering.decisions.on(kResample) ? std::optional(found) : std::nullopt;
    }
  }
  return std::nullopt;
}

bool is_resampled(const Lowering& lowering, const Node& node) {
  const NodeId reader = node.as<op::Gather>() ? lowering.uses().only_reader(node.outputs[0]) : kNone;
  const auto found = reader == kNone ? std::nullopt : find_resampling(lowering, lowering.graph.nodes[reader]);
  return found && std::ranges::count(found->taps, node.outputs[0], &Resampling::Tap::gathered) > 0;
}

void emit_resampling(Lowering& lowering, const Resampling& resampling, const Operand& out) {
  const auto gather_of = [&](const Resampling::Tap& tap) -> const Node& {
    return lowering.graph.nodes[lowering.uses().producer(tap.gathered)];
  };
  const auto in_floats = [&](const Operand& given) {
    return given.format == Format{} ? given : lowering.copied(given, given.view.axis_order(), {});
  };
  const int64_t axis = gather_of(resampling.taps[0]).as<op::Gather>()->axis;
  Operand image = in_floats(lowering.input(gather_of(resampling.taps[0]).inputs[0]));
  std::vector<Operand> offsets, weights;
  for (const Resampling::Tap& tap : resampling.taps) {
    offsets.push_back(emit_offsets(lowering, gather_of(tap).inputs[1], image, axis));
    weights.push_back(lowering.dense(in_floats(lowering.input(tap.weights))));
  }
  image.view.shape = out.view.shape;
  image.view.strides[axis] = 0;
  Operand positions = offsets[0].with({out.view.shape, Sizes(out.view.shape.size())});
  positions.view.strides[axis] = 1;
  std::vector<Operand> touched{out, image};
  touched.insert(touched.end(), offsets.begin(), offsets.end());
  touched.insert(touched.end(), weights.begin(), weights.end());
  lowering.emit({"resample"},
                std::make_unique<ResampleStep>(lowering.arrays({out, image, positions}), lowering.arrays(offsets),
                                               lowering.arrays(weights)),
                touched);
}

}  // namespace pn::cpu
