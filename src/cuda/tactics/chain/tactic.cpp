// Offers each chain under the tilings with the best estimates.
#include <algorithm>
#include <cstdio>

#include "cuda/lower/selection.h"
#include "cuda/tactics/chain/emit.h"
#include "cuda/tactics/chain/estimate.h"

namespace pn::cuda::chain {
namespace {

const Knob kClusters({.name = "cuda:clusters",
                      .help = "Let a cluster of blocks share out the channels of fused layers (sm_90 only)."});

struct RatedTiling {
  Tiling tiling;
  double microseconds = 0;
  std::string name;
};

std::string name_of(const Chain& chain, const Tiling& tiling) {
  return fmt::format("chain{}.{}x{}.{}{}.w{}", chain.stages.size(), tiling.tile[0], tiling.tile[1],
                     tiling.clustered ? 'c' : 'n', tiling.shares, tiling.warps);
}

/// A route may name any tiling that fits, so that stored routes outlive a change of the estimates.
std::optional<RatedTiling> named_tiling(const Chain& chain, const std::string& name, const DeviceFacts& device) {
  std::array<int, 4> numbers{};
  char kind = 0;
  std::sscanf(name.c_str(), "chain%*2d.%4dx%4d.%c%4d.w%2d", &numbers[0], &numbers[1], &kind, &numbers[2], &numbers[3]);
  const Tiling tiling{{numbers[0], numbers[1]}, numbers[2], kind == 'c', numbers[3]};
  if (std::ranges::min(numbers) < 1 || name != name_of(chain, tiling)) return std::nullopt;
  if (tiling.warps != 4 && tiling.warps != 8 && tiling.warps != 16) return std::nullopt;
  if (tiling.clustered && (device.capability != 90 || tiling.shares > 8)) return std::nullopt;
  const auto layout = lay_out(chain, tiling, device);
  return layout ? std::optional(RatedTiling{tiling, 1e3, name}) : std::nullopt;
}

/// Of `wanted`, each shrunk as far as its number of tiles allows, and the multiples of 8 as they are.
Shape tile_extents(int64_t size, std::initializer_list<int64_t> wanted, int64_t unit) {
  Shape extents;
  for (const int64_t extent : wanted) {
    extents.push_back(std::min(round_up(ceil_div(size, ceil_div(size, extent)), unit), size));
    if (extent % 8 == 0 && extent < size) extents.push_back(extent);
  }
  std::ranges::sort(extents);
  extents.erase(std::unique(extents.begin(), extents.end()), extents.end());
  return extents;
}

std::vector<Pair> tile_shapes(const Chain& chain) {
  const Pair size = chain.planes[chain.stages.back().plane].size;
  std::vector<Pair> shapes;
  if (size[0] == 1) {
    for (const int64_t pixels : tile_extents(size[1], {16, 32, 48, 64, 80, 96, 112, 128, 160, 208, 256}, 16))
      shapes.push_back({1, pixels});
    return shapes;
  }
  for (const int64_t rows : tile_extents(size[0], {1, 2, 3, 4, 5, 6, 7, 8, 10, 14, 16}, 1)) {
    for (const int64_t columns : tile_extents(size[1], {2, 4, 5, 7, 8, 10, 14, 16, 20, 32, 40}, 1)) {
      const bool small_enough = rows * columns <= 512 && (rows <= columns || columns == size[1]);
      if (small_enough && rows * columns >= std::min<int64_t>(8, size[0] * size[1] / 2))
        shapes.push_back({rows, columns});
    }
  }
  return shapes;
}

std::vector<RatedTiling> all_tilings(const Chain& chain, const DeviceFacts& device, bool clusters) {
  const int64_t blocks = ceil_div(chain.stages.back().outputs, 16);
  const std::vector<Pair> shapes = tile_shapes(chain);
  std::vector<RatedTiling> rated;
  for (int64_t shares = 1; shares <= std::min<int64_t>(blocks, 1024); ++shares) {
    if (ceil_div(blocks, ceil_div(blocks, shares)) != shares ||
        (shares > 4 && blocks % shares != 0 && blocks / shares > 3 && blocks < 128))
      continue;
    for (const bool clustered : {false, true}) {
      if (clustered && (!clusters || chain.stages.size() == 1 || shares == 1 || shares > 8)) continue;
      for (const Pair& tile : shapes) {
        for (const int64_t warps : {8, 4, 16}) {
          const auto layout = lay_out(chain, {tile, shares, clustered, warps}, device);
          if (!layout) break;
          rated.push_back({layout->tiling, estimate_microseconds(chain, *layout, device)});
        }
      }
    }
  }
  return rated;
}

/// The best few, and unlike each other: the estimate's errors go with the kind of tiling.
std::vector<RatedTiling> best_tilings(const Chain& chain, const DeviceFacts& device, bool clusters) {
  constexpr size_t kOffered = 12;
  std::vector<RatedTiling> rated = all_tilings(chain, device, clusters);
  std::ranges::stable_sort(rated, {}, &RatedTiling::microseconds);
  std::vector<RatedTiling> best;
  for (RatedTiling& entry : rated) {
    const Tiling& tiling = entry.tiling;
    const auto alike = std::ranges::count_if(best, [&](const RatedTiling& other) {
      return other.tiling.shares == tiling.shares && other.tiling.clustered == tiling.clustered &&
             other.tiling.warps == tiling.warps;
    });
    if (alike >= 3) continue;
    entry.name = name_of(chain, tiling);
    best.push_back(std::move(entry));
    if (best.size() == kOffered) break;
  }
  return best;
}

const RegisterTactic kChain([](const Context& context, int64_t position, std::vector<Candidate>& candidates) {
  for (Chain& found : chains_from(context, position)) {
    const auto chain = std::make_shared<const Chain>(std::move(found));
    const bool clusters = context.device.capability == 90 && context.choices.on(kClusters);
    Writer signature;
    signature(clusters, *chain);
    const auto& tilings = context.cache.memoised("chain " + signature.take(),
                                                 [&] { return best_tilings(*chain, context.device, clusters); });
    const auto offer = [&](const RatedTiling& entry) {
      const auto emit_chain = [chain, tiling = entry.tiling](Lowering& lowering) {
        const DeviceFacts& device = lowering.context().device;
        const Layout layout = lay_out(*chain, tiling, device).value();
        log_terms(*chain, layout, device, name_of(*chain, tiling));
        emit(lowering, *chain, layout, name_of(*chain, tiling));
      };
      candidates.push_back({entry.name, entry.microseconds, emit_chain, std::ssize(chain->stages)});
    };
    for (const RatedTiling& entry : tilings) offer(entry);
    const std::string* wanted = context.choices.route().find(tactic_option(context.units.all()[position]));
    if (wanted == nullptr || std::ranges::count(tilings, *wanted, &RatedTiling::name) > 0) continue;
    if (const auto named = named_tiling(*chain, *wanted, context.device)) offer(*named);
  }
});

}  // namespace
}  // namespace pn::cuda::chain
