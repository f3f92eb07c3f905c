// Random graphs of views, broadcasts and arithmetic at any rank, with the small extents and the neutral constants that
// make patterns nearly match.
#include "passes/optimized.h"
#include "passes/rewriter.h"

namespace pn::test {
namespace {

class RandomAlgebra {
 public:
  explicit RandomAlgebra(uint64_t seed) : net(seed), random_(seed) {
    pool_.push_back(net.input(any_shape(random_.integer(1, 4))));
    for (int64_t steps = random_.integer(3, 14); steps > 0; --steps) {
      const ValueId made = step(random_.chance(0.8) ? pool_.back() : any());
      if (net[made].count().number() <= 600) pool_.push_back(made);
    }
    net.output(pool_.back());
    while (random_.chance(0.3)) net.output(any());
    net.tidy();
  }

  Net net;

 private:
  int64_t below(int64_t count) { return random_.integer(0, count - 1); }
  ValueId any() { return pool_[below(std::ssize(pool_))]; }
  Shape any_shape(int64_t rank) {
    Shape shape(rank);
    for (int64_t& extent : shape) extent = random_.chance(0.1) ? 8 : random_.integer(1, 4);
    return shape;
  }
  Shape any_order(int64_t rank) {
    Shape order = passes::identity_order(rank);
    for (int64_t axis = rank - 1; axis > 0; --axis) std::swap(order[axis], order[below(axis + 1)]);
    return order;
  }

  /// Something that broadcasts against x, and may add an axis to it.
  ValueId operand_for(ValueId x) {
    constexpr double kNotable[] = {0, 1, 2, 0.5, -1, 3};
    if (const ValueId other = any(); net.shape(other) == net.shape(x) && random_.chance(0.6)) return other;
    Shape shape(net.shape(x).begin() + below(net[x].rank() + 1), net.shape(x).end());
    for (int64_t& extent : shape) extent = random_.chance(0.6) ? 1 : extent;
    if (shape.size() == net.shape(x).size() && shape.size() < 4 && random_.chance(0.2))
      shape.insert(shape.begin(), 1 + below(2));
    if (random_.chance(0.4)) return net.add_constant(Tensor::filled(DType::F32, shape, kNotable[below(6)]));
    return random_.chance(0.7) ? net.weights(shape) : net.input(shape);
  }

  ValueId arithmetic(ValueId x) {
    constexpr Fn kBinary[] = {Fn::Add, Fn::Add, Fn::Sub, Fn::Mul, Fn::Mul, Fn::Min, Fn::Max};
    std::vector<ValueId> operands{x, operand_for(x)};
    if (random_.chance(0.3)) std::swap(operands[0], operands[1]);
    return net.apply(kBinary[below(7)], operands);
  }

  ValueId regrouped(ValueId x) {
    Shape shape(random_.integer(1, 4), 1);
    for (int64_t left = net[x].count().number(), factor = 2; left > 1;) {
      if (left % factor != 0) {
        ++factor;
        continue;
      }
      shape[below(std::ssize(shape))] *= factor;
      left /= factor;
    }
    return net.reshape(x, shape);
  }

  ValueId sliced(ValueId x, int64_t axis) {
    const int64_t extent = net.shape(x)[axis];
    const int64_t start = below(extent);
    const int64_t stride = random_.chance(0.7) ? 1 : 2;
    const bool backwards = random_.chance(0.2);
    const int64_t room = (backwards ? start : extent - 1 - start) / stride + 1;
    return net.slice(x, axis, start, 1 + below(room), backwards ? -stride : stride);
  }

  ValueId product(ValueId x) {
    if (net[x].rank() < 2) return x;
    Shape right{net.shape(x).back(), any_shape(1)[0]};
    if (random_.chance(0.5)) return net.matmul(x, net.weights(right, -0.6, 0.6));
    if (random_.chance(0.5)) return net.matmul(net.input({right[1], net.shape(x)[net[x].rank() - 2]}), x);
    right.insert(right.begin(), net.shape(x).begin() + below(net[x].rank() - 1), net.shape(x).end() - 2);
    return net.matmul(x, net.input(right));
  }

  ValueId disturbed(ValueId x) {
    while (net[x].rank() >= 2 && random_.chance(0.45)) {
      Shape order = passes::identity_order(net[x].rank());
      std::swap(order[order.size() - 2], order.back());
      Shape flat{net[x].count().number() / (net.shape(x).back() * net.shape(x).end()[-2]), net.shape(x).end()[-2],
                 net.shape(x).back()};
      const int64_t kind = below(5);
      x = kind == 0 ? net.transpose(x, order) : kind == 1 ? net.reshape(x, flat) : arithmetic(x);
    }
    return x;
  }

  ValueId nearly_attention(ValueId x) {
    if (net[x].rank() < 2) return x;
    const ValueId scores = disturbed(product(x));
    const ValueId weights = net.add(op::Softmax{net[scores].rank() - 1 - below(3) / 2}, {scores});
    return product(random_.chance(0.5) ? weights : disturbed(weights));
  }

  ValueId step(ValueId x) {
    const int64_t axis = below(net[x].rank());
    switch (below(16)) {
      case 0:
      case 1:
        return regrouped(x);
      case 2:
      case 3:
        return net.transpose(x, any_order(net[x].rank()));
      case 4:
        return sliced(x, axis);
      case 5:
        return net.concat({sliced(x, axis), sliced(x, axis), random_.chance(0.5) ? x : net.relu(x)}, axis);
      case 6:
        return net.add(op::Gather{axis},
                       {x, net.weights({1 + below(3)}, -net.shape(x)[axis], net.shape(x)[axis] - 1, DType::I64)});
      case 7:
        return net.add(op::Broadcast{broadcast_shapes(net.shape(x), net.shape(operand_for(x)))}, {x});
      case 8:
        return net.add(op::Reduce{random_.chance(0.7) ? op::Combine::Max : op::Combine::Mean, {axis}}, {x});
      case 9:
        return random_.chance(0.7) ? net.sigmoid(x) : net.times(net.sigmoid(x), arithmetic(x));
      case 10:
        return product(x);
      case 11:
      case 12:
        return nearly_attention(x);
      default:
        return arithmetic(x);
    }
  }

  Random random_;
  std::vector<ValueId> pool_;
};

TEST(RandomAlgebra, KeepsItsResults) {
  const char* wanted = std::getenv("PACENOTE_VERIFY_SEEDS");
  const uint64_t seeds = wanted ? std::stoull(wanted) : 2000;
  uint64_t attentions = 0;
  for (uint64_t seed = 1; seed <= seeds && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    attentions += count_of<op::Attention>(optimized(RandomAlgebra(seed).net, "", 1e-3));
  }
  EXPECT_GT(attentions, seeds / 20);
}

}  // namespace
}  // namespace pn::test
