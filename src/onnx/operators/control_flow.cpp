// If, Loop and Scan unroll into the graph where their course is known. Otherwise they wait for the host tail, where
// the same code runs with every value known.
#include <algorithm>

#include "base/log.h"
#include "onnx/lowering/emitter.h"
#include "onnx/lowering/operator.h"

namespace pn::importer {
namespace {

constexpr int64_t kMaxUnrolledEffort = 200'000;

/// A branch lowered without knowing whether it will be taken.
struct Branch {
  Vals outputs;
  std::string error;  // Why it cannot run at these shapes.
};

Branch speculate(const Call& call, std::string_view name) {
  const GraphDef& body = call.graph(name);
  const Graph& graph = Emitter::current().graph();
  const size_t first = graph.nodes.size();
  Branch branch;
  try {
    branch.outputs = call.run(body, {});
  } catch (const Error& error) {
    return {.error = error.what()};
  }
  for (size_t id = first; id < graph.nodes.size(); ++id) {
    const Node& node = graph.nodes[id];
    const bool indexes = node.as<op::Gather>() || node.as<op::GatherElements>() || node.as<op::Scatter>();
    if (indexes && !graph[node.inputs[1]].constant) {
      unsupported("A node that has a run-time condition that may guard an index");
    }
  }
  return branch;
}

/// With a run-time condition, both branches are computed and one is selected.
Vals lower_if(const Call& call) {
  if (call[0].is_constant()) return call.run(call.graph(call[0].integer() ? "then_branch" : "else_branch"), {});
  const Val condition = reshape(call[0], {});
  const Branch then = speculate(call, "then_branch");
  const Branch otherwise = speculate(call, "else_branch");
  if (!then.error.empty() && !otherwise.error.empty()) throw Error(then.error);
  const auto require_static = [](bool holds) {
    if (!holds) unsupported("A node that has a run-time condition and branches of different shapes");
  };
  Emitter::current().begin_node(call.name());
  Vals results;
  if (then.error.empty() && otherwise.error.empty()) {
    require(then.outputs.size() == otherwise.outputs.size(), "as many outputs from each branch");
    for (size_t i = 0; i < then.outputs.size(); ++i) {
      const Val& a = then.outputs[i];
      const Val& b = otherwise.outputs[i];
      require_static(!a.is_sequence() && !b.is_sequence() && a.shape() == b.shape());
      results.push_back(where(condition, a, b));
    }
    return results;
  }
  const Val allowed = then.error.empty() ? condition : apply(Fn::Not, condition);
  for (const Val& output : then.error.empty() ? then.outputs : otherwise.outputs) {
    require_static(!output.is_sequence());
    results.push_back(guarded(output, allowed));
  }
  log::warning(
      "The {} branch of '{}' does not fit these input shapes, so a run that takes it stops with an index error. {}",
      then.error.empty() ? "else" : "then", call.name(), then.error + otherwise.error);
  return results;
}

/// The values that a loop carries, and those that it collects from each turn.
class Iterations {
 public:
  Iterations(const Call& call, Vals carried) : call_(call), body_(call.graph("body")), carried_(std::move(carried)) {
    require(body_.outputs.size() >= carried_.size(), "a body that gives each carried value");
    collected_.resize(body_.outputs.size() - carried_.size());
  }

  [[nodiscard]] const Vals& carried() const { return carried_; }
  [[nodiscard]] int64_t collected_count() const { return std::ssize(collected_); }

  void run(const Vals& arguments) {
    if (emitter_.compiles() && emitter_.effort() - start_ > kMaxUnrolledEffort)
      unsupported("A node that is too long to unroll");
    const Vals outputs = call_.run(body_, arguments);
    emitter_.begin_node(call_.name());
    std::copy_n(outputs.begin(), carried_.size(), carried_.begin());
    for (size_t i = 0; i < collected_.size(); ++i) collected_[i].push_back(outputs[carried_.size() + i]);
  }

  [[nodiscard]] Val collected(size_t position, int64_t axis = 0, bool reversed = false) const {
    Vals turns = collected_[position];
    if (reversed) std::ranges::reverse(turns);
    if (!turns.empty()) return stack(turns, axis);
    const Declaration& declared = body_.declared_outputs.at(carried_.size() + position);
    return move_axis(Tensor(declared.type, joined(Shape{0}, declared.shape(0))), 0, axis);
  }

 private:
  const Call& call_;
  const GraphDef& body_;
  Emitter& emitter_ = Emitter::current();
  int64_t start_ = emitter_.effort();
  Vals carried_;
  std::vector<Vals> collected_;
};

Vals lower_loop(const Call& call) {
  require(call[0] || call[1], "a trip count or a condition");
  const auto known = [](const Val& value) {
    if (!value.is_constant()) unsupported("A node that has a trip count or a condition that is known only at run time");
    return value.integer();
  };
  const int64_t limit = call[0] ? known(call[0]) : INT64_MAX;
  Vals carried{call[1] ? call[1] : scalar(1, DType::Bool)};
  for (size_t i = 2; i < call.inputs().size(); ++i) carried.push_back(call[i]);
  Iterations loop(call, carried);
  for (int64_t turn = 0; turn < limit && (!call[1] || known(loop.carried()[0]) != 0); ++turn) {
    Vals arguments = loop.carried();
    arguments.insert(arguments.begin(), Tensor::from_integers({}, {turn}));
    loop.run(arguments);
  }
  Vals results(loop.carried().begin() + 1, loop.carried().end());
  for (int64_t i = 0; i < loop.collected_count(); ++i) results.push_back(loop.collected(i));
  return results;
}

Vals scan(const Call& call, const Vals& inputs) {
  const int64_t scanned = call.size("num_scan_inputs", 0);
  const int64_t states = std::ssize(inputs) - scanned;
  require(states >= 0, "as many inputs as num_scan_inputs says");
  const auto setting = [&](const char* name, size_t i) {
    const Shape values = call.integers(name);
    return i < values.size() ? values[i] : 0;
  };
  const int64_t length = fixed(inputs[states].dim(setting("scan_input_axes", 0)), "the length that it scans");
  Iterations loop(call, {inputs.begin(), inputs.begin() + states});
  for (int64_t turn = 0; turn < length; ++turn) {
    Vals arguments = loop.carried();
    for (int64_t i = 0; i < scanned; ++i) {
      const bool backwards = setting("scan_input_directions", i) != 0 || setting("directions", i) != 0;
      arguments.push_back(
          element(inputs[states + i], setting("scan_input_axes", i), backwards ? length - 1 - turn : turn));
    }
    loop.run(arguments);
  }
  Vals results = loop.carried();
  for (int64_t i = 0; i < loop.collected_count(); ++i) {
    results.push_back(loop.collected(i, setting("scan_output_axes", i), setting("scan_output_directions", i) != 0));
  }
  return results;
}

/// In opset 8 every input has a batch axis before the scanned one.
Vals lower_scan(const Call& call) {
  if (call.opset() >= 9) return scan(call, call.inputs());
  if (call[0]) unsupported("Scan with sequence_lens");
  std::vector<Vals> batches(call.output_count());
  for (int64_t batch = 0; batch < table_size({fixed(call[1].dim(0), "its batch")}); ++batch) {
    Vals inputs;
    for (size_t i = 1; i < call.inputs().size(); ++i) inputs.push_back(element(call[i], 0, batch));
    const Vals outputs = scan(call, inputs);
    for (size_t i = 0; i < std::min(outputs.size(), batches.size()); ++i) batches[i].push_back(outputs[i]);
  }
  Vals results;
  for (const Vals& parts : batches) results.push_back(stack(parts, 0));
  return results;
}

const Family kControlFlow{
    "Control flow",
    {
        {"If", "else_branch then_branch", lower_if,
         "With a run-time condition both branches are computed; on the host if their shapes differ or they use "
         "run-time indices."},
        {"Loop", "body", lower_loop, "Unrolled; on the host if the trip count or the condition depends on data."},
        {"Scan",
         "body directions num_scan_inputs scan_input_axes scan_input_directions scan_output_axes "
         "scan_output_directions",
         lower_scan, "Unrolled."},
    }};

}  // namespace
}  // namespace pn::importer
