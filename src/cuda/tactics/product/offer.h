// How a product's tilings become candidates.
#pragma once

#include "cuda/lower/selection.h"
#include "cuda/tactics/product/epilogue.h"

namespace pn::cuda {

/// Offers the first `most` of `tiles`, and any other that the route names.
template <class Tile>
void offer_tiles(const Context& context, const Product& product, const std::vector<Tile>& tiles, size_t most,
                 double copying_microseconds, void (*emit)(Lowering&, const Product&, const Tile&),
                 std::vector<Candidate>& candidates) {
  const std::span<const Unit> units = product.units();
  const std::string* named = context.choices.route().find(tactic_option(context, units.front()));
  const auto shared = std::make_shared<const Product>(product);
  size_t offered = 0;
  for (const Tile& tile : tiles) {
    if (++offered > most && (named == nullptr || *named != tile.name(product))) continue;
    const bool is_usual = product.is_usual_packing(tile.warp_columns(product), tile.row_bytes);
    candidates.push_back(
        {tile.name(product), tile.microseconds * (is_usual ? 1 : context.price_of_repacking()) + copying_microseconds,
         [shared, tile, emit](Lowering& lowering) { emit(lowering, past_deferred_norm(lowering, *shared), tile); },
         std::ssize(units)});
  }
}

}  // namespace pn::cuda
