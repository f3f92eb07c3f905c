// Many sizes as one straight-line program, in which each shared part is computed once: what a run needs to take up
// new shapes in about a microsecond.
#pragma once

#include <map>
#include <unordered_map>

#include "graph/size.h"

namespace pn {

class SizeTable {
 public:
  /// Step i gives value i.
  struct Step {
    enum class Kind : uint8_t { Number, Symbol, Sum, Product, Quotient, Least, Greatest };
    Kind kind = Kind::Number;
    int64_t a = 0, b = 0;  // Earlier steps; or in `a` the number, or the symbol's index.
  };

  /// Where its value will stand. Equal sizes get one place.
  int32_t add(const Size& size);
  [[nodiscard]] const std::vector<Step>& steps() const { return steps_; }
  /// Fills `values`, and allocates only if that is too short. Results saturate far above any size that fits memory.
  void evaluate(SymbolValues symbols, std::vector<int64_t>& values) const;

 private:
  int32_t add_step(Step::Kind kind, int64_t a, int64_t b = 0);

  std::vector<Step> steps_;
  std::map<std::tuple<Step::Kind, int64_t, int64_t>, int32_t> known_steps_;
  std::unordered_map<std::string, int32_t> known_sizes_;
};

}  // namespace pn
