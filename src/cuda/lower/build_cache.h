// What one build derives and the next builds of the model can use again.
#pragma once

#include <any>
#include <functional>
#include <unordered_map>

#include "graph/tensor.h"

namespace pn::cuda {

/// Not thread-safe.
class BuildCache {
 public:
  /// make(), remembered for as long as `sources` live. `recipe` must name all else that the result depends on.
  Tensor packed(const std::vector<Tensor>& sources, std::string recipe, const std::function<Tensor()>& make);

  /// make(), remembered under `key`, which must start with the caller's name.
  template <class Make>
  const auto& memoised(const std::string& key, const Make& make) {
    auto known = results_.find(key);
    if (known == results_.end()) known = results_.emplace(key, make()).first;
    return *std::any_cast<decltype(make())>(&known->second);
  }
  [[nodiscard]] bool remembers(const std::string& key) const { return results_.contains(key); }

 private:
  struct Packed {
    std::vector<std::weak_ptr<std::byte>> sources;
    Tensor tensor;
    [[nodiscard]] bool is_stale() const;
  };

  std::unordered_map<std::string, Packed> packed_;
  int64_t bytes_since_sweep_ = 0;
  std::unordered_map<std::string, std::any> results_;
};

}  // namespace pn::cuda
