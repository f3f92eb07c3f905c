// Einsum as batched matrix products, from left to right.
#include <algorithm>

#include "onnx/lowering/operator.h"

namespace pn::importer {
namespace {

/// A tensor with a letter for each axis. The axes of an ellipsis have the codes 1, 2, ... from the right.
struct Term {
  Val value;
  std::string letters;

  [[nodiscard]] bool has(char letter) const { return letters.find(letter) != std::string::npos; }
  [[nodiscard]] int64_t axis(char letter) const { return static_cast<int64_t>(letters.find(letter)); }
  [[nodiscard]] Sizes extents(const std::string& wanted) const {
    Sizes shape;
    for (const char letter : wanted) shape.push_back(value.dim(axis(letter)));
    return shape;
  }
  [[nodiscard]] Val ordered(const std::string& wanted) const {
    Shape order;
    for (const char letter : wanted) order.push_back(axis(letter));
    return transpose(value, order);
  }
  void sum_over(char letter) {
    value = squeeze(sum(value, axis(letter)), axis(letter));
    std::erase(letters, letter);
  }
};

std::string with_ellipsis_spelled(std::string letters, int64_t axes) {
  if (const size_t dots = letters.find("..."); dots != std::string::npos) {
    letters.erase(dots, 3);
    for (int64_t code = 1; code <= axes; ++code) letters.insert(dots, 1, static_cast<char>(code));
  }
  require(letters.find('.') == std::string::npos, "at most one ellipsis in each term");
  return letters;
}

/// A repeated letter takes the diagonal, which is a strided slice of the two axes laid end to end.
Term without_repeats(Term term) {
  for (int64_t second = term.value.rank() - 1; second > 0; --second) {
    const char letter = term.letters[second];
    const int64_t first = term.axis(letter);
    if (first == second) continue;
    const Size extent = term.value.dim(first);
    require_equal(term.value.dim(second), extent, "equal extents for a repeated letter");
    const Val square = move_axis(move_axis(term.value, second, -1), first, -1);
    const Val flat = reshape(square, joined(part_of(square.shape(), 0, -2), {extent * extent}));
    const Val diagonal = extent.is_number() ? slice(flat, -1, 0, extent, extent.number() + 1)
                                            : gather(flat, -1, emit(op::Count{0, extent + 1, extent}, {}));
    term.value = move_axis(diagonal, -1, first);
    term.letters.erase(second, 1);
  }
  return term;
}

/// Sums over the letters that are not `needed`.
Term contract(Term a, Term b, const std::string& needed) {
  const auto is_needed = [&](char letter) { return needed.find(letter) != std::string::npos; };
  for (const auto& [own, other] : {std::pair(&a, &b), std::pair(&b, &a)}) {
    for (const char letter : std::string(own->letters)) {
      const bool broadcasts = other->has(letter) && own->value.dim(own->axis(letter)) == 1;
      if (broadcasts || (!other->has(letter) && !is_needed(letter))) own->sum_over(letter);
    }
  }
  for (const char letter : std::string(a.letters)) {
    if (!b.has(letter) && !is_needed(letter)) a.sum_over(letter);
  }
  std::string batch;
  std::string rows;
  std::string depth;
  std::string columns;
  for (const char letter : a.letters) (!b.has(letter) ? rows : is_needed(letter) ? batch : depth) += letter;
  for (const char letter : b.letters) columns += a.has(letter) ? "" : std::string(1, letter);
  require_equal(a.extents(batch + depth), b.extents(batch + depth), "one extent for each letter");
  const auto matrices = [&](const Term& term, const std::string& down, const std::string& across) {
    return reshape(
        term.ordered(batch + down + across),
        joined(term.extents(batch), {element_count(term.extents(down)), element_count(term.extents(across))}));
  };
  const Val left = matrices(a, rows, depth);
  const Val right = matrices(b, depth, columns);
  return {
      reshape(depth.empty() ? left * right : matmul(left, right), joined(a.extents(batch + rows), b.extents(columns))),
      batch + rows + columns};
}

Val lower_einsum(const Call& call) {
  std::string equation = call.text("equation");
  std::erase(equation, ' ');
  const auto is_known = [](unsigned char c) {
    return std::isalpha(c) || std::string_view(".,->").find(c) != std::string::npos;
  };
  require(std::ranges::all_of(equation, is_known), "an equation of letters");
  const size_t arrow = std::min(equation.find("->"), equation.size());
  std::vector<Term> terms;
  std::string all;
  int64_t ellipsis_axes = 0;
  for (size_t start = 0; start <= arrow;) {
    const std::string written = equation.substr(start, std::min(equation.find(',', start), arrow) - start);
    const Val& input = call[terms.size()];
    const int64_t axes = input.rank() - (std::ssize(written) - 3);
    const Term term{input, with_ellipsis_spelled(written, axes)};
    require(std::ssize(term.letters) == input.rank(), "a letter for each axis");
    if (written.find("...") != std::string::npos) ellipsis_axes = std::max(ellipsis_axes, axes);
    all += term.letters;
    terms.push_back(without_repeats(term));
    start += written.size() + 1;
  }
  require(terms.size() == call.inputs().size(), "a term for each input");
  std::string output =
      with_ellipsis_spelled(arrow < equation.size() ? equation.substr(arrow + 2) : "...", ellipsis_axes);
  for (char letter = 'A'; letter <= 'z' && arrow == equation.size(); ++letter) {
    if (std::ranges::count(all, letter) == 1) output += letter;
  }

  Term result = terms[0];
  for (size_t i = 1; i < terms.size(); ++i) {
    std::string needed = output;
    for (size_t later = i + 1; later < terms.size(); ++later) needed += terms[later].letters;
    result = contract(result, terms[i], needed);
  }
  for (const char letter : std::string(result.letters)) {
    if (output.find(letter) == std::string::npos) result.sum_over(letter);
  }
  require(std::ranges::is_permutation(output, result.letters), "output letters that its inputs have, each once");
  return result.ordered(output);
}

const Family kEinsum{"Matrix products", {{"Einsum", "equation", lower_einsum}}};

}  // namespace
}  // namespace pn::importer
