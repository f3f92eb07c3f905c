// Convolutions and matrix products by oneDNN, one block of pixels a call. It sees only dense, unpadded blocks: views,
// borders, storage types and the epilogue are handled around it, as for our own kernels. It generates code for
// one size of block, so it is offered only for layers whose shapes are fixed.
#include <algorithm>

#include "cpu/onednn/library.h"
#include "cpu/steps/panels.h"
#include "cpu/steps/stage.h"

namespace pn::cpu {
namespace {

using onednn::create;
using onednn::Owned;

class OneDnnStep : public CopyableStep<OneDnnStep> {
 public:
  OneDnnStep(Lowering& lowering, const Convolution& convolution)
      : dnnl_(onednn::library()),
        conv_(lowering, convolution),
        format_{type_of(conv_.arithmetic)},
        filters_(conv_.out.extent(0)) {
    const int64_t pixels = std::max<int64_t>(64, (1 << 16) / filters_);
    const int64_t parts = ceil_div(lowering.threads(), conv_.out.extent(kDepth));
    const bool one_row = conv_.out.extent(kHeight) == 1;
    width_ = one_row ? even_share(conv_.out.extent(kWidth), pixels, parts) : conv_.out.extent(kWidth);
    height_ = even_share(conv_.out.extent(kHeight), pixels / width_, parts);
    stage_ = Stage(conv_, format_, height_, width_, conv_.x.extent(0));
    reads_in_place_ = one_row && conv_.kernel[1] == 1 && conv_.x.format == format_ && conv_.x.stride(0) == 1 &&
                      conv_.x.stride(kWidth) == conv_.x.extent(0) && conv_.pads == Triple{} && !conv_.reads_padding();
    describe();
  }

  bool bind(const Fit& /*fit*/) override { return true; }

  [[nodiscard]] int64_t scratch_bytes() const override {
    return stage_.bytes() + bytes_of(dnnl_query_dst_md) + bytes_of(dnnl_query_scratchpad_md);
  }
  [[nodiscard]] Packing packing() const override {
    return {bytes_of(dnnl_query_weights_md) + filters_ * 4, {conv_.weights, conv_.bias}};
  }

  void prepare(const std::byte* packed) override {
    const onednn::SingleThread alone;
    packed_ = const_cast<std::byte*>(packed);
    primitive_ = create(dnnl_.primitive_create, dnnl_.primitive_destroy, description_.get());
  }

  void pack(const Frame& frame, std::byte* packed) const override {
    const onednn::SingleThread alone;
    if (conv_.bias)
      frame.kernels.convert(frame.matrix(conv_.bias, 0, 0, conv_.bias.stride(0)),
                            {packed + bytes_of(dnnl_query_weights_md)}, 1, filters_);
    const Array& weights = conv_.weights;
    const int64_t matrix = filters_ * conv_.x.extent(0);
    std::vector<float> plain(weights.count());
    for (int64_t tap = 0; tap < conv_.taps(); ++tap) {
      const int64_t offset = tap / conv_.kernel[2] * weights.stride(3) + tap % conv_.kernel[2] * weights.stride(4);
      frame.kernels.convert(frame.matrix(weights, offset, weights.stride(1), weights.stride(0)),
                            {plain.data() + tap * matrix, filters_}, conv_.x.extent(0), filters_);
    }
    const auto from = layout(weight_shape(), dnnl_f32, dnnl_hwio);
    const auto how = create(dnnl_.reorder_primitive_desc_create, dnnl_.primitive_desc_destroy, from.get(), dnnl_.engine,
                            layout_of(dnnl_query_weights_md), dnnl_.engine, nullptr);
    execute(create(dnnl_.primitive_create, dnnl_.primitive_destroy, how.get()).get(),
            {{DNNL_ARG_FROM, from.get(), plain.data()}, {DNNL_ARG_TO, layout_of(dnnl_query_weights_md), packed}});
  }

  void run(const Frame& frame) const override {
    const int64_t across = ceil_div(conv_.out.extent(kWidth), width_);
    const int64_t down = ceil_div(conv_.out.extent(kHeight), height_);
    std::atomic<bool> failed = false;
    frame.parallel(conv_.out.extent(kDepth) * down * across, [&](int64_t task, Worker& worker) {
      try {
        run_block(frame, {task / across / down, task / across % down * height_, task % across * width_},
                  worker.scratch);
      } catch (const std::exception&) {
        failed = true;
      }
    });
    onednn::check(failed ? dnnl_runtime_error : dnnl_success);
  }

 private:
  struct Argument {
    int role;
    const_dnnl_memory_desc_t layout;
    void* data;
  };

  [[nodiscard]] Shape weight_shape() const { return {filters_, conv_.x.extent(0), conv_.kernel[1], conv_.kernel[2]}; }
  [[nodiscard]] std::byte* bias() const { return packed_ + bytes_of(dnnl_query_weights_md); }
  [[nodiscard]] const_dnnl_memory_desc_t layout_of(dnnl_query_t what, int index = 0) const {
    return dnnl_.primitive_desc_query_md(description_.get(), what, index);
  }
  [[nodiscard]] int64_t bytes_of(dnnl_query_t what) const {
    return round_up(static_cast<int64_t>(dnnl_.memory_desc_get_size(layout_of(what))), 64);
  }
  [[nodiscard]] Owned<dnnl_memory_desc> layout(const Shape& shape, dnnl_data_type_t type, dnnl_format_tag_t tag) const {
    dnnl_dims_t extents = {};
    std::ranges::copy(shape, extents);
    return create(dnnl_.memory_desc_create_with_tag, dnnl_.memory_desc_destroy, static_cast<int>(shape.size()),
                  +extents, type, tag);
  }

  void describe() {
    const onednn::SingleThread alone;
    const dnnl_data_type_t type = conv_.arithmetic == Arithmetic::BF16 ? dnnl_bf16 : dnnl_f32;
    const auto source =
        layout({1, conv_.x.extent(0), stage_.plane_bytes / stage_.row_bytes, stage_.row_bytes / stage_.pixel_bytes},
               type, dnnl_nhwc);
    const auto weights = layout(weight_shape(), type, dnnl_format_tag_any);
    const auto bias = layout({filters_}, dnnl_f32, dnnl_a);
    const auto sums = layout({1, filters_, height_, width_}, dnnl_f32, dnnl_nhwc);
    const auto attributes = create(dnnl_.primitive_attr_create, dnnl_.primitive_attr_destroy);
    onednn::check(dnnl_.primitive_attr_set_scratchpad_mode(attributes.get(), dnnl_scratchpad_mode_user));
    const dnnl_dims_t strides = {stage_.output_rows, conv_.strides[2]};
    const dnnl_dims_t gaps = {stage_.tap_rows - 1, conv_.dilations[2] - 1};
    const dnnl_dims_t pads = {};
    description_ = create(dnnl_.convolution_forward_primitive_desc_create, dnnl_.primitive_desc_destroy, dnnl_.engine,
                          dnnl_forward_inference, dnnl_convolution_direct, source.get(), weights.get(), bias.get(),
                          sums.get(), +strides, +gaps, +pads, +pads, attributes.get());
  }

  void execute(const_dnnl_primitive_t primitive, std::initializer_list<Argument> arguments) const {
    std::vector<Owned<dnnl_memory>> memories;
    std::vector<dnnl_exec_arg_t> bound;
    memories.reserve(arguments.size());
    bound.reserve(arguments.size());
    for (const Argument& argument : arguments) {
      memories.push_back(
          create(dnnl_.memory_create, dnnl_.memory_destroy, argument.layout, dnnl_.engine, argument.data));
      bound.push_back({argument.role, memories.back().get()});
    }
    const auto stream = create(dnnl_.stream_create, dnnl_.stream_destroy, dnnl_.engine, dnnl_stream_default_flags);
    onednn::check(dnnl_.primitive_execute(primitive, stream.get(), static_cast<int>(bound.size()), bound.data()));
  }

  void run_block(const Frame& frame, const Triple& at, std::byte* scratch) const {
    const onednn::SingleThread alone;
    const int64_t height = std::min(height_, conv_.out.extent(kHeight) - at[1]);
    const int64_t width = std::min(width_, conv_.out.extent(kWidth) - at[2]);
    std::byte* source = scratch;
    if (reads_in_place_ && width == width_) {
      source = frame.address(conv_.x, pixel_offset(conv_.x, {at[0] * conv_.strides[0], 0, at[2] * conv_.strides[2]}));
    } else {
      stage_.fill(frame, conv_, 0, conv_.x.extent(0), at, height, width, scratch);
    }
    std::byte* sums = scratch + stage_.bytes();
    execute(primitive_.get(),
            {{DNNL_ARG_SRC, layout_of(dnnl_query_src_md), source},
             {DNNL_ARG_WEIGHTS, layout_of(dnnl_query_weights_md), packed_},
             {DNNL_ARG_BIAS, layout_of(dnnl_query_weights_md, 1), bias()},
             {DNNL_ARG_DST, layout_of(dnnl_query_dst_md), sums},
             {DNNL_ARG_SCRATCHPAD, layout_of(dnnl_query_scratchpad_md), sums + bytes_of(dnnl_query_dst_md)}});
    for (int64_t y = 0; y < height; ++y) {
      for (int64_t x = 0; x < width; x += 16) {
        frame.kernels.finish(conv_.finish(frame, {}, 0, {at[0], at[1] + y, at[2] + x}),
                             reinterpret_cast<float*>(sums) + (y * width_ + x) * filters_, filters_,
                             std::min<int64_t>(16, width - x), filters_);
      }
    }
  }

  const onednn::Library& dnnl_;
  BoundConvolution conv_;
  Format format_;
  int64_t filters_, height_ = 1, width_ = 1;
  Stage stage_;
  bool reads_in_place_ = false;
  std::shared_ptr<dnnl_primitive_desc> description_;
  std::shared_ptr<dnnl_primitive> primitive_;
  std::byte* packed_ = nullptr;
};

}  // namespace

std::vector<Tactic> onednn_tactics(const Lowering& lowering, const Convolution& convolution) {
  if (!onednn::is_installed() || !lowering.isa.supported || convolution.arithmetic == Arithmetic::Int8 ||
      !convolution.repeats.empty() || convolution.kernel[0] != 1 || !convolution.has_constant_weights(lowering) ||
      !std::ranges::all_of(convolution.touched(), &Operand::is_fixed)) {
    return {};
  }
  const auto emit = [](Lowering& target, const Convolution& problem, const std::string& name) {
    target.emit({name, type_of(problem.arithmetic), problem.multiply_adds()},
                std::make_unique<OneDnnStep>(target, problem), problem.touched());
  };
  return {{"onednn", emit}};
}

}  // namespace pn::cpu
