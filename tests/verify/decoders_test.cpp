// What a decoder's step is made of: thin and packed products, caches, and attention for few queries.
#include "verify/harness.h"

namespace pn::test {
namespace {

ValueId packed_product(Case& net, ValueId x, int64_t columns, op::PackedMatMul form, bool has_zeros) {
  const int64_t depth = net.sizes(x).back().number();
  const int64_t blocks = ceil_div(depth, form.block);
  const double step = 4 / std::sqrt(double(depth)) / double(1 << form.bits);
  std::vector operands{x, net.weights({columns, blocks}, step / 2, step),
                       net.weights({columns, blocks * form.block * form.bits / 8}, 0, 255, DType::U8)};
  if (has_zeros) operands.push_back(net.weights({columns, blocks}, 0, (1 << form.bits) - 1, DType::U8));
  return net.add(form, operands);
}

ValueId plain_product(Case& net, ValueId x, int64_t columns) {
  const int64_t depth = net.sizes(x).back().number();
  return net.matmul(x, net.weights({depth, columns}, -1.7 / std::sqrt(depth), 1.7 / std::sqrt(depth)));
}

ValueId root_mean_norm(Case& net, ValueId x) {
  const ValueId normal = net.add(op::Normalize{net[x].rank() - 1, 1e-5, false}, {x});
  return net.times(normal, net.weights({net.sizes(x).back().number()}, 0.5, 1.5));
}

ValueId gated_layer(Case& net, ValueId x, int64_t width, const std::function<ValueId(ValueId, int64_t)>& product) {
  const ValueId normal = root_mean_norm(net, x);
  const ValueId gate = net.silu(product(normal, width));
  return net.plus(x, product(net.times(gate, product(normal, width)), net.sizes(x).back().number()));
}

ValueId repeated_heads(Case& net, ValueId heads, int64_t group) {
  const Sizes shape = net.sizes(heads);
  const ValueId lifted = net.reshape(heads, {shape[0], shape[1], 1, shape[2], shape[3]});
  const ValueId repeated = net.add(op::Broadcast{{shape[0], shape[1], group, shape[2], shape[3]}}, {lifted});
  return net.reshape(repeated, {shape[0], shape[1] * group, shape[2], shape[3]});
}

/// The last input, lengthened into a new output.
ValueId as_state(Case& net, ValueId lengthened) {
  net.state.push_back({net.inputs.size() - 1, net.outputs.size()});
  net.output(lengthened);
  return lengthened;
}

ValueId split_heads(Case& net, ValueId x, int64_t heads, int64_t width) {
  const Sizes shape = net.sizes(x);
  return net.transpose(net.reshape(plain_product(net, x, heads * width), {shape[0], shape[1], heads, width}),
                       {0, 2, 1, 3});
}

VERIFY(Thin, NormsGatesAndResiduals) {
  for (const int64_t rows : {1, 5}) {
    const ValueId x = net.input({1, rows, 200});
    const ValueId mixed =
        gated_layer(net, x, 72, [&](ValueId from, int64_t to) { return plain_product(net, from, to); });
    net.output(net.gelu(net.linear(net.layer_norm(mixed), 37)));
  }
}

VERIFY(Thin, LongSums) { net.output(net.linear(net.relu(net.linear(net.input({2, 4104}), 40)), 3)); }

VERIFY(Thin, MoreTilesThanBlocks) {
  const ValueId x = net.input({1, 1, 64});
  net.output(net.plus(net.linear(root_mean_norm(net, x), 40010), net.input({1, 1, 40010})));
  net.output(packed_product(net, x, 40010, {4, 32}, false));
}

VERIFY(Thin, Codes) {
  const ValueId x = net.input({1, 1, 160});
  net.output(gated_layer(net, x, 96, [&](ValueId from, int64_t to) {
    return packed_product(net, from, to, {4, 32}, false);
  }));
  net.output(net.relu(net.plus(packed_product(net, x, 21, {4, 16}, true), net.weights({21}))));
  net.output(packed_product(net, x, 7, {8, 128}, true));
  net.output(packed_product(net, net.input({3, 2080}), 33, {8, 32}, false));
}

VERIFY(OpenThin, Codes) {
  const ValueId x = net.input({net.open(0, 2), net.open(1, 70, 1), 96});
  net.output(gated_layer(net, x, 64, [&](ValueId from, int64_t to) {
    return packed_product(net, from, to, {4, 64}, true);
  }));
  net.output(net.plus(packed_product(net, x, 19, {8, 16}, false), net.weights({19})));
}

VERIFY(OpenThin, NormsGatesAndResiduals) {
  const ValueId x = net.input({1, net.open(1, 20, 1), 72});
  net.output(gated_layer(net, x, 40, [&](ValueId from, int64_t to) { return plain_product(net, from, to); }));
}

VERIFY(Cache, UpdatesAnywhere) {
  const ValueId starts = net.input_within({2}, 0, 6, DType::I64);
  const ValueId updates = net.input({2, 3, 3, 5});
  net.output(net.add(op::Append{2, 4, 9}, {net.input({2, 3, 7, 5}), updates, starts}));
  net.output(net.add(op::Append{2, 4, 9}, {net.input({2, 3, 4, 5}), updates}));
  as_state(net, net.add(op::Append{2, 9, 9}, {net.input({2, 3, 9, 5}), updates, starts}));
  as_state(net, net.add(op::Append{1, 2, 12}, {net.input({2, 2}, DType::I64), net.input({2, 3}, DType::I64), starts}));
}

VERIFY(OpenCache, JoinedAndShared) {
  const Size batch = net.open(1, 2, 1);
  const Size past = net.open(0, 300, 40);
  const ValueId x = net.input({batch, net.open(1, 20, 1), 32});
  const auto lengthened = [&](int64_t width) {
    const ValueId fresh = split_heads(net, x, 2, width);
    return repeated_heads(net, as_state(net, net.concat({net.input({batch, 2, past, width}), fresh}, 2)), 3);
  };
  const ValueId keys = lengthened(24);
  const ValueId values = lengthened(16);
  const ValueId mask = net.input({batch, 1, net.sizes(x)[1], net.sizes(keys)[2]});
  net.output(net.add(op::Attention{0.3}, {split_heads(net, x, 6, 24), keys, values, mask}));
}

VERIFY(OpenCache, RowsOfTheirOwnLengths) {
  const Size steps = net.open(1, 3, 1);
  const Size past = net.open(2, 1100, 200);
  const ValueId starts = net.input_within({2}, 0, 2, DType::I64);
  const ValueId x = net.input({2, steps, 16});
  const auto lengthened = [&] {
    const ValueId fresh = split_heads(net, x, 1, 64);
    return as_state(net, net.add(op::Append{2, past, past + steps}, {net.input({2, 1, past, 64}), fresh, starts}));
  };
  const ValueId keys = lengthened();
  net.output(net.add(op::Attention{0.2}, {split_heads(net, x, 1, 64), keys, lengthened()}));
}

VERIFY(OpenCache, KeysFromAnEncoder) {
  const Size keys = net.open(0, 700, 300);
  const ValueId queries = split_heads(net, net.input({1, net.open(1, 3, 1), 16}), 2, 32);
  net.output(net.add(op::Attention{0.2}, {queries, net.input({1, 2, keys, 32}), net.input({1, 2, keys, 32})}));
}

}  // namespace
}  // namespace pn::test
