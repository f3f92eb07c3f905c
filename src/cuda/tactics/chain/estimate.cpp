#include "cuda/tactics/chain/estimate.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/log.h"
#include "cuda/lower/selection.h"

namespace pn::cuda::chain {
namespace {

enum Term : uint8_t {
  kLaunch,
  kTurns,                // Tiles that a block takes one after another.
  kStages,               // Layers, over all turns.
  kClusterLaunch,        // 1 for a launch in clusters.
  kClusterBarriers,      // Between layers.
  kExchangedBytes,       // Between the blocks of a cluster.
  kCopiedBytes,          // Of inputs that go straight to shared memory.
  kComputedBytes,        // Of inputs that are lazy values.
  kLoadTurns,            // Rounds in which each thread loads 16 bytes.
  kStoredBytes,          // Of results.
  kWeightBytes,          // Fetched while the previous kernel runs.
  kUnhiddenWeightBytes,  // Where there is no room for that.
  kAllBytes,             // Its share of the whole GPU's traffic.
  kProducts,             // These four are StageLayout::cost.
  kEpilogues,
  kProductLatency,
  kEpilogueLatency,
  kWarps,
  kTermCount
};
using Terms = std::array<double, kTermCount>;

/// Cycles for one unit of each term, from benchmarks/fit_chain_estimate.py on Hopper.
constexpr Terms kCycles = {1350,  380,   0,     380,   400,  0.115, 0.014, 0.025, 16,
                           0.012, 0.001, 0.005, 0.032, 0.86, 0.9,   0.25,  0.75,  18};
constexpr double kCyclesPerMicrosecond = 1750;
/// The fit is to 16-bit layers. For several 8-bit ones, what follows the launch measures this share of its estimate.
constexpr double kShareInEightBits = 0.9;

/// What the busiest multiprocessor has to do.
Terms terms_of(const Chain& chain, const Layout& layout, const DeviceFacts& device, int64_t launched,
               SymbolValues values) {
  const Tiling& tiling = layout.tiling;
  const int64_t tiles = tiles_at(chain, layout, values);
  const int64_t grid = std::min(launched, tiles);
  const int64_t usable = multiprocessors_for_clusters(device, tiling.clustered ? tiling.shares : 1);
  const auto blocks = static_cast<double>(ceil_div(grid * tiling.shares, usable));
  const auto turns = static_cast<double>(ceil_div(tiles, grid));
  const double load = blocks * turns;
  const auto weights = static_cast<double>(layout.common_bytes + layout.share_bytes);
  const bool leaves_room = blocks < double(layout.resident);

  Terms terms{};
  terms[kLaunch] = 1;
  terms[kTurns] = turns;
  terms[kStages] = turns * double(chain.stages.size());
  terms[kClusterLaunch] = tiling.clustered ? 1 : 0;
  terms[kClusterBarriers] = tiling.clustered ? turns * double(chain.stages.size() - 1) : 0;
  terms[leaves_room ? kWeightBytes : kUnhiddenWeightBytes] = blocks * weights;
  terms[kAllBytes] = double(grid * tiling.shares) * weights / 4;
  terms[kWarps] = blocks * double(tiling.warps);
  for (size_t index = 0; index < chain.planes.size(); ++index) {
    const Plane& plane = chain.planes[index];
    const PlaneLayout& placed = layout.planes[index];
    const auto bytes = static_cast<double>(placed.pixels() * placed.pixel_bytes);
    if (plane.producer < 0) {
      terms[plane.copied ? kCopiedBytes : kComputedBytes] +=
          load * bytes * double(plane.copied ? 1 : std::clamp<int64_t>(plane.sources - 1, 1, 8));
      terms[kLoadTurns] +=
          turns * (plane.copied ? 1 : 3) * double(ceil_div(placed.pixels() * placed.pixel_bytes, tiling.warps * 512));
      terms[kAllBytes] += double(tiles * tiling.shares) * bytes;
      continue;
    }
    const StageLayout& stage = layout.stages[plane.producer];
    if (stage.shared && plane.producer + 1 < std::ssize(chain.stages)) terms[kExchangedBytes] += load * bytes;
    if (chain.stages[plane.producer].stored)
      terms[kStoredBytes] +=
          load * double(placed.step[0] * placed.step[1] * stage.all_blocks * 16 * std::min(size_of(plane.type), 2));
    terms[kProducts] += load * stage.cost.products;
    terms[kEpilogues] += load * stage.cost.epilogue;
    terms[kProductLatency] += turns * stage.cost.product_latency;
    terms[kEpilogueLatency] += turns * stage.cost.epilogue_latency;
  }
  terms[kAllBytes] /= device.multiprocessors * device.pace.traffic(terms[kAllBytes]);
  terms[kProducts] *= 100.0 / device.pace.products;
  return terms;
}

double share_of_estimate(const Chain& chain) {
  // No chain that picks its input from a concatenation's parts was among those measured.
  const auto is_joined = [](const Plane& plane) { return !plane.copied && plane.sources > 1; };
  if (chain.stages.size() == 1 || std::ranges::any_of(chain.planes, is_joined)) return 1;
  const auto in_bytes = double(std::ranges::count_if(chain.stages, &Stage::is_quantized));
  return std::lerp(1.0, kShareInEightBits, in_bytes / double(chain.stages.size()));
}

}  // namespace

double estimate_microseconds(const Chain& chain, const Layout& layout, const DeviceFacts& device,
                             const SizeClass& sizes) {
  const int64_t launched = blocks_for(chain, layout, device, sizes);
  const double reading =
      streaming_microseconds(device, double(layout.common_bytes + layout.tiling.shares * layout.share_bytes));
  const double share = share_of_estimate(chain);
  return sizes.mean([&](SymbolValues values) {
    const Terms terms = terms_of(chain, layout, device, launched, values);
    const double cycles = std::inner_product(terms.begin() + 1, terms.end(), kCycles.begin() + 1, 0.0);
    const double work = (kCycles[kLaunch] + share * cycles) / kCyclesPerMicrosecond;
    // Blocks that must wait for room fetch nothing while the earlier ones work.
    const bool in_waves = layout.tiling.shares > layout.resident * device.multiprocessors;
    return in_waves ? reading + work : std::max(reading, work);
  });
}

void log_terms(const Chain& chain, const Layout& layout, const Context& context, std::string_view name) {
  if (log::level() > log::Level::Verbose) return;
  std::string numbers;
  const int64_t launched = blocks_for(chain, layout, context.device, context.sizes);
  for (const double term : terms_of(chain, layout, context.device, launched, context.sizes.samples[0])) {
    numbers += fmt::format(" {:g}", term);
  }
  log::verbose("Terms: {} {}{}", tactic_option(context, *chain.stages[0].unit), name, numbers);
}

}  // namespace pn::cuda::chain
