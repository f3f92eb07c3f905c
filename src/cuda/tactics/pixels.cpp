// Global poolings, and instance and group norms, on kernels/pixels.cuh.
#include <algorithm>
#include <numeric>

#include "cuda/lower/rates.h"
#include "cuda/lower/tactic.h"
#include "cuda/tactics/combine.h"
#include "cuda/tactics/rows.h"

namespace pn::cuda {
namespace {

constexpr size_t kMostPixelTiles = 8;
constexpr int64_t kMostChunks = 256;

struct PixelTile {
  const Unit* unit;
  PixelRows rows;
  int64_t channels, chunks;

  [[nodiscard]] bool normalizes() const { return unit->anchor->as<op::Normalize>() != nullptr; }
  [[nodiscard]] int64_t chunk() const { return std::max<int64_t>(ceil_div(rows.pixels.typical(), chunks), 1); }
  [[nodiscard]] int64_t lanes() const { return channels / rows.vector(); }
  [[nodiscard]] int64_t blocks() const { return rows.images.typical() * rows.channels / channels * chunks; }
  [[nodiscard]] int64_t threads() const {
    const int64_t walking = lanes() * std::clamp<int64_t>(ceil_div(chunk(), 4), 1, 512 / lanes());
    const int64_t joining = std::min<int64_t>(chunks * channels / rows.group / 8, 512);
    return round_up(std::max(walking, joining), 32);
  }
  [[nodiscard]] std::string name() const { return fmt::format("pixels.{}x{}", chunk(), channels); }

  [[nodiscard]] double microseconds(const DeviceFacts& device, int64_t element_size) const {
    using namespace rates::pixels;
    const auto together = static_cast<double>(ceil_div(blocks(), device.multiprocessors));
    const double row = double(channels * element_size);
    const double bytes = together * double(chunk()) * std::max(row, kShortRowBytes + row * kShortRowShare);
    const auto turns = static_cast<double>(ceil_div(chunk(), 4 * (threads() / lanes())));
    const double pass = std::max(bytes / kBytesPerMicrosecond, turns * kMicrosecondsPerTurn) +
                        together * double(threads()) * kMicrosecondsPerThread;
    const int64_t partials = chunks > 1 ? chunks * channels / rows.group : 0;
    const double joining =
        double(partials) * (normalizes() ? together * kMicrosecondsPerPartialMoment : kMicrosecondsPerPartialSum);
    return (chunks > 1 ? kTwoKernelsMicroseconds : kOneKernelMicroseconds) +
           (normalizes() ? kNormalizeMicroseconds + kPassesToNormalize * pass : pass) + joining;
  }

  /// The vector of channels `vector` at one pixel of `image`.
  [[nodiscard]] Lanes lanes_at(const Sizes& shape, const Index& pixel) const {
    const Index first = Index::variable("vector", rows.channels / rows.vector()) * rows.vector();
    const auto pixel_axes = shape.begin() + rows.first_pixel_axis;
    Lanes lanes;
    for (int64_t i = 0; i < rows.vector(); ++i) {
      Coords& coords = lanes.emplace_back(Coords{Index::variable("image", rows.images)});
      std::ranges::copy(unflatten(first + i, Sizes(shape.begin() + 1, pixel_axes)), std::back_inserter(coords));
      std::ranges::copy(unflatten(pixel, Sizes(pixel_axes, shape.end())), std::back_inserter(coords));
    }
    return lanes;
  }

  void write_reduced(KernelWriter& writer, const Sizes& shape) const {
    Coords coords(shape.size());
    coords[0] = Index::variable("image", rows.images);
    coords[1] = Index::variable("channel", rows.channels);
    const bool is_mean = unit->anchor->as<op::Reduce>()->combine == op::Combine::Mean;
    writer.function("void finish(int image, int channel, float total)");
    writer.finish(*unit, {coords}, {is_mean ? fmt::format("(total / float({}))", code_of(rows.pixels)) : "total"});
    writer.code.close();
  }

  void write_normalized(KernelWriter& writer, const Context& context, const Lanes& lanes) const {
    writer.getter("float epsilon", literal(unit->anchor->as<op::Normalize>()->epsilon, DType::F32));
    const auto is_same_for_all_pixels = [&](ValueId input) {
      const Sizes& shape = context.graph[input].shape;
      const int64_t pixel_axes = std::min(std::ssize(lanes[0]) - rows.first_pixel_axis, std::ssize(shape));
      return Sizes(shape.end() - pixel_axes, shape.end()).count() == 1;
    };
    write_row_finish(writer, context, {{unit, 1}}, lanes, is_same_for_all_pixels, "int image, int vector",
                     "int image, int pixel, int vector");
  }

  void launch(Lowering& lowering, std::string_view phase, BufferId partials) const {
    const Node& node = *unit->anchor;
    const Sizes& shape = lowering.graph()[node.inputs[0]].shape;
    const Lanes lanes = lanes_at(shape, Index::variable("pixel", rows.pixels));
    const auto* normalize = node.as<op::Normalize>();
    const op::Combine combine = normalize ? op::Combine::Sum : node.as<op::Reduce>()->combine;
    const bool reads_pixels = normalize != nullptr || phase != "Join";
    const int64_t joined_channels = std::gcd(rows.group, rows.vector());
    const int64_t shared_bytes = 4 * (threads() / this->lanes() * (channels / joined_channels + 4) + 2 * channels + 4);

    KernelWriter writer(lowering, "pixels.cuh", normalize ? "normalize_pixels" : "reduce_pixels");
    writer.code.line(fmt::format("static constexpr Phase kPhase = Phase::{};", phase));
    writer.code.line("using Element = float;");
    writer.constants({{"kTiles", rows.channels / channels},
                      {"kGroup", rows.group},
                      {"kWidth", rows.vector()},
                      {"kTile", channels},
                      {"kJoined", joined_channels},
                      {"kChunks", chunks},
                      {"kPartials", normalize ? 2 : 1},
                      {"kCentred", normalize && normalize->centred},
                      {"kSharedBytes", shared_bytes}});
    writer.extent("pixels", rows.pixels);
    writer.extent("chunk", ceil_div(rows.pixels, chunks));
    if (chunks > 1) writer.pointer("partials", partials, DType::F32, phase == "Join" ? Access::Read : Access::Write);
    writer.getter("float identity", identity_of(combine, DType::F32));
    writer.function("float combine(float a, float b)");
    writer.code.line(fmt::format("return {};", combined(combine, "a", "b")));
    writer.code.close();
    if (reads_pixels) {
      writer.function("Vec<float, kWidth> load(int image, int pixel, int vector)");
      writer.code.line(fmt::format("return {};", vector_of(DType::F32, writer.read(node.inputs[0], lanes))));
      writer.code.close();
    }
    StepInfo info = describe(lowering.context(), {unit, 1});
    info.tactic = name();
    if (phase == "Partial") {
      const Value& input = lowering.graph()[node.inputs[0]];
      info = {info.name + "/parts", info.tactic, DType::F32, {}, 0, input.count().typical() * size_of(input.type)};
    } else if (normalize) {
      write_normalized(writer, lowering.context(), lanes);
    } else {
      write_reduced(writer, shape);
      if (!reads_pixels) info.bytes = 4 * rows.images.typical() * rows.channels * chunks;
    }
    writer.launch({.grid = {reads_pixels ? chunks : 1, rows.channels / channels, rows.images},
                   .threads = threads(),
                   .shared_bytes = shared_bytes},
                  std::move(info));
  }

  void emit(Lowering& lowering) const {
    if (rows.first_pixel_axis == 3) {
      lowering.allocate_unpadded(unit->result, {0, 3, 1, 2});
    } else {
      lowering.allocate(unit->result, channels_last_order(lowering.graph()[unit->result].rank()));
    }
    if (chunks == 1) return launch(lowering, "Whole", kNone);
    const BufferId partials = lowering.add_scratch(8 * rows.images * rows.channels / rows.group * chunks);
    launch(lowering, "Partial", partials);
    launch(lowering, "Join", partials);
  }
};

void offer_pixels(const Context& context, int64_t position, std::vector<Candidate>& candidates) {
  const Unit& unit = context.units.all()[position];
  const auto found = context.pixel_rows.find(unit.anchor->outputs[0]);
  if (found == context.pixel_rows.end()) return;
  const PixelRows& rows = found->second;
  const int64_t element_size = size_of(context.graph[unit.anchor->inputs[0]].type);
  std::vector<Candidate> offers;
  for (int64_t channels = rows.least_tile(); channels <= std::max(rows.least_tile(), 64 * rows.vector());
       channels += rows.least_tile()) {
    if (rows.channels % channels != 0) continue;
    // One kernel, or two whose blocks fill the GPU once or twice.
    const int64_t tiles = std::max<int64_t>(rows.images.typical(), 1) * rows.channels / channels;
    const int64_t pixels = std::max<int64_t>(rows.pixels.typical(), 1);
    for (const int64_t waves : {0, 1, 2}) {
      const int64_t wanted = std::clamp<int64_t>(waves * context.device.multiprocessors / tiles, 1, kMostChunks);
      const PixelTile tile{&unit, rows, channels, ceil_div(pixels, ceil_div(pixels, wanted))};
      if (std::ranges::count(offers, tile.name(), &Candidate::name) > 0) continue;
      offers.push_back({tile.name(), tile.microseconds(context.device, element_size),
                        [tile](Lowering& lowering) { tile.emit(lowering); }});
    }
  }
  std::ranges::stable_sort(offers, {}, &Candidate::microseconds);
  std::copy_n(offers.begin(), std::min(offers.size(), kMostPixelTiles), std::back_inserter(candidates));
}

const RegisterTactic kPixels(offer_pixels);

}  // namespace
}  // namespace pn::cuda
