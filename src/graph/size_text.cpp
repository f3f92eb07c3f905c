// Sizes as text: for people, and as the keys that files store.
#include <charconv>

#include "graph/polynomial.h"

namespace pn {
namespace {

/// Stands before an expression's key, where a number would stand.
constexpr int64_t kExpressionMark = INT64_MIN;

class KeyParser {
 public:
  explicit KeyParser(std::string_view key) : rest_(key) {}

  Size whole() {
    Size size = sum(0);
    Reader::require(rest_.empty());
    return size;
  }

 private:
  static constexpr int kDeepest = 256;
  static constexpr int64_t kMostSymbols = 1 << 16;

  bool take(char wanted) {
    if (!rest_.starts_with(wanted)) return false;
    rest_.remove_prefix(1);
    return true;
  }

  int64_t number(char before = 0) {
    Reader::require(before == 0 || take(before));
    int64_t value = 0;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), value);
    Reader::require(error == std::errc());
    rest_.remove_prefix(end - rest_.data());
    return value;
  }

  Size sum(int depth) {
    Reader::require(depth < kDeepest);
    Size total;
    do {
      Size product = number();
      while (take('*')) product *= atom(depth);
      total += product;
    } while (take('+'));
    return total;
  }

  Size atom(int depth) {
    using Kind = SizeAtom::Kind;
    if (take(static_cast<char>(Kind::Symbol))) {
      const int64_t index = number('(');
      const Symbol symbol{static_cast<int32_t>(index), number(','), number(','), number(',')};
      Reader::require(take(')') && index >= 0 && index < kMostSymbols && symbol.low <= symbol.typical &&
                      symbol.typical <= symbol.high);
      return Size(symbol);
    }
    const Kind kind = take('q') ? Kind::Quotient : take('l') ? Kind::Least : Kind::Greatest;
    Reader::require((kind != Kind::Greatest || take('g')) && take('('));
    const Size a = sum(depth + 1);
    Reader::require(take(','));
    const Size b = sum(depth + 1);
    Reader::require(take(')'));
    return Polynomial::atom(kind, a, b);
  }

  std::string_view rest_;
};

std::string bracketed(const Size& size, std::span<const std::string> names) {
  return size.is_number() || size.symbol() ? size.text(names) : "(" + size.text(names) + ")";
}

std::string atom_text(const SizeAtom& atom, std::span<const std::string> names, bool is_alone) {
  using Kind = SizeAtom::Kind;
  if (atom.kind == Kind::Symbol) {
    return atom.symbol.index < std::ssize(names) ? names[atom.symbol.index] : fmt::format("s{}", atom.symbol.index);
  }
  if (atom.kind != Kind::Quotient) {
    return fmt::format("{}({}, {})", atom.kind == Kind::Least ? "min" : "max", atom.a.text(names), atom.b.text(names));
  }
  const std::string quotient = bracketed(atom.a, names) + "/" + bracketed(atom.b, names);
  return is_alone ? quotient : "(" + quotient + ")";
}

}  // namespace

std::string Size::text(std::span<const std::string> names) const {
  if (!form_) return std::to_string(number_);
  std::string text;
  for (const SizeTerm& term : form_->terms) {
    text += text.empty() ? (term.coefficient < 0 ? "-" : "") : (term.coefficient < 0 ? " - " : " + ");
    const int64_t magnitude = std::abs(term.coefficient);
    std::string product = magnitude != 1 || term.atoms.empty() ? std::to_string(magnitude) : "";
    for (const auto& atom : term.atoms) {
      product.append(product.empty() ? "" : "*")
          .append(atom_text(*atom, names, term.coefficient == 1 && term.atoms.size() == 1));
    }
    text += product;
  }
  return text;
}

Size Size::from_key(std::string_view key) { return KeyParser(key).whole(); }

void Size::write(Writer& writer) const {
  if (form_ || number_ == kExpressionMark) return writer(kExpressionMark, key());
  writer(number_);
}

Size Size::read(Reader& reader) {
  const auto number = reader.read<int64_t>();
  return number == kExpressionMark ? from_key(reader.read<std::string>()) : number;
}

std::string Sizes::text(std::span<const std::string> names) const {
  if (are_numbers()) return shape_text(numbers());
  std::string text;
  for (const Size& extent : *this) text.append(text.empty() ? "" : " x ").append(bracketed(extent, names));
  return text;
}

void Sizes::write(Writer& writer) const { writer(static_cast<const std::vector<Size>&>(*this)); }

Sizes Sizes::read(Reader& reader) {
  Sizes sizes;
  reader(static_cast<std::vector<Size>&>(sizes));
  return sizes;
}

}  // namespace pn
