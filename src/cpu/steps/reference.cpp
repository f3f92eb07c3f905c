// Runs a node on the reference evaluator: for FP64, FP8, empty inputs and other cases too rare to earn a kernel.
#include <algorithm>

#include "cpu/lower/lowering.h"
#include "graph/symbols.h"
#include "reference/evaluate.h"

namespace pn::cpu {
namespace {

class ReferenceStep : public CopyableStep<ReferenceStep> {
 public:
  ReferenceStep(Lowering& lowering, const Node& node, const std::vector<Operand>& inputs,
                const std::vector<Operand>& outputs)
      : inputs_(lowering.arrays(inputs)), outputs_(lowering.arrays(outputs)) {
    Node& copy = graph_.nodes.emplace_back(Node{node.name, node.op});
    for (const Operand& input : inputs) copy.inputs.push_back(add_terminal(input, graph_.inputs));
    for (const Operand& output : outputs) copy.outputs.push_back(add_terminal(output, graph_.outputs));
  }

  bool bind(const Fit& fit) override {
    for (Array& input : inputs_) input.bind(fit);
    for (Array& output : outputs_) output.bind(fit);
    symbols_.assign(fit.symbols.begin(), fit.symbols.end());
    return std::ranges::any_of(outputs_, &Array::count);
  }

  void run(const Frame& frame) const override {
    std::vector<Tensor> tensors;
    tensors.reserve(inputs_.size());
    for (const Array& input : inputs_) {
      tensors.emplace_back(input.format.type, input.shape(),
                           std::shared_ptr<std::byte>(std::shared_ptr<void>(), frame.address(input)));
    }
    const std::vector<Tensor> results = reference::evaluate(fixed_at(graph_, symbols_), tensors);
    for (size_t i = 0; i < results.size(); ++i) {
      std::copy_n(results[i].data(), results[i].byte_size(), frame.address(outputs_[i]));
    }
  }

 private:
  ValueId add_terminal(const Operand& operand, std::vector<Terminal>& terminals) {
    const Format& format = operand.format;
    Value& value = graph_.values.emplace_back(Value{.type = format.type, .shape = operand.view.shape});
    if (format.quantized) value.quantization = Quantization{.scales = {format.scale}, .zero_point = format.zero_point};
    return terminals.emplace_back(Terminal{.value = static_cast<ValueId>(graph_.values.size()) - 1}).value;
  }

  std::vector<Array> inputs_, outputs_;
  std::vector<int64_t> symbols_;
  Graph graph_;
};

}  // namespace

void lower_to_reference(Lowering& lowering, const Node& node) {
  std::vector<Operand> inputs(node.inputs.size());
  std::vector<Operand> outputs(node.outputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) inputs[i] = lowering.dense(lowering.input(node.inputs[i]));
  for (size_t i = 0; i < outputs.size(); ++i) outputs[i] = lowering.dense_output(node.outputs[i]);
  std::vector<Operand> touched = inputs;
  touched.insert(touched.end(), outputs.begin(), outputs.end());
  lowering.emit({"reference", outputs[0].format.type}, std::make_unique<ReferenceStep>(lowering, node, inputs, outputs),
                touched);
}

}  // namespace pn::cpu
