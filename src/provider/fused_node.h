// A group of nodes, as ONNX Runtime calls it.
#pragma once

#include <list>

#include "provider/runtime.h"

namespace pn::provider {

/// Its tensors are in host memory, also where its engines run on a GPU. Any number of threads may call it.
class FusedNode : public OrtNodeComputeInfo {
 public:
  FusedNode(const Ort::ConstGraph& graph, const Ort::ConstNode& fused, const on_demand::Recipe& recipe);

  on_demand::Engines& engines() { return engines_; }

 private:
  struct Lane {
    on_demand::Caller caller;
    pacenote::Tensors inputs;
  };

  void compute(const Ort::KernelContext& call);
  void compute(const Ort::KernelContext& call, Lane& lane) const;
  [[nodiscard]] void* output_memory(const Ort::KernelContext& call, const std::string& name,
                                    const pacenote::Shape& shape) const;

  on_demand::Engines engines_;
  std::vector<std::string> input_names_;
  std::map<std::string, size_t> output_positions_;
  std::mutex mutex_;
  std::list<Lane> idle_;
};

}  // namespace pn::provider
