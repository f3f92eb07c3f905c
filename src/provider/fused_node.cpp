#include "provider/fused_node.h"

#include <algorithm>

#include "provider/model_file.h"

namespace pn::provider {
namespace {

pacenote::Tensor borrow_value(const Ort::ConstValue& value) {
  const Ort::TensorTypeAndShapeInfo info = value.GetTensorTypeAndShapeInfo();
  auto* data = static_cast<std::byte*>(const_cast<void*>(value.GetTensorRawData()));
  return {data_type(info.GetElementType()).value(), info.GetShape(), {std::shared_ptr<void>(), data}};
}

bool depends_on_data(const pacenote::TensorInfo& output) { return std::ranges::count(output.shape, -1) > 0; }

}  // namespace

FusedNode::FusedNode(const Ort::ConstGraph& graph, const Ort::ConstNode& fused, const on_demand::Recipe& recipe)
    : OrtNodeComputeInfo{}, engines_(cached_model_file(graph, fused), recipe) {
  for (const Ort::ConstValueInfo& input : fused.GetInputs()) input_names_.push_back(input.GetName());
  for (const Ort::ConstValueInfo& output : fused.GetOutputs()) {
    output_positions_.emplace(output.GetName(), output_positions_.size());
  }
  ort_version_supported = ORT_API_VERSION;
  CreateState = [](OrtNodeComputeInfo*, OrtNodeComputeContext*, void** state) -> OrtStatus* {
    *state = nullptr;
    return nullptr;
  };
  Compute = [](OrtNodeComputeInfo* self, void*, OrtKernelContext* call) {
    return status_of([&] { static_cast<FusedNode*>(self)->compute(Ort::KernelContext(call)); });
  };
  ReleaseState = [](OrtNodeComputeInfo*, void*) {};
}

void FusedNode::compute(const Ort::KernelContext& call) {
  std::list<Lane> mine;
  if (const std::scoped_lock lock(mutex_); !idle_.empty()) mine.splice(mine.end(), idle_, idle_.begin());
  if (mine.empty()) mine.push_back({on_demand::Caller(engines_)});
  compute(call, mine.front());
  const std::scoped_lock lock(mutex_);
  idle_.splice(idle_.begin(), mine);
}

void FusedNode::compute(const Ort::KernelContext& call, Lane& lane) const {
  for (size_t i = 0; i < input_names_.size(); ++i) lane.inputs[input_names_[i]] = borrow_value(call.GetInput(i));
  pacenote::Context& context = lane.caller.context_for(lane.inputs);
  const std::vector<pacenote::TensorInfo> outputs = context.outputs();
  if (std::ranges::any_of(outputs, depends_on_data)) {
    for (const auto& [name, tensor] : context.run(lane.inputs)) {
      std::copy_n(static_cast<const char*>(tensor.data()), tensor.bytes(),
                  static_cast<char*>(output_memory(call, name, tensor.shape())));
    }
    return;
  }
  for (const auto& [name, tensor] : lane.inputs) context.bind_input(name, tensor.data(), tensor.bytes());
  for (const pacenote::TensorInfo& output : outputs) {
    context.bind_output(output.name, output_memory(call, output.name, output.shape), output.bytes());
  }
  context.enqueue();
  context.synchronize();
}

void* FusedNode::output_memory(const Ort::KernelContext& call, const std::string& name,
                               const pacenote::Shape& shape) const {
  return call.GetOutput(output_positions_.at(name), shape).GetTensorMutableRawData();
}

}  // namespace pn::provider
