// Changed bytes seldom leave a model that parses, so most mutations change one field of the parsed model instead.
#include <onnx.pb.h>

#include <cmath>
#include <random>

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t capacity);

namespace {

class ModelMutator {
 public:
  explicit ModelMutator(unsigned seed) : random_(seed) {}

  size_t below(size_t count) { return random_() % count; }

  void mutate(onnx::ModelProto& model) {
    if (below(12) == 0) return one_of(*model.mutable_opset_import()).set_version(6 + below(24));
    mutate(*model.mutable_graph());
  }

 private:
  template <class List>
  typename List::value_type& one_of(List& list) {
    return list.empty() ? *list.Add() : list[below(list.size())];
  }

  int64_t number() {
    constexpr int64_t kLarge[] = {INT64_MIN, INT32_MIN, 1000, INT32_MAX, int64_t{1} << 40, int64_t{1} << 62, INT64_MAX};
    return below(4) == 0 ? kLarge[below(std::size(kLarge))] : static_cast<int64_t>(below(9)) - 3;
  }

  float real() { return below(4) == 0 ? NAN : below(4) == 0 ? INFINITY : static_cast<float>(number()) / 2; }

  template <class List>
  void resize(List& list) {
    list.empty() || below(2) == 0 ? void(list.Add()) : list.RemoveLast();
  }

  void mutate(onnx::GraphProto& graph) {
    onnx::NodeProto& node = one_of(*graph.mutable_node());
    const size_t choice = below(10);
    if (choice < 3 && node.attribute_size() > 0) return mutate(one_of(*node.mutable_attribute()));
    if (choice < 6 && graph.initializer_size() > 0) return mutate(one_of(*graph.mutable_initializer()));
    if (choice == 6) return resize(below(2) == 0 ? *node.mutable_input() : *node.mutable_output());
    if (choice == 7) return void(one_of(*node.mutable_input()) = below(2) == 0 ? "" : one_of(*node.mutable_input()));
    onnx::TypeProto::Tensor& type = *one_of(*graph.mutable_input()).mutable_type()->mutable_tensor_type();
    if (below(4) == 0) return type.set_elem_type(1 + below(17));
    if (below(3) == 0) return resize(*type.mutable_shape()->mutable_dim());
    one_of(*type.mutable_shape()->mutable_dim()).set_dim_value(number());
  }

  void mutate(onnx::AttributeProto& attribute) {
    if (attribute.has_g()) return mutate(*attribute.mutable_g());
    if (attribute.has_t()) return mutate(*attribute.mutable_t());
    if (attribute.has_i()) return attribute.set_i(number());
    if (attribute.has_f()) return attribute.set_f(real());
    below(4) == 0 ? resize(*attribute.mutable_ints()) : void(one_of(*attribute.mutable_ints()) = number());
  }

  /// Changes one value, or makes a tensor of another shape.
  void mutate(onnx::TensorProto& tensor) {
    const bool integers = tensor.data_type() == onnx::TensorProto::INT64;
    const size_t size = integers ? sizeof(int64_t) : sizeof(float);
    std::string& bytes = *tensor.mutable_raw_data();
    if (bytes.size() >= size && below(3) > 0) {
      const int64_t whole = number();
      const float fraction = real();
      std::memcpy(&bytes[below(bytes.size() / size) * size], integers ? static_cast<const void*>(&whole) : &fraction,
                  size);
      return;
    }
    if (!integers) tensor.set_data_type(onnx::TensorProto::FLOAT);
    below(2) == 0 ? resize(*tensor.mutable_dims()) : void(one_of(*tensor.mutable_dims()) = below(4));
    size_t count = 1;
    for (const int64_t extent : tensor.dims()) count *= extent;
    bytes.resize(count % 1024 * size);
  }

  std::minstd_rand random_;
};

}  // namespace

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t capacity, unsigned seed) {
  ModelMutator mutator(seed);
  onnx::ModelProto model;
  if (mutator.below(5) > 0 && model.ParseFromArray(data, static_cast<int>(size))) {
    mutator.mutate(model);
    if (model.SerializeToArray(data, static_cast<int>(capacity))) return model.ByteSizeLong();
  }
  return LLVMFuzzerMutate(data, size, capacity);
}
