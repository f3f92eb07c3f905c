#include "engine/padding.h"

#include <gtest/gtest.h>

#include <functional>

namespace pn::engine {
namespace {

/// Makes the output from the input x, which is [batch, 4].
using Body = std::function<ValueId(Graph&, ValueId x, int64_t batch)>;

bool can_pad(const Body& body) {
  const auto at = [&](int64_t batch) {
    Graph graph;
    graph.add_output("y", body(graph, graph.add_input("x", DType::F32, {batch, 4}), batch));
    return graph;
  };
  return computes_prefix(at(5), at(6));
}

Body only(const Op& op) {
  return [op](Graph& graph, ValueId x, int64_t) { return graph.add(op, {x}); };
}

TEST(Padding, WorkWithinEachEntryIsProved) {
  EXPECT_TRUE(can_pad(only(op::Softmax{1})));
  EXPECT_TRUE(can_pad(only(op::Reduce{op::Combine::Max, {1}})));
  EXPECT_TRUE(can_pad(only(op::Normalize{1})));
  EXPECT_TRUE(can_pad([](Graph& graph, ValueId x, int64_t batch) {
    const ValueId turned = graph.add(op::Softmax{0}, {graph.add(op::Transpose{{1, 0}}, {x})});
    return graph.add(op::Reshape{{batch * 2, 2}}, {graph.add(op::Transpose{{1, 0}}, {turned})});
  }));
  EXPECT_TRUE(can_pad([](Graph& graph, ValueId x, int64_t batch) {
    return graph.add(op::Concat{1}, {x, graph.add_constant(Tensor::filled(DType::F32, {batch, 1}, 3))});
  }));
}

TEST(Padding, WorkAcrossEntriesIsRefused) {
  EXPECT_FALSE(can_pad(only(op::Softmax{0})));
  EXPECT_FALSE(can_pad(only(op::Reduce{op::Combine::Max, {0, 1}})));
  EXPECT_FALSE(can_pad(only(op::Normalize{0})));
  EXPECT_FALSE(can_pad(only(op::TopK{0, 2})));
  EXPECT_FALSE(can_pad(only(op::Pad{{0, 0}, {1, 0}})));
  EXPECT_FALSE(can_pad([](Graph& graph, ValueId x, int64_t) { return graph.add(op::Concat{0}, {x, x}); }));
  EXPECT_FALSE(can_pad([](Graph& graph, ValueId x, int64_t) {
    return graph.add(op::MatMul{}, {graph.add(op::Transpose{{1, 0}}, {x}), x});
  }));
  EXPECT_FALSE(can_pad([](Graph& graph, ValueId x, int64_t) {
    return graph.add(op::Gather{0}, {x, graph.add_constant(Tensor::from_integers({1}, {-1}))});
  }));
}

TEST(Padding, DependenceOnTheBatchSizeIsRefused) {
  EXPECT_FALSE(can_pad([](Graph& graph, ValueId x, int64_t batch) {
    return graph.apply(Fn::Div, {x, graph.add_constant(Tensor::filled(DType::F32, {}, batch))});
  }));
  EXPECT_FALSE(can_pad([](Graph& graph, ValueId x, int64_t batch) {
    return graph.add(op::Slice{{batch - 1, 0}, {-1, 1}, {batch, 4}}, {x});
  }));
}

TEST(Padding, ABatchThatIsNotOutermostInMemoryIsRefused) {
  EXPECT_FALSE(can_pad(only(op::Transpose{{1, 0}})));
  EXPECT_FALSE(can_pad([](Graph& graph, ValueId x, int64_t batch) {
    return graph.add(op::Reshape{{4 * batch}}, {graph.add(op::Transpose{{1, 0}}, {x})});
  }));
}

}  // namespace
}  // namespace pn::engine
