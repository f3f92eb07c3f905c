#include "cuda/tactics/chain/layout.h"

#include <algorithm>
#include <numeric>

namespace pn::cuda::chain {
namespace {

/// Widens a plane to what `reader` needs of it through `window`. False if its readers step differently.
bool cover(PlaneLayout& plane, const PlaneLayout& reader, const Window& window) {
  const bool first = plane.step[0] == 0;
  for (size_t axis = 0; axis < 2; ++axis) {
    const int64_t step = reader.step[axis] * window.strides[axis];
    int64_t low = reader.origin[axis] * window.strides[axis] - window.pads[axis];
    int64_t end =
        low + (reader.extent[axis] - 1) * window.strides[axis] + (window.taps[axis] - 1) * window.dilations[axis] + 1;
    if (!first) {
      if (step != plane.step[axis]) return false;
      end = std::max(end, plane.origin[axis] + plane.extent[axis]);
      low = std::min(low, plane.origin[axis]);
    }
    plane.step[axis] = step;
    plane.origin[axis] = low;
    plane.extent[axis] = end - low;
  }
  return true;
}

bool share_channels(const Chain& chain, Layout& layout) {
  const Tiling& tiling = layout.tiling;
  bool exchanges = false;
  for (size_t index = 0; index < chain.stages.size(); ++index) {
    const Stage& stage = chain.stages[index];
    StageLayout& placed = layout.stages[index];
    const bool last = index + 1 == chain.stages.size();
    const int64_t blocks = ceil_div(stage.outputs, 16);
    const bool divides = blocks % (tiling.shares * std::max<int64_t>(stage.group_blocks(), 1)) == 0;
    if (last && !divides && (stage.group_width > 0 || (tiling.shares - 1) * ceil_div(blocks, tiling.shares) >= blocks))
      return false;
    placed.shared = tiling.shares > 1 && (last || (tiling.clustered && divides));
    placed.all_blocks = placed.shared ? ceil_div(blocks, tiling.shares) : blocks;
    exchanges = exchanges || (placed.shared && !last);
    const auto narrow = [&](const Feed& feed, bool channel_for_channel) {
      const bool whole = feed.first == 0 && feed.count == chain.planes[feed.plane].channels;
      if (!(channel_for_channel && whole && placed.shared && stage.outputs % (16 * tiling.shares) == 0)) {
        layout.planes[feed.plane].windowed = false;
      }
    };
    for (const Feed& feed : stage.feeds) narrow(feed, stage.group_width > 0);
    for (const Feed& feed : stage.operands) narrow(feed, true);
    layout.planes[stage.plane].windowed = false;
  }
  return exchanges == tiling.clustered;
}

bool cover_planes(const Chain& chain, Layout& layout) {
  layout.planes[chain.stages.back().plane].step = layout.planes[chain.stages.back().plane].extent = layout.tiling.tile;
  for (auto stage = chain.stages.rbegin(); stage != chain.stages.rend(); ++stage) {
    PlaneLayout& result = layout.planes[stage->plane];
    if (stage->stored) cover(result, {.step = result.step, .extent = result.step}, {});
    if (result.pixels() > 8192) return false;
    for (const Feed& feed : stage->feeds) {
      if (!cover(layout.planes[feed.plane], result, stage->window)) return false;
      if (stage->window.strides[1] % 2 != 0) layout.planes[feed.plane].paired = false;
    }
    for (const Feed& feed : stage->operands) {
      if (!cover(layout.planes[feed.plane], result, {})) return false;
    }
  }
  return true;
}

/// Pads rows so that the eight pixels of a matrix fall in different banks even where they wrap to the next row.
void choose_pitches(const Chain& chain, Layout& layout) {
  for (size_t index = 0; index < chain.planes.size(); ++index) {
    PlaneLayout& plane = layout.planes[index];
    const auto reader = std::ranges::find_if(chain.stages, [&](const Stage& stage) {
      return std::ranges::count(stage.feeds, static_cast<int64_t>(index), &Feed::plane) > 0;
    });
    if (reader == chain.stages.end()) plane.paired = false;
    plane.channels = chain.planes[index].channels / (plane.windowed ? layout.tiling.shares : 1);
    plane.pixel_bytes = round_up(plane.channels * size_of(chain.planes[index].type), 32);
    if (chain.planes[index].folded && plane.pixel_bytes == 96) plane.pixel_bytes = 128;
    const auto bytes_of = [&](int64_t pixels) {
      return pixels * plane.pixel_bytes + ceil_div(pixels, plane.paired ? 2 : 1) * 16;
    };
    plane.row_pitch = bytes_of(plane.extent[1]);
    if (reader == chain.stages.end() || plane.extent[0] == 1) continue;
    const int64_t columns = layout.planes[reader->plane].extent[1];
    for (int64_t pad = 0; pad < 128 && columns % 8 != 0; pad += 16) {
      if (((plane.row_pitch + pad) * reader->window.strides[0] - bytes_of(columns * reader->window.strides[1])) % 128 !=
          0)
        continue;
      plane.row_pitch += pad;
      break;
    }
  }
}

StageCost cost_of(const Stage& stage, const StageLayout& shape, int64_t tasks, int64_t warps) {
  const auto m = static_cast<double>(shape.row_tiles);
  const auto n = static_cast<double>(shape.blocks);
  const auto steps = static_cast<double>(stage.all_steps());
  const auto slices = static_cast<double>(shape.slices);
  const auto rounds = static_cast<double>(ceil_div(tasks, warps));
  const double loads = 4 * m + (stage.group_width == 1 ? 2 : 4 * n);
  const double joining = (slices - 1) * m * n;
  const double per_element = 2 + 2.5 * double(stage.work) + (stage.stored ? 0.5 : 0);
  const double instructions = 30 + m * (36 + 8 * double(stage.feeds.size())) + m * n * 8 * per_element;
  return {double(tasks) * (steps * std::max(loads, 3.4 * m * n) + 16 * joining),
          double(tasks) * (instructions + 30 * (slices - 1)) / 4,
          rounds * (50 + steps / slices * std::max(18.0, 14 * m * n + 4)) + (slices > 1 ? 70 + 14 * joining : 0),
          rounds * (60 + 2 * instructions)};
}

void choose_tasks(const Stage& stage, int64_t pixels, int64_t warps, StageLayout& chosen) {
  int64_t common_steps = 0;
  for (const Feed& feed : stage.feeds) common_steps = std::gcd(common_steps, stage.steps(feed));
  const int64_t most_sums = warps == 16 ? 3 : 8;
  double best = 1e30;
  StageLayout shape = chosen;
  for (shape.row_tiles = 1; shape.row_tiles <= 4; ++shape.row_tiles) {
    for (shape.blocks = 1; shape.blocks <= (stage.group_width > 0 ? 1 : 5); ++shape.blocks) {
      if (shape.all_blocks % shape.blocks != 0 || shape.row_tiles * shape.blocks > most_sums) continue;
      const int64_t tasks = ceil_div(pixels, shape.row_tiles * 16) * (shape.all_blocks / shape.blocks);
      for (shape.slices = 1; shape.slices == 1 || shape.slices * tasks <= warps; ++shape.slices) {
        if (common_steps % shape.slices != 0) continue;
        shape.cost = cost_of(stage, shape, tasks, warps);
        const double busy = shape.cost.products + shape.cost.epilogue;
        const double waiting = shape.cost.product_latency + shape.cost.epilogue_latency;
        const double cycles = std::max(busy, waiting) + 0.4 * std::min(busy, waiting);
        if (cycles < best) {
          best = cycles;
          chosen = shape;
        }
      }
    }
  }
}

void place_weights(const Chain& chain, Layout& layout) {
  int64_t at = 0;
  for (const bool shared : {false, true}) {
    for (size_t index = 0; index < chain.stages.size(); ++index) {
      const Stage& stage = chain.stages[index];
      StageLayout& placed = layout.stages[index];
      if (placed.shared != shared) continue;
      placed.weights_at = at;
      placed.bias_at = at + placed.all_blocks * stage.all_steps() * (stage.group_width == 1 ? 64 : 512);
      at = round_up(placed.bias_at + placed.all_blocks * (stage.is_quantized() ? 128 : 64), 128);
    }
    (shared ? layout.share_bytes : layout.common_bytes) = at - layout.common_bytes;
  }
  layout.shared_memory = at;
}

/// Planes whose readers are done make room for later ones.
void place_planes(const Chain& chain, Layout& layout) {
  struct Span {
    int64_t at, end, last_stage;
  };
  std::vector<Span> spans;
  const int64_t base = layout.shared_memory;
  const auto place = [&](int64_t bytes, int64_t first_stage, int64_t last_stage) {
    std::erase_if(spans, [&](const Span& span) { return span.last_stage < first_stage; });
    int64_t at = base;
    auto next = spans.begin();
    for (; next != spans.end() && at + bytes > next->at; ++next) at = next->end;
    spans.insert(next, {at, round_up(at + bytes, 128), last_stage});
    layout.shared_memory = std::max(layout.shared_memory, at + bytes);
    return at;
  };
  std::vector<int64_t> last_reader(chain.planes.size(), -1);
  for (int64_t index = 0; index < std::ssize(chain.stages); ++index) {
    for (const Feed& feed : chain.stages[index].feeds) last_reader[feed.plane] = index;
    for (const Feed& feed : chain.stages[index].operands) last_reader[feed.plane] = index;
  }
  for (int64_t stage = -1; stage < std::ssize(chain.stages); ++stage) {
    for (size_t index = 0; index < chain.planes.size(); ++index) {
      PlaneLayout& plane = layout.planes[index];
      if (chain.planes[index].producer != stage || last_reader[index] < 0) continue;
      const int64_t overrun = size_of(chain.planes[index].type) == 1 ? 16 : 0;  // Of a step that is half padding.
      plane.at = place(plane.extent[0] * plane.row_pitch + overrun, stage, last_reader[index]);
    }
    if (stage < 0 || layout.stages[stage].slices == 1) continue;
    StageLayout& placed = layout.stages[stage];
    const int64_t pixels = round_up(layout.planes[chain.stages[stage].plane].pixels(), placed.row_tiles * 16);
    placed.partials_at = place((placed.slices - 1) * pixels * placed.all_blocks * 64, stage, stage);
  }
}

}  // namespace

std::optional<Layout> lay_out(const Chain& chain, const Tiling& tiling, const DeviceFacts& device) {
  Layout layout{.tiling = tiling};
  layout.planes.resize(chain.planes.size());
  layout.stages.resize(chain.stages.size());
  if (!share_channels(chain, layout)) return std::nullopt;
  place_weights(chain, layout);
  if (layout.shared_memory > device.shared_bytes_per_block || !cover_planes(chain, layout)) return std::nullopt;
  choose_pitches(chain, layout);
  for (size_t index = 0; index < chain.stages.size(); ++index) {
    const Stage& stage = chain.stages[index];
    choose_tasks(stage, layout.planes[stage.plane].pixels(), tiling.warps, layout.stages[index]);
  }
  place_planes(chain, layout);
  layout.barriers_at = round_up(layout.shared_memory, 8);
  if (tiling.clustered) layout.shared_memory = layout.barriers_at + 8 * std::ssize(chain.stages);
  if (layout.shared_memory > device.shared_bytes_per_block) return std::nullopt;
  layout.resident = std::clamp<int64_t>(device.shared_bytes_per_multiprocessor / (layout.shared_memory + 1024), 1,
                                        blocks_by_registers(tiling.warps));
  return layout;
}

std::array<Size, 2> tiles_in_image(const Chain& chain, const Layout& layout) {
  std::array<Size, 2> tiles;
  for (const Stage& stage : chain.stages) {
    for (size_t axis = 0; axis < 2 && stage.stored; ++axis) {
      const Size needed = ceil_div(chain.planes[stage.plane].sides[axis], layout.planes[stage.plane].step[axis]);
      tiles[axis] = tiles[axis] == 0 ? needed : greatest(tiles[axis], needed);
    }
  }
  return tiles;
}

int64_t tiles_at(const Chain& chain, const Layout& layout, SymbolValues values) {
  Pair tiles{1, 1};
  for (const Stage& stage : chain.stages) {
    for (size_t axis = 0; axis < 2 && stage.stored; ++axis) {
      const int64_t side = chain.planes[stage.plane].sides[axis].at(values);
      tiles[axis] = std::max(tiles[axis], ceil_div(side, layout.planes[stage.plane].step[axis]));
    }
  }
  return std::max<int64_t>(chain.images.at(values), 1) * tiles[0] * tiles[1];
}

int64_t blocks_for(const Chain& chain, const Layout& layout, const DeviceFacts& device, const SizeClass& sizes) {
  const int64_t at_once = std::max<int64_t>(device.multiprocessors * layout.resident / layout.tiling.shares, 1);
  int64_t tiles = 0;
  for (const auto& sample : sizes.samples) tiles = std::max(tiles, tiles_at(chain, layout, sample));
  // Evening out the turns suits only one number of tiles.
  if (sizes.samples[0].empty()) return ceil_div(tiles, ceil_div(tiles, at_once));
  return std::min(tiles + tiles / 8, at_once);
}

}  // namespace pn::cuda::chain
