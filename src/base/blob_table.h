// The large things that a tagged archive refers to by number: weights and machine code, each distinct one once.
#pragma once

#include <unordered_map>

#include "base/archive.h"

namespace pn {

/// Aligned to 64 bytes.
Blob aligned_copy(std::string_view bytes);

class BlobTable {
 public:
  struct Weights {
    std::string name;  // Of the first value that held them.
    Blob blob;
  };

  BlobTable() = default;
  BlobTable(std::vector<Weights> weights, std::vector<MachineCode> code)
      : weights_(std::move(weights)), code_(std::move(code)) {}

  /// These two give the place of an equal entry, if they have added one before.
  uint64_t add_weights(std::string_view name, const Blob& blob);
  uint64_t add_code(const MachineCode& code);

  /// These two throw Error if there is no such place.
  [[nodiscard]] const Blob& weights(uint64_t place) const;
  [[nodiscard]] const MachineCode& code(uint64_t place) const;

  [[nodiscard]] const std::vector<Weights>& all_weights() const { return weights_; }
  [[nodiscard]] const std::vector<MachineCode>& all_code() const { return code_; }

 private:
  std::vector<Weights> weights_;
  std::vector<MachineCode> code_;
  std::unordered_map<std::string_view, uint64_t> weight_places_, code_places_;
};

}  // namespace pn
