#include "cuda/general/rows.h"

#include <algorithm>
#include <cstring>

#include "cuda/general/maps.h"
#include "cuda/tactics/rows.h"
#include "cuda/tactics/suppress.h"
#include "cuda/tactics/top_k.h"

namespace pn::cuda::any_shape {
namespace {

/// The rows are those of the first operand along `axes`.
general::Rows rows_over(general::RowJob job, const std::vector<Array>& operands, const Shape& axes) {
  const Shape& shape = operands[0].view.shape;
  Shape across, along;
  for (const int64_t axis : operands[0].view.axis_order())
    (std::ranges::count(axes, axis) > 0 ? along : across).push_back(axis);
  std::vector<FixedView> views(operands.size());
  std::ranges::transform(operands, views.begin(), &Array::view);
  const Walk outer(shape, across, views);
  const Walk inner(shape, along, views, axes.size() == 1);
  general::Rows rows;
  std::memset(&rows, 0, sizeof rows);
  rows.job = job;
  rows.rows = axes_of(outer.extents);
  rows.along = axes_of(inner.extents);
  for (size_t i = 0; i < operands.size(); ++i) {
    rows.operands[i] = operand_of(operands[i], outer.strides[i]);
    rows.along_operands[i] = operand_of({}, inner.strides[i]);
  }
  return rows;
}

void run_shared_rows(Launcher& launcher, const Node& node, const Array& input, const Array& output) {
  general::Rows rows = rows_over(general::kReduce, {input, output}, row_axes(node, std::ssize(input.view.shape)));
  if (const auto* reduce = node.as<op::Reduce>()) {
    rows.combine = static_cast<general::Combine>(reduce->combine);
  } else if (const auto* extreme = node.as<op::ArgExtreme>()) {
    rows.job = general::kArgExtreme;
    rows.flags[0] = extreme->largest;
    rows.flags[1] = extreme->last_of_ties;
  } else if (const auto* softmax = node.as<op::Softmax>()) {
    rows.job = general::kSoftmax;
    rows.flags[0] = softmax->log;
  } else {
    rows.job = general::kNormalize;
    rows.flags[0] = node.as<op::Normalize>()->centred;
    rows.real = node.as<op::Normalize>()->epsilon;
  }
  const int64_t threads = shape_of(KernelId::SharedRows).threads;
  const bool few_rows = rows.rows.count < launcher.context().device.multiprocessors * 16;
  rows.sharers = static_cast<int>(few_rows && rows.along.count > 192 ? threads : 32);
  launcher.launch(KernelId::SharedRows, rows, {input.buffer}, output.buffer,
                  ceil_div(rows.rows.count, threads / rows.sharers), threads);
}

void run_lines(Launcher& launcher, const Node& node, const std::vector<Array>& inputs, const Array& output) {
  const auto* scatter = node.as<op::Scatter>();
  const auto* accumulate = node.as<op::Accumulate>();
  std::vector<Array> operands{inputs[0], output};
  if (scatter != nullptr) {
    run_copy(launcher, inputs[0], output);
    operands = {inputs[2], output, inputs[1]};
    operands[0].view.shape = inputs[1].view.shape;
  }
  general::Rows rows = rows_over(scatter ? general::kScatter : general::kAccumulate, operands,
                                 {scatter ? scatter->axis : accumulate->axis});
  rows.combine = static_cast<general::Combine>(scatter ? scatter->combine : accumulate->combine);
  rows.number = static_cast<int>(scatter ? output.view.shape[scatter->axis] : 0);
  rows.flags[0] = accumulate && accumulate->exclusive;
  rows.flags[1] = accumulate && accumulate->reverse;
  launcher.launch(KernelId::Lines, rows, buffers_of(operands), output.buffer,
                  ceil_div(rows.rows.count, shape_of(KernelId::Lines).threads));
}

void run_top_k(Launcher& launcher, const op::TopK& top, const Array& input, const std::vector<Array>& outputs) {
  const std::vector<Array> operands{input, outputs[0], outputs[1]};
  general::Rows rows = rows_over(general::kTopK, operands, {top.axis});
  rows.number = static_cast<int>(top.k.number());
  rows.flags[0] = top.largest;
  const auto [capacity, geometry] = top_k_geometry(launcher.context().device, rows.rows.count, rows.along.count, top.k,
                                                   DType::U64, shape_of(KernelId::TopK).threads);
  rows.flags[1] = static_cast<int>(capacity);
  launcher.launch(capacity > 0 ? KernelId::TopK : KernelId::RankAll, rows, buffers_of(operands), outputs[0].buffer,
                  geometry.grid[0].number(), geometry.shared_bytes, outputs[1].buffer);
}

void run_suppress(Launcher& launcher, const Node& node, const std::vector<Array>& inputs, const Array& output) {
  const FixedView& boxes = inputs[0].view;
  const std::vector<Array> operands{
      inputs[0].with({output.view.shape, {boxes.strides[0], boxes.strides[1]}, boxes.offset}), output, inputs[1]};
  general::Rows rows = rows_over(general::kSuppress, operands, {1});
  rows.number = static_cast<int>(boxes.strides[2]);
  rows.real = node.as<op::Suppress>()->iou;
  launcher.launch(KernelId::Suppress, rows, buffers_of(operands), output.buffer, rows.rows.count,
                  suppress_geometry(launcher.context().device, node, output.view.shape).shared_bytes);
}

}  // namespace

void run_rows(Launcher& launcher, const Node& node, const std::vector<Array>& inputs,
              const std::vector<Array>& outputs) {
  if (const auto* top = node.as<op::TopK>()) return run_top_k(launcher, *top, inputs[0], outputs);
  if (node.as<op::Suppress>()) return run_suppress(launcher, node, inputs, outputs[0]);
  if (node.as<op::Accumulate>() || node.as<op::Scatter>()) return run_lines(launcher, node, inputs, outputs[0]);
  run_shared_rows(launcher, node, inputs[0], outputs[0]);
}

}  // namespace pn::cuda::any_shape
