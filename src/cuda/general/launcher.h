// Strided arrays, and the launch of a general kernel over them.
#pragma once

#include "cuda/general/kernels.h"
#include "cuda/kernels/general_descriptors.cuh"
#include "cuda/lower/lowering.h"

namespace pn::cuda::any_shape {

/// A View of numbers.
struct FixedView {
  Shape shape, strides;
  int64_t offset = 0;

  static FixedView of(const View& view) { return {view.shape.numbers(), view.strides.numbers(), view.offset.number()}; }
  static FixedView dense(const Sizes& shape) { return of(View::dense(shape)); }
  [[nodiscard]] View sized() const { return {shape, strides, offset}; }
  [[nodiscard]] Shape axis_order() const { return sized().axis_order(); }
};

struct Array {
  BufferId buffer = 0;
  FixedView view;
  DType type = DType::F32;
  std::optional<Quantization> quantization;  // With one scale.

  [[nodiscard]] DType logical_type() const { return quantization ? DType::F32 : type; }
  /// `op` must be a view that strides can express.
  [[nodiscard]] Array viewed(const Op& op) const;
  [[nodiscard]] Array with(FixedView other) const { return {buffer, std::move(other), type, quantization}; }
};

/// `extents` come innermost first. Throws Error if there are too many.
general::Axes axes_of(const Shape& extents);
general::Operand operand_of(const Array& array, const Shape& strides);

/// The axes in `order` (outermost first) as a kernel walks them: innermost first, and merged wherever all the views
/// allow. With `keep_first`, the innermost stays as it is.
struct Walk {
  Walk(const Shape& shape, const Shape& order, const std::vector<FixedView>& views, bool keep_first = false);

  Shape extents;
  std::vector<Shape> strides;  // For each view.
};

class Launcher {
 public:
  explicit Launcher(Lowering& lowering) : lowering_(lowering), descriptors_(lowering.add_constant({})) {}

  [[nodiscard]] const Context& context() const { return lowering_.context(); }
  /// Workspace, with rows padded to 16 bytes.
  Array allocate(const Sizes& shape, const Shape& order, DType type, std::optional<Quantization> quantization = {});
  /// Dense, and shared with the plans for other shapes.
  Array constant(const Value& value);
  /// Stored as `type`, with its axes in `order` and rows padded to 16 bytes.
  Array constant(const Value& value, const Shape& order, DType type);

  /// The step that the next launches belong to.
  void describe(StepInfo info) { info_ = std::move(info); }

  /// `inputs` are in the kernel's order, and may have gaps. `updated` is a further buffer that it writes.
  template <class Descriptor>
  void launch(KernelId kernel, const Descriptor& descriptor, const std::vector<BufferId>& inputs, BufferId output,
              int64_t blocks, int64_t shared_bytes = 0, BufferId updated = kNone) {
    launch_bytes(kernel, {reinterpret_cast<const char*>(&descriptor), sizeof descriptor}, inputs, output, blocks,
                 shared_bytes, updated);
  }

  /// Stores the descriptors. No launch may follow.
  void finish();

 private:
  void launch_bytes(KernelId kernel, std::string_view descriptor, std::vector<BufferId> inputs, BufferId output,
                    int64_t blocks, int64_t shared_bytes, BufferId updated);

  Lowering& lowering_;
  BufferId descriptors_;
  std::string descriptor_bytes_;
  StepInfo info_;
};

}  // namespace pn::cuda::any_shape
