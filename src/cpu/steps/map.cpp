// Runs a Map one block at a time, so that its intermediate results stay in the first-level cache.
#include <algorithm>

#include "cpu/lower/lowering.h"
#include "cpu/steps/map_code.h"
#include "cpu/steps/resample.h"
#include "cpu/steps/scalars.h"
#include "cpu/steps/sweep.h"

namespace pn::cpu {
namespace {

constexpr int64_t kMapBlock = 1024;
constexpr int64_t kSlotBytes = kMapBlock * sizeof(int64_t) + 320;  // Not a power of two, which would crowd cache sets.

class MapStep : public CopyableStep<MapStep> {
  using Kind = BlockOperation::Kind;

 public:
  /// The output is the first operand.
  MapStep(MapCode code, std::vector<Array> operands) : code_(std::move(code)), operands_(std::move(operands)) {}

  bool bind(const Fit& fit) override { return sweep_.bind(fit, operands_, kMapBlock); }

  [[nodiscard]] int64_t scratch_bytes() const override {
    return code_.slots * kSlotBytes + std::ssize(code_.operations) * sizeof(void*);
  }

  void run(const Frame& frame) const override {
    frame.parallel(sweep_.tasks(), [&](int64_t task, Worker& worker) {
      if (std::exchange(worker.holds, 0) != 0) fill_constants(frame, worker.scratch);
      sweep_.for_blocks(task, [&](const Sweep::Block& block) { run_block(frame, block, worker.scratch); });
    });
  }

 private:
  void fill_constants(const Frame& frame, std::byte* scratch) const {
    const int64_t count = std::min(kMapBlock, operands_[0].count());
    for (const BlockOperation& operation : code_.operations) {
      void* slot = scratch + operation.slot * kSlotBytes;
      float real = operation.real;
      if (operation.kind == Kind::FillReals) frame.kernels.convert({&real, 0, 0}, {slot}, 1, count);
      if (operation.kind == Kind::FillInput)
        frame.kernels.convert(frame.matrix(operands_[operation.integer + 1], 0, 0, 0), {slot}, 1, count);
      if (operation.kind == Kind::FillIntegers) std::fill_n(static_cast<int64_t*>(slot), count, operation.integer);
    }
  }

  [[nodiscard]] Matrix part(const Frame& frame, size_t operand, const Sweep::Block& block) const {
    return frame.matrix(operands_[operand], sweep_.offset(operand, block), sweep_.row_stride(operand),
                        sweep_.column_stride(operand));
  }

  /// Whether the block's memory can serve as a register.
  static bool is_register(const Frame& frame, const Matrix& matrix, const Sweep::Block& block) {
    return matrix.encoding.storage == Storage::F32 && matrix.column_stride == 1 &&
           (block.rows == 1 || matrix.row_stride == block.columns) &&
           (block.rows * block.columns & (frame.kernels.tiles.lanes - 1)) == 0;
  }

  void run_block(const Frame& frame, const Sweep::Block& block, std::byte* scratch) const {
    auto* registers = reinterpret_cast<void**>(scratch + code_.slots * kSlotBytes);
    const Matrix out = part(frame, 0, block);
    for (int32_t i = 0; i < std::ssize(code_.operations); ++i) {
      const BlockOperation& operation = code_.operations[i];
      const bool in_place = i == code_.result && operation.kind == Kind::Vector && is_register(frame, out, block);
      registers[i] = in_place ? out.data : scratch + operation.slot * kSlotBytes;
      execute(frame, operation, block, registers, registers[i]);
    }
    void* result = registers[code_.result];
    if (code_.operations[code_.result].gives_integers()) {
      for (int64_t row = 0; row < block.rows; ++row) {
        store_integers(operands_[0].format.type, static_cast<int64_t*>(result) + row * block.columns, block.columns,
                       frame.address(operands_[0], sweep_.offset(0, block) + row * out.row_stride), out.column_stride);
      }
    } else if (result != out.data) {
      frame.kernels.convert({result, block.columns}, out, block.rows, block.columns);
    }
  }

  void execute(const Frame& frame, const BlockOperation& operation, const Sweep::Block& block, void* const* registers,
               void*& result) const {
    const int64_t count = block.rows * block.columns;
    const auto operand = [&](int i) { return registers[operation.operands[operation.operands[i] == kNone ? 0 : i]]; };
    const auto reals = [&](int i) { return static_cast<float*>(operand(i)); };
    const auto integers = [&](int i) { return static_cast<int64_t*>(operand(i)); };
    auto* real_result = static_cast<float*>(result);
    auto* integer_result = static_cast<int64_t*>(result);
    const size_t input = operation.integer + 1;
    switch (operation.kind) {
      case Kind::LoadReals:
        if (const Matrix source = part(frame, input, block); is_register(frame, source, block)) {
          result = source.data;
        } else {
          frame.kernels.convert(source, {result, block.columns}, block.rows, block.columns);
        }
        return;
      case Kind::LoadIntegers:
        for (int64_t row = 0, first = sweep_.offset(input, block); row < block.rows; ++row) {
          load_integers(operands_[input].format.type,
                        frame.address(operands_[input], first + row * sweep_.row_stride(input)),
                        sweep_.column_stride(input), block.columns, integer_result + row * block.columns);
        }
        return;
      case Kind::Vector:
        return frame.kernels.loops[operation.integer](real_result, reals(0), reals(1), reals(2), count);
      case Kind::Reals:
        apply_to_reals(operation.function, real_result, reals(0), reals(1), count);
        return;
      case Kind::Integers:
        apply_to_integers(operation.function, operation.type, integer_result, integers(0), integers(1), integers(2),
                          count);
        return;
      case Kind::ToReals:
        std::copy_n(integers(0), count, real_result);
        return;
      case Kind::ToIntegers:
        return reals_to_integers(operation.type, reals(0), count, integer_result);
      case Kind::RoundTo: {
        const Matrix narrow{real_result + kMapBlock, 0, 1, Format{operation.type}.encoding()};
        frame.kernels.convert({reals(0)}, narrow, 1, count);
        return frame.kernels.convert(narrow, {result}, 1, count);
      }
      case Kind::FillInput:
      case Kind::FillReals:
      case Kind::FillIntegers:
        return;
    }
  }

  MapCode code_;
  std::vector<Array> operands_;
  Sweep sweep_;
};

/// Whether the Map only dequantizes bytes to the grid that its result is stored on, and so keeps their bits.
bool only_relabels(const Expr& expr, const Format& from, const Format& to) {
  const Instruction& last = expr.code.back();
  if (last.function != Fn::Dequantize || from != Format{to.type} || !to.quantized) return false;
  const auto [bytes, scale, zero] = last.operands;
  return expr.code[bytes].function == Fn::Input && expr.code[scale].function == Fn::Constant &&
         expr.code[zero].function == Fn::Constant && expr.code[scale].real == to.scale &&
         expr.code[zero].integer == to.zero_point;
}

}  // namespace

bool lower_map(Lowering& lowering, const Node& node) {
  const auto* map = node.as<op::Map>();
  if (!map) return false;
  const Value& result = lowering.graph[node.outputs[0]];
  std::vector<Operand> operands;
  operands.reserve(node.inputs.size() + 1);
  Expr expr = map->expr;
  Operand resampled;
  const std::optional<Resampling> resampling = find_resampling(lowering, node);
  if (resampling) {
    const Operand out = lowering.output(node.outputs[0]);
    const bool is_all = resampling->sum + 1 == std::ssize(expr.code) && out.format == Format{};
    resampled = is_all ? out : lowering.temporary(result.shape, out.view.axis_order(), {});
    emit_resampling(lowering, *resampling, resampled);
    if (is_all) return true;
    const auto first = std::ranges::find(node.inputs, resampling->taps[0].gathered);
    expr.code[resampling->sum] = {.function = Fn::Input, .integer = first - node.inputs.begin()};
  }
  for (const ValueId id : node.inputs) {
    const bool is_tap = resampling && std::ranges::count(resampling->taps, id, &Resampling::Tap::gathered) > 0;
    const Operand input = is_tap ? resampled : lowering.input(id);
    operands.push_back(input.with(broadcast_to(input.view, result.shape)));
  }
  if (const Format format = Format::of(result);
      operands.size() == 1 && format.is_real() && only_relabels(map->expr, operands[0].format, format)) {
    operands[0].format = format;
    emit_copy(lowering, operands[0], lowering.output(node.outputs[0]));
    return true;
  }
  std::optional<MapCode> code = compile_map(expr, operands, Format::of(result));
  if (!code) return false;
  operands.insert(operands.begin(), lowering.output(node.outputs[0]));
  lowering.emit({"map", result.type}, std::make_unique<MapStep>(std::move(*code), lowering.arrays(operands)), operands);
  return true;
}

}  // namespace pn::cpu
