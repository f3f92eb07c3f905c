// Arithmetic on sizes, and the normal form that it keeps.
#include "graph/size.h"

#include <algorithm>
#include <numeric>

#include "graph/polynomial.h"

namespace pn {
namespace {

using AtomKind = SizeAtom::Kind;

/// Bounds saturate here, far above any size, so that sums of a few cannot overflow.
constexpr int64_t kInfiniteSize = int64_t{1} << 60;
constexpr size_t kLongestSizeKey = 1 << 16;

int64_t saturated(__int128 value) {
  return static_cast<int64_t>(std::clamp<__int128>(value, -kInfiniteSize, kInfiniteSize));
}

int64_t exact(__int128 value) {
  if (value != static_cast<int64_t>(value)) fail("A size overflows 64 bits.");
  return static_cast<int64_t>(value);
}

struct Interval {
  int64_t low, high;

  static Interval around(std::initializer_list<int64_t> values) { return {std::min(values), std::max(values)}; }
  Interval operator*(const Interval& other) const {
    const auto times = [](__int128 a, __int128 b) { return saturated(a * b); };
    return around({times(low, other.low), times(low, other.high), times(high, other.low), times(high, other.high)});
  }
  Interval operator+(const Interval& other) const {
    return {std::min(low, other.low) <= -kInfiniteSize ? -kInfiniteSize : saturated(low + other.low),
            std::max(high, other.high) >= kInfiniteSize ? kInfiniteSize : saturated(high + other.high)};
  }
};

Interval bounds_of(AtomKind kind, const Size& a, const Size& b) {
  const auto at = [&](int64_t x, int64_t y) { return apply_atom(kind, x, y); };
  if (kind != AtomKind::Quotient) return {at(a.low(), b.low()), at(a.high(), b.high())};
  const int64_t reach = std::max(std::abs(a.low()), std::abs(a.high()));
  if (b.low() < 0) return {-reach, reach};
  const int64_t least_divisor = std::max<int64_t>(b.low(), 1);
  const int64_t first = b.low() == 0 ? 0 : at(a.low(), b.high());
  Interval bounds = Interval::around(
      {first, at(a.low(), least_divisor), at(a.high(), least_divisor), at(a.low(), b.high()), at(a.high(), b.high())});
  if (a.low() <= -kInfiniteSize) bounds.low = -kInfiniteSize;
  if (a.high() >= kInfiniteSize) bounds.high = kInfiniteSize;
  return bounds;
}

bool atom_precedes(const std::shared_ptr<const SizeAtom>& a, const std::shared_ptr<const SizeAtom>& b) {
  return a->key < b->key;
}

bool term_precedes(const SizeTerm& a, const SizeTerm& b) {
  if (a.atoms.size() != b.atoms.size()) return a.atoms.size() > b.atoms.size();
  return std::ranges::lexicographical_compare(a.atoms, b.atoms, atom_precedes);
}

std::optional<SizeTerm> term_over(const SizeTerm& term, const SizeTerm& divisor) {
  if (term.coefficient % divisor.coefficient != 0 || !std::ranges::includes(term.atoms, divisor.atoms, atom_precedes)) {
    return std::nullopt;
  }
  SizeTerm quotient{term.coefficient / divisor.coefficient};
  std::ranges::set_difference(term.atoms, divisor.atoms, std::back_inserter(quotient.atoms), atom_precedes);
  return quotient;
}

/// Long division: {q, r} with a = q * divisor + r, where the divisor's first term divides no term of r.
std::pair<Size, Size> long_division(const Size& a, const Size& divisor) {
  const SizeTerm leading = Polynomial::terms_of(divisor).front();
  Size whole;
  Size rest = a;
  for (bool divided = true; divided;) {
    divided = false;
    for (const SizeTerm& term : Polynomial::terms_of(rest)) {
      const std::optional<SizeTerm> part = term_over(term, leading);
      if (!part) continue;
      const Size step = Polynomial::sum_of({*part});
      whole += step;
      rest -= step * divisor;
      divided = true;
      break;
    }
  }
  return {whole, rest};
}

/// For a divisor above 1.
Size over_number(const Size& a, int64_t divisor) {
  auto [whole, rest] = long_division(a, divisor);
  std::vector<SizeTerm> terms = Polynomial::terms_of(rest);
  if (rest.is_number()) return whole + apply_atom(AtomKind::Quotient, rest.number(), divisor);
  if (terms.front().coefficient < 0) return whole - (divisor - 1 - rest) / divisor;
  const int64_t constant = terms.back().atoms.empty() ? terms.back().coefficient : 0;
  const int64_t carried = apply_atom(AtomKind::Quotient, constant, divisor);
  whole += carried;
  rest -= carried * divisor;
  // (g x + c) / (g d) is (x + c / g) / d.
  const int64_t left = constant - carried * divisor;
  if (const int64_t unit = std::gcd((rest - left).factor(), divisor); unit > 1) {
    return whole + ((rest - left) / unit + left / unit) / (divisor / unit);
  }
  // (x / b + y) / d is (x + b y) / (b d).
  for (const SizeTerm& term : terms) {
    if (term.coefficient != 1 || term.atoms.size() != 1) continue;
    const SizeAtom& inner = *term.atoms[0];
    if (inner.kind != AtomKind::Quotient || !inner.b.is_number()) continue;
    return whole + (inner.a + (rest - Polynomial::sum_of({term})) * inner.b) / (inner.b * divisor);
  }
  return whole + Polynomial::atom(AtomKind::Quotient, rest, divisor);
}

Size extreme(AtomKind kind, const Size& a, const Size& b) {
  if (surely_at_most(a, b)) return kind == AtomKind::Least ? a : b;
  if (surely_at_most(b, a)) return kind == AtomKind::Least ? b : a;
  if (const int64_t unit = std::gcd(a.factor(), b.factor()); unit > 1) return extreme(kind, a / unit, b / unit) * unit;
  return a.key() < b.key() ? Polynomial::atom(kind, a, b) : Polynomial::atom(kind, b, a);
}

}  // namespace

int64_t apply_atom(AtomKind kind, int64_t a, int64_t b) {
  if (kind != AtomKind::Quotient) return kind == AtomKind::Least ? std::min(a, b) : std::max(a, b);
  if (b == 0 || b == -1) return b == 0 ? 0 : exact(-static_cast<__int128>(a));
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

Size Polynomial::sum_of(std::vector<SizeTerm> terms) {
  std::ranges::sort(terms, term_precedes);
  auto form = std::make_shared<Polynomial>();
  for (SizeTerm& term : terms) {
    if (form->terms.empty() || term_precedes(form->terms.back(), term)) {
      form->terms.push_back(std::move(term));
    } else {
      form->terms.back().coefficient = exact(__int128{form->terms.back().coefficient} + term.coefficient);
    }
  }
  std::erase_if(form->terms, [](const SizeTerm& term) { return term.coefficient == 0; });
  if (form->terms.empty()) return 0;
  if (form->terms[0].atoms.empty()) return form->terms[0].coefficient;

  Size size;
  Interval bounds{0, 0};
  for (const SizeTerm& term : form->terms) {
    Interval product{saturated(term.coefficient), saturated(term.coefficient)};
    int64_t typical = product.low;
    form->key.append(form->key.empty() ? "" : "+").append(std::to_string(term.coefficient));
    for (const auto& atom : term.atoms) {
      product = product * Interval{atom->low, atom->high};
      typical = saturated(__int128{typical} * atom->typical);
      form->key.append("*").append(atom->key);
      if (atom->kind == AtomKind::Symbol) form->symbols.push_back(atom->symbol);
      for (const Size* operand : {&atom->a, &atom->b}) {
        form->symbols.insert(form->symbols.end(), operand->symbols().begin(), operand->symbols().end());
      }
    }
    bounds = bounds + product;
    size.number_ = saturated(size.number_ + typical);
  }
  if (form->key.size() > kLongestSizeKey) fail("A size is too intricate an expression. Give the inputs fixed shapes.");
  std::ranges::sort(form->symbols, {}, &Symbol::index);
  form->symbols.erase(std::unique(form->symbols.begin(), form->symbols.end()), form->symbols.end());
  form->low = bounds.low;
  form->high = bounds.high;
  size.form_ = std::move(form);
  return size;
}

std::vector<SizeTerm> Polynomial::terms_of(const Size& size) {
  if (size.form_) return size.form_->terms;
  return size.number_ == 0 ? std::vector<SizeTerm>{} : std::vector<SizeTerm>{{size.number_}};
}

Size Polynomial::atom(AtomKind kind, const Size& a, const Size& b) {
  const auto [low, high] = bounds_of(kind, a, b);
  if (low == high) return low;
  const SizeAtom made{kind,
                      {},
                      a,
                      b,
                      low,
                      high,
                      apply_atom(kind, a.typical(), b.typical()),
                      fmt::format("{}({},{})", static_cast<char>(kind), a.key(), b.key())};
  return sum_of({{1, {std::make_shared<const SizeAtom>(made)}}});
}

Size::Size(const Symbol& symbol) : number_(symbol.low) {
  PN_CHECK(symbol.index >= 0 && symbol.low <= symbol.typical && symbol.typical <= symbol.high);
  if (symbol.low == symbol.high) return;
  const SizeAtom made{.symbol = symbol,
                      .low = saturated(symbol.low),
                      .high = saturated(symbol.high),
                      .typical = symbol.typical,
                      .key = fmt::format("s({},{},{},{})", symbol.index, symbol.low, symbol.high, symbol.typical)};
  *this = Polynomial::sum_of({{1, {std::make_shared<const SizeAtom>(made)}}});
}

int64_t Size::refuse_open() const {
  fail("A size that must be fixed is {}, which changes from run to run. Give the inputs fixed shapes.", text());
}

int64_t Size::low() const { return form_ ? form_->low : number_; }
int64_t Size::high() const { return form_ ? form_->high : number_; }
std::string Size::key() const { return form_ ? form_->key : std::to_string(number_); }
bool Size::same_forms(const Size& a, const Size& b) { return a.form_ && b.form_ && a.form_->key == b.form_->key; }

int64_t Size::evaluate(SymbolValues values) const {
  int64_t sum = 0;
  for (const SizeTerm& term : form_->terms) {
    int64_t product = term.coefficient;
    for (const auto& atom : term.atoms) {
      const bool is_symbol = atom->kind == AtomKind::Symbol;
      PN_CHECK(!is_symbol || atom->symbol.index < std::ssize(values));
      product =
          saturated(__int128{product} * (is_symbol ? values[atom->symbol.index]
                                                   : apply_atom(atom->kind, atom->a.at(values), atom->b.at(values))));
    }
    sum = saturated(sum + product);
  }
  return sum;
}

int64_t Size::factor() const {
  if (!form_) return std::abs(number_);
  int64_t common = 0;
  for (const SizeTerm& term : form_->terms) common = std::gcd(common, term.coefficient);
  return common;
}

std::optional<Size> Size::divided_exactly(const Size& divisor) const {
  if (divisor == 0) return std::nullopt;
  if (divisor.is_number()) return is_multiple_of(divisor.number_) ? std::optional(*this / divisor) : std::nullopt;
  auto [whole, rest] = long_division(*this, divisor);
  return rest == 0 ? std::optional(std::move(whole)) : std::nullopt;
}

std::optional<Symbol> Size::symbol() const {
  return symbols().size() == 1 && *this == Size(symbols()[0]) ? std::optional(symbols()[0]) : std::nullopt;
}

const std::vector<Symbol>& Size::symbols() const {
  static const std::vector<Symbol> none;
  return form_ ? form_->symbols : none;
}

Size Size::substituted(const std::function<Size(const Symbol&)>& replacement) const {
  if (!form_) return *this;
  Size sum;
  for (const SizeTerm& term : form_->terms) {
    Size product = term.coefficient;
    for (const auto& atom : term.atoms) {
      const Size a = atom->a.substituted(replacement);
      const Size b = atom->b.substituted(replacement);
      product *= atom->kind == AtomKind::Symbol     ? replacement(atom->symbol)
                 : atom->kind == AtomKind::Quotient ? a / b
                                                    : extreme(atom->kind, a, b);
    }
    sum += product;
  }
  return sum;
}

Size operator+(const Size& a, const Size& b) {
  if (a.is_number() && b.is_number()) return exact(__int128{a.number_} + b.number_);
  if (a == 0 || b == 0) return a == 0 ? b : a;
  std::vector<SizeTerm> terms = Polynomial::terms_of(a);
  for (SizeTerm& term : Polynomial::terms_of(b)) terms.push_back(std::move(term));
  return Polynomial::sum_of(std::move(terms));
}

Size operator-(const Size& a, const Size& b) {
  if (a.is_number() && b.is_number()) return exact(__int128{a.number_} - b.number_);
  return a == b ? Size(0) : a + b * -1;
}

Size operator*(const Size& a, const Size& b) {
  if (a.is_number() && b.is_number()) return exact(__int128{a.number_} * b.number_);
  if (a == 1 || b == 1) return a == 1 ? b : a;
  std::vector<SizeTerm> terms;
  const std::vector<SizeTerm> others = Polynomial::terms_of(b);
  for (const SizeTerm& one : Polynomial::terms_of(a)) {
    for (const SizeTerm& other : others) {
      terms.push_back({exact(__int128{one.coefficient} * other.coefficient)});
      std::ranges::merge(one.atoms, other.atoms, std::back_inserter(terms.back().atoms), atom_precedes);
    }
  }
  return Polynomial::sum_of(std::move(terms));
}

Size operator/(const Size& a, const Size& b) {
  if (a.is_number() && b.is_number()) return apply_atom(AtomKind::Quotient, a.number_, b.number_);
  if (b == 0 || b == 1) return a * b;
  if (b.is_number()) return b.number_ < 0 ? -a / -b : over_number(a, b.number_);
  const auto [whole, rest] = long_division(a, b);
  if (rest == 0 || (surely_at_most(0, rest) && surely_less(rest, b))) return whole;
  // (x y) / (d y) is x / d.
  const int64_t unit = b.factor();
  if (const auto reduced = unit > 1 ? a.divided_exactly(b / unit) : std::nullopt) return *reduced / unit;
  return Polynomial::atom(AtomKind::Quotient, a, b);
}

Size least(const Size& a, const Size& b) { return extreme(AtomKind::Least, a, b); }
Size greatest(const Size& a, const Size& b) { return extreme(AtomKind::Greatest, a, b); }

bool Sizes::are_numbers() const { return std::all_of(begin(), end(), std::mem_fn(&Size::is_number)); }

Shape Sizes::numbers() const {
  Shape shape(size());
  std::ranges::transform(*this, shape.begin(), &Size::number);
  return shape;
}

Shape Sizes::typical() const {
  Shape shape(size());
  std::ranges::transform(*this, shape.begin(), &Size::typical);
  return shape;
}

Shape Sizes::at(SymbolValues values) const {
  Shape shape(size());
  std::ranges::transform(*this, shape.begin(), [&](const Size& extent) { return extent.at(values); });
  return shape;
}

Size Sizes::count() const {
  if (are_numbers()) return element_count(numbers());
  Shape smallest;
  for (const Size& extent : *this)
    smallest.push_back(extent.is_number() ? extent.number() : extent.high() < 0 ? -1 : 1);
  element_count(smallest);
  return std::accumulate(begin(), end(), Size(1), std::multiplies());
}

Sizes Sizes::strides() const {
  if (are_numbers()) return dense_strides(numbers());
  Sizes steps(size(), 1);
  for (size_t axis = size() - 1; axis > 0; --axis)
    steps[axis - 1] = steps[axis] * ((*this)[axis] == 0 ? 1 : (*this)[axis]);
  return steps;
}

std::vector<Port> typical_ports(const std::vector<SizedPort>& ports) {
  std::vector<Port> typical(ports.size());
  std::ranges::transform(ports, typical.begin(), &SizedPort::typical);
  return typical;
}

bool Sizes::operator==(const Sizes& other) const { return std::equal(begin(), end(), other.begin(), other.end()); }

}  // namespace pn
