#include "cuda/general/maps.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "cuda/lower/code.h"

namespace pn::cuda::any_shape {
namespace {

bool is_of_common_floats(const Expr& expr) {
  return std::ranges::all_of(
      expr.code, [](const Instruction& step) { return is_common(step.function) && register_name(step.type) == "f32"; });
}

/// The same value without Quantize and Dequantize, which the interpreter lacks.
Expr without_quantizing(const Expr& expr) {
  Expr plain;
  std::vector<int32_t> moved;
  for (Instruction step : expr.code) {
    for (int32_t& operand : step.operands) operand = operand < 0 ? operand : moved[operand];
    const auto [x, scale, zero] = step.operands;
    if (step.function != Fn::Quantize && step.function != Fn::Dequantize) {
      plain.code.push_back(step);
    } else {
      const DType real = plain.code[scale].type == DType::F64 ? DType::F64 : DType::F32;
      const int32_t value = plain.cast(x, real);
      const int32_t factor = plain.cast(scale, real);
      const int32_t shift = plain.cast(zero, real);
      if (step.function == Fn::Dequantize) {
        plain.apply(Fn::Mul, plain.apply(Fn::Sub, value, shift), factor);
      } else {
        const int32_t steps = plain.apply(Fn::Div, value, factor);
        plain.cast(plain.apply(Fn::Add, is_float(step.type) ? steps : plain.apply(Fn::Round, steps), shift), step.type);
      }
    }
    moved.push_back(static_cast<int32_t>(plain.code.size()) - 1);
  }
  return plain;
}

uint64_t constant_bits(const Instruction& step) {
  if (!is_float(step.type)) return step.integer;
  return step.type == DType::F64 ? std::bit_cast<uint64_t>(step.real)
                                 : std::bit_cast<uint32_t>(static_cast<float>(step.real));
}

/// Fills in the code, and returns how many registers it needs.
int64_t assemble(const Expr& expr, int64_t given, general::Map& map) {
  std::vector<size_t> last_use(expr.code.size());
  for (size_t i = 0; i < expr.code.size(); ++i) {
    for (const int32_t operand : expr.code[i].operands) {
      if (operand >= 0) last_use[operand] = i;
    }
  }
  std::vector<size_t> busy_until;
  map.length = static_cast<int>(expr.code.size());
  for (size_t i = 0; i < expr.code.size(); ++i) {
    const Instruction& step = expr.code[i];
    general::Instruction& out = map.code[i];
    out.function =
        step.function == Fn::Input && step.integer == given ? general::kGiven : static_cast<int>(step.function);
    out.type = static_cast<general::Type>(step.type);
    out.operand_type = static_cast<general::Type>(step.operands[0] < 0 ? step.type : expr.code[step.operands[0]].type);
    for (size_t j = 0; j < 3; ++j) out.operands[j] = step.operands[j] < 0 ? 0 : map.code[step.operands[j]].result;
    if (out.function == general::kInput) out.operands[0] = static_cast<int>(step.integer);
    if (out.function == general::kConstant) out.bits = constant_bits(step);
    out.result = static_cast<int>(std::ranges::find_if(busy_until, [&](size_t until) { return until <= i; }) -
                                  busy_until.begin());
    busy_until.resize(std::max<size_t>(busy_until.size(), out.result + 1));
    busy_until[out.result] = last_use[i];
  }
  return std::ssize(busy_until);
}

general::Map map_over(const std::vector<Array>& inputs, const Array& output, const Shape& order, bool fours,
                      bool keep_first) {
  std::vector<FixedView> views;
  views.reserve(inputs.size() + 1);
  for (const Array& input : inputs) views.push_back(input.viewed(op::Broadcast{output.view.shape}).view);
  views.push_back(output.view);
  Walk walk(output.view.shape, order, views, keep_first);
  general::Map map;
  std::memset(&map, 0, sizeof map);  // Padding too, so that equal plans have equal bytes.
  map.width = static_cast<int>(walk.extents[0]);
  if (fours) walk.extents[0] = ceil_div(walk.extents[0], 4);
  map.axes = axes_of(walk.extents);
  for (size_t i = 0; i < inputs.size(); ++i) map.inputs[i] = operand_of(inputs[i], walk.strides[i]);
  map.output = operand_of(output, walk.strides.back());
  return map;
}

void launch_map(Launcher& launcher, KernelId kernel, const general::Map& map, int64_t registers,
                const std::vector<Array>& inputs, const Array& output) {
  const int64_t threads = shape_of(kernel).threads;
  launcher.launch(kernel, map, buffers_of(inputs), output.buffer, ceil_div(map.axes.count, threads),
                  registers * threads * (kernel == KernelId::MapFloats ? 16 : 8));
}

/// For a map too large for one launch.
void run_by_instruction(Launcher& launcher, const Expr& expr, const std::vector<Array>& inputs, const Array& output) {
  std::vector<Array> results;
  for (Instruction step : expr.code) {
    if (step.function == Fn::Input) {
      results.push_back(inputs[step.integer]);
      continue;
    }
    Expr one;
    std::vector<Array> operands;
    for (int32_t& operand : step.operands) {
      if (operand < 0) continue;
      operands.push_back(results[operand]);
      operand = one.input(std::ssize(operands) - 1, expr.code[operand].type);
    }
    one.code.push_back(step);
    const DType type = register_name(step.type) == "f32" ? DType::F32 : step.type;
    results.push_back(operands.empty() ? launcher.allocate({}, {}, type)
                                       : launcher.allocate(output.view.shape, output.view.axis_order(), type));
    run_map(launcher, one, operands, results.back());
  }
  run_copy(launcher, results.back(), output);
}

}  // namespace

std::vector<BufferId> buffers_of(const std::vector<Array>& arrays) {
  std::vector<BufferId> buffers(arrays.size());
  std::ranges::transform(arrays, buffers.begin(), &Array::buffer);
  return buffers;
}

void run_map(Launcher& launcher, const Expr& expr, const std::vector<Array>& inputs, const Array& output) {
  const Expr plain = without_quantizing(expr);
  if (plain.code.size() > general::kMaxInstructions || inputs.size() > general::kMaxInputs) {
    return run_by_instruction(launcher, plain, inputs, output);
  }
  const bool fours = is_of_common_floats(plain);
  general::Map map = map_over(inputs, output, output.view.axis_order(), fours, false);
  const int64_t registers = assemble(plain, -1, map);
  launch_map(launcher, fours ? KernelId::MapFloats : KernelId::MapAny, map, registers, inputs, output);
}

void run_copy(Launcher& launcher, const Array& from, const Array& to) {
  Expr expr;
  expr.input(0, from.logical_type());
  run_map(launcher, expr, {from}, to);
}

void run_fill(Launcher& launcher, double value, const Array& to) {
  Expr expr;
  expr.constant(value, to.logical_type());
  run_map(launcher, expr, {}, to);
}

void run_gather(Launcher& launcher, const Array& data, const Array& indices, int64_t extent, int64_t stride,
                const Array& output) {
  const std::vector<Array> inputs{indices, data};
  general::Map map = map_over(inputs, output, output.view.axis_order(), false, false);
  map.length = 2;
  map.code[0].type = general::kI64;
  general::Instruction& gather = map.code[1];
  gather.function = general::kGather;
  gather.type = static_cast<general::Type>(data.logical_type());
  gather.operands[1] = 1;
  gather.extent = static_cast<int>(extent);
  gather.bits = stride;
  launch_map(launcher, KernelId::MapAny, map, 1, inputs, output);
}

bool fits_epilogue(const Expr& expr, size_t inputs) {
  return is_of_common_floats(expr) && expr.code.size() <= 14 && inputs + 2 <= general::kMaxInputs;
}

Epilogue make_epilogue(const Expr& expr, const std::vector<Array>& inputs, const Array& output, const Shape& order) {
  Epilogue epilogue{map_over(inputs, output, order, true, true)};
  epilogue.registers = assemble(expr, std::ssize(inputs), epilogue.map);
  return epilogue;
}

}  // namespace pn::cuda::any_shape
