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
  const auto stored = [&]() -> const Tensor* {
    const auto known = packed_.find(recipe);
    return known != packed_.end() && !known->second.is_stale() ? &known->second.tensor : nullptr;
  };
  std::unique_lock lock(mutex_);
  if (const Tensor* known = stored()) return *known;
  lock.unlock();
  entry.tensor = make();
  lock.lock();
  if (const Tensor* known = stored()) return *known;
  if ((bytes_since_sweep_ += entry.tensor.byte_size()) > kSweepBytes) {
    std::erase_if(packed_, [](const auto& item) { return item.second.tensor.storage().use_count() == 1; });
    bytes_since_sweep_ = 0;
  }
  return (packed_[recipe] = std::move(entry)).tensor;
}

const std::any* BuildCache::result(const std::string& key) const {
  const std::scoped_lock lock(mutex_);
  const auto known = results_.find(key);
  return known != results_.end() ? &known->second : nullptr;
}

const std::any& BuildCache::store(const std::string& key, std::any&& made) {
  const std::scoped_lock lock(mutex_);
  return results_.try_emplace(key, std::move(made)).first->second;
}

}  // namespace pn::cuda
