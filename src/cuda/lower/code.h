// The text of generated device code.
#pragma once

#include <functional>
#include <unordered_map>

#include "graph/expr.h"

namespace pn::cuda {

/// Device expressions, one for each lane.
using Scalars = std::vector<std::string>;

/// Indented lines that never compute one expression twice within a scope.
class Code {
 public:
  void line(std::string_view text);
  /// Starts `text { ...`.
  void open(std::string_view text);
  void close(std::string_view suffix = {});
  /// The name of a constant that holds `expression`, which must have no side effects.
  std::string let(std::string_view type, const std::string& expression);
  /// The name of a new variable.
  std::string declare(std::string_view type, std::string_view initial);

  [[nodiscard]] const std::string& text() const { return text_; }

 private:
  std::string text_;
  std::vector<std::unordered_map<std::string, std::string>> scopes_{1};
  int names_ = 0;
};

/// The names in kernels/types.cuh: of an element in memory, and of one in a register.
std::string_view storage_name(DType type);
std::string_view register_name(DType type);

/// A constant of `type`'s register type, bit for bit.
std::string literal(double value, DType type);
std::string joined(const Scalars& parts, std::string_view separator = ", ");
/// "name.at[0]", "name.at[1]" and so on.
Scalars elements_of(std::string_view vector, int64_t count);
/// A Vec of these values.
std::string vector_of(DType type, const Scalars& values);

/// Writes `expr` for one element. With `rough`, activations use approximations that are good to 16-bit storage.
/// `calibrated` gives the code for a number that differs between layers which are otherwise alike.
std::string write_expr(Code& code, const Expr& expr, const Scalars& inputs, bool rough,
                       const std::function<std::string(double)>& calibrated);

}  // namespace pn::cuda
