#include "cuda/lower/build_cache.h"

#include <algorithm>

namespace pn::cuda {

bool BuildCache::Packed::is_stale() const {
  return std::ranges::any_of(sources, [](const auto& source) { return source.expired(); });
}

Tensor BuildCache::packed(const std::vector<Tensor>& sources, std::string recipe, const std::function<Tensor()>& make) {
  constexpr int64_t kSweepBytes = int64_t{1} << 30;
  Packed entry;
  for (const Tensor& source : sources) {
    recipe += fmt::format(" {}:{}:{}", static_cast<const void*>(source.data()), name_of(source.type()),
                          shape_text(source.shape()));
    entry.sources.emplace_back(source.storage());
  }
  const auto known = packed_.find(recipe);
  if (known != packed_.end() && !known->second.is_stale()) return known->second.tensor;
  entry.tensor = make();
  if ((bytes_since_sweep_ += entry.tensor.byte_size()) > kSweepBytes) {
    std::erase_if(packed_, [](const auto& item) { return item.second.tensor.storage().use_count() == 1; });
    bytes_since_sweep_ = 0;
  }
  return (packed_[recipe] = std::move(entry)).tensor;
}

}  // namespace pn::cuda
