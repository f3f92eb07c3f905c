// Checks a tensor-core tactic against the reference, tile by tile. A GPU tries many tiles of each layer, and the
// emulator, which is slow to compile, a few; PACENOTE_TEST_TILES sets how many.
#pragma once

#include <cstdlib>

#include "cuda/compiler/target.h"
#include "cuda/runtime/plan.h"
#include "reference/evaluate.h"
#include "support/net.h"

namespace pn::cuda {

using test::ConvShape;

/// States layers with their storage types, as the choice of precision would leave them.
class StoredNet : public test::Net {
 public:
  explicit StoredNet(DType type) : type_(type) {}

  /// An activation, stored by an earlier kernel as the layer's own type.
  ValueId activation(const Sizes& shape) {
    return relabel(add(op::Pool{op::Combine::Max, Shape(shape.size() - 2, 1), unit_window(shape)}, {input(shape)}), 1);
  }
  ValueId tokens(const Sizes& shape) { return relabel(add(op::Reduce{op::Combine::Sum, {0}}, {input(shape)}), 1); }

  /// Gives the weights of the product behind `sums` the layer's type.
  ValueId narrow_weights(ValueId sums) {
    layer_ = nodes.back().name;
    Value& weights = values[nodes.back().inputs[1]];
    const int64_t axis = nodes.back().as<op::Conv>() ? 0 : 1;
    if (size_of(type_) == 1) {
      weights.type = type_ == DType::U8 ? DType::I8 : type_;
      const Shape shape = weights.shape.numbers();
      weights.constant = test::random_tensor(shape, 7, -127, 127, weights.type);
      weights.quantization = {std::vector<float>(shape[axis]), axis};
      for (int64_t i = 0; i < shape[axis]; ++i) {
        weights.quantization->scales[i] = (1 + i % 3) * 0.005F / std::sqrt(element_count(shape) / shape[axis]);
      }
    } else {
      weights.constant = weights.constant->converted(weights.type = type_);
    }
    return sums;
  }

  /// relu(sums * a + other), with a constant for each channel, stored as the layer's type.
  void finish(ValueId sums, const Shape& per_channel, ValueId other) {
    Expr expr;
    const int32_t scaled = expr.apply(Fn::Mul, expr.input(0, DType::F32), expr.input(1, DType::F32));
    expr.apply(Fn::Relu, expr.apply(Fn::Add, scaled, expr.input(2, DType::F32)));
    const ValueId result = relabel(add(op::Map{expr}, {sums, weights(per_channel, 0.5, 1), other}), 4);
    output(cast(result, DType::F32));
  }

  ValueId relabel(ValueId value, float range) {
    labels_.emplace_back(value, range);
    return value;
  }
  /// A view or a concatenation is stored as its inputs are.
  ValueId alike(ValueId value) { return relabel(value, 1); }
  std::vector<Shape> points{{}};
  std::vector<std::string> named_tiles;  // In place of those on offer.
  void name_layer() { layer_ = nodes.back().name; }
  void name_layer(std::string name) { layer_ = std::move(name); }

  /// Compares each of some tiles whose names start with `family`. With open sizes, one plan runs at each of `points`.
  void check(std::string_view family, double tolerance = 0);

 private:
  static op::Window unit_window(const Sizes& shape) {
    const size_t axes = shape.size() - 2;
    return {Shape(axes, 1), Shape(axes, 1), Shape(axes, 0), Shape(axes, 0)};
  }

  DType type_;
  std::string layer_;
  std::vector<std::pair<ValueId, float>> labels_;
};

inline std::vector<Tensor> run_plan(const Plan& plan, Session* session, const std::vector<Tensor>& inputs,
                                    SymbolValues sizes) {
  session->set_sizes(sizes);
  for (size_t i = 0; i < inputs.size(); ++i)
    session->write_input(i, inputs[i].data(), inputs[i].byte_size(), Memory::Host, nullptr);
  session->enqueue(nullptr);
  std::vector<Tensor> outputs;
  for (const SizedPort& port : program_of(plan).outputs) {
    outputs.emplace_back(port.type, port.shape.at(sizes));
    session->read_output(outputs.size() - 1, outputs.back().data(), Memory::Host, nullptr);
  }
  session->synchronize(nullptr);
  return outputs;
}

inline void StoredNet::check(std::string_view family, double tolerance) {
  if (const std::string reason = unavailable_reason(); !reason.empty()) GTEST_SKIP() << reason;
  const DeviceFacts device = build_target(0).facts;
  if ((family.starts_with("wgmma") || family.starts_with("mlp") || family == "flashgroup") && !device.has_warpgroups)
    GTEST_SKIP() << "needs sm_90";
  if (!named_tiles.empty() && device.shared_bytes_per_block < 99 << 10) GTEST_SKIP() << "needs sm_80";
  if (type_ == DType::F8E4M3 && !device.multiplies_fp8) GTEST_SKIP() << "needs sm_89";
  if ((type_ == DType::BF16 || type_ == DType::F32) && !device.multiplies_bf16) GTEST_SKIP() << "needs sm_80";
  for (const auto& [value, range] : labels_) {
    values[value].type = type_;
    if (size_of(type_) == 1) values[value].quantization = {{range / 120}, 0, type_ == DType::U8 ? 125 : 0};
  }
  if (tolerance == 0)
    tolerance = type_ == DType::F8E4M3 ? 0.14 : size_of(type_) == 1 ? 0.09 : type_ == DType::BF16 ? 0.02 : 0.004;

  const auto backend = find_backend("cuda").create({});
  const std::string option = site_option(*find_knob("cuda:tactic"), layer_);
  const Route one_class = Route::parse("-cuda:class_width=whole");
  std::vector<std::string> tiles;
  for (const Site& site : backend->advise(*this, Choices(one_class), 0).sites) {
    if (site.option == option) tiles = site.values;
  }
  std::erase_if(tiles, [&](const std::string& name) { return name.find(family) == std::string::npos; });
  ASSERT_FALSE(tiles.empty());
  const char* asked = std::getenv("PACENOTE_TEST_TILES");
  size_t count = std::min<size_t>(tiles.size(), asked ? std::atoi(asked) : device.name == "Emulated GPU" ? 1 : 6);
  if (!named_tiles.empty()) count = (tiles = named_tiles).size();
  std::vector<Choices> builds;
  for (size_t i = 0; i < count; ++i)
    builds.emplace_back(one_class.with(Route::parse(option + "=" + tiles[i * tiles.size() / count])));
  std::vector<PendingPlan> plans;
  plans.reserve(count);
  for (Choices& choices : builds) plans.push_back(backend->begin_lowering(*this, choices));

  std::vector<std::vector<Tensor>> data, expected;
  for (const Shape& point : points) {
    expected.push_back(reference::evaluate(*this, data.emplace_back(test::random_inputs(*this, 1, point))));
  }
  for (size_t build = 0; build < count; ++build) {
    const auto plan = plans[build].wait();
    const auto session = plan->load(0)->create_session({});
    for (size_t i = 0; i < points.size(); ++i) {
      EXPECT_TRUE(test::close(run_plan(*plan, session.get(), data[i], points[i]), expected[i], tolerance))
          << builds[build].route().text() << " at " << shape_text(points[i]);
    }
  }
}

/// Enough rows that each multiprocessor gets several tiles.
inline int64_t rows_for_rounds(int64_t rows_in_round) {
  return (unavailable_reason().empty() ? build_target(0).facts.multiprocessors : 1) * rows_in_round + 77;
}

}  // namespace pn::cuda
