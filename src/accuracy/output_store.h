// The reference's outputs for every sample. Past a fixed amount they go to a temporary file, so memory stays flat.
#pragma once

#include <cstdio>
#include <variant>

#include "graph/tensor.h"

namespace pn::accuracy {

class OutputStore {
 public:
  explicit OutputStore(int64_t memory_bytes = int64_t{64} << 20) : room_(memory_bytes) {}

  void add(const std::vector<Tensor>& outputs);
  /// Safe to call from several threads.
  [[nodiscard]] std::vector<Tensor> get(size_t index) const;

 private:
  struct Extent {
    int64_t start = 0;
    size_t size = 0;
  };

  int64_t room_;
  int64_t file_size_ = 0;
  std::shared_ptr<std::FILE> file_;
  std::vector<std::variant<std::vector<Tensor>, Extent>> entries_;
};

}  // namespace pn::accuracy
