// Offers each chain under the tilings with the best estimates.
#include <algorithm>
#include <cstdio>

#include "base/parallel.h"
#include "cuda/lower/selection.h"
#include "cuda/tactics/chain/emit.h"
#include "cuda/tactics/chain/estimate.h"
#include "route/confine_nan.h"

namespace pn::cuda::chain {
namespace {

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
  if (tiling.clustered && (!device.has_clusters || tiling.shares > 8)) return std::nullopt;
  const auto layout = lay_out(chain, tiling, device);
  return layout ? std::optional(RatedTiling{tiling, 1e3, name}) : std::nullopt;
}

/// Of `wanted`, each shrunk as far as its number of tiles allows, and the multiples of 8 as they are.
Shape tile_extents(const Size& side, std::initializer_list<int64_t> wanted, int64_t unit) {
  const int64_t size = std::max<int64_t>(side.typical(), 1);
  Shape extents;
  for (const int64_t extent : wanted) {
    // No tile divides an open side evenly, so those stay as they are, up to the first that covers a typical one.
    if (!side.is_number()) {
      if (extents.empty() || extents.back() < size) extents.push_back(std::min(extent, side.high()));
      continue;
    }
    extents.push_back(std::min(round_up(ceil_div(size, ceil_div(size, extent)), unit), size));
    if (extent % 8 == 0 && extent < size) extents.push_back(extent);
  }
  std::ranges::sort(extents);
  extents.erase(std::unique(extents.begin(), extents.end()), extents.end());
  return extents;
}

std::vector<Pair> tile_shapes(const Chain& chain) {
  const auto& [height, width] = chain.planes[chain.stages.back().plane].sides;
  const Pair size{std::max<int64_t>(height.typical(), 1), std::max<int64_t>(width.typical(), 1)};
  std::vector<Pair> shapes;
  if (height == 1) {
    for (const int64_t pixels : tile_extents(width, {16, 32, 48, 64, 80, 96, 112, 128, 160, 208, 256}, 16))
      shapes.push_back({1, pixels});
    return shapes;
  }
  for (const int64_t rows : tile_extents(height, {1, 2, 3, 4, 5, 6, 7, 8, 10, 14, 16}, 1)) {
    for (const int64_t columns : tile_extents(width, {2, 4, 5, 7, 8, 10, 14, 16, 20, 32, 40}, 1)) {
      const bool small_enough = rows * columns <= 512 && (rows <= columns || columns >= size[1]);
      if (small_enough && rows * columns >= std::min<int64_t>(8, size[0] * size[1] / 2))
        shapes.push_back({rows, columns});
    }
  }
  return shapes;
}

/// The fastest at the typical sizes first.
std::vector<RatedTiling> all_tilings(Chain chain, const DeviceFacts& device, bool clusters) {
  const int64_t blocks = ceil_div(chain.stages.back().outputs, 16);
  const std::vector<Pair> shapes = tile_shapes(chain);
  chain.images = chain.images.typical();
  for (Plane& plane : chain.planes) plane.sides = {plane.sides[0].typical(), plane.sides[1].typical()};
  const SizeClass fixed;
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
          rated.push_back({layout->tiling, estimate_microseconds(chain, *layout, device, fixed)});
        }
      }
    }
  }
  std::ranges::stable_sort(rated, {}, &RatedTiling::microseconds);
  return rated;
}

/// The best few, and unlike each other: the estimate's errors go with the kind of tiling.
std::vector<RatedTiling> best_tilings(const Chain& chain, const Context& context, bool clusters) {
  constexpr size_t kOffered = 12, kRatedOverClass = 160;
  std::vector<RatedTiling> rated = all_tilings(chain, context.device, clusters);
  if (context.sizes.samples.size() > 1) {
    rated.resize(std::min(rated.size(), kRatedOverClass));
    for (RatedTiling& entry : rated) {
      const Layout layout = lay_out(chain, entry.tiling, context.device).value();
      entry.microseconds = estimate_microseconds(chain, layout, context.device, context.sizes);
    }
    std::ranges::stable_sort(rated, {}, &RatedTiling::microseconds);
  }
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

std::string key_of(const Chain& chain, const Context& context, bool clusters) {
  Writer signature;
  signature(clusters, chain, context.sizes.key());
  return "chain " + signature.take();
}

/// Searching for tilings is most of a lowering's work, so on meeting a new chain it does all later ones too, in
/// parallel.
void remember_tilings_from(const Context& context, int64_t start, bool clusters) {
  std::map<std::string, Chain> found;
  for (int64_t position = start; position < std::ssize(context.units.all()); ++position) {
    for (Chain& chain : chains_from(context, position)) {
      std::string key = key_of(chain, context, clusters);
      if (!context.cache.remembers(key)) found.emplace(std::move(key), std::move(chain));
    }
  }
  const std::vector<std::pair<std::string, Chain>> chains(found.begin(), found.end());
  std::vector<std::vector<RatedTiling>> tilings(chains.size());
  parallel_for(std::ssize(chains), [&](int64_t i) { tilings[i] = best_tilings(chains[i].second, context, clusters); });
  for (size_t i = 0; i < chains.size(); ++i) context.cache.memoised(chains[i].first, [&] { return tilings[i]; });
}

const RegisterTactic kChain([](const Context& context, int64_t position, std::vector<Candidate>& candidates) {
  for (Chain& found : chains_from(context, position)) {
    if (context.choices.on(kConfineNan)) return;
    const auto chain = std::make_shared<const Chain>(std::move(found));
    const bool clusters = has_clusters(context);
    const std::string key = key_of(*chain, context, clusters);
    if (!context.cache.remembers(key)) remember_tilings_from(context, position, clusters);
    const auto& tilings = context.cache.memoised(key, [&] { return best_tilings(*chain, context, clusters); });
    const auto offer = [&](const RatedTiling& entry) {
      const auto emit_chain = [chain, tiling = entry.tiling](Lowering& lowering) {
        const DeviceFacts& device = lowering.context().device;
        const Layout layout = lay_out(*chain, tiling, device).value();
        log_terms(*chain, layout, lowering.context(), name_of(*chain, tiling));
        emit(lowering, *chain, layout, name_of(*chain, tiling));
      };
      candidates.push_back(
          {entry.name, entry.microseconds * context.price_of_repacking(), emit_chain, std::ssize(chain->stages)});
    };
    for (const RatedTiling& entry : tilings) offer(entry);
    const std::string* wanted = context.choices.route().find(tactic_option(context, context.units.all()[position]));
    if (wanted == nullptr || std::ranges::count(tilings, *wanted, &RatedTiling::name) > 0) continue;
    if (const auto named = named_tiling(*chain, *wanted, context.device)) offer(*named);
  }
});

}  // namespace
}  // namespace pn::cuda::chain
