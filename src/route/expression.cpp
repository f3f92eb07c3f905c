#include "route/expression.h"

#include <fmt/format.h>
#include <openssl/bn.h>

#include <algorithm>
#include <memory>

#include "route/text.h"

namespace pn {
namespace {

using BigNumber = std::unique_ptr<BIGNUM, decltype(&BN_free)>;

BigNumber big_number(const std::string& decimal) {
  BIGNUM* number = nullptr;
  PN_CHECK(BN_dec2bn(&number, decimal.c_str()) > 0);
  return {number, BN_free};
}

[[noreturn]] void refuse_token(std::string_view kind, std::string_view token, std::string_view problem) {
  throw ExpressionError(kind, fmt::format("In the route expression, '{}' {}", token.substr(0, 200), problem));
}

/// Only a space outside brackets ends a token.
std::vector<std::string_view> tokens_of(std::string_view text) {
  std::vector<std::string_view> tokens;
  int64_t depth = 0;
  size_t start = 0;
  for (size_t end = 0; end <= text.size(); ++end) {
    if (end < text.size()) depth += (text[end] == '[') - (text[end] == ']');
    if (end < text.size() && (text[end] != ' ' || depth != 0)) continue;
    if (end > start) tokens.push_back(text.substr(start, end - start));
    start = end + 1;
  }
  return tokens;
}

bool is_site_option(std::string_view option) { return option.find('@') != std::string_view::npos; }

bool allows(const KnobEntry& knob, const std::string& value) {
  return std::ranges::find(knob.values, value) != knob.values.end();
}

std::string choices_hint(const KnobEntry& knob) {
  return fmt::format("Choose from: {}.", fmt::join(knob.values, ", "));
}

Term variable_term(std::string option, std::vector<std::string> values, const std::string& default_value) {
  Term term{.option = std::move(option), .values = std::move(values)};
  term.listed = term.values.size();
  term.start = std::ranges::find(term.values, default_value) - term.values.begin();
  if (term.start == term.listed) term.values.push_back(default_value);
  return term;
}

std::vector<std::string> read_list(std::string_view token, std::string_view right) {
  const size_t close = right.find(']');
  if (!right.starts_with('[')) refuse_token("text-before-list", token, "has text before its list. Write -knob=[a|b].");
  if (close + 1 != right.size()) {
    refuse_token("text-after-list", token, "has text after its list. Separate knobs with a space.");
  }
  const std::string_view inside = right.substr(1, close - 1);
  if (inside.find("...") != std::string_view::npos) {
    refuse_token("ellipsis-in-list", token, "has '...' in its list. Write each value out.");
  }
  std::vector<std::string> items = list_items(inside);
  if (items.empty()) refuse_token("empty-list", token, "has an empty list. Write -knob=[a|b].");
  std::vector<std::string> sorted = items;
  std::ranges::sort(sorted);
  if (const auto twice = std::ranges::adjacent_find(sorted); twice != sorted.end()) {
    refuse_token("repeated-value", token, fmt::format("lists '{}' twice. Keep one.", *twice));
  }
  return items;
}

Term read_term(std::string_view token, const KnobDatabase& database) {
  const size_t equals = token.find('=');
  if (equals == std::string_view::npos) {
    refuse_token("missing-equals", token, "has no '='. Write -knob=value or -knob=[a|b], with no spaces around '='.");
  }
  const std::string option(without_blanks(token.substr(0, equals)));
  const std::string right(without_blanks(token.substr(equals + 1)));
  const KnobEntry* knob = database.find(option);
  const bool at_site = !knob && is_site_option(option);
  if (at_site) knob = database.find(option.substr(0, option.find('@')));
  if (!knob || (at_site && !knob->per_site)) {
    throw ExpressionError("unknown-knob", database.unknown_knob_message(option));
  }

  const size_t close = right.find(']');
  if (close == std::string::npos || right.find('[') > close) {
    if (right == "int32_t") refuse_token("type-name-as-value", token, "names a type. Give a number.");
    if (!at_site && !knob->values.empty() && !allows(*knob, right)) {
      refuse_token("bad-fixed-value", token, "is not a value of that knob. " + choices_hint(*knob));
    }
    return {.option = option, .values = {right}};
  }

  std::vector<std::string> items = read_list(token, right);
  // A site has values of its own, which only a build knows.
  if (at_site) return variable_term(option, std::move(items), "");
  if (knob->values.empty()) {
    refuse_token("list-on-unbounded-knob", token, "lists values of a knob that has no finite set. Give it one value.");
  }
  for (const std::string& item : items) {
    if (allows(*knob, item)) continue;
    refuse_token("bad-list-value", token, fmt::format("lists the unknown value '{}'. {}", item, choices_hint(*knob)));
  }
  return variable_term(option, std::move(items), knob->default_value);
}

}  // namespace

Expression Expression::parse(std::string_view text, const KnobDatabase& database) {
  const std::vector<std::string_view> tokens = tokens_of(text);
  if (tokens.empty()) {
    throw ExpressionError(text.empty() ? "empty" : "only-spaces",
                          "The route expression is empty. Write -knob=[a|b]; --helpBuildRoute lists the knobs.");
  }
  Expression expression;
  expression.text_ = text;
  for (const std::string_view token : tokens) expression.terms_.push_back(read_term(token, database));
  return expression;
}

Expression Expression::everything(const KnobDatabase& database, const Route& pinned) {
  Expression expression;
  if (!pinned.settings().empty()) expression = parse(pinned.text(), database);
  for (const KnobEntry& knob : database.knobs) {
    if (knob.values.size() < 2 || pinned.find(knob.option)) continue;
    expression.terms_.push_back(variable_term(knob.option, knob.values, knob.default_value));
    if (!expression.text_.empty()) expression.text_ += ' ';
    expression.text_ += fmt::format("{}=[{}]", knob.option, fmt::join(knob.values, "|"));
  }
  return expression;
}

CompactRoute Expression::route(const Point& point) const {
  std::string text;
  for (size_t i = 0; i < terms_.size(); ++i) {
    const std::string& value = terms_[i].values[point[i]];
    if (value.empty() && is_site_option(terms_[i].option)) continue;
    text.append(text.empty() ? "" : " ").append(terms_[i].option).append("=").append(value);
  }
  return CompactRoute::as_written(std::move(text));
}

std::optional<Point> Expression::locate(const Route& route) const {
  Point point = baseline();
  for (size_t i = 0; i < terms_.size(); ++i) {
    const std::string* value = route.find(terms_[i].option);
    if (!value) continue;
    point[i] = std::ranges::find(terms_[i].values, *value) - terms_[i].values.begin();
    if (point[i] == terms_[i].values.size()) return std::nullopt;
  }
  return point;
}

Point Expression::baseline() const {
  Point point(terms_.size());
  std::ranges::transform(terms_, point.begin(), &Term::start);
  return point;
}

std::vector<Point> Expression::single_changes() const {
  std::vector<Point> points = {baseline()};
  for (size_t i = terms_.size(); i-- > 0;) {
    for (size_t value = 0; value < terms_[i].listed; ++value) {
      if (value == terms_[i].start) continue;
      points.push_back(points.front());
      points.back()[i] = value;
    }
  }
  return points;
}

std::string Expression::combination_count() const {
  const BigNumber count = big_number("1");
  for (const Term& term : terms_) BN_mul_word(count.get(), term.listed);
  char* digits = BN_bn2dec(count.get());
  std::string text = digits;
  OPENSSL_free(digits);
  return text;
}

std::optional<Point> Expression::combination(const std::string& index) const {
  const BigNumber rest = big_number(index);
  Point point(terms_.size());
  for (size_t i = terms_.size(); i-- > 0;) point[i] = BN_div_word(rest.get(), terms_[i].listed);
  if (!BN_is_zero(rest.get())) return std::nullopt;
  return point;
}

bool Expression::advance(Point& point, const std::vector<size_t>& positions) const {
  for (auto position = positions.rbegin(); position != positions.rend(); ++position) {
    if (++point[*position] < terms_[*position].listed) return true;
    point[*position] = 0;
  }
  return false;
}

std::string expression_in_file(std::string_view content) {
  if (content.find('\0') != std::string_view::npos) {
    fail("The route file is not UTF-8 text; it may be UTF-16. Save it as UTF-8.");
  }
  for (const std::string_view mark = "\xEF\xBB\xBF"; content.starts_with(mark);) content.remove_prefix(mark.size());
  constexpr std::string_view kNoBreakSpace = "\xC2\xA0";
  std::string text;
  bool gap = true;
  for (size_t i = 0; i < content.size(); ++i) {
    const char letter = content[i];
    if (letter == '#' && (gap || text.ends_with(']'))) {
      i = std::min(content.find_first_of("\r\n", i), content.size());
      gap = true;
    } else if (content.substr(i).starts_with(kNoBreakSpace)) {
      ++i;
      gap = true;
    } else if (std::string_view(" \t\r\n\f\v").find(letter) != std::string_view::npos) {
      gap = true;
    } else {
      // People align columns: "-layout = [a|b]". A dash after "= " opens the next knob, unless a digit follows.
      const bool opens_knob = letter == '-' && content.find_first_of("0123456789", i) != i + 1;
      if (gap && !text.empty() && letter != '=' && (!text.ends_with('=') || opens_knob)) text += ' ';
      text += letter;
      gap = false;
    }
  }
  return text;
}

}  // namespace pn
