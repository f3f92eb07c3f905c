#include "cuda/lower/index.h"

#include <algorithm>
#include <numeric>

namespace pn::cuda {
namespace {

int64_t floor_div(int64_t a, int64_t b) { return a / b - (a % b < 0 ? 1 : 0); }

}  // namespace

struct Index::Atom {
  std::string text;
  int64_t low = 0, high = 0;
  Index dividend;        // Of a quotient or a remainder.
  int64_t divisor = 0;   // Zero for a variable.
  std::string quotient;  // For a remainder, the text of the quotient that completes it.
  int64_t quotient_shift = 0;
};

Index Index::of(Atom atom) {
  if (atom.low == atom.high) return atom.low;
  Index index;
  index.terms_.push_back({std::make_shared<const Atom>(std::move(atom))});
  return index;
}

Index Index::ranged(std::string text, int64_t low, int64_t high) {
  return of({.text = std::move(text), .low = low, .high = std::max(low, high)});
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

Index operator*(Index a, int64_t factor) {
  if (factor == 0) return 0;
  a.constant_ *= factor;
  for (Index::Term& term : a.terms_) term.factor *= factor;
  return a;
}

std::pair<Index, Index> Index::split(int64_t unit) const {
  Index whole;
  Index rest = constant_;
  for (const Term& term : terms_) {
    if (term.factor % unit == 0) {
      whole.terms_.push_back({term.atom, term.factor / unit});
    } else {
      rest.terms_.push_back(term);
    }
  }
  whole.constant_ = floor_div(rest.low(), unit);
  rest.constant_ -= whole.constant_ * unit;
  return {whole, rest};
}

std::pair<Index, Index> Index::divide(int64_t divisor) const {
  const auto [whole, rest] = split(divisor);
  if (rest.high() < divisor) return {whole, rest};
  // (g a + b) / (g d) is a / d while 0 <= b < g: the lanes of a vector then share one division.
  for (const Term& term : rest.terms_) {
    const int64_t unit = std::gcd(term.factor, divisor);
    if (unit == 1) continue;
    const auto [coarse, fine] = rest.split(unit);
    if (fine.high() >= unit) continue;
    const auto [quotient, remainder] = coarse.divide(divisor / unit);
    return {whole + quotient, remainder * unit + fine};
  }
  const Atom& first = *rest.terms_[0].atom;
  const bool is_quotient = rest.terms_.size() == 1 && rest.terms_[0].factor == 1 && rest.constant_ == 0 &&
                           first.divisor > 0 && first.text.starts_with("quot");
  const std::string operands = fmt::format("({}, {})", rest.text(), divisor);
  const Index quotient = is_quotient ? first.dividend / (first.divisor * divisor)
                                     : of({"quot" + operands, 0, rest.high() / divisor, rest, divisor});
  Atom remainder{"rest" + operands, 0, divisor - 1, rest, divisor};
  if (quotient.terms_.size() == 1 && quotient.terms_[0].factor == 1) {
    remainder.quotient = quotient.terms_[0].atom->text;
    remainder.quotient_shift = quotient.constant_;
  }
  return {whole + quotient, of(std::move(remainder))};
}

int64_t Index::low() const {
  int64_t sum = constant_;
  for (const Term& term : terms_) sum += term.factor * (term.factor > 0 ? term.atom->low : term.atom->high);
  return sum;
}

int64_t Index::high() const {
  int64_t sum = constant_;
  for (const Term& term : terms_) sum += term.factor * (term.factor > 0 ? term.atom->high : term.atom->low);
  return sum;
}

std::optional<int64_t> Index::constant() const { return terms_.empty() ? std::optional(constant_) : std::nullopt; }

bool Index::is_multiple_of(int64_t divisor) const {
  return constant_ % divisor == 0 &&
         std::ranges::all_of(terms_, [&](const Term& term) { return term.factor % divisor == 0; });
}

std::string Index::text() const {
  std::string text;
  for (const Term& term : terms_) {
    text += text.empty() ? (term.factor < 0 ? "-" : "") : (term.factor < 0 ? " - " : " + ");
    text += term.atom->text;
    if (std::abs(term.factor) != 1) text += " * " + std::to_string(std::abs(term.factor));
  }
  if (text.empty()) return std::to_string(constant_);
  if (constant_ != 0) text += (constant_ < 0 ? " - " : " + ") + std::to_string(std::abs(constant_));
  return text;
}

std::string Index::below(int64_t bound) const {
  if (high() < bound) return "true";
  if (low() >= bound) return "false";
  int64_t unit = 0;
  for (const Term& term : terms_) unit = std::gcd(unit, term.factor);
  Index scaled;
  for (const Term& term : terms_) scaled.terms_.push_back({term.atom, term.factor / unit});
  return fmt::format("{} < {}", scaled.text(), -floor_div(constant_ - bound, unit));
}

Index dot(const Coords& coords, const Shape& strides) {
  Index sum;
  for (size_t axis = 0; axis < coords.size(); ++axis) sum = sum + coords[axis] * strides[axis];
  return sum;
}

Coords unflatten(const Index& flat, const Shape& shape) {
  Coords coords(shape.size());
  const size_t outermost = std::ranges::find_if(shape, [](int64_t extent) { return extent > 1; }) - shape.begin();
  Index left = flat;
  for (size_t axis = shape.size(); axis-- > outermost;) {
    if (shape[axis] <= 1) continue;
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
