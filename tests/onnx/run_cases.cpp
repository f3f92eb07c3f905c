// Runs many models in one process, for runner.py.
//
//   onnx_cases reference|cpu|cuda    For each folder named on standard input, runs model.onnx on the tensors in the
//                                    file `inputs`, writes the files `outputs` and `graph`, and answers with one line.
//                                    A file `ranges` holds the min, opt and max shape of each input to lower it for.
//   onnx_cases operators             Prints the tables of docs/operators.md.
#include <algorithm>
#include <iostream>

#include "base/files.h"
#include "base/log.h"
#include "engine/pipeline.h"
#include "onnx/lowering/operator.h"
#include "onnx/ranges.h"
#include "reference/evaluate.h"
#include "runtime/solver.h"

namespace pn {
namespace {

using Tensors = std::vector<Tensor>;

template <class T>
T stored_and_read(const T& value) {
  Writer writer;
  writer(value);
  return Reader(writer.bytes()).read<T>();
}

std::vector<Shape> shapes_of(const Tensors& tensors) {
  std::vector<Shape> shapes(tensors.size());
  std::ranges::transform(tensors, shapes.begin(), &Tensor::shape);
  return shapes;
}

Tensors run_compiled(Backend& backend, const Graph& graph, const Tensors& inputs) {
  const engine::Variant variant = engine::Pipeline(graph, backend, precision::Mode::Fp32, nullptr).compile({}).variant;
  const std::optional<engine::Point> point = engine::Solver(variant.signature).solve(shapes_of(inputs));
  if (!point) fail("The model does not take the inputs' shapes.");
  const std::unique_ptr<Session> session = variant.plan->load(0)->create_session({});
  session->set_sizes(*point);
  const Tensors all = graph.with_fallbacks(inputs);
  for (size_t i = 0; i < all.size(); ++i)
    session->write_input(i, all[i].data(), all[i].byte_size(), Memory::Host, nullptr);
  session->enqueue(nullptr);
  session->synchronize(nullptr);
  Tensors outputs;
  for (const SizedPort& port : variant.signature.outputs) {
    Tensor& output = outputs.emplace_back(port.type, port.shape.at(session->sizes()));
    session->read_output(outputs.size() - 1, output.data(), Memory::Host, nullptr);
  }
  session->synchronize(nullptr);
  return outputs;
}

Graph lowered_case(const fs::path& folder, const Tensors& inputs) {
  const importer::Model model = stored_and_read(importer::Model::load(folder / "model.onnx"));
  if (!fs::exists(folder / "ranges")) return model.lower(shapes_of(inputs));
  const auto shapes = Reader(read_file(folder / "ranges")).read<Tensors>();
  std::vector<importer::InputRange> ranges;
  for (size_t i = 0; i + 2 < shapes.size(); i += 3) {
    ranges.push_back({shapes[i].integers(), shapes[i + 1].integers(), shapes[i + 2].integers()});
  }
  return importer::lower_over(model, ranges);
}

std::string description_of(const Graph& graph) {
  std::string text;
  for (const SizedPort& input : graph.sized_inputs()) {
    std::vector<std::string> extents;
    for (const Size& extent : input.shape) {
      extents.push_back(extent.is_number()
                            ? extent.text()
                            : fmt::format("{} in {}:{}:{}", extent, extent.low(), extent.typical(), extent.high()));
    }
    text += fmt::format("input {}\n", fmt::join(extents, ", "));
  }
  for (const Condition& one : graph.conditions) {
    text += fmt::format("condition {} {} {}: {}\n", one.left,
                        one.relation == Condition::Relation::Equal ? "=" : "<=", one.right, one.reason);
  }
  for (const Node& node : graph.nodes) {
    if (const auto* measure = node.as<op::Measure>())
      text += fmt::format("measured {} up to {}\n", measure->symbol, measure->limit);
  }
  return text + graph.text();
}

/// "compiled" if the inputs' shapes settle every size, and "measured" if not, with the number of primitives in the
/// graph. Or, with the message, "refused" by the importer, "stopped" by an error of the run, or "failed" by a bug.
std::string run_case(Backend* backend, const fs::path& folder) {
  const char* on_error = "refused";
  try {
    const auto inputs = Reader(read_file(folder / "inputs")).read<Tensors>();
    const Graph graph = lowered_case(folder, inputs);
    write_file(folder / "graph", description_of(graph), Durability::Cached);
    on_error = "failed";
    graph.validate();
    on_error = "stopped";
    Writer writer;
    writer(backend ? run_compiled(*backend, graph, inputs) : reference::evaluate(graph, inputs));
    write_file(folder / "outputs", writer.bytes(), Durability::Cached);
    const bool measures =
        std::ranges::any_of(graph.nodes, [](const Node& node) { return !symbols_defined_by(node.op).empty(); });
    return fmt::format("{} {}", measures ? "measured" : "compiled", graph.nodes.size());
  } catch (const Error& error) {
    return fmt::format("{} {}", on_error, error.what());
  } catch (const std::exception& bug) {
    return fmt::format("failed {}", bug.what());
  }
}

}  // namespace
}  // namespace pn

int main(int count, char** arguments) try {
  const std::string mode = count > 1 ? arguments[1] : "reference";
  if (mode == "operators") {
    std::cout << pn::importer::describe_operators();
    return 0;
  }
  pn::log::set_level(pn::log::Level::Off);
  const auto backend = mode == "reference" ? nullptr : pn::find_backend(mode).create({.allow_tf32 = false});
  for (std::string folder; std::getline(std::cin, folder);) {
    std::string answer = pn::run_case(backend.get(), folder);
    std::ranges::replace(answer, '\n', ' ');
    std::cout << answer << std::endl;
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
