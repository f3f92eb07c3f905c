// A size is a number, or an expression over symbols whose values are known only at run time: sums, products, floor
// division, minimum and maximum. Expressions are kept in a normal form, so most that are equal compare equal.
#pragma once

#include <fmt/format.h>

#include <concepts>
#include <functional>
#include <memory>
#include <optional>
#include <span>

#include "graph/types.h"

namespace pn {

/// An open dimension of the inputs, or a size that a node measures.
struct Symbol {
  int32_t index = 0;  // Where its value stands among SymbolValues. Unique in a model, regions included.
  int64_t low = 0, high = 0;
  int64_t typical = 0;  // What estimates take it to be. Results never depend on this.
  bool operator==(const Symbol&) const = default;
  PN_FIELDS(index, low, high, typical)
};

/// The value of each symbol, by its index.
using SymbolValues = std::span<const int64_t>;

struct Polynomial;

/// There is no `<`, since the answer may differ from run to run: use surely_less(), or the bounds.
class Size {
 public:
  Size() = default;
  template <std::integral Integer>
  Size(Integer number) : number_(static_cast<int64_t>(number)) {}
  /// A number if its bounds are equal.
  explicit Size(const Symbol& symbol);

  [[nodiscard]] bool is_number() const { return !form_; }
  /// Throws Error unless is_number().
  [[nodiscard]] int64_t number() const { return form_ ? refuse_open() : number_; }
  /// Bounds that hold in every run, though they may not be reached.
  [[nodiscard]] int64_t low() const;
  [[nodiscard]] int64_t high() const;
  /// With each symbol at its typical value.
  [[nodiscard]] int64_t typical() const { return number_; }
  /// Allocates nothing. SizeTable is faster for many sizes.
  [[nodiscard]] int64_t at(SymbolValues values) const { return form_ ? evaluate(values) : number_; }

  /// The largest number that is known to divide it; 0 for zero.
  [[nodiscard]] int64_t factor() const;
  [[nodiscard]] bool is_multiple_of(int64_t divisor) const { return factor() % divisor == 0; }
  /// The quotient, if it is known to leave no remainder.
  [[nodiscard]] std::optional<Size> divided_exactly(const Size& divisor) const;

  /// The symbol, if it is just that.
  [[nodiscard]] std::optional<Symbol> symbol() const;
  /// Each once, by index.
  [[nodiscard]] const std::vector<Symbol>& symbols() const;
  [[nodiscard]] Size substituted(const std::function<Size(const Symbol&)>& replacement) const;

  /// Such as "2*s0 + (s1 + 1)/2". `names` are by index, in place of s0, s1 and so on.
  [[nodiscard]] std::string text(std::span<const std::string> names = {}) const;
  /// Text that holds all of it, its symbols' bounds too. Equal sizes have equal keys.
  [[nodiscard]] std::string key() const;
  /// Throws Error unless key() could have written it.
  static Size from_key(std::string_view key);

  /// True only if they are equal in every run. So `!=` means "not known to be equal".
  friend bool operator==(const Size& a, const Size& b) {
    return a.number_ == b.number_ && (a.form_ == b.form_ || same_forms(a, b));
  }
  // These throw Error on overflow. Division rounds down, and gives 0 for a divisor of 0.
  friend Size operator+(const Size& a, const Size& b);
  friend Size operator-(const Size& a, const Size& b);
  friend Size operator*(const Size& a, const Size& b);
  friend Size operator/(const Size& a, const Size& b);
  friend Size operator%(const Size& a, const Size& b) { return a - a / b * b; }
  Size operator-() const { return Size(0) - *this; }
  Size& operator+=(const Size& other) { return *this = *this + other; }
  Size& operator-=(const Size& other) { return *this = *this - other; }
  Size& operator*=(const Size& other) { return *this = *this * other; }
  Size& operator/=(const Size& other) { return *this = *this / other; }
  friend Size ceil_div(const Size& a, const Size& b) { return (a + b - 1) / b; }
  friend Size round_up(const Size& a, const Size& multiple) { return ceil_div(a, multiple) * multiple; }

  /// A number takes the 8 bytes of an int64_t.
  void write(Writer& writer) const;
  static Size read(Reader& reader);

 private:
  friend struct Polynomial;
  [[nodiscard]] int64_t refuse_open() const;
  [[nodiscard]] int64_t evaluate(SymbolValues values) const;
  static bool same_forms(const Size& a, const Size& b);

  int64_t number_ = 0;  // The typical value of an expression.
  std::shared_ptr<const Polynomial> form_;
};

Size least(const Size& a, const Size& b);
Size greatest(const Size& a, const Size& b);

/// True only if it can be proved for every run.
bool surely_at_most(const Size& a, const Size& b);
bool surely_less(const Size& a, const Size& b);

/// A shape in the IR.
struct Sizes : std::vector<Size> {
  using std::vector<Size>::vector;
  Sizes() = default;
  Sizes(const Shape& shape) : std::vector<Size>(shape.begin(), shape.end()) {}

  [[nodiscard]] bool are_numbers() const;
  /// Throws Error unless are_numbers().
  [[nodiscard]] Shape numbers() const;
  [[nodiscard]] Shape typical() const;
  [[nodiscard]] Shape at(SymbolValues values) const;

  /// Throws Error as element_count(Shape) does, for the least that the sizes can be.
  [[nodiscard]] Size count() const;
  /// Row-major, in elements.
  [[nodiscard]] Sizes strides() const;
  [[nodiscard]] std::string text(std::span<const std::string> names = {}) const;

  bool operator==(const Sizes& other) const;
  friend Size element_count(const Sizes& sizes) { return sizes.count(); }
  friend Sizes dense_strides(const Sizes& sizes) { return sizes.strides(); }
  friend std::string shape_text(const Sizes& sizes) { return sizes.text(); }

  void write(Writer& writer) const;
  static Sizes read(Reader& reader);
};

/// What a graph needs of its symbols, where that could not be proved. It is checked before the graph runs.
struct Condition {
  enum class Relation : uint8_t { Equal, AtMost };
  Size left;
  Relation relation = Relation::Equal;
  Size right;
  std::string reason;  // For the user: which node needs it, and for what.

  [[nodiscard]] bool holds_at(SymbolValues values) const;
  [[nodiscard]] bool holds_typically() const;
  [[nodiscard]] bool always_holds() const;
  [[nodiscard]] bool never_holds() const;
  bool operator==(const Condition&) const = default;
  PN_FIELDS(left, relation, right, reason)
};

/// A Port whose shape may be open.
struct SizedPort {
  std::string name;
  DType type = DType::F32;
  Sizes shape;

  [[nodiscard]] Size bytes() const { return shape.count() * size_of(type); }
  [[nodiscard]] Port at(SymbolValues values) const { return {name, type, shape.at(values)}; }
  [[nodiscard]] Port typical() const { return {name, type, shape.typical()}; }
  bool operator==(const SizedPort&) const = default;
  PN_FIELDS(name, type, shape)
};

std::vector<Port> typical_ports(const std::vector<SizedPort>& ports);

}  // namespace pn

template <>
struct fmt::formatter<pn::Size> : fmt::formatter<std::string> {
  auto format(const pn::Size& size, format_context& context) const {
    return formatter<std::string>::format(size.text(), context);
  }
};
