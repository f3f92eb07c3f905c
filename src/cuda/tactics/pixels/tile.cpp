#include "cuda/tactics/pixels/tile.h"

#include <algorithm>
#include <numeric>

#include "cuda/lower/rates.h"
#include "cuda/tactics/combine.h"

namespace pn::cuda {

int64_t PixelTile::threads() const {
  const int64_t walking = lanes() * std::clamp<int64_t>(ceil_div(chunk(), 4), 1, 512 / lanes());
  const int64_t joining = std::min<int64_t>(chunks * channels / rows.group / 8, 512);
  return round_up(std::max({walking, joining, least_threads}), 32);
}

int64_t PixelTile::kept_turns() const {
  // A cluster is sure of a place only if two blocks fit a multiprocessor, which leaves fewer registers.
  const int64_t most = in_cluster() && threads() > 256 ? 4 : 8;
  const int64_t turns = ceil_div(ceil_div(rows.pixels, chunks).high(), threads() / lanes());
  return turns <= most ? turns : 0;
}

int64_t PixelTile::shared_bytes() const {
  const int64_t held = channels / std::gcd(rows.group, rows.vector());
  const int64_t partials = in_cluster() ? 2 * chunks * channels / rows.group : 0;
  return round_up(4 * (threads() / lanes() * (held + 4) + 2 * channels + partials + 20), 16);
}

int64_t PixelTile::blocks_together(const DeviceFacts& device) const {
  return ceil_div(blocks(), multiprocessors_for_clusters(device, cluster));
}

double PixelTile::pass_microseconds(const Context& context) const {
  using namespace rates::pixels;
  const auto together = static_cast<double>(blocks_together(context.device));
  const double row = double(channels * size_of(context.graph[unit->anchor->inputs[0]].type));
  const double bytes = together * double(chunk()) * std::max(row, kShortRowBytes + row * kShortRowShare);
  const auto turns = static_cast<double>(ceil_div(chunk(), 4 * (threads() / lanes())));
  return std::max(bytes / kBytesPerMicrosecond, turns * kMicrosecondsPerTurn) +
         together * double(threads()) * kMicrosecondsPerThread;
}

Lanes PixelTile::lanes_in(const Sizes& shape) const {
  const Index first = Index::variable("vector", rows.channels / rows.vector()) * rows.vector();
  const Index pixel = Index::variable("pixel", rows.pixels);
  const auto pixel_axes = shape.begin() + rows.first_pixel_axis;
  Lanes lanes;
  for (int64_t i = 0; i < rows.vector(); ++i) {
    Coords& coords = lanes.emplace_back(Coords{Index::variable("image", rows.images)});
    std::ranges::copy(unflatten(first + i, Sizes(shape.begin() + 1, pixel_axes)), std::back_inserter(coords));
    std::ranges::copy(unflatten(pixel, Sizes(pixel_axes, shape.end())), std::back_inserter(coords));
  }
  return lanes;
}

Lanes PixelTile::reduced_lane(const Graph& graph) const {
  Coords coords(graph[unit->result].rank());
  coords[0] = Index::variable("image", rows.images);
  coords[1] = Index::variable("channel", rows.channels);
  return {coords};
}

std::string PixelTile::reduced() const {
  const bool is_mean = unit->anchor->as<op::Reduce>()->combine == op::Combine::Mean;
  return is_mean ? fmt::format("(total * (1.0F / float({})))", code_of(rows.pixels)) : "total";
}

void PixelTile::write(KernelWriter& writer, const Graph& graph, std::string_view phase, bool revisits,
                      int64_t all_bytes) const {
  const Node& node = *unit->anchor;
  const auto* normalize = node.as<op::Normalize>();
  const op::Combine combine = normalize ? op::Combine::Sum : node.as<op::Reduce>()->combine;
  writer.code.line(fmt::format("static constexpr Phase kPhase = Phase::{};", phase));
  writer.code.line("using Element = float;");
  writer.constants({{"kChannels", rows.channels},
                    {"kTiles", tiles()},
                    {"kGroup", rows.group},
                    {"kWidth", rows.vector()},
                    {"kTile", channels},
                    {"kJoined", std::gcd(rows.group, rows.vector())},
                    {"kChunks", chunks},
                    {"kKeptTurns", revisits ? kept_turns() : 0},
                    {"kPartials", normalize ? 2 : 1},
                    {"kCentred", normalize && normalize->centred},
                    {"kSharedBytes", all_bytes}});
  writer.extent("pixels", rows.pixels);
  writer.extent("chunk", ceil_div(rows.pixels, chunks));
  writer.getter("float identity", identity_of(combine, DType::F32));
  writer.function("float combine(float a, float b)");
  writer.code.line(fmt::format("return {};", combined(combine, "a", "b")));
  writer.code.close();
  if (!normalize && phase == "Join") return;
  writer.function("Vec<float, kWidth> load(int image, int pixel, int vector)");
  const Scalars values = writer.read(node.inputs[0], lanes_in(graph[node.inputs[0]].shape));
  writer.code.line(fmt::format("return {};", vector_of(DType::F32, values)));
  writer.code.close();
}

}  // namespace pn::cuda
