// y = relu(x * w), for x [batch, 8] and a constant w [8, 4]: small enough to work out in a test.
#pragma once

#include <gmock/gmock.h>
#include <onnx.pb.h>
#include <pacenote/pacenote.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>

namespace pacenote {

class AffineModel : public testing::Test {
 protected:
  static constexpr int kIn = 8, kOut = 4;

  /// Small whole numbers, so that every route gives exactly the same answer.
  static float weight(int row, int column) { return static_cast<float>((row * 3 + column * 5) % 7 - 3); }

  static Tensor input(int64_t batch, int seed) {
    Tensor x(DataType::F32, {batch, kIn});
    for (size_t i = 0; i < x.count(); ++i) x.as<float>()[i] = static_cast<float>((seed + i * i * 7 + seed / 11) % 13);
    return x;
  }

  static std::vector<float> expected(const Tensor& x) {
    std::vector<float> y(x.shape()[0] * kOut);
    for (size_t i = 0; i < y.size(); ++i) {
      for (int k = 0; k < kIn; ++k) y[i] += x.as<float>()[i / kOut * kIn + k] * weight(k, i % kOut);
      y[i] = std::max(y[i], 0.0F);
    }
    return y;
  }

  static std::vector<float> values(const Tensor& y) { return {y.as<float>().begin(), y.as<float>().end()}; }

  static BuilderConfig batches(int64_t most) {
    BuilderConfig config;
    config.profiles = {{.min = {{"x", {1, kIn}}}, .opt = {{"x", {1, kIn}}}, .max = {{"x", {most, kIn}}}}};
    return config;
  }

  void SetUp() override {
    set_log_level(LogLevel::Warning);
    std::filesystem::create_directories(folder);
    onnx::ModelProto proto;
    proto.set_ir_version(8);
    proto.add_opset_import()->set_version(17);
    auto* entry = proto.add_metadata_props();
    entry->set_key("author");
    entry->set_value("a test");
    onnx::GraphProto& graph = *proto.mutable_graph();
    declare(*graph.add_input(), "x", kIn);
    declare(*graph.add_output(), "y", kOut);
    onnx::TensorProto& w = *graph.add_initializer();
    w.set_name("w");
    w.set_data_type(onnx::TensorProto::FLOAT);
    w.add_dims(kIn);
    w.add_dims(kOut);
    for (int i = 0; i < kIn * kOut; ++i) w.add_float_data(weight(i / kOut, i % kOut));
    add_node(graph, "MatMul", {"x", "w"}, "product");
    add_node(graph, "Relu", {"product"}, "y");
    std::ofstream(model, std::ios::binary) << proto.SerializeAsString();
  }

  void TearDown() override { std::filesystem::remove_all(folder); }

  const std::filesystem::path folder = testing::TempDir() + "/pacenote-api-" + std::to_string(::getpid());
  const std::filesystem::path model = folder / "affine.onnx";

 private:
  static void declare(onnx::ValueInfoProto& value, const char* name, int width) {
    value.set_name(name);
    auto& type = *value.mutable_type()->mutable_tensor_type();
    type.set_elem_type(onnx::TensorProto::FLOAT);
    type.mutable_shape()->add_dim()->set_dim_param("batch");
    type.mutable_shape()->add_dim()->set_dim_value(width);
  }

  static void add_node(onnx::GraphProto& graph, const char* op, const std::vector<const char*>& inputs,
                       const char* output) {
    onnx::NodeProto& node = *graph.add_node();
    node.set_op_type(op);
    for (const char* name : inputs) node.add_input(name);
    node.add_output(output);
  }
};

}  // namespace pacenote
