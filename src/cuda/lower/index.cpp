#include "cuda/lower/index.h"

#include <algorithm>
#include <numeric>

namespace pn::cuda {
namespace {

/// " + x * 2" or " - x * 2"; `factor` stands alone if there is no `atom`.
std::string signed_term(const std::string& atom, const Size& factor) {
  const bool negative = factor.high() < 0;
  const Size magnitude = negative ? -factor : factor;
  const std::string product = atom.empty()     ? code_of(magnitude)
                              : magnitude == 1 ? atom
                                               : atom + " * " + code_of(magnitude);
  return (negative ? " - " : " + ") + product;
}

}  // namespace

struct Index::Atom {
  std::string text;
  Size low, high;
  Index dividend;        // Of a quotient or a remainder.
  Size divisor;          // Zero for a variable.
  std::string quotient;  // For a remainder, the text of the quotient that completes it.
  Size quotient_shift;
};

Index Index::of(Atom atom) {
  if (atom.low == atom.high) return atom.low;
  Index index;
  index.terms_.push_back({std::make_shared<const Atom>(std::move(atom))});
  return index;
}

Index Index::ranged(std::string text, const Size& low, const Size& high) {
  return of({.text = std::move(text), .low = low, .high = surely_less(high, low) ? low : high});
}

Index Index::plus(const Index& other) const {
  Index sum = *this;
  sum.constant_ += other.constant_;
  for (const Term& term : other.terms_) {
    const auto place = std::ranges::find_if(sum.terms_, [&](const Term& t) { return t.atom->text >= term.atom->text; });
    if (place == sum.terms_.end() || place->atom->text != term.atom->text) {
      sum.terms_.insert(place, term);
    } else if ((place->factor += term.factor) == 0) {
      sum.terms_.erase(place);
    }
  }
  return sum;
}

// d * (x / d) + x % d is x again, which undoes the divisions of a reshape.
Index operator+(const Index& a, const Index& b) {
  Index sum = a.plus(b);
  for (const Index::Term& rest : sum.terms_) {
    if (rest.atom->quotient.empty()) continue;
    for (const Index::Term& whole : sum.terms_) {
      if (whole.atom->text != rest.atom->quotient || whole.factor != rest.factor * rest.atom->divisor) continue;
      Index others = sum;
      std::erase_if(others.terms_, [&](const Index::Term& t) { return t.atom == rest.atom || t.atom == whole.atom; });
      others.constant_ -= whole.factor * rest.atom->quotient_shift;
      return others + rest.atom->dividend * rest.factor;
    }
  }
  return sum;
}

Index operator*(Index a, const Size& factor) {
  if (factor == 0) return 0;
  a.constant_ *= factor;
  for (Index::Term& term : a.terms_) term.factor *= factor;
  return a;
}

std::pair<Index, Index> Index::split(const Size& unit) const {
  Index whole;
  Index rest = constant_;
  for (const Term& term : terms_) {
    if (const std::optional<Size> units = term.factor.divided_exactly(unit)) {
      whole.terms_.push_back({term.atom, *units});
    } else {
      rest.terms_.push_back(term);
    }
  }
  // How many of an open unit fit a part that is not negative anyway is not worth a word of the table.
  const Size low = rest.low();
  if (unit.is_number() || low.divided_exactly(unit) || !surely_at_most(0, low)) whole.constant_ = low / unit;
  rest.constant_ -= whole.constant_ * unit;
  return {whole, rest};
}

std::pair<Index, Index> Index::divide(const Size& divisor) const {
  const auto [whole, rest] = split(divisor);
  const Size high = rest.high();
  if (surely_less(high, divisor)) return {whole, rest};
  if (rest.terms_.empty()) return {whole + high / divisor, high % divisor};
  // (g a + b) / (g d) is a / d while 0 <= b < g: the lanes of a vector then share one division.
  for (const Term& term : rest.terms_) {
    const bool divides = term.factor.low() >= 0 && divisor.divided_exactly(term.factor);
    const Size unit = divides ? term.factor : Size(std::gcd(term.factor.factor(), divisor.factor()));
    if (unit == 1 || unit == divisor) continue;
    const auto [coarse, fine] = rest.split(unit);
    if (!surely_less(fine.high(), unit)) continue;
    const auto [quotient, remainder] = coarse.divide(divisor / unit);
    return {whole + quotient, remainder * unit + fine};
  }
  const Atom& first = *rest.terms_[0].atom;
  const bool is_quotient = rest.terms_.size() == 1 && rest.terms_[0].factor == 1 && rest.constant_ == 0 &&
                           first.divisor != 0 && first.text.starts_with("quot");
  const std::string operands = fmt::format("({}, {})", rest.text(), divisor_code(divisor));
  const std::optional<Size> quotients = (high + 1).divided_exactly(divisor);
  const Index quotient = is_quotient
                             ? first.dividend / (first.divisor * divisor)
                             : of({"quot" + operands, 0, quotients ? *quotients - 1 : high / divisor, rest, divisor});
  Atom remainder{"rest" + operands, 0, divisor - 1, rest, divisor};
  if (quotient.terms_.size() == 1 && quotient.terms_[0].factor == 1) {
    remainder.quotient = quotient.terms_[0].atom->text;
    remainder.quotient_shift = quotient.constant_;
  }
  return {whole + quotient, of(std::move(remainder))};
}

Size Index::bound(bool upper) const {
  Size sum = constant_;
  for (const auto& [atom, factor] : terms_) {
    if (const bool rises = surely_at_most(0, factor); rises || surely_at_most(factor, 0)) {
      sum += factor * (rises == upper ? atom->high : atom->low);
    } else {
      sum += (upper ? greatest : least)(factor * atom->low, factor * atom->high);
    }
  }
  return sum;
}

bool Index::is_within(const Size& extent) const { return surely_at_most(0, low()) && surely_less(high(), extent); }

std::optional<int64_t> Index::constant() const {
  return terms_.empty() && constant_.is_number() ? std::optional(constant_.number()) : std::nullopt;
}

bool Index::is_multiple_of(int64_t divisor) const {
  return constant_.is_multiple_of(divisor) &&
         std::ranges::all_of(terms_, [&](const Term& term) { return term.factor.is_multiple_of(divisor); });
}

std::string Index::text() const {
  if (terms_.empty()) return code_of(constant_);
  std::string text;
  for (const Term& term : terms_) text += signed_term(term.atom->text, term.factor);
  // The lanes of a vector differ by a number, and so share the word for the rest.
  const Size number = constant_.substituted([](const Symbol&) { return Size(0); });
  for (const Size& part : {constant_ - number, number}) text += part == 0 ? "" : signed_term({}, part);
  return (text[1] == '-' ? "-" : "") + text.substr(3);
}

std::string Index::below(const Size& bound) const {
  if (surely_less(high(), bound)) return "true";
  if (surely_at_most(bound, low())) return "false";
  int64_t unit = terms_.empty() ? 1 : 0;
  for (const Term& term : terms_) unit = std::gcd(unit, term.factor.factor());
  Index scaled;
  for (const Term& term : terms_) scaled.terms_.push_back({term.atom, term.factor / unit});
  return fmt::format("{} < {}", scaled.text(), Index(ceil_div(bound - constant_, unit)).text());
}

Index dot(const Coords& coords, const Sizes& strides) {
  Index sum;
  for (size_t axis = 0; axis < coords.size(); ++axis) sum = sum + coords[axis] * strides[axis];
  return sum;
}

Coords unflatten(const Index& flat, const Sizes& shape) {
  Coords coords(shape.size());
  const auto has_several = [](const Size& extent) { return extent.high() > 1; };
  const size_t outermost = std::ranges::find_if(shape, has_several) - shape.begin();
  Index left = flat;
  for (size_t axis = shape.size(); axis-- > outermost;) {
    if (!has_several(shape[axis])) continue;
    coords[axis] = axis == outermost ? left : left % shape[axis];
    if (axis != outermost) left = left / shape[axis];
  }
  return coords;
}

Lanes lanes_along(const Coords& first, int64_t axis, int64_t count) {
  Lanes lanes(count, first);
  for (int64_t lane = 1; lane < count; ++lane) lanes[lane][axis] = first[axis] + lane;
  return lanes;
}

}  // namespace pn::cuda
