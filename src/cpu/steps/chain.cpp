#include <algorithm>

#include "cpu/steps/panels.h"
#include "cpu/steps/row_step.h"

namespace pn::cpu {
namespace {

struct PixelRange {
  int64_t first = 0, end = 0;
};

class ChainStep : public Step {
 public:
  ChainStep(std::vector<std::shared_ptr<const RowStep>> links, size_t buffers)
      : originals_(std::move(links)), buffers_(buffers) {}

  [[nodiscard]] Packing packing() const override {
    Packing all;
    Writer recipe;
    for (const auto& link : originals_) {
      const Packing own = link->packing();
      all.bytes += round_up(own.bytes, 64);
      all.sources.insert(all.sources.end(), own.sources.begin(), own.sources.end());
      recipe(own.bytes, own.recipe);
    }
    all.recipe = recipe.take();
    return all;
  }

  void pack(const Frame& frame, std::byte* packed) const override {
    for (const auto& link : originals_) {
      const int64_t bytes = link->packing().bytes;
      if (bytes > 0) link->pack(frame, packed);
      packed += round_up(bytes, 64);
    }
  }

  [[nodiscard]] std::unique_ptr<Step> copy() const override {
    return std::make_unique<ChainStep>(originals_, buffers_);
  }

  void prepare(const std::byte* packed) override {
    for (const auto& original : originals_) {
      Link& link = links_.emplace_back(Link{original->copy(), is_pixelwise(original->stated())});
      link.step->prepare(packed);
      packed += round_up(original->packing().bytes, 64);
      if (!link.is_pixelwise) pacer_ = links_.size() - 1;
    }
  }

  bool bind(const Fit& fit) override {
    bool has_work = false;
    for (Link& link : links_) has_work = link.has_work = link.step->bind({fit.symbols, fit.table, 1});
    if (!has_work) return false;
    const Array& paced = links_[pacer_].conv().out;
    rows_ = paced.extent(kHeight);
    row_pixels_ = paced.extent(kWidth);
    images_ = paced.extent(kDepth);
    // Each strip computes the rows above its first again, so there are few.
    strip_rows_ = even_share(rows_, rows_, ceil_div(fit.threads, images_));
    const int64_t least = lay_out_bands(1);
    const int64_t each_more = std::max<int64_t>(lay_out_bands(2) - least, 1);
    band_rows_ = even_share(strip_rows_, std::max(1 + (kBandBytes - least) / each_more, ceil_div(96, row_pixels_)));
    bands_bytes_ = lay_out_bands(band_rows_);
    return true;
  }

  [[nodiscard]] int64_t scratch_bytes() const override {
    int64_t most = 0;
    for (const Link& link : links_) most = std::max(most, link.has_work ? link.step->scratch_bytes() : 0);
    return notes_bytes() + bands_bytes_ + most;
  }

  void run(const Frame& frame) const override {
    const int64_t strips = ceil_div(rows_, strip_rows_);
    frame.parallel(images_ * strips, [&](int64_t task, Worker& worker) {
      const int64_t top = task / strips * rows_;
      const int64_t first = task % strips * strip_rows_;
      run_strip(frame, top + first, top + std::min(first + strip_rows_, rows_), worker.scratch);
    });
  }

 private:
  struct Link {
    std::unique_ptr<Step> step;
    bool is_pixelwise;
    bool has_work = false;
    int64_t band = 0;  // Where its results lie among the bands.

    [[nodiscard]] const RowStep& rows() const { return static_cast<const RowStep&>(*step); }
    [[nodiscard]] const BoundConvolution& conv() const { return rows().bound(); }
    [[nodiscard]] int64_t pixel_bytes() const { return conv().out.extent(0) * conv().out.format.bytes(); }
    [[nodiscard]] int64_t rows_spanned(int64_t outputs) const {
      return (outputs - 1) * conv().strides[1] + (conv().kernel[1] - 1) * conv().dilations[1] + 1;
    }

    /// What some of its outputs read. They lie in one image.
    [[nodiscard]] PixelRange inputs_of(const PixelRange& outputs) const {
      if (is_pixelwise || outputs.first >= outputs.end) return is_pixelwise ? outputs : PixelRange{};
      const Array& x = conv().x;
      const int64_t width = conv().out.extent(kWidth);
      const int64_t height = conv().out.extent(kHeight);
      const int64_t row = outputs.first / width;
      const int64_t top = row % height * conv().strides[1] - conv().pads[1];
      const auto pixel = [&](int64_t y) {
        return (row / height * x.extent(kHeight) + std::clamp<int64_t>(y, 0, x.extent(kHeight))) * x.extent(kWidth);
      };
      return {pixel(top), pixel(top + rows_spanned((outputs.end - outputs.first) / width))};
    }
  };

  /// A thread's own addresses of the buffers, and for each link what its band holds and what is missing of it.
  [[nodiscard]] int64_t notes_bytes() const {
    return round_up(buffers_ * sizeof(std::byte*) + 2 * links_.size() * sizeof(PixelRange), 128);
  }

  /// Makes room for all that so many of the last rows depend on, and returns its bytes.
  int64_t lay_out_bands(int64_t rows) {
    int64_t pixels = rows * row_pixels_;
    int64_t bytes = 0;
    for (size_t i = links_.size() - 1; i > 0; --i) {
      if (!links_[i].is_pixelwise) {
        const Array& x = links_[i].conv().x;
        rows = std::min(links_[i].rows_spanned(rows), x.extent(kHeight));
        pixels = std::max<int64_t>(rows, 0) * x.extent(kWidth);
      }
      links_[i - 1].band = bytes;
      bytes += Arena::room_for(pixels * links_[i - 1].pixel_bytes());
    }
    return bytes;
  }

  void run_strip(const Frame& frame, int64_t first_row, int64_t end_row, std::byte* scratch) const {
    auto* const addresses = reinterpret_cast<std::byte**>(scratch);
    auto* const held = reinterpret_cast<PixelRange*>(addresses + buffers_);
    PixelRange* const missing = held + links_.size();
    std::byte* const bands = scratch + notes_bytes();
    std::ranges::copy(frame.buffers, addresses);
    std::fill_n(held, links_.size(), PixelRange{});
    const Frame own{frame.kernels, frame.team, {addresses, buffers_}, frame.workers};
    for (int64_t row = first_row; row < end_row; row += band_rows_) {
      missing[links_.size() - 1] = {row * row_pixels_, std::min(row + band_rows_, end_row) * row_pixels_};
      for (size_t i = links_.size() - 1; i-- > 0;) {
        const Link& link = links_[i];
        const PixelRange needed = links_[i + 1].inputs_of(missing[i + 1]);
        missing[i] = {};
        if (needed.first >= needed.end) continue;
        const int64_t size = link.pixel_bytes();
        std::byte* const band = bands + link.band;
        const int64_t kept = std::max<int64_t>(held[i].end - needed.first, 0);
        if (kept > 0) std::memmove(band, band + (needed.first - held[i].first) * size, kept * size);
        missing[i] = {needed.first + kept, needed.end};
        held[i] = needed;
        addresses[link.conv().out.buffer] = band - needed.first * size;  // Where the whole would start.
      }
      for (size_t i = 0; i < links_.size(); ++i) {
        if (missing[i].first < missing[i].end)
          links_[i].rows().run_pixels(own, missing[i].first, missing[i].end, bands + bands_bytes_);
      }
    }
  }

  std::vector<std::shared_ptr<const RowStep>> originals_;
  size_t buffers_;
  std::vector<Link> links_;
  size_t pacer_ = 0;  // The last link that is not pixelwise. Rows are its.
  int64_t images_ = 0, rows_ = 0, row_pixels_ = 0, strip_rows_ = 0, band_rows_ = 0, bands_bytes_ = 0;
};

}  // namespace

bool is_pixelwise(const Convolution& convolution) {
  const auto pixels_of = [](const Operand& image) {
    return Sizes(image.view.shape.begin() + 1, image.view.shape.end());
  };
  return convolution.taps() == 1 && convolution.strides == Triple{1, 1, 1} && convolution.pads == Triple{} &&
         convolution.out.extent(kHeight) == 1 && pixels_of(convolution.x) == pixels_of(convolution.out);
}

std::unique_ptr<Step> make_chain(std::vector<std::shared_ptr<const RowStep>> links, size_t buffers) {
  return std::make_unique<ChainStep>(std::move(links), buffers);
}

}  // namespace pn::cpu
