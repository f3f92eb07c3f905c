// Seeded random networks. Every step keeps its result near the size of its operands, and none has a jump, so that any
// correct build lands close to the reference.
#pragma once

#include "support/blocks.h"

namespace pn::test {

class RandomGraph {
 public:
  static void fill(Net& net, uint64_t seed) {
    RandomGraph maker(net, seed);
    maker.grow({maker.among({1, 1, 2}), maker.channels(), maker.among({4, 6, 7, 10}), maker.among({4, 5, 8, 9})});
  }

  /// The height is open, and mostly the batch and the width too.
  static void fill_open(Net& net, uint64_t seed) {
    RandomGraph maker(net, seed);
    const auto side = [&] { return maker.random_.chance(0.3) ? 2 * net.open(1, 8, 3) : net.open(1, 17, 7); };
    maker.grow({maker.random_.chance(0.7) ? net.open(maker.among({0, 1}), 3, 2) : 1, maker.channels(), side(),
                maker.random_.chance(0.7) ? side() : maker.among({4, 5, 8})});
  }

 private:
  static constexpr int64_t kMostElements = 12000;

  RandomGraph(Net& net, uint64_t seed) : net_(net), random_(seed) {}

  void grow(const Sizes& input) {
    pool_.push_back(net_.input(input));
    for (int64_t steps = random_.integer(4, 12); steps > 0; --steps) {
      const ValueId made = step(recent());
      if (net_[made].count().typical() <= kMostElements) pool_.push_back(made);
    }
    net_.output(pool_.back());
    while (random_.chance(0.4)) net_.output(any());
    net_.tidy();
  }

  int64_t among(const Shape& choices) { return choices[random_.integer(0, std::ssize(choices) - 1)]; }
  int64_t channels() { return among({3, 8, 12, 16, 16, 24, 32}); }
  ValueId any() { return pool_[random_.integer(0, std::ssize(pool_) - 1)]; }
  ValueId recent() { return random_.chance(0.75) ? pool_.back() : any(); }

  /// An earlier value that agrees with x on every axis but `free_axis`; perhaps x itself.
  ValueId partner(ValueId x, int64_t free_axis = -1) {
    for (int attempt = 0; attempt < 8; ++attempt) {
      const ValueId other = any();
      Sizes shape = net_.sizes(other);
      if (free_axis >= 0) shape[free_axis] = net_.sizes(x)[free_axis];
      if (other != x && shape == net_.sizes(x)) return other;
    }
    return x;
  }

  ValueId activation(ValueId x) {
    switch (random_.integer(0, 7)) {
      case 0:
        return net_.relu(x);
      case 1:
        return net_.silu(x);
      case 2:
        return net_.gelu(x);
      case 3:
        return hard_swish(net_, x);
      case 4:
        return net_.apply(Fn::Tanh, {x});
      case 5:
        return batch_norm(net_, x);
      default:
        return x;
    }
  }

  ValueId convolution(ValueId x) {
    const int64_t own = net_.sizes(x)[1].number();
    ConvShape form{random_.chance(0.4) ? own : channels(), among({1, 1, 3, 3, 5}), among({1, 1, 1, 2})};
    if (form.channels == own && random_.chance(0.4)) form.groups = own % 4 == 0 ? among({own, own, 4}) : own;
    if (random_.chance(0.1)) form.dilation = 2;
    return activation(random_.chance(0.1) ? net_.conv_transpose(x, form) : net_.conv(x, form));
  }

  ValueId rearrangement(ValueId x) {
    const Sizes shape = net_.sizes(x);
    const int64_t axis = among({1, 1, 1, 2, 3});
    switch (random_.integer(0, 5)) {
      case 0:
        return net_.transpose(x, random_.chance(0.5) || !shape[3].is_number() ? Shape{0, 1, 3, 2} : Shape{0, 3, 1, 2});
      case 1:
        return net_.reshape(x, {shape[0], shape[1], shape[3], shape[2]});
      case 2:
        return net_.slice(x, axis, shape[axis] - 1, ceil_div(shape[axis], 2), -2);
      case 3:
        return net_.add(op::Pad{{0, 0, among({0, 1}), 1}, {0, 0, 1, among({0, 2})}, 0.5 * among({0, 0, 1})}, {x});
      case 4:
        return shape[2].is_multiple_of(2) && shape[3].is_multiple_of(2) ? space_to_depth(net_, x)
                                                                        : net_.add(op::Upsample{{1, 1, 2, 2}}, {x});
      default:
        return net_.slice(x, axis, shape[axis] / 2 * among({0, 1}), ceil_div(shape[axis], 2));
    }
  }

  ValueId token_layer(ValueId x) {
    const Sizes shape = net_.sizes(x);
    const int64_t width = shape[1].number();
    ValueId tokens = net_.transpose(net_.reshape(x, {shape[0], shape[1], shape[2] * shape[3]}), {0, 2, 1});
    // Normalising magnifies the rounding of rows that are nearly constant.
    if (width >= 8 && random_.chance(0.5)) tokens = net_.layer_norm(net_.plus(tokens, net_.weights({width})));
    const bool attends =
        (shape[2] * shape[3]).typical() <= 100 && (shape[2] * shape[3]).high() <= 400 && random_.chance(0.5);
    tokens = attends ? token_attention(net_, net_.apply(Fn::Tanh, {tokens}), width % 2 == 0 ? 2 : 1)
                     : net_.linear(tokens, width);
    return activation(net_.reshape(net_.transpose(tokens, {0, 2, 1}), shape));
  }

  ValueId step(ValueId x) {
    const int64_t axis = among({1, 1, 1, 2, 3});
    switch (random_.integer(0, 13)) {
      case 0:
      case 1:
        return activation(net_.apply(random_.chance(0.8) ? Fn::Add : Fn::Max, {x, partner(x)}));
      case 2:
      case 3:
        return net_.concat({partner(x, axis), x}, axis);
      case 4:
      case 5:
        return rearrangement(x);
      case 6: {
        const op::Combine combine = random_.chance(0.6) ? op::Combine::Max : op::Combine::Mean;
        const int64_t kernel = among({3, 5});
        return net_.pool(x, combine, kernel, among({1, 1, 2}));
      }
      case 7:
        return net_.times(
            x, net_.sigmoid(net_.add(op::Reduce{op::Combine::Mean, axis == 1 ? Shape{2, 3} : Shape{1}}, {x})));
      case 8:
        return token_layer(x);
      default:
        return convolution(x);
    }
  }

  Net& net_;
  Random random_;
  std::vector<ValueId> pool_;  // All of rank 4.
};

}  // namespace pn::test
