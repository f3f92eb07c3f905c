// Integer arithmetic on positions, simplified as it is built. Generated code asks it whether the elements of one
// thread lie side by side and aligned, which decides between vector and scalar accesses.
#pragma once

#include <memory>
#include <optional>

#include "graph/types.h"

namespace pn::cuda {

/// constant + the sum of factor * atom, where an atom is a variable, a quotient or a remainder with a known range.
class Index {
 public:
  Index(int64_t constant = 0) : constant_(constant) {}
  /// An `int` expression of the kernel whose value lies in [0, extent).
  static Index variable(std::string text, int64_t extent) { return ranged(std::move(text), 0, extent - 1); }
  static Index ranged(std::string text, int64_t low, int64_t high);

  friend Index operator+(const Index& a, const Index& b);
  friend Index operator-(const Index& a, const Index& b) { return a + b * -1; }
  friend Index operator*(Index a, int64_t factor);
  /// Both round down.
  friend Index operator/(const Index& a, int64_t divisor) { return a.divide(divisor).first; }
  friend Index operator%(const Index& a, int64_t divisor) { return a.divide(divisor).second; }

  [[nodiscard]] int64_t low() const;
  [[nodiscard]] int64_t high() const;
  [[nodiscard]] std::optional<int64_t> constant() const;
  [[nodiscard]] bool is_multiple_of(int64_t divisor) const;
  [[nodiscard]] std::string text() const;
  /// The test `*this < bound`: "true" or "false" if the range decides it. Neighbours that must agree get equal text.
  [[nodiscard]] std::string below(int64_t bound) const;

 private:
  struct Atom;
  struct Term {
    std::shared_ptr<const Atom> atom;
    int64_t factor = 1;
  };

  static Index of(Atom atom);
  [[nodiscard]] Index plus(const Index& other) const;
  [[nodiscard]] std::pair<Index, Index> divide(int64_t divisor) const;
  /// {a, b} with *this = unit * a + b, where a takes every term that `unit` divides.
  [[nodiscard]] std::pair<Index, Index> split(int64_t unit) const;

  std::vector<Term> terms_;  // Sorted by text.
  int64_t constant_ = 0;
};

/// One element's position on every axis.
using Coords = std::vector<Index>;
/// The elements that one thread handles together.
using Lanes = std::vector<Coords>;

Index dot(const Coords& coords, const Shape& strides);
/// The element at row-major position `flat`.
Coords unflatten(const Index& flat, const Shape& shape);
/// `count` elements along `axis`, from `first` on.
Lanes lanes_along(const Coords& first, int64_t axis, int64_t count);

}  // namespace pn::cuda
