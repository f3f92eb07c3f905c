#include "onnx/lowering/branches.h"

#include <algorithm>

#include "onnx/lowering/arrays.h"
#include "onnx/lowering/emitter.h"
#include "onnx/lowering/region.h"
#include "onnx/lowering/sequences.h"

namespace pn::importer {
namespace {

thread_local RankGuess* latest_guess = nullptr;

/// Branches within these bounds cost less to compute both than to choose between.
constexpr int64_t kMostSelectedEffort = 64;
constexpr int64_t kMostSelectedElements = 1024;

/// How an output is spread over a region's results: a number of items for a list, or one of these.
constexpr int64_t kPlainTensor = -1;
constexpr int64_t kStackedItems = -2;

struct Alternative {
  Body body;
  Shape forms;        // Of each output.
  std::string error;  // Why it cannot run at any size.

  [[nodiscard]] const Value& result(size_t index) const { return body.graph[body.graph.outputs[index].value]; }
};

/// Sequences are stacked where `forms` says so.
Alternative lower_alternative(const std::function<Vals()>& lower, const Shape& forms = {}) {
  Alternative made;
  const auto flattened = [&](const Vals& /*parameters*/) {
    Vals results;
    made.forms.clear();
    for (const Val& output : lower()) {
      const size_t index = made.forms.size();
      const bool stacks = is_open_sequence(output) || (index < forms.size() && forms[index] == kStackedItems);
      made.forms.push_back(stacks ? kStackedItems : output.is_sequence() ? std::ssize(output.items()) : kPlainTensor);
      const Vals parts = stacks ? Vals{rows_of(output)} : output.is_sequence() ? output.items() : Vals{output};
      results.insert(results.end(), parts.begin(), parts.end());
    }
    return results;
  };
  RankGuess guess;
  do {
    try {
      made.body = lower_body({}, flattened);
      made.error.clear();
    } catch (const Error& error) {
      if (made.error.empty()) made.error = error.what();
    }
  } while (!made.error.empty() && guess.turn());
  return made;
}

Vals regrouped(const Vals& results, const Shape& forms) {
  Vals outputs;
  auto next = results.begin();
  for (const int64_t form : forms) {
    outputs.push_back(form == kPlainTensor    ? *next
                      : form == kStackedItems ? open_sequence(*next)
                                              : Val::sequence({next, next + form}));
    next += form < 0 ? 1 : form;
  }
  return outputs;
}

/// Gives it results like those of `other`, and a condition that never holds.
void make_failing(Alternative& failed, const Alternative& other) {
  Graph& graph = failed.body.graph;
  std::string reason = failed.error;
  if (reason.ends_with('.')) reason.pop_back();
  graph.conditions.push_back({1, Condition::Relation::Equal, 0, reason});
  for (size_t i = 0; i < other.body.graph.outputs.size(); ++i) {
    const Value& like = other.result(i);
    graph.add_output(other.body.graph.outputs[i].name, graph.add_constant(Tensor(like.type, Shape(like.rank(), 0))));
  }
  failed.forms = other.forms;
}

bool have_equal_ranks(const Alternative& a, const Alternative& b) {
  return std::ranges::equal(a.body.graph.sized_outputs(), b.body.graph.sized_outputs(),
                            [](const SizedPort& x, const SizedPort& y) { return x.shape.size() == y.shape.size(); });
}

/// Whether it is small, and harmless to run when it is not chosen.
bool can_be_selected(const Alternative& branch) {
  const Graph& graph = branch.body.graph;
  const auto is_harmless = [&](const Node& node) {
    return node.as<op::Map>() || is_view(node.op) || node.as<op::Concat>() || node.as<op::Count>();
  };
  return graph.conditions.empty() && std::ranges::all_of(graph.nodes, is_harmless) &&
         std::ranges::all_of(branch.forms, [](int64_t form) { return form == kPlainTensor; }) &&
         std::ranges::all_of(graph.values,
                             [](const Value& value) { return value.count().high() <= kMostSelectedElements; });
}

/// Lowers one branch in place, for runs in which the test comes out its way.
Vals only(bool taken, const Size& test, const std::function<Vals()>& lower, const std::string& why) {
  require_equal(test, taken, fmt::format("sizes that take its {} branch, since {}", taken ? "then" : "else", why));
  return lower();
}

/// 1 at sizes where any of them fails, and else 0.
Size any_fails(const std::vector<Condition>& conditions) {
  Size fails;
  for (const auto& [left, relation, right, reason] : conditions) {
    fails = greatest(fails, is_less(right, left));
    if (relation == Condition::Relation::Equal) fails = greatest(fails, is_less(left, right));
  }
  return fails;
}

/// What every run needs is the model's own condition, from which the range of its inputs follows.
void require_one_to_run(const Alternative& then, const Alternative& otherwise) {
  constexpr size_t kMostJoinedConditions = 16;
  std::vector<Condition> first = (then.error.empty() ? then : otherwise).body.outer_conditions();
  std::vector<Condition> second = (otherwise.error.empty() ? otherwise : then).body.outer_conditions();
  std::erase_if(first, [&](const Condition& needed) {
    const bool is_shared =
        std::erase_if(second, [&](const Condition& other) {
          return other.left == needed.left && other.relation == needed.relation && other.right == needed.right;
        }) > 0;
    if (is_shared) require_again(needed);
    return is_shared;
  });
  if (first.empty() || second.empty() || first.size() + second.size() > kMostJoinedConditions) return;
  try {
    require_equal(least(any_fails(first), any_fails(second)), 0, "sizes that suit one of its branches");
  } catch (const Error&) {
    return;  // It is too intricate. Each branch still checks its own.
  }
}

Vals emit_branches(const Val& condition, Alternative then, Alternative otherwise) {
  op::If node;
  std::vector<std::pair<Size, Size>> differences;  // What each new symbol stands for.
  for (size_t i = 0; i < then.body.graph.outputs.size(); ++i) {
    require(then.result(i).type == otherwise.result(i).type, "outputs of the same types from each branch");
    const Sizes& first = (then.error.empty() ? then : otherwise).result(i).shape;
    const Sizes& second = (otherwise.error.empty() ? otherwise : then).result(i).shape;
    Sizes& shape = node.shapes.emplace_back(first);
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const auto [a, b] = std::pair(first[axis], second[axis]);
      if (a == b && !then.body.defines_part_of(a) && !otherwise.body.defines_part_of(a)) continue;
      const size_t known = std::ranges::find(differences, std::pair(a, b)) - differences.begin();
      if (known == differences.size()) {
        differences.emplace_back(a, b);
        node.defines.push_back(new_symbol(std::max<int64_t>(std::min(a.low(), b.low()), 0),
                                          std::min(std::max(a.high(), b.high()), kMaxElements),
                                          std::max(a.typical(), b.typical())));
      }
      shape[axis] = node.defines[known];
    }
  }
  if (node.shapes.empty()) return regrouped({}, then.forms);
  require_one_to_run(then, otherwise);
  share_captures(then.body, otherwise.body);
  Vals operands = then.body.captured;
  operands.insert(operands.begin(), condition);
  node.then = then.body.region();
  node.otherwise = otherwise.body.region();
  return regrouped(emit_all(node, operands), then.forms);
}

}  // namespace

RankGuess::RankGuess() : outer_(std::exchange(latest_guess, this)) {}
RankGuess::~RankGuess() { latest_guess = outer_; }

bool RankGuess::ask(bool typical) {
  if (latest_guess == nullptr) return typical;
  latest_guess->was_asked_ = true;
  return typical != latest_guess->is_turned_;
}

Vals choose(const Val& condition, const std::function<Vals()>& then, const std::function<Vals()>& otherwise) {
  require(condition.count() == 1, "a single condition");
  const Val flag = cast(reshape(condition, {}), DType::Bool);
  const std::optional<Size> test = flag.known_size();
  if (test && test->is_number()) return *test != 0 ? then() : otherwise();

  const int64_t effort = Emitter::current().effort();
  Alternative first = lower_alternative(then);
  Alternative second = lower_alternative(otherwise);
  if (!first.error.empty() && !second.error.empty()) throw Error(first.error);
  if (const bool runs = first.error.empty(); !runs || !second.error.empty()) {
    if (test) return only(runs, *test, runs ? then : otherwise, "the other fails: " + first.error + second.error);
    make_failing(runs ? second : first, runs ? first : second);
  }
  require(first.forms.size() == second.forms.size(), "as many outputs from each branch");
  if (Shape forms = first.forms; forms != second.forms) {
    for (size_t i = 0; i < forms.size(); ++i) forms[i] = forms[i] == second.forms[i] ? forms[i] : kStackedItems;
    first = lower_alternative(then, forms);
    second = lower_alternative(otherwise, forms);
    if (!first.error.empty() || !second.error.empty()) throw Error(first.error.empty() ? second.error : first.error);
  }
  if (!have_equal_ranks(first, second)) {
    if (!test) unsupported("A choice, by the data, between results of different ranks");
    const bool taken = RankGuess::ask(test->typical() != 0);
    return only(taken, *test, taken ? then : otherwise, "the other gives another rank");
  }
  const bool selects = Emitter::current().effort() - effort <= kMostSelectedEffort && can_be_selected(first) &&
                       can_be_selected(second) && first.body.graph.sized_outputs() == second.body.graph.sized_outputs();
  if (!selects) return emit_branches(flag, std::move(first), std::move(second));
  Vals results = then();
  const Vals others = otherwise();
  end_of_step();
  for (size_t i = 0; i < results.size(); ++i) results[i] = where(flag, results[i], others[i]);
  return results;
}

}  // namespace pn::importer
