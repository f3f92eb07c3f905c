#include "cuda/lower/size_code.h"

#include <algorithm>

#include "graph/size_table.h"

namespace pn::cuda {
namespace {

// A placeholder is the mark, a letter for its use, and the size's key in braces.
constexpr char kSizeMark = '$';

int64_t within_int(int64_t number) { return std::clamp<int64_t>(number, -INT32_MAX, INT32_MAX); }

}  // namespace

std::string code_of(const Size& size) {
  return size.is_number() ? size.key() : fmt::format("{}v{{{}}}", kSizeMark, size.key());
}

std::string divisor_code(const Size& size) {
  return size.is_number() ? size.key() : fmt::format("{}d{{{}}}", kSizeMark, size.key());
}

std::string extent_type(const Size& size) {
  return fmt::format("Extent<{}, {}, {}>", within_int(std::max<int64_t>(size.low(), 0)), within_int(size.high()),
                     size.factor() <= INT32_MAX ? size.factor() : 1);
}

std::string KernelSizes::read(const Size& size, SizeWord::Form form) {
  const SizeWord word{size, form};
  const auto place = std::ranges::find(words_, word) - words_.begin();
  if (place == std::ssize(words_)) words_.push_back(word);
  return fmt::format("sizes.at[{}]", place);
}

std::string KernelSizes::resolve(std::string_view code) {
  using Form = SizeWord::Form;
  std::map<std::string_view, std::string> known;
  std::string text;
  for (size_t mark = 0; (mark = code.find(kSizeMark)) != std::string_view::npos;) {
    const std::string_view placeholder = code.substr(mark, code.find('}', mark) + 1 - mark);
    std::string& replacement = known[placeholder];
    if (replacement.empty()) {
      const Size size = Size::from_key(placeholder.substr(3, placeholder.size() - 4));
      replacement = read(size, Form::Value);
      if (placeholder[1] == 'd') {
        const std::string magic = read(size, Form::Magic);
        replacement = fmt::format("Divisor{{{}, {}, {}}}", replacement, magic, read(size, Form::Shift));
      }
    }
    text.append(code.substr(0, mark)).append(replacement);
    code.remove_prefix(mark + placeholder.size());
  }
  return text.append(code);
}

std::vector<Symbol> KernelSizes::symbols() const {
  std::vector<Symbol> all;
  for (const SizeWord& word : words_) all.insert(all.end(), word.size.symbols().begin(), word.size.symbols().end());
  std::ranges::sort(all, {}, &Symbol::index);
  all.erase(std::unique(all.begin(), all.end()), all.end());
  return all;
}

std::string KernelSizes::finish(const std::map<int32_t, std::string>& measured) {
  using Kind = SizeTable::Step::Kind;
  const std::vector<Symbol> all = symbols();
  SizeTable formulas;
  std::string results;
  for (size_t i = 0; i < words_.size(); ++i) {
    const auto is_measured = [&](const Symbol& symbol) { return measured.contains(symbol.index); };
    if (std::ranges::none_of(words_[i].size.symbols(), is_measured)) continue;
    constexpr std::array kFunctions{"int", "magic_for", "shift_for"};
    results += fmt::format("    sizes.at[{}] = {}(m{});\n", i, kFunctions[static_cast<size_t>(words_[i].form)],
                           formulas.add(words_[i].size));
    words_[i] = {};
  }
  std::string steps = measured.empty() ? "" : "    wait_for_producers();\n";
  for (size_t i = 0; const auto& [kind, a, b] : formulas.steps()) {
    std::string value = std::to_string(a) + "LL";
    if (kind == Kind::Symbol) {
      const Symbol& symbol = *std::ranges::find(all, a, &Symbol::index);
      value = measured.contains(symbol.index) ? measured.at(symbol.index) : read(Size(symbol), SizeWord::Form::Value);
    } else if (kind == Kind::Sum || kind == Kind::Product) {
      value = fmt::format("m{} {} m{}", a, kind == Kind::Sum ? '+' : '*', b);
    } else if (kind != Kind::Number) {
      const char* name = kind == Kind::Quotient ? "quotient" : kind == Kind::Least ? "least" : "greatest";
      value = fmt::format("size_{}(m{}, m{})", name, a, b);
    }
    steps += fmt::format("    const i64 m{} = {};\n", i++, value);
  }
  words_.resize(round_up(std::ssize(words_), 4));
  return fmt::format(
      "  Vec<int, {0}> sizes = *reinterpret_cast<const Vec<int, {0}>*>(size_table);\n"
      "  PN_DEVICE void measure_sizes() {{\n{1}{2}  }}\n",
      words_.size(), steps, results);
}

}  // namespace pn::cuda
