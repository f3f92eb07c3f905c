// Integer arithmetic on positions, simplified as it is built. Generated code asks it whether the elements of one
// thread lie side by side and aligned, which decides between vector and scalar accesses.
#pragma once

#include <memory>
#include <optional>

#include "cuda/lower/size_code.h"

namespace pn::cuda {

/// constant + the sum of factor * atom, where an atom is a variable, a quotient or a remainder with a known range.
/// Constants, factors and ranges may be open sizes.
class Index {
 public:
  template <std::integral Integer = int>
  Index(Integer constant = 0) : constant_(constant) {}
  Index(Size constant) : constant_(std::move(constant)) {}
  /// An `int` expression of the kernel whose value lies in [0, extent).
  static Index variable(std::string text, const Size& extent) { return ranged(std::move(text), 0, extent - 1); }
  static Index ranged(std::string text, const Size& low, const Size& high);

  friend Index operator+(const Index& a, const Index& b);
  friend Index operator-(const Index& a, const Index& b) { return a + b * -1; }
  friend Index operator*(Index a, const Size& factor);
  /// Both round down.
  friend Index operator/(const Index& a, const Size& divisor) { return a.divide(divisor).first; }
  friend Index operator%(const Index& a, const Size& divisor) { return a.divide(divisor).second; }

  [[nodiscard]] Size low() const { return bound(false); }
  [[nodiscard]] Size high() const { return bound(true); }
  /// Whether it surely lies in [0, extent).
  [[nodiscard]] bool is_within(const Size& extent) const;
  /// Nothing unless it is one number.
  [[nodiscard]] std::optional<int64_t> constant() const;
  [[nodiscard]] bool is_multiple_of(int64_t divisor) const;
  [[nodiscard]] std::string text() const;
  /// The test `*this < bound`: "true" or "false" if the range decides it. Neighbours that must agree get equal text.
  [[nodiscard]] std::string below(const Size& bound) const;

 private:
  struct Atom;
  struct Term {
    std::shared_ptr<const Atom> atom;
    Size factor = 1;
  };

  static Index of(Atom atom);
  [[nodiscard]] Size bound(bool upper) const;
  [[nodiscard]] Index plus(const Index& other) const;
  [[nodiscard]] std::pair<Index, Index> divide(const Size& divisor) const;
  /// {a, b} with *this = unit * a + b and b >= 0, where a takes every term that `unit` divides.
  [[nodiscard]] std::pair<Index, Index> split(const Size& unit) const;

  std::vector<Term> terms_;  // Sorted by text.
  Size constant_;
};

/// One element's position on every axis.
using Coords = std::vector<Index>;
/// The elements that one thread handles together.
using Lanes = std::vector<Coords>;

Index dot(const Coords& coords, const Sizes& strides);
/// The element at row-major position `flat`.
Coords unflatten(const Index& flat, const Sizes& shape);
/// `count` elements along `axis`, from `first` on.
Lanes lanes_along(const Coords& first, int64_t axis, int64_t count);

}  // namespace pn::cuda
