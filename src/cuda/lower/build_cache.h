// What one build derives and the next builds of the model can use again.
#pragma once

#include <any>
#include <functional>
#include <mutex>
#include <unordered_map>

#include "graph/tensor.h"

namespace pn::cuda {

/// Thread-safe. Threads that miss at once each make the result, and all get the first that is stored.
class BuildCache {
 public:
  /// make(), remembered for as long as `sources` live. `recipe` must name all else that the result depends on.
  Tensor packed(const std::vector<Tensor>& sources, std::string recipe, const std::function<Tensor()>& make);

  /// make(), remembered under `key`, which must start with the caller's name.
  template <class Make>
  const auto& memoised(const std::string& key, const Make& make) {
    const std::any* known = result(key);
    return *std::any_cast<decltype(make())>(known != nullptr ? known : &store(key, make()));
  }
  [[nodiscard]] bool remembers(const std::string& key) const { return result(key) != nullptr; }

 private:
  struct Packed {
    std::vector<std::weak_ptr<std::byte>> sources;
    Tensor tensor;
    [[nodiscard]] bool is_stale() const;
  };

  [[nodiscard]] const std::any* result(const std::string& key) const;
  const std::any& store(const std::string& key, std::any&& made);

  mutable std::mutex mutex_;
  std::unordered_map<std::string, Packed> packed_;
  int64_t bytes_since_sweep_ = 0;
  std::unordered_map<std::string, std::any> results_;
};

}  // namespace pn::cuda
