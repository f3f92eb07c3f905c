// A route expression names a set of routes: `-layout=[nchw|nhwc] -fuse=on`. The grammar and the orders are trtexec's.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "route/compact_route.h"
#include "route/knob_database.h"

namespace pn {

class ExpressionError : public Error {
 public:
  ExpressionError(std::string_view kind, const std::string& message) : Error(message), kind_(kind) {}
  /// Which rule was broken: "unknown-knob", "empty-list" and so on.
  [[nodiscard]] std::string_view kind() const { return kind_; }

 private:
  std::string_view kind_;
};

struct Term {
  std::string option;
  /// The `listed` values as written, then the default if the list omits it. A site's default is empty: no override.
  std::vector<std::string> values;
  size_t listed = 1;
  size_t start = 0;  // The position of the default, or of a fixed value.
};

/// For each term, the position of its value.
using Point = std::vector<size_t>;

class Expression {
 public:
  /// Throws ExpressionError for the leftmost bad token.
  static Expression parse(std::string_view text, const KnobDatabase& database);
  /// `pinned`, and every value of each bounded knob that it leaves alone.
  static Expression everything(const KnobDatabase& database, const Route& pinned);

  [[nodiscard]] const std::vector<Term>& terms() const { return terms_; }
  [[nodiscard]] const std::string& text() const { return text_; }
  [[nodiscard]] CompactRoute route(const Point& point) const;
  /// Nothing if `route` gives a term a value that it does not have. Options outside the expression are ignored.
  [[nodiscard]] std::optional<Point> locate(const Route& route) const;

  /// Fixed terms as given and the others at their defaults.
  [[nodiscard]] Point baseline() const;
  /// The baseline, then each other value alone, from the last term to the first.
  [[nodiscard]] std::vector<Point> single_changes() const;

  /// Combinations of the listed values, the rightmost term changing fastest. Numbers are decimal text of any size.
  [[nodiscard]] std::string combination_count() const;
  [[nodiscard]] std::optional<Point> combination(const std::string& index) const;
  /// Steps the terms at `positions` (ascending) to their next combination. False after the last one.
  bool advance(Point& point, const std::vector<size_t>& positions) const;

 private:
  std::vector<Term> terms_;
  std::string text_;
};

/// The expression in a route file, which may have a byte-order mark, any line ends, tabs and # comments.
std::string expression_in_file(std::string_view content);

}  // namespace pn
