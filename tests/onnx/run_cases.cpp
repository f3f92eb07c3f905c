// Runs many models in one process, for runner.py.
//
//   onnx_cases reference|cpu|cuda    For each folder named on standard input, runs model.onnx on the tensors in the
//   file
//                                    `inputs`, writes the file `outputs`, and answers with one line.
//   onnx_cases operators             Prints the tables of docs/operators.md.
#include <algorithm>
#include <iostream>

#include "base/log.h"
#include "engine/pipeline.h"
#include "onnx/lowering/operator.h"

namespace pn {
namespace {

using Tensors = std::vector<Tensor>;

template <class T>
T stored_and_read(const T& value) {
  Writer writer;
  writer(value);
  return Reader(writer.bytes()).read<T>();
}

Tensors run_compiled(Backend& backend, const importer::Lowered& lowered, const Tensors& inputs) {
  const engine::Variant variant =
      engine::Pipeline(lowered, backend, precision::Mode::Fp32, nullptr).compile({}).variant;
  const std::unique_ptr<Session> session = variant.plan->load(0)->create_session({});
  for (size_t i = 0; i < inputs.size(); ++i) {
    session->write_input(i, inputs[i].data(), inputs[i].byte_size(), Memory::Host, nullptr);
  }
  session->enqueue(nullptr);
  Tensors outputs;
  for (const Port& port : variant.outputs) {
    Tensor& output = outputs.emplace_back(port.type, port.shape);
    session->read_output(outputs.size() - 1, output.data(), Memory::Host, nullptr);
  }
  session->synchronize(nullptr);
  return variant.tail ? stored_and_read(*variant.tail).run(outputs) : outputs;
}

/// "compiled N" or "tail N", with the number of primitives in the graph; "refused" or "failed", with the message.
std::string run_case(Backend* backend, const fs::path& folder) {
  const char* on_error = "refused";
  try {
    const auto inputs = Reader(read_file(folder / "inputs")).read<Tensors>();
    std::vector<Shape> shapes(inputs.size());
    std::ranges::transform(inputs, shapes.begin(), &Tensor::shape);
    const importer::Lowered lowered = stored_and_read(importer::Model::load(folder / "model.onnx")).lower(shapes);
    if (!lowered.tail) on_error = "failed";
    lowered.graph.validate();
    Writer writer;
    writer(backend ? run_compiled(*backend, lowered, inputs) : importer::evaluate(lowered, inputs));
    write_file(folder / "outputs", writer.bytes(), Durability::Cached);
    return fmt::format("{} {}", lowered.tail ? "tail" : "compiled", lowered.graph.nodes.size());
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
