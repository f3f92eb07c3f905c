// Branches, loops and measured sizes, with real layers in and after them.
#include "support/regions.h"
#include "verify/harness.h"

namespace pn::test {
namespace {

VERIFY(OpenMeasure, LayersOnTheRowsThatAreKept) {
  const Size rows = net.open(0, 33);
  const ValueId kept = kept_rows(net, net.input({rows, 16, 3, 4}), net.input({rows}, DType::Bool));
  net.output(net.conv(net.relu(net.conv(kept, {.channels = 16, .kernel = 3})), {.channels = 8}));
  net.output(net.add(op::Reduce{op::Combine::Sum, {0}}, {kept}));
}

VERIFY(OpenMeasure, OneAfterAnother) {
  const ValueId first = kept_rows(net, net.input({70, 8}), net.input({70}, DType::Bool));
  const ValueId lead = net.reshape(net.slice(first, 1, 0, 1), {net.sizes(first)[0]});
  net.output(net.linear(kept_rows(net, first, net.apply(Fn::Less, {lead, net.scalar(0)})), 16));
  net.output(size_as_value(net, net.sizes(first)[0]));
  net.fp32_only = true;
}

VERIFY(OpenMeasure, AFedSizeWithoutABound) {
  const Size rows = net.open(0, op::Measure::kUnbounded, 8);
  net.add(op::Measure{rows}, {net.input_within({}, 0, 70, DType::I64)});
  const ValueId waves = net.plus(net.input({16}), net.apply(Fn::Sin, {net.reshape(net.count_to(rows), {rows, 1})}));
  net.output(net.linear(waves, 8));
  net.output(net.add(op::Normalize{1, 1e-5, true}, {net.transpose(waves, {1, 0})}));
}

VERIFY(OpenIf, BranchesOfDifferentShapesShareWeights) {
  const Size length = net.open(1, 17);
  const ValueId x = net.linear(net.input({length, 16}), 32);
  const ValueId is_short = net.apply(Fn::Less, {size_as_value(net, length), net.scalar(9, DType::I64)});
  const ValueId y = branch(
      net, is_short, {x, net.input({net.open(0, 5), 32}), net.weights({32, 24}, -0.3, 0.3)},
      [](Net& n, const Values& in) {
        return Values{n.relu(n.matmul(n.concat({in[1], in[0]}, 0), in[2])), in[0]};
      },
      [](Net& n, const Values& in) {
        return Values{n.matmul(in[0], in[2]), n.sigmoid(in[0])};
      });
  net.output(net.linear(y, 8));
  net.output(y);
  net.output(y + 1);
}

VERIFY(OpenLoop, GrowsACacheAndCollects) {
  const Size trips = net.open(0, 5);
  const LoopForm form{
      size_as_value(net, trips), {net.input({net.open(1, 9), 16}), net.input({1, 16})}, {net.input({trips, 16})}, 0};
  const ValueId results = loop(net, form, [](Net& n, const Values& in) {
    const ValueId step = n.plus(in[3], n.add(op::Gather{0}, {in[4], in[0]}));
    const ValueId cache = n.concat({in[2], n.apply(Fn::Tanh, {n.linear(step, 16)})}, 0);
    const ValueId state = n.matmul(n.softmax(n.matmul(step, n.transpose(cache, {1, 0}))), cache);
    return Values{in[1], cache, state, n.linear(state, 4)};
  });
  for (int i = 0; i < 3; ++i) net.output(results + i);
  net.slack = 2;
}

}  // namespace
}  // namespace pn::test
