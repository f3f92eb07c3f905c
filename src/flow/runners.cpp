#include "flow/runners.h"

#include <algorithm>

#include "flow/flow.h"
#include "flow/script.h"
#include "graph/symbols.h"

namespace pn::flow {
namespace {

class RunnerSession final : public Session {
 public:
  RunnerSession(precision::Runner runner, const Graph& graph)
      : runner_(std::move(runner)), ports_(graph.sized_inputs()), results_(graph.sized_outputs()) {
    for (const Node& node : graph.nodes) {
      if (!node.as<op::Measure>()) continue;
      const auto output = std::ranges::find(graph.outputs, node.outputs[0], &Terminal::value);
      measures_.emplace_back(node.as<op::Measure>()->symbol, output - graph.outputs.begin());
    }
    set_sizes(typical_values(symbols_of(graph)));
  }

  void set_sizes(SymbolValues values) override {
    sizes_.assign(values.begin(), values.end());
    inputs_.clear();
    for (const SizedPort& port : ports_) inputs_.emplace_back(port.type, port.shape.at(values));
  }
  [[nodiscard]] SymbolValues sizes() const override { return sizes_; }
  void* input_buffer(size_t index) override { return inputs_.at(index).data(); }
  void* output_buffer(size_t index) override { return outputs_.at(index).data(); }

  void write_input(size_t index, const void* data, size_t bytes, Memory /*where*/, Stream /*stream*/) override {
    std::copy_n(static_cast<const std::byte*>(data), bytes, inputs_.at(index).data());
  }

  void enqueue(Stream /*stream*/) override {
    for (const auto& [symbol, output] : measures_) {
      for (const Symbol& measured : symbol.symbols()) sizes_[measured.index] = kUnsolved;
    }
    outputs_ = runner_(inputs_, sizes_);
    for (const auto& [symbol, output] : measures_) {
      if (output < outputs_.size()) solve_sizes(Sizes(1, symbol), {outputs_[output].integer(0)}, sizes_);
    }
    for (size_t i = 0; i < outputs_.size(); ++i) solve_sizes(results_[i].shape, outputs_[i].shape(), sizes_);
  }

  void read_output(size_t index, void* data, Memory where, Stream stream) override {
    read_output_start(index, data, outputs_.at(index).byte_size(), where, stream);
  }
  void read_output_start(size_t index, void* data, size_t bytes, Memory /*where*/, Stream /*stream*/) override {
    std::copy_n(outputs_.at(index).data(), bytes, static_cast<std::byte*>(data));
  }
  void synchronize(Stream /*stream*/) override {}

  RunTime timed_run() override { PN_BUG("a runner is not timed"); }
  [[nodiscard]] std::vector<StepInfo> steps() const override { return {}; }
  std::vector<double> profiled_run() override { PN_BUG("a runner is not profiled"); }

 private:
  precision::Runner runner_;
  std::vector<SizedPort> ports_, results_;
  std::vector<std::pair<Size, size_t>> measures_;  // Each symbol, and the output that holds its value.
  std::vector<int64_t> sizes_;
  std::vector<Tensor> inputs_, outputs_;
};

}  // namespace

precision::Runner runner_of(std::shared_ptr<Session> session, const Program& program, Memory buffers) {
  const std::vector<int64_t> typical =
      program.script ? program.script->typical : typical_values(symbols_of(program.blocks[0]));
  return [session = std::move(session), buffers, typical, ports = program.inputs, results = program.outputs,
          conditions = program.conditions](const std::vector<Tensor>& inputs, SymbolValues given) {
    std::vector<int64_t> sizes(given.begin(), given.end());
    if (!precision::takes_shapes(ports, conditions, inputs, sizes))
      fail("The model does not take inputs of these shapes.");
    sizes.resize(std::max(sizes.size(), typical.size()), kUnsolved);
    for (size_t i = 0; i < typical.size(); ++i) {
      if (sizes[i] == kUnsolved) sizes[i] = typical[i];
    }
    session->set_sizes(sizes);
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Tensor input = inputs[i].converted(ports[i].type);
      session->write_input(i, input.data(), input.byte_size(), Memory::Host, nullptr);
    }
    session->enqueue(nullptr);
    session->synchronize(nullptr);
    std::vector<Tensor> outputs;
    for (const SizedPort& port : results) {
      if (buffers == Memory::Device) {
        outputs.emplace_back(port.type, port.shape.at(session->sizes()));
        session->read_output(outputs.size() - 1, outputs.back().data(), Memory::Host, nullptr);
        continue;
      }
      auto* elements = static_cast<std::byte*>(session->output_buffer(outputs.size()));
      outputs.emplace_back(port.type, port.shape.at(session->sizes()), std::shared_ptr<std::byte>(session, elements));
    }
    if (buffers == Memory::Device) session->synchronize(nullptr);
    return outputs;
  };
}

std::unique_ptr<Session> session_of(precision::Runner runner, const Graph& graph) {
  return std::make_unique<RunnerSession>(std::move(runner), graph);
}

precision::Runner lending_runner(const Graph& graph, Backend& backend, const Route& route) {
  const Program program = cut(graph, backend);
  Choices choices(route);
  return runner_of(lower(program, backend, choices)->load(0)->create_session({}), program,
                   backend.name() == "cpu" ? Memory::Host : Memory::Device);
}

}  // namespace pn::flow
