// If, Loop and Scan, in the terms of lowering/branches.h and lowering/loops.h.
#include <algorithm>

#include "onnx/lowering/branches.h"
#include "onnx/lowering/emitter.h"
#include "onnx/lowering/loops.h"
#include "onnx/lowering/operator.h"

namespace pn::importer {
namespace {

/// What is lowered afterwards is named after the call again.
Vals run_subgraph(const Call& call, const GraphDef& subgraph, const Vals& arguments) {
  Vals results = call.run(subgraph, arguments);
  Emitter::current().begin_node(call.name(), call.type());
  return results;
}

Vals lower_if(const Call& call) {
  return choose(
      call[0], [&] { return run_subgraph(call, call.graph("then_branch"), {}); },
      [&] { return run_subgraph(call, call.graph("else_branch"), {}); });
}

std::vector<TensorType> declared_from(const GraphDef& body, size_t first) {
  require(body.outputs.size() >= first && body.declared_outputs.size() == body.outputs.size(),
          "a body that gives each carried value");
  std::vector<TensorType> types;
  for (size_t i = first; i < body.outputs.size(); ++i) {
    types.push_back({body.declared_outputs[i].type, body.declared_outputs[i].shape(0)});
  }
  return types;
}

/// Whether nothing reads the input but one SequenceInsert at its end, whose result goes nowhere but to the output.
bool only_appends(const GraphDef& body, const std::string& input, const std::string& output) {
  const auto readers = [&](const std::string& name) {
    return std::ranges::count(body.outputs, name) + std::ranges::count_if(body.nodes, [&](const NodeDef& node) {
             return std::ranges::count(node.reads, name) > 0;
           });
  };
  const auto appends = [&](const NodeDef& node) {
    return node.type == "SequenceInsert" && node.inputs.size() == 2 && node.inputs[0] == input &&
           node.outputs == std::vector{output};
  };
  return readers(input) == 1 && readers(output) == 1 && std::ranges::any_of(body.nodes, appends);
}

Vals lower_loop(const Call& call) {
  require(call[0] || call[1], "a trip count or a condition");
  const GraphDef& body = call.graph("body");
  Repetition loop{call[0], call[1]};
  for (size_t i = 2; i < call.inputs().size(); ++i) loop.carried.push_back(call[i]);
  loop.declared = declared_from(body, loop.carried.size() + 1);
  require(body.inputs.size() == loop.carried.size() + 2, "a body that takes each carried value");
  for (size_t i = 0; i < loop.carried.size(); ++i) {
    loop.is_appended.push_back(loop.carried[i].is_sequence() &&
                               only_appends(body, body.inputs[i + 2], body.outputs[i + 1]));
  }
  const Val goes_on = Tensor::filled(DType::Bool, Shape(call[1] ? call[1].rank() : 0, 1), 1);
  loop.body = [&](const Val& trip, Vals arguments) {
    arguments.insert(arguments.begin(), {trip, goes_on});
    return run_subgraph(call, body, arguments);
  };
  return repeat(loop);
}

Vals scan(const Call& call, const Vals& inputs) {
  const int64_t scanned = call.size("num_scan_inputs", 0);
  const int64_t states = std::ssize(inputs) - scanned;
  require(scanned > 0 && states >= 0, "as many inputs as num_scan_inputs says");
  const auto setting = [&](const char* name, size_t i) {
    const Shape values = call.integers(name);
    return i < values.size() ? values[i] : 0;
  };
  const Size length = inputs[states].dim(setting("scan_input_axes", 0));
  for (int64_t i = 1; i < scanned; ++i) {
    require_equal(inputs[states + i].dim(setting("scan_input_axes", i)), length, "inputs of one length to scan");
  }
  const GraphDef& body = call.graph("body");
  Repetition loop{as_data(length), {}, {inputs.begin(), inputs.begin() + states}, std::vector<bool>(states)};
  loop.declared = declared_from(body, states);
  loop.body = [&](const Val& trip, Vals arguments) {
    for (int64_t i = 0; i < scanned; ++i) {
      const bool backwards = setting("scan_input_directions", i) != 0 || setting("directions", i) != 0;
      arguments.push_back(
          gather(inputs[states + i], setting("scan_input_axes", i), backwards ? as_data(length - 1) - trip : trip));
    }
    Vals results = run_subgraph(call, body, arguments);
    results.insert(results.begin(), Val());
    return results;
  };
  Vals results = repeat(loop);
  for (size_t i = 0; i < loop.declared.size(); ++i) {
    Val& collected = results[states + i];
    if (setting("scan_output_directions", i) != 0) collected = slice_inside(collected, 0, length - 1, length, -1);
    collected = move_axis(collected, 0, setting("scan_output_axes", i));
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
         "Both branches are compiled. Their results may differ in extents; in rank, only if sizes decide."},
        {"Loop", "body", lower_loop,
         "Unrolled up to 64 known trips. In a longer loop, carried values keep their rank, and a sequence's items have "
         "one shape."},
        {"Scan",
         "body directions num_scan_inputs scan_input_axes scan_input_directions scan_output_axes "
         "scan_output_directions",
         lower_scan, "As Loop."},
    }};

}  // namespace
}  // namespace pn::importer
