// Any convolution or matrix product as an implicit matrix product: blocks of pixels times panels of packed weights.
#include <algorithm>

#include "cpu/kernels/step_groups.h"
#include "cpu/steps/panels.h"
#include "cpu/steps/row_step.h"
#include "cpu/steps/stage.h"

namespace pn::cpu {
namespace {

constexpr int64_t kChunkBytes =
    192 << 10;                         // Of a panel: two of these and a block of pixels fit the second-level cache.
constexpr int64_t kManyColumns = 768;  // Stands for an open number of them: every width of panel divides it.
constexpr int64_t kCachedWeights =
    160 << 10;  // Up to here, reading all the weights again for each block costs nothing.

Tiles tiles_for(const Lowering& lowering, const Convolution& convolution) {
  return convolution.arithmetic == Arithmetic::Int8 && lowering.isa.groups_steps ? kGroupedTiles
                                                                                 : lowering.isa.kernels.tiles;
}

class DirectStep : public RowStep {
 public:
  DirectStep(Lowering& lowering, const Convolution& convolution, int64_t panel_width, int64_t block_pixels)
      : RowStep(lowering, convolution),
        numbers_(numbers_per_step(conv_.arithmetic)),
        block_pixels_(block_pixels),
        tile_rows_(tiles_for(lowering, convolution).rows[panel_width / lowering.lanes()]),
        groups_steps_(conv_.arithmetic == Arithmetic::Int8 && lowering.isa.groups_steps),
        allowed_fetches_(Fetches::allowed(lowering)),
        panels_{.width = panel_width, .lanes = lowering.lanes()} {
    const Operand& x = convolution.x;
    format_ = {type_of(conv_.arithmetic)};
    if (conv_.arithmetic == Arithmetic::Int8) {
      format_ = {DType::U8, true, x.format.scale, x.format.zero_point + (x.format.type == DType::I8 ? 128 : 0)};
    }
    // An image that arrives with a plane for each of its few channels is cheaper to multiply than to interleave.
    planar_ = x.stride(kWidth) == 1 && x.extent(0).high() <= 4 && conv_.kernel[2] > 1 && conv_.dilations[2] == 1;
    size_panels();
  }

  [[nodiscard]] std::unique_ptr<Step> copy() const override { return std::make_unique<DirectStep>(*this); }

  /// Returns where it then packs its weights in each run.
  Operand add_workspace(Lowering& lowering, const Convolution& convolution) {
    const Size depth = planar_ ? Size(panels_.depth) : ceil_div(convolution.x.extent(0), numbers_) * conv_.taps();
    const Size columns = round_up(convolution.out.extent(0), panels_.lanes);
    Operand workspace = lowering.workspace(convolution.sets() *
                                           (columns * (depth + 3) * 4 + panels_.count() * panels_.header_bytes + 64));
    workspace_ = lowering.array(workspace);
    return workspace;
  }

  bool bind(const Fit& fit) override {
    if (!conv_.bind(fit)) return false;
    const Array& x = conv_.x;
    size_panels();
    choose_blocks(fit.threads);
    int64_t reach = 0;
    for (size_t axis = 0; axis < 4; ++axis) reach += x.extent(axis) * std::abs(x.stride(axis));
    staged_ = planar_ || x.format != format_ || x.stride(0) != 1 || x.extent(0) % numbers_ != 0 ||
              conv_.reads_padding() || reach > INT32_MAX / 4;
    staged_ = staged_ && panels_.depth > 0;
    const int64_t pitch = planar_ ? x.extent(0) : round_up(x.extent(0), numbers_);
    stage_ = staged_ ? Stage(conv_, format_, height_, width_, pitch, planar_) : Stage();
    if (stage_.bytes() > INT32_MAX)
      fail("A convolution's window spans more than 2 GiB of its input, which is the limit.");
    fetches_ = allowed_fetches_.useful(conv_, fit.threads);
    list_offsets();
    return true;
  }

  [[nodiscard]] int64_t scratch_bytes() const override {
    return stage_.bytes() + (chunk_depth_ < panels_.depth ? height_ * width_ * panels_.width * 4 : 0);
  }

  [[nodiscard]] Packing packing() const override {
    if (workspace_) return {};
    Writer recipe;
    recipe(std::string("direct"), conv_.arithmetic, panels_.width, panels_.lanes, planar_, groups_steps_, format_.scale,
           format_.zero_point, conv_.weight_scales);
    for (int64_t i = 0; i < conv_.sets(); ++i) {
      const BoundConvolution::WeightSet set = conv_.set(i);
      recipe(set.weights, set.bias, set.scales);
    }
    return {conv_.sets() * set_bytes(), {conv_.weights, conv_.bias}, recipe.take()};
  }

  void pack(const Frame& frame, std::byte* packed) const override { pack_weights(frame, packed); }

  void prepare(const std::byte* packed) override {
    packed_ = packed;
    row_offsets_.reserve(block_pixels_ + tile_rows_);
  }

  void run(const Frame& frame) const override {
    if (workspace_) pack_weights(frame, frame.address(workspace_));
    const std::byte* packed = workspace_ ? frame.address(workspace_) : packed_;
    const int64_t shares = ceil_div(panels_.count(), task_panels_);
    frame.parallel(blocks() * shares, [&](int64_t task, Worker& worker) {
      const Block block = block_at(task / shares);
      if (staged_ && std::exchange(worker.holds, task / shares) != task / shares) {
        stage_.fill(frame, conv_, block.item.x, conv_.x.extent(0), block.at, block.height, block.width, worker.scratch);
      }
      const int64_t first = task % shares * task_panels_;
      const Region next =
          fetches_.inputs && task / shares + 1 < blocks() ? inputs_of(frame, block_at(task / shares + 1)) : Region{};
      for (int64_t panel = first; panel < std::min(panels_.count(), first + task_panels_); ++panel) {
        multiply(frame, block, packed + block.item.set * set_bytes(), panel,
                 {share_of(next, panel, panels_.count()), fetches_.outputs}, worker.scratch);
      }
    });
  }

  [[nodiscard]] bool takes_any_pixels() const override { return true; }
  void run_pixels(const Frame& frame, int64_t first, int64_t end, std::byte* scratch) const override {
    while (first < end) {
      const Triple at = position_of(first);
      const int64_t width = std::min({width_, conv_.out.extent(kWidth) - at[2], end - first});
      const Block block{{}, at, std::min({height_, conv_.out.extent(kHeight) - at[1], (end - first) / width}), width};
      if (staged_) stage_.fill(frame, conv_, 0, conv_.x.extent(0), at, block.height, width, scratch);
      for (int64_t panel = 0; panel < panels_.count(); ++panel) multiply(frame, block, packed_, panel, {}, scratch);
      first += block.height * width;
    }
  }

 private:
  struct Ahead {
    Region inputs;
    bool outputs = false;
  };
  struct Block {
    BoundConvolution::Item item;
    Triple at;
    int64_t height, width;
  };

  /// The panels, then rows of what the sums start from, and for Int8 of scales and biases.
  [[nodiscard]] int64_t set_bytes() const {
    return round_up(panels_.bytes() + panels_.padded_columns() * (conv_.arithmetic == Arithmetic::Int8 ? 12 : 4), 64);
  }
  [[nodiscard]] int64_t header_bytes(int64_t depth) const { return groups_steps_ ? group_header_bytes(depth) : 0; }
  [[nodiscard]] int64_t images() const { return conv_.items() * conv_.out.extent(kDepth); }
  [[nodiscard]] int64_t blocks() const { return images() * blocks_down_ * blocks_across_; }

  void size_panels() {
    run_length_ = planar_ ? conv_.kernel[2] : conv_.x.extent(0);
    const int64_t runs = planar_ ? conv_.kernel[0] * conv_.kernel[1] * conv_.x.extent(0) : conv_.taps();
    panels_.columns = conv_.out.extent(0);
    panels_.depth = runs * ceil_div(run_length_, numbers_);
    if (panels_.depth == 0) return;
    chunk_depth_ =
        even_share(panels_.depth, groups_steps_ ? StepGroups::kMostSteps : kChunkBytes / (panels_.width * 4));
    const int64_t whole_chunks = (panels_.depth - 1) / chunk_depth_;
    panels_.header_bytes =
        whole_chunks * header_bytes(chunk_depth_) + header_bytes(panels_.depth - whole_chunks * chunk_depth_);
  }

  /// A block is whole rows, or part of one, so that its outputs are evenly spaced.
  void choose_blocks(int threads) {
    const int64_t height = conv_.out.extent(kHeight);
    const int64_t width = conv_.out.extent(kWidth);
    const auto rows_join = [&](const Array& image) {
      return !image || image.stride(kHeight) == width * image.stride(kWidth);
    };
    const bool tiny = conv_.multiply_adds() < 100'000 * numbers_;
    const int64_t parts = tiny ? 1 : ceil_div(pixel_shares(panels_, height * width * images(), threads), images());
    if (height > 1 && block_pixels_ >= width && rows_join(conv_.out) && rows_join(conv_.residual)) {
      height_ = even_share(height, block_pixels_ / width, parts);
      width_ = width;
    } else {
      height_ = 1;
      width_ = std::min(width, round_up(even_share(width, block_pixels_, ceil_div(parts, height)), tile_rows_));
    }
    blocks_down_ = ceil_div(height, height_);
    blocks_across_ = ceil_div(width, width_);
    const int64_t panel_work = height_ * width_ * panels_.depth * panels_.width;
    task_panels_ =
        tiny ? panels_.count() : std::min(panels_.count(), ceil_div(100'000, std::max<int64_t>(panel_work, 1)));
  }

  [[nodiscard]] Block block_at(int64_t index) const {
    const int64_t x = index % blocks_across_ * width_;
    index /= blocks_across_;
    const int64_t y = index % blocks_down_ * height_;
    index /= blocks_down_;
    const int64_t depth = conv_.out.extent(kDepth);
    return {conv_.item(index / depth),
            {index % depth, y, x},
            std::min(height_, conv_.out.extent(kHeight) - y),
            std::min(width_, conv_.out.extent(kWidth) - x)};
  }

  /// Those that the block above it has not read already, where they form a region.
  [[nodiscard]] Region inputs_of(const Frame& frame, const Block& block) const {
    const Array& x = conv_.x;
    Triple first{};
    for (size_t axis = 0; axis < 3; ++axis) {
      const int64_t overlap = axis == 1 ? std::max<int64_t>(conv_.kernel[1] - conv_.strides[1], 0) : 0;
      first[axis] = std::clamp<int64_t>(block.at[axis] * conv_.strides[axis] - conv_.pads[axis] + overlap, 0,
                                        x.extent(axis + 1) - 1);
    }
    const int64_t size = x.format.bytes();
    const std::byte* data = frame.address(x, block.item.x + pixel_offset(x, first));
    const int64_t rows = std::min(block.height * conv_.strides[1], x.extent(kHeight) - first[1]);
    const int64_t pixels = std::min(block.width * conv_.strides[2], x.extent(kWidth) - first[2]);
    const bool rows_join = rows == 1 || x.stride(kHeight) == pixels * x.stride(kWidth);
    if (x.stride(0) != 1)
      return x.stride(kWidth) == 1 && rows_join ? Region{data, x.extent(0), rows * pixels * size, x.stride(0) * size}
                                                : Region{};
    if (conv_.kernel[1] < conv_.strides[1]) return {};
    if (x.stride(kWidth) == x.extent(0)) return {data, rows, pixels * x.extent(0) * size, x.stride(kHeight) * size};
    return {data, rows_join ? rows * pixels : pixels, x.extent(0) * size, x.stride(kWidth) * size};
  }

  /// The depth is made of runs of adjacent numbers: the channels of a tap, or if planar the taps of a kernel row.
  /// Calls visit(tap, channel) for the start of each.
  template <class Visit>
  void for_runs(const Visit& visit) const {
    for (int64_t z = 0; z < conv_.kernel[0]; ++z) {
      for (int64_t y = 0; y < conv_.kernel[1]; ++y) {
        for (int64_t i = 0; i < (planar_ ? conv_.x.extent(0) : conv_.kernel[2]); ++i) {
          visit(Triple{z, y, planar_ ? 0 : i}, planar_ ? i : 0);
        }
      }
    }
  }

  [[nodiscard]] int64_t source_bytes(const Triple& position, const Triple& steps) const {
    return pixel_offset(conv_.x, {position[0] * steps[0], position[1] * steps[1], position[2] * steps[2]}) *
           (4 / numbers_);
  }

  void list_offsets() {
    const int64_t down = staged_ ? stage_.output_offset(1, 0) : source_bytes({0, 1, 0}, conv_.strides);
    const int64_t across = staged_ ? stage_.output_offset(0, 1) : source_bytes({0, 0, 1}, conv_.strides);
    row_offsets_.resize(height_ * width_);
    int32_t* next = row_offsets_.data();
    for (int64_t y = 0; y < height_; ++y) {
      for (int64_t x = 0, width = width_; x < width; ++x) *next++ = static_cast<int32_t>(y * down + x * across);
    }
    if (conv_.taps() == 1) return space_evenly(depth_offsets_, panels_.depth, 4);
    depth_offsets_.resize(panels_.depth);
    next = depth_offsets_.data();
    const int64_t steps = ceil_div(run_length_, numbers_);
    for_runs([&](const Triple& tap, int64_t channel) {
      const int64_t start = !staged_
                                ? source_bytes(tap, conv_.dilations)
                                : tap[0] * stage_.plane_bytes + tap[1] * stage_.tap_rows * stage_.row_bytes +
                                      tap[2] * conv_.dilations[2] * stage_.pixel_bytes + channel * stage_.line_bytes;
      for (int64_t step = 0; step < steps; ++step) *next++ = static_cast<int32_t>(start + 4 * step);
    });
  }

  void pack_weights(const Frame& frame, std::byte* packed) const {
    const Array& weights = conv_.weights;
    frame.parallel(conv_.sets() * panels_.count(), [&](int64_t task, Worker&) {
      const BoundConvolution::WeightSet set = conv_.set(task / panels_.count());
      std::byte* base = packed + task / panels_.count() * set_bytes();
      const int64_t panel = task % panels_.count();
      const int64_t first = panel * panels_.width;
      const int64_t columns = panels_.columns_of(panel);
      const bool integers = conv_.arithmetic == Arithmetic::Int8;
      float* start = reinterpret_cast<float*>(base + panels_.bytes()) + first;
      int32_t sums[kWideTiles.lanes * kWideTiles.widest_panel] = {};
      std::byte* next = base + panels_.offset(panel) + panels_.header_bytes;
      for_runs([&](const Triple& tap, int64_t channel) {
        if (run_length_ == 0) return;
        const int64_t offset = set.weights + first * weights.stride(0) + channel * weights.stride(1) +
                               tap[0] * weights.stride(2) + tap[1] * weights.stride(3) + tap[2] * weights.stride(4);
        next = pack_steps(frame.kernels, conv_.arithmetic,
                          frame.matrix(weights, offset, weights.stride(planar_ ? 4 : 1), weights.stride(0)),
                          run_length_, columns, next, integers ? sums : nullptr);
      });
      if (groups_steps_) group_chunks(base + panels_.offset(panel), panels_.step_bytes(panel));
      float* bias = start + (integers ? 2 * panels_.padded_columns() : 0);
      std::memset(bias, 0, panels_.step_bytes(panel));
      if (conv_.bias) {
        const int64_t stride = conv_.bias.stride(0);
        frame.kernels.convert(frame.matrix(conv_.bias, set.bias + first * stride, 0, stride), {bias}, 1, columns);
      }
      for (int64_t i = 0; integers && i < columns; ++i) {
        start[i] = std::bit_cast<float>(-format_.zero_point * sums[i]);
        const size_t scale = conv_.weight_scales.size() > 1 ? set.scales + first + i : 0;
        start[panels_.padded_columns() + i] = format_.scale * conv_.weight_scales[scale];
      }
    });
  }

  /// The steps arrive at the panel's end, and each chunk moves down to follow its own header.
  void group_chunks(std::byte* panel, int64_t step_bytes) const {
    const std::byte* steps = panel + panels_.header_bytes;
    for (int64_t done = 0; done < panels_.depth; done += chunk_depth_) {
      const int64_t depth = std::min(chunk_depth_, panels_.depth - done);
      std::memmove(panel + header_bytes(depth), steps + done * step_bytes, depth * step_bytes);
      group_steps(panel, depth, step_bytes);
      panel += header_bytes(depth) + depth * step_bytes;
    }
  }

  void multiply(const Frame& frame, const Block& block, const std::byte* packed, int64_t panel, const Ahead& ahead,
                std::byte* scratch) const {
    const Finish finish = conv_.finish(frame, block.item, panel * panels_.width, block.at);
    const float* start = reinterpret_cast<const float*>(packed + panels_.bytes()) + panel * panels_.width;
    if (panels_.depth == 0) {
      return frame.kernels.finish(finish, start, 0, block.height * block.width, panels_.columns_of(panel));
    }
    PanelProduct product{.source = scratch,
                         .row_offsets = row_offsets_.data(),
                         .rows = block.height * block.width,
                         .columns = panels_.columns_of(panel),
                         .panel = packed + panels_.offset(panel),
                         .start = start,
                         .sums = reinterpret_cast<float*>(scratch + stage_.bytes()),
                         .sums_stride = panels_.width};
    if (!staged_) {
      product.source = frame.address(conv_.x, block.item.x) + source_bytes(block.at, conv_.strides) -
                       source_bytes(conv_.pads, {1, 1, 1});
    }
    for (int64_t done = 0; done < panels_.depth; done += chunk_depth_) {
      product.depth_offsets = depth_offsets_.data() + done;
      product.depth = std::min(chunk_depth_, panels_.depth - done);
      product.upcoming_bytes = header_bytes(product.depth) + product.depth * panels_.step_bytes(panel);
      product.upcoming = product.panel + product.upcoming_bytes;
      if (done + product.depth == panels_.depth) {
        product.finish = &finish;
        product.next_source = ahead.inputs;
        product.fetches_outputs = ahead.outputs;
        if (conv_.arithmetic == Arithmetic::Int8) {
          product.scales = start + panels_.padded_columns();
          product.bias = start + 2 * panels_.padded_columns();
        }
      }
      frame.kernels.multiply[int(conv_.arithmetic)](product);
      product.panel = product.upcoming;
      product.start = product.sums;
      product.start_stride = product.sums_stride;
    }
  }

  int64_t numbers_, block_pixels_, tile_rows_;
  bool groups_steps_;
  Format format_;  // Of the pixels as they are multiplied.
  bool planar_ = false, staged_ = false;
  Fetches allowed_fetches_, fetches_;
  int64_t run_length_ = 0, chunk_depth_ = 0;
  int64_t height_ = 1, width_ = 1, blocks_down_ = 1, blocks_across_ = 1, task_panels_ = 1;
  Panels panels_;
  Stage stage_;
  const std::byte* packed_ = nullptr;
  std::vector<int32_t> row_offsets_, depth_offsets_;
};

/// Small blocks stay in the first-level cache, but each block reads all the weights.
int64_t usual_block_pixels(const Convolution& convolution) {
  const int64_t size = 4 / numbers_per_step(convolution.arithmetic);
  const int64_t pixel_bytes = std::max<int64_t>(convolution.x.extent(0).typical(), 1) * size *
                              (convolution.taps() > 1 ? convolution.strides[1] * convolution.strides[2] : 1);
  const bool cached = convolution.weights.count().typical() * size <= kCachedWeights;
  const int64_t budget = !cached ? 400 << 10 : convolution.taps() > 1 ? 96 << 10 : 24 << 10;
  return std::clamp<int64_t>(std::bit_floor(static_cast<uint64_t>(budget / pixel_bytes)), 64, 1024);
}

}  // namespace

std::vector<Tactic> direct_tactics(const Lowering& lowering, const Convolution& convolution) {
  const Tiles tiles = tiles_for(lowering, convolution);
  const int64_t usual = usual_block_pixels(convolution);
  const Size& columns = convolution.out.extent(0);
  const std::vector<int64_t> widths = panel_widths(tiles, columns.is_number() ? columns.number() : kManyColumns);
  std::vector<Tactic> tactics;
  for (const int64_t pixels : {usual, usual / 4, usual * 4}) {
    if (pixels < 32 || (pixels != usual && std::min(pixels, usual) >= convolution.pixels().high())) continue;
    for (const int64_t width : widths) {
      const auto emit = [width, pixels](Lowering& target, const Convolution& problem, const std::string& name) {
        auto step = std::make_unique<DirectStep>(target, problem, width, pixels);
        const Operand workspace =
            problem.has_constant_weights(target) ? Operand{} : step->add_workspace(target, problem);
        target.emit({name, type_of(problem.arithmetic), problem.multiply_adds()}, std::move(step),
                    problem.touched(workspace));
      };
      tactics.push_back({fmt::format("direct_{}x{}", pixels, width), emit});
    }
  }
  return tactics;
}

}  // namespace pn::cpu
