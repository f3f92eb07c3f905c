// Proves inequalities between sizes, by replacing one atom after another with a bound on it.
#include <algorithm>

#include "graph/polynomial.h"

namespace pn {
namespace {

class Prover {
 public:
  bool is_not_negative(const Size& size) {
    if (size.low() >= 0) return true;
    if (size.typical() < 0 || --steps_left_ < 0) return false;
    // An atom's key holds those of the atoms in it, so the longest is outermost.
    const std::vector<SizeTerm> terms = Polynomial::terms_of(size);
    std::shared_ptr<const SizeAtom> outermost;
    for (const SizeTerm& term : terms) {
      for (const auto& atom : term.atoms) {
        if (!outermost || atom->key.size() > outermost->key.size()) outermost = atom;
      }
    }
    std::vector<SizeTerm> with, without;
    for (SizeTerm term : terms) {
      const auto place =
          std::ranges::find_if(term.atoms, [&](const auto& atom) { return atom->key == outermost->key; });
      const bool has_it = place != term.atoms.end();
      if (has_it) term.atoms.erase(place);
      (has_it ? with : without).push_back(std::move(term));
    }
    return is_not_negative(*outermost, Polynomial::sum_of(with), Polynomial::sum_of(without));
  }

 private:
  /// Of atom * slope + rest.
  bool is_not_negative(const SizeAtom& atom, const Size& slope, const Size& rest) {
    using Kind = SizeAtom::Kind;
    const auto at = [&](const Size& value) { return is_not_negative(value * slope + rest); };
    const bool rises = is_not_negative(slope);
    const bool falls = !rises && is_not_negative(-slope);
    if (atom.kind == Kind::Least || atom.kind == Kind::Greatest) {
      const bool one_is_enough = atom.kind == Kind::Least ? falls : rises;
      if (one_is_enough ? at(atom.a) || at(atom.b) : at(atom.a) && at(atom.b)) return true;
    } else if (atom.kind == Kind::Quotient && atom.b.low() > 0 && (rises || falls)) {
      // a - b + 1 <= b (a / b) <= a, and a whole number is not negative if it is above -1.
      if (is_not_negative((rises ? atom.a - atom.b + 1 : atom.a) * slope + atom.b * rest + atom.b - 1)) return true;
    }
    return (falls || at(atom.low)) && (rises || (atom.high <= kMaxElements && at(atom.high)));
  }

  int steps_left_ = 64;
};

}  // namespace

bool surely_at_most(const Size& a, const Size& b) try {
  if (a.typical() > b.typical()) return false;
  return a == b || a.high() <= b.low() || Prover().is_not_negative(b - a);
} catch (const Error&) {
  return false;  // The proof overflowed.
}

bool surely_less(const Size& a, const Size& b) {
  return a.typical() < b.typical() && ((a.is_number() && b.is_number()) || surely_at_most(a + 1, b));
}

bool Condition::holds_at(SymbolValues values) const {
  return relation == Relation::Equal ? left.at(values) == right.at(values) : left.at(values) <= right.at(values);
}

bool Condition::holds_typically() const {
  return relation == Relation::Equal ? left.typical() == right.typical() : left.typical() <= right.typical();
}

bool Condition::always_holds() const {
  return surely_at_most(left, right) && (relation == Relation::AtMost || surely_at_most(right, left));
}

bool Condition::never_holds() const {
  return surely_less(right, left) || (relation == Relation::Equal && surely_less(left, right));
}

}  // namespace pn
