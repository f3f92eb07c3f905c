// Gather, GatherElements and Scatter. Each checks all of its indices first, and turns them into offsets.
#include <algorithm>

#include "cpu/lower/lowering.h"
#include "cpu/steps/scalars.h"
#include "cpu/steps/sweep.h"

namespace pn::cpu {
namespace {

/// Writes the int64 offset that each of the dense `indices` names along an axis of `data`.
class OffsetStep : public CopyableStep<OffsetStep> {
 public:
  OffsetStep(Array indices, Array offsets, Numbers axis)
      : indices_(std::move(indices)), offsets_(std::move(offsets)), axis_(std::move(axis)) {}

  bool bind(const Fit& fit) override {
    bind_all(fit, indices_, offsets_, axis_);
    return indices_.count() > 0;
  }

  void run(const Frame& frame) const override {
    const int64_t count = indices_.count();
    const int64_t extent = axis_[0];
    const int64_t stride = axis_[1];
    auto* offsets = frame.elements<int64_t>(offsets_);
    load_integers(indices_.format.type, frame.address(indices_), 1, count, offsets);
    for (int64_t i = 0; i < count; ++i) {
      const int64_t index = offsets[i];
      if (index < -extent || index >= extent) {
        fail("The index {} is out of range for an axis of {} elements. Check the input's values.", index, extent);
      }
      offsets[i] = (index < 0 ? index + extent : index) * stride;
    }
  }

 private:
  Array indices_, offsets_;
  Numbers axis_;  // Its extent and stride.
};

/// Moves elements between `plain`, and the places in `indexed` that `offsets` add to. All three have one shape.
class IndexedCopyStep : public CopyableStep<IndexedCopyStep> {
 public:
  IndexedCopyStep(Lowering& lowering, const Operand& plain, const Operand& indexed, const Operand& offsets,
                  bool scatters)
      // A scatter keeps to the order of its dense offsets, in which the last update to a place wins.
      : views_(lowering.arrays({scatters ? offsets : plain, plain, indexed, offsets})), scatters_(scatters) {}

  bool bind(const Fit& fit) override { return sweep_.bind(fit, views_, 4096); }

  void run(const Frame& frame) const override {
    const auto copy = [&](int64_t task, Worker&) {
      sweep_.for_blocks(task, [&](const Sweep::Block& block) {
        const int size = size_of(views_[1].format.type);
        size == 1   ? move<uint8_t>(frame, block)
        : size == 2 ? move<uint16_t>(frame, block)
        : size == 4 ? move<uint32_t>(frame, block)
                    : move<uint64_t>(frame, block);
      });
    };
    if (!scatters_) return frame.parallel(sweep_.tasks(), copy);
    for (int64_t task = 0; task < sweep_.tasks(); ++task) copy(task, frame.workers[0]);
  }

 private:
  template <class Word>
  void move(const Frame& frame, const Sweep::Block& block) const {
    auto* plain = frame.elements<Word>(views_[1], sweep_.offset(1, block));
    auto* indexed = frame.elements<Word>(views_[2], sweep_.offset(2, block));
    const auto* offsets = frame.elements<int64_t>(views_[3], sweep_.offset(3, block));
    const std::array across{sweep_.column_stride(1), sweep_.column_stride(2), sweep_.column_stride(3)};
    const std::array down{sweep_.row_stride(1), sweep_.row_stride(2), sweep_.row_stride(3)};
    const int64_t columns = block.columns;
    const bool copies_runs = !scatters_ && across == std::array<int64_t, 3>{1, 1, 0};
    for (int64_t row = 0; row < block.rows; ++row, plain += down[0], indexed += down[1], offsets += down[2]) {
      if (copies_runs) {
        std::copy_n(indexed + *offsets, columns, plain);
      } else if (scatters_) {
        for (int64_t i = 0; i < columns; ++i) indexed[i * across[1] + offsets[i * across[2]]] = plain[i * across[0]];
      } else {
        for (int64_t i = 0; i < columns; ++i) plain[i * across[0]] = indexed[i * across[1] + offsets[i * across[2]]];
      }
    }
  }

  std::vector<Array> views_;
  bool scatters_;
  Sweep sweep_;
};

/// `data` in the shape of its indices, without the indexed axis' stride.
Operand by_elements(Operand data, const Sizes& shape, int64_t axis) {
  data.view.shape = shape;
  data.view.strides[axis] = 0;
  return data;
}

}  // namespace

Operand emit_offsets(Lowering& lowering, ValueId indices, const Operand& data, int64_t axis) {
  const Operand dense = lowering.dense(lowering.input(indices));
  Operand offsets = lowering.temporary(dense.view.shape, row_major_order(dense.view.shape.size()), {DType::I64});
  lowering.emit({"check_indices", DType::I64},
                std::make_unique<OffsetStep>(lowering.array(dense), lowering.array(offsets),
                                             lowering.numbers({data.extent(axis), data.stride(axis)})),
                {dense, offsets});
  return offsets;
}

bool lower_indexing(Lowering& lowering, const Node& node) {
  const auto* gather = node.as<op::Gather>();
  const auto* elements = node.as<op::GatherElements>();
  const auto* scatter = node.as<op::Scatter>();
  if (!gather && !elements && !(scatter && scatter->combine == op::Combine::Replace)) return false;
  const Value& result = lowering.graph[node.outputs[0]];
  const Format format = Format::of(result);
  Operand data = lowering.input(node.inputs[0]);
  if (data.count() == 0 || lowering.graph[node.inputs[1]].count() == 0) return false;
  if (!fits_int64(lowering.graph[node.inputs[1]].type)) return false;
  if (data.format != format && !(data.format.is_real() && format.is_real())) return false;

  if (scatter) {
    const Operand updates = lowering.input(node.inputs[2]);
    if (updates.format != format) return false;
    const Operand out = lowering.output(node.outputs[0]);
    emit_copy(lowering, data, out);
    const Operand offsets = emit_offsets(lowering, node.inputs[1], out, scatter->axis);
    lowering.emit({"scatter", format.type},
                  std::make_unique<IndexedCopyStep>(lowering, updates,
                                                    by_elements(out, updates.view.shape, scatter->axis), offsets, true),
                  {updates, out, offsets});
    return true;
  }
  const int64_t axis = gather ? gather->axis : elements->axis;
  Operand offsets = emit_offsets(lowering, node.inputs[1], data, axis);
  if (gather) {
    Sizes& strides = data.view.strides;
    const int64_t after = std::ssize(strides) - axis - 1;
    strides.insert(strides.erase(strides.begin() + axis), offsets.view.shape.size(), 0);
    offsets.view.strides.insert(offsets.view.strides.begin(), axis, 0);
    offsets.view.strides.insert(offsets.view.strides.end(), after, 0);
    data.view.shape = offsets.view.shape = result.shape;
  } else {
    data = by_elements(data, result.shape, axis);
  }
  const Operand out = lowering.output(node.outputs[0]);
  const Operand picked =
      data.format == format ? out : lowering.temporary(result.shape, row_major_order(result.rank()), data.format);
  lowering.emit({"gather", data.format.type}, std::make_unique<IndexedCopyStep>(lowering, picked, data, offsets, false),
                {picked, data, offsets});
  emit_copy(lowering, picked, out);
  return true;
}

}  // namespace pn::cpu
