// A 3x3 convolution in FP32 by Winograd's method: tiles of 2x2 or 4x4 outputs take 16 or 36 multiplications for each
// pair of channels, instead of 36 or 144. The price is the transforms, and weights that are 1.8 or 4 times as large.
#include <algorithm>

#include "cpu/steps/panels.h"
#include "cpu/steps/stage.h"

namespace pn::cpu {
namespace {

/// The rows of G, for the points that kernels/winograd.h uses.
constexpr float kWeightTransform2[4][3] = {{1, 0, 0}, {0.5F, 0.5F, 0.5F}, {0.5F, -0.5F, 0.5F}, {0, 0, 1}};
constexpr float kWeightTransform4[6][3] = {{1.0F / 4, 0, 0},
                                           {-1.0F / 6, -1.0F / 6, -1.0F / 6},
                                           {-1.0F / 6, 1.0F / 6, -1.0F / 6},
                                           {1.0F / 24, 1.0F / 12, 1.0F / 6},
                                           {1.0F / 24, -1.0F / 12, 1.0F / 6},
                                           {0, 0, 1}};

Size tile_count(const Convolution& convolution, int64_t tile) {
  const Operand& out = convolution.out;
  return out.extent(kDepth) * ceil_div(out.extent(kHeight), tile) * ceil_div(out.extent(kWidth), tile);
}

class WinogradStep : public CopyableStep<WinogradStep> {
 public:
  WinogradStep(Lowering& lowering, const Convolution& convolution, int64_t tile, int64_t most_tiles)
      : conv_(lowering, convolution),
        tile_(tile),
        planes_((tile + 2) * (tile + 2)),
        most_tiles_(most_tiles),
        allowed_fetches_(Fetches::allowed(lowering)) {
    const int64_t channels = conv_.x.extent(0);
    const int64_t columns = conv_.out.extent(0);
    const Tiles& registers = lowering.isa.kernels.tiles;
    pitch_ = round_up(channels, registers.lanes);
    panels_ = {columns, planes_ * channels, best_panel_width(registers, columns), registers.lanes};
  }

  bool bind(const Fit& fit) override {
    if (!conv_.bind(fit)) return false;
    across_ = ceil_div(conv_.out.extent(kWidth), tile_);
    down_ = ceil_div(conv_.out.extent(kHeight), tile_);
    tiles_ = conv_.out.extent(kDepth) * down_ * across_;
    block_tiles_ = even_share(tiles_, most_tiles_, pixel_shares(panels_, tiles_, fit.threads));
    // Odd numbers of cache lines, so that a tile's planes fall into different cache sets.
    input_plane_ = round_up(block_tiles_ * pitch_, 16) | 16;
    output_plane_ = round_up(block_tiles_ * panels_.width, 16) | 16;
    longest_run_ = std::clamp<int64_t>(256 / std::max(pitch_, panels_.width), 1, across_);
    stage_ = Stage(conv_, {}, tile_, tile_ * longest_run_, pitch_);
    fetches_ = allowed_fetches_.useful(conv_, fit.threads);
    reads_in_place_ = conv_.x.format == Format{} && conv_.x.stride(0) == 1;
    return true;
  }

  [[nodiscard]] int64_t scratch_bytes() const override {
    return stage_.bytes() +
           (planes_ * (input_plane_ + output_plane_) + tile_ * tile_ * longest_run_ * panels_.width) * 4;
  }

  [[nodiscard]] Packing packing() const override {
    return {panels_.bytes() + panels_.padded_columns() * 4,
            {conv_.weights, conv_.bias},
            fmt::format("winograd {} {} {}", tile_, panels_.width, panels_.lanes)};
  }

  void prepare(const std::byte* packed) override {
    packed_ = packed;
    space_evenly(row_offsets_, most_tiles_, pitch_ * 4);
    space_evenly(depth_offsets_, conv_.x.extent(0), 4);
  }

  void pack(const Frame& frame, std::byte* packed) const override {
    frame.kernels.convert(frame.matrix(conv_.bias, 0, 0, conv_.bias.stride(0)), {packed + panels_.bytes()}, 1,
                          panels_.columns);
    frame.parallel(panels_.count(), [&](int64_t panel, Worker&) {
      for (int64_t channel = 0; channel < conv_.x.extent(0); ++channel) {
        transform_weights(frame, panel, channel, reinterpret_cast<float*>(packed + panels_.offset(panel)));
      }
    });
  }

  void run(const Frame& frame) const override {
    frame.parallel(ceil_div(tiles_, block_tiles_) * panels_.count(), [&](int64_t task, Worker& worker) {
      const int64_t first = task / panels_.count() * block_tiles_;
      const int64_t count = std::min(block_tiles_, tiles_ - first);
      auto* inputs = reinterpret_cast<float*>(worker.scratch + stage_.bytes());
      float* outputs = inputs + planes_ * input_plane_;
      if (std::exchange(worker.holds, first) != first) {
        for_runs(first, count, [&](const Triple& at, int64_t done, int64_t run) {
          transform_run(frame, at, run, worker.scratch, inputs + done * pitch_);
        });
      }
      const int64_t panel = task % panels_.count();
      multiply_planes(frame, panel, first, count, inputs, outputs);
      for_runs(first, count, [&](const Triple& at, int64_t done, int64_t run) {
        finish_run(frame, at, run, panel, outputs + done * panels_.width, outputs + planes_ * output_plane_);
      });
    });
  }

 private:
  /// Calls visit(first pixel, tiles before it, tiles in it) for runs of tiles that lie side by side.
  template <class Visit>
  void for_runs(int64_t first, int64_t count, const Visit& visit) const {
    for (int64_t done = 0, run = 0; done < count; done += run) {
      const int64_t row = (first + done) / across_;
      const int64_t column = (first + done) % across_;
      run = std::min({longest_run_, count - done, across_ - column});
      visit(Triple{row / down_, row % down_ * tile_, column * tile_}, done, run);
    }
  }

  struct Upcoming {
    std::array<Region, 36> regions;
    int64_t count = 0;
  };

  /// Adds the pixels of some tiles, `lower` rows further down, as far as there is room.
  void list_rows(const Frame& frame, const Array& image, int64_t first, int64_t count, int64_t lower, int64_t channel,
                 int64_t channels, Upcoming& upcoming) const {
    const int64_t size = image.format.bytes();
    for (int64_t run = 0; count > 0; first += run, count -= run) {
      run = std::min(count, across_ - first % across_);
      const Triple at{first / across_ / down_, first / across_ % down_ * tile_ + lower, first % across_ * tile_};
      const std::byte* data = frame.address(image, pixel_offset(image, at) + channel);
      const int64_t pixel = image.stride(kWidth) * size;
      const int64_t line = image.stride(kHeight) * size;
      const bool dense = image.stride(kWidth) == channels;
      for (int64_t y = 0; y < (dense ? 1 : tile_) && upcoming.count < planes_; ++y) {
        upcoming.regions[upcoming.count++] = dense ? Region{data, tile_, run * tile_ * pixel, line}
                                                   : Region{data + y * line, run * tile_, channels * size, pixel};
      }
    }
  }

  /// G g G', for one input channel and the output channels of a panel.
  void transform_weights(const Frame& frame, int64_t panel, int64_t channel, float* packed) const {
    constexpr int64_t kMost = int64_t{kWideTiles.lanes} * kWideTiles.widest_panel;
    const Array& weights = conv_.weights;
    const int64_t width = panels_.step_bytes(panel) / 4;
    float taps[3][3][kMost] = {};
    for (int y = 0; y < 3; ++y) {
      const int64_t offset =
          panel * panels_.width * weights.stride(0) + channel * weights.stride(1) + y * weights.stride(3);
      frame.kernels.convert(frame.matrix(weights, offset, weights.stride(4), weights.stride(0)), {taps[y], kMost}, 3,
                            panels_.columns_of(panel));
    }
    const auto* transform = tile_ == 2 ? kWeightTransform2 : kWeightTransform4;
    const auto mix = [](const float* factors, const float(&rows)[3][kMost], float(&out)[kMost]) {
      for (int64_t i = 0; i < kMost; ++i)
        out[i] = factors[0] * rows[0][i] + factors[1] * rows[1][i] + factors[2] * rows[2][i];
    };
    for (int64_t x = 0; x < tile_ + 2; ++x) {
      float column[3][kMost];
      float done[kMost];
      for (int y = 0; y < 3; ++y) mix(transform[x], taps[y], column[y]);
      for (int64_t y = 0; y < tile_ + 2; ++y) {
        mix(transform[y], column, done);
        std::copy_n(done, width, packed + ((x * (tile_ + 2) + y) * conv_.x.extent(0) + channel) * width);
      }
    }
  }

  /// Reads the image in place, but for the tiles that touch its padding.
  void transform_run(const Frame& frame, const Triple& at, int64_t run, std::byte* scratch, float* planes) const {
    const Array& x = conv_.x;
    const int64_t top = at[1] - conv_.pads[1];
    const int64_t left = at[2] - conv_.pads[2];
    int64_t first_inside = run;
    int64_t end_inside = run;
    if (reads_in_place_ && top >= 0 && top + tile_ + 2 <= x.extent(kHeight)) {
      first_inside = left >= 0 ? 0 : std::min(run, ceil_div(-left, tile_));
      end_inside = std::clamp((x.extent(kWidth) - 2 - left) / tile_, first_inside, run);
    }
    const auto transform = [&](int64_t begin, int64_t end, bool inside) {
      if (begin == end) return;
      WinogradTiles tiles{reinterpret_cast<float*>(scratch),
                          pitch_,
                          stage_.row_bytes / 4,
                          planes + begin * pitch_,
                          input_plane_,
                          pitch_,
                          x.extent(0),
                          end - begin};
      if (inside) {
        tiles.pixels = reinterpret_cast<float*>(frame.address(x, pixel_offset(x, {at[0], top, left + begin * tile_})));
        tiles.pixel_stride = x.stride(kWidth);
        tiles.row_stride = x.stride(kHeight);
      } else {
        stage_.fill(frame, conv_, 0, x.extent(0), {at[0], at[1], at[2] + begin * tile_}, tile_, tiles.count * tile_,
                    scratch);
      }
      frame.kernels.winograd_input(static_cast<int>(tile_), tiles);
    };
    transform(0, first_inside, false);
    transform(first_inside, end_inside, true);
    transform(end_inside, run, false);
  }

  void multiply_planes(const Frame& frame, int64_t panel, int64_t first, int64_t tiles, const float* inputs,
                       float* outputs) const {
    PanelProduct product{nullptr, row_offsets_.data(), depth_offsets_.data(),
                         tiles,   conv_.x.extent(0),   panels_.columns_of(panel)};
    product.upcoming = packed_ + panels_.offset(panel);
    product.upcoming_bytes = product.depth * panels_.step_bytes(panel);
    product.sums_stride = panels_.width;
    // Meanwhile, fetch these tiles' outputs and the next block's inputs.
    Upcoming upcoming;
    const int64_t next = first + tiles;
    if (fetches_.outputs)
      list_rows(frame, conv_.out, first, tiles, 0, panel * panels_.width, product.columns, upcoming);
    if (fetches_.inputs && panel + 1 == panels_.count() && conv_.x.stride(0) == 1) {
      list_rows(frame, conv_.x, next, std::min(block_tiles_, tiles_ - next), 2 - conv_.pads[1], 0, conv_.x.extent(0),
                upcoming);
    }
    const int64_t shares = std::max<int64_t>(1, planes_ / std::max<int64_t>(upcoming.count, 1));
    for (int64_t plane = 0; plane < planes_; ++plane) {
      product.next_source = plane / shares < upcoming.count
                                ? share_of(upcoming.regions[plane / shares], plane % shares, shares)
                                : Region{};
      product.source = reinterpret_cast<const std::byte*>(inputs + plane * input_plane_);
      product.sums = outputs + plane * output_plane_;
      product.panel = std::exchange(product.upcoming, product.upcoming + product.upcoming_bytes);
      frame.kernels.multiply[int(Arithmetic::F32)](product);
    }
  }

  void finish_run(const Frame& frame, const Triple& at, int64_t run, int64_t panel, float* planes,
                  float* pixels) const {
    const int64_t first = panel * panels_.width;
    const int64_t columns = panels_.columns_of(panel);
    const int64_t row_stride = run * tile_ * panels_.width;
    const float* bias = reinterpret_cast<const float*>(packed_ + panels_.bytes()) + first;
    frame.kernels.winograd_output(static_cast<int>(tile_), {pixels, panels_.width, row_stride, planes, output_plane_,
                                                            panels_.width, columns, run, bias});
    const int64_t width = std::min(run * tile_, conv_.out.extent(kWidth) - at[2]);
    Finish finish = conv_.finish(frame, {}, first, at);
    for (int64_t y = 0; y < std::min(tile_, conv_.out.extent(kHeight) - at[1]); ++y, conv_.move_down(finish)) {
      frame.kernels.finish(finish, pixels + y * row_stride, panels_.width, width, columns);
    }
  }

  BoundConvolution conv_;
  int64_t tile_, planes_, most_tiles_;
  int64_t tiles_ = 0, pitch_ = 0, block_tiles_ = 0, input_plane_ = 0, output_plane_ = 0;
  int64_t across_ = 0, down_ = 0, longest_run_ = 0;
  Panels panels_;
  Stage stage_;
  Fetches allowed_fetches_, fetches_;
  bool reads_in_place_ = false;
  const std::byte* packed_ = nullptr;
  std::vector<int32_t> row_offsets_, depth_offsets_;
};

/// In the time of one vector multiply-add. A tile of 1 stands for the direct method.
double estimated_cost(const Convolution& convolution, int64_t tile, int64_t lanes) {
  const double in_vectors = ceil_div(convolution.x.extent(0).typical(), lanes);
  const double out_vectors = ceil_div(convolution.out.extent(0).typical(), lanes);
  const double planes = tile == 1 ? 9 : (tile + 2) * (tile + 2);
  const double tiles = tile_count(convolution, tile).typical();
  const double weights = planes * convolution.x.extent(0).typical() * out_vectors;
  const double fetches = 1.1 * lanes;  // A vector of weights from main memory takes as long as this many.
  return weights * std::max(tiles * 1.1, fetches) +
         (tile == 1 ? 0 : tiles * planes * (8 * (in_vectors + out_vectors) + 6));
}

}  // namespace

std::vector<Tactic> winograd_tactics(const Lowering& lowering, const Convolution& convolution, bool& promising) {
  if (convolution.kernel[1] == 1) return line_winograd_tactics(lowering, convolution, promising);
  const Triple ones{1, 1, 1};
  const int64_t channels = convolution.x.extent(0).typical();
  if (convolution.arithmetic != Arithmetic::F32 || convolution.kernel != Triple{1, 3, 3} ||
      convolution.strides != ones || convolution.dilations != ones || !convolution.repeats.empty() ||
      convolution.pads[0] != 0 || convolution.x.extent(kDepth) != convolution.out.extent(kDepth) || channels < 8 ||
      channels > 65536 || !convolution.has_constant_weights(lowering)) {
    return {};
  }
  const auto cost = [&](int64_t tile) { return estimated_cost(convolution, tile, lowering.lanes()); };
  const int64_t best = cost(4) < cost(2) ? 4 : 2;
  promising = cost(best) < 0.9 * cost(1);
  std::vector<Tactic> tactics;
  for (const int64_t tile : {best, 6 - best}) {
    const int64_t planes = (tile + 2) * (tile + 2);
    // Few tiles keep the planes in the cache; many spread the cost of reading weights that do not stay there.
    const bool cached = planes * channels * convolution.out.extent(0).typical() * 4 <= (640 << 10);
    const int64_t usual = cached ? 30 : 60;
    for (const int64_t block : {usual, usual / 2, usual * 2}) {
      if (block != usual && std::min(block, usual) >= tile_count(convolution, tile).high()) continue;
      const auto emit = [tile, block](Lowering& target, const Convolution& problem, const std::string& name) {
        target.emit({name, DType::F32, problem.multiply_adds()},
                    std::make_unique<WinogradStep>(target, problem, tile, block), problem.touched());
      };
      tactics.push_back({fmt::format("winograd{}_{}", tile, block), emit});
    }
  }
  return tactics;
}

}  // namespace pn::cpu
