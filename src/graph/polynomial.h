// The normal form behind Size: a sum of products of atoms. Only the files that implement sizes include this.
#pragma once

#include "graph/size.h"

namespace pn {

/// What a polynomial cannot take apart.
struct SizeAtom {
  enum class Kind : char { Symbol = 's', Quotient = 'q', Least = 'l', Greatest = 'g' };
  Kind kind = Kind::Symbol;
  Symbol symbol;
  Size a, b;  // The operands of the other kinds.
  int64_t low = 0, high = 0, typical = 0;
  std::string key;
};

struct SizeTerm {
  int64_t coefficient = 0;
  std::vector<std::shared_ptr<const SizeAtom>> atoms;  // By key. None for the constant term.
};

struct Polynomial {
  std::vector<SizeTerm> terms;  // By falling degree, and then by key, so the constant is last.
  int64_t low = 0, high = 0;
  std::string key;
  std::vector<Symbol> symbols;

  /// Sorts the terms and joins those that are alike.
  static Size sum_of(std::vector<SizeTerm> terms);
  static std::vector<SizeTerm> terms_of(const Size& size);
  /// An atom as it is, with no attempt to simplify it.
  static Size atom(SizeAtom::Kind kind, const Size& a, const Size& b);
};

/// For operands that are numbers.
int64_t apply_atom(SizeAtom::Kind kind, int64_t a, int64_t b);

}  // namespace pn
