// Converts protobuf's messages to a ModelDef.
#pragma once

#include <onnx.pb.h>

#include <unordered_map>

#include "onnx/definition.h"
#include "onnx/file/external_data.h"

namespace pn::importer {

bool is_four_bit(const onnx::TensorProto& proto);

/// Takes the messages' bytes instead of copying them, and remembers the result: a function may be inlined many times.
class TensorReader {
 public:
  explicit TensorReader(ExternalData& external) : external_(external) {}

  Tensor read(const onnx::TensorProto& proto);
  Tensor read(const onnx::SparseTensorProto& proto);
  /// Of an initializer for which is_four_bit(). Each number gets a byte.
  Tensor read_widened(const onnx::TensorProto& proto);

 private:
  Tensor decode(onnx::TensorProto& proto);

  ExternalData& external_;
  std::unordered_map<const onnx::TensorProto*, Tensor> decoded_;
};

/// Leaves `proto` without its weights.
ModelDef convert_model(onnx::ModelProto& proto, ExternalData& external);

}  // namespace pn::importer
