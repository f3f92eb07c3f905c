#include "graph/size_table.h"

#include <algorithm>

#include "graph/polynomial.h"

namespace pn {

int32_t SizeTable::add_step(Step::Kind kind, int64_t a, int64_t b) {
  const auto [entry, is_new] = known_steps_.try_emplace({kind, a, b}, steps_.size());
  if (is_new) steps_.push_back({kind, a, b});
  return entry->second;
}

int32_t SizeTable::add(const Size& size) {
  using Kind = Step::Kind;
  if (size.is_number()) return add_step(Kind::Number, size.number());
  const std::string key = size.key();
  if (const auto known = known_sizes_.find(key); known != known_sizes_.end()) return known->second;
  const auto add_atom = [&](const SizeAtom& atom) {
    if (atom.kind == SizeAtom::Kind::Symbol) return add_step(Kind::Symbol, atom.symbol.index);
    const int32_t a = add(atom.a);
    const int32_t b = add(atom.b);
    const bool is_least = atom.kind == SizeAtom::Kind::Least;
    return add_step(atom.kind == SizeAtom::Kind::Quotient ? Kind::Quotient
                    : is_least                            ? Kind::Least
                                                          : Kind::Greatest,
                    a, b);
  };
  const auto join = [&](Kind kind, int32_t so_far, int32_t next) {
    return so_far < 0 ? next : add_step(kind, so_far, next);
  };
  int32_t sum = -1;
  for (const SizeTerm& term : Polynomial::terms_of(size)) {
    int32_t product = -1;
    for (const auto& atom : term.atoms) product = join(Kind::Product, product, add_atom(*atom));
    if (term.coefficient != 1 || product < 0) product = join(Kind::Product, product, add(term.coefficient));
    sum = join(Kind::Sum, sum, product);
  }
  return known_sizes_[key] = sum;
}

void SizeTable::evaluate(SymbolValues symbols, std::vector<int64_t>& values) const {
  constexpr __int128 kLimit = int64_t{1} << 60;
  values.resize(steps_.size());
  for (size_t i = 0; i < steps_.size(); ++i) {
    const auto [kind, a, b] = steps_[i];
    switch (kind) {
      case Step::Kind::Number:
        values[i] = a;
        break;
      case Step::Kind::Symbol:
        PN_CHECK(a < std::ssize(symbols));
        values[i] = symbols[a];
        break;
      case Step::Kind::Sum:
        values[i] = static_cast<int64_t>(std::clamp(__int128{values[a]} + values[b], -kLimit, kLimit));
        break;
      case Step::Kind::Product:
        values[i] = static_cast<int64_t>(std::clamp(__int128{values[a]} * values[b], -kLimit, kLimit));
        break;
      case Step::Kind::Quotient:
        values[i] = apply_atom(SizeAtom::Kind::Quotient, values[a], values[b]);
        break;
      default:
        values[i] = kind == Step::Kind::Least ? std::min(values[a], values[b]) : std::max(values[a], values[b]);
    }
  }
}

}  // namespace pn
