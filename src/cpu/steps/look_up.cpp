// A Map from one quantised value to another, such as a Q/DQ model's activation, as a table of its 256 results.
#include "cpu/lower/lowering.h"
#include "cpu/steps/sweep.h"
#include "reference/evaluate.h"

namespace pn::cpu {
namespace {

class LookUpStep : public CopyableStep<LookUpStep> {
 public:
  LookUpStep(Lowering& lowering, const Operand& from, const Operand& to, const Operand& results)
      : ends_{lowering.array(to), lowering.array(from)}, results_(lowering.array(results)) {}

  [[nodiscard]] Packing packing() const override { return {256, {results_}}; }
  void pack(const Frame& frame, std::byte* packed) const override {
    frame.kernels.convert(frame.matrix(results_, 0, 0, 1), {packed, 0, 1, ends_[0].format.encoding()}, 1, 256);
  }
  void prepare(const std::byte* packed) override { table_ = reinterpret_cast<const uint8_t*>(packed); }

  bool bind(const Fit& fit) override { return sweep_.bind(fit, ends_, kBlock); }
  [[nodiscard]] int64_t scratch_bytes() const override { return 2 * kBlock; }

  void run(const Frame& frame) const override {
    frame.parallel(sweep_.tasks(), [&](int64_t task, Worker& worker) {
      sweep_.for_blocks(task, [&](const Sweep::Block& block) { run_block(frame, block, worker.scratch); });
    });
  }

 private:
  static constexpr int64_t kBlock = 4096;

  /// Bytes that are not adjacent pass through scratch memory.
  void run_block(const Frame& frame, const Sweep::Block& block, std::byte* scratch) const {
    std::array<Matrix, 2> given, dense;
    for (size_t end = 0; end < 2; ++end) {
      given[end] =
          frame.matrix(ends_[end], sweep_.offset(end, block), sweep_.row_stride(end), sweep_.column_stride(end));
      const bool is_dense =
          given[end].column_stride == 1 && (block.rows == 1 || given[end].row_stride == block.columns);
      dense[end] = {is_dense ? given[end].data : scratch + end * kBlock, block.columns, 1, given[end].encoding};
    }
    if (dense[1].data != given[1].data) frame.kernels.convert(given[1], dense[1], block.rows, block.columns);
    frame.kernels.look_up_bytes(table_, static_cast<uint8_t*>(dense[1].data), static_cast<uint8_t*>(dense[0].data),
                                block.rows * block.columns);
    if (dense[0].data != given[0].data) frame.kernels.convert(dense[0], given[0], block.rows, block.columns);
  }

  std::array<Array, 2> ends_;  // To, and from.
  Array results_;              // In FP32.
  Sweep sweep_;
  const uint8_t* table_ = nullptr;
};

Tensor results_for_bytes(const op::Map& map, const Format& bytes) {
  Tensor reals(DType::F32, {256});
  for (int code = 0; code < 256; ++code) {
    const int stored = bytes.type == DType::I8 && code > 127 ? code - 256 : code;
    reals.as<float>()[code] = static_cast<float>(stored - bytes.zero_point) * bytes.scale;
  }
  Graph graph;
  graph.add_output("results", graph.add(map, {graph.add_input("reals", DType::F32, reals.shape())}));
  return reference::evaluate(graph, {reals})[0];
}

}  // namespace

bool lower_look_up(Lowering& lowering, const Node& node) {
  const auto* map = node.as<op::Map>();
  const auto holds_bytes = [&](ValueId id) {
    const Value& value = lowering.graph[id];
    return !value.constant && is_real(value) && value.quantization;
  };
  if (!map || node.inputs.size() != 1 || !holds_bytes(node.inputs[0]) || !holds_bytes(node.outputs[0]) ||
      map->expr.type() != DType::F32 || map->expr.code.size() < 2) {
    return false;
  }
  const Operand from = lowering.input(node.inputs[0]);
  const Operand to = lowering.output(node.outputs[0]);
  const Operand results = lowering.constant(results_for_bytes(*map, from.format));
  lowering.emit({"look_up", to.format.type}, std::make_unique<LookUpStep>(lowering, from, to, results), {from, to});
  return true;
}

}  // namespace pn::cpu
