// Every primitive but the products, with open sizes on each kind of axis.
#include "verify/harness.h"

namespace pn::test {
namespace {

using op::Combine;

VERIFY(OpenMap, Broadcasts) {
  const Size rows = net.open(0, 9);
  const Size columns = net.open(0, 70);
  const ValueId x = net.input({rows, 3, columns});
  net.output(net.silu(net.plus(x, net.input({columns}))));
  net.output(net.times(net.input({rows, 1, 1}), net.plus(x, net.weights({3, 1}))));
  net.output(net.apply(Fn::Less, {net.input({rows, 1}, DType::I64), net.input({columns}, DType::I64)}));
}

VERIFY(OpenCount, Ranges) {
  const Size length = net.open(0, 300);
  const ValueId x = net.input({length});
  net.output(net.add(op::Count{length - 1, -1, length}, {}));
  net.output(net.add(op::Count{length / 3, length, 2}, {}));
  net.output(net.times(x, net.count_to(length)));
  net.output(net.add(op::Count{5, 2, 3}, {}));
}

VERIFY(OpenTerminals, InputsAndRepeats) {
  const Size length = net.open(0, 33);
  const ValueId x = net.input({length, 3});
  const ValueId y = net.relu(x);
  for (const ValueId value : {x, y, y, net.reshape(y, {3 * length}), net.slice(net.weights({40, 5}), 0, 2, length)}) {
    net.output(value);
  }
  net.input({2 * net.open(0, 5) + 1});
}

VERIFY(OpenViews, TransposeThenReshape) {
  const Size a = net.open(0, 5);
  const Size b = net.open(1, 67);
  net.output(net.reshape(net.transpose(net.input({a, 3, b, 7}), {2, 0, 3, 1}), {b * a, 21}));
  net.output(net.transpose(net.input({b, net.open(1, 130)}), {1, 0}));
}

VERIFY(OpenViews, SlicesAndBroadcasts) {
  const Size rows = net.open(1, 20);
  const Size columns = net.open(0, 35);
  const ValueId x = net.input({3, rows, columns});
  net.output(net.relu(net.slice(net.slice(x, 1, rows / 2, rows - rows / 2), 2, columns - 1, ceil_div(columns, 2), -2)));
  net.output(net.slice(x, 2, greatest(columns - 8, 0), least(columns, 8)));
  net.output(net.add(op::Broadcast{{2, 3, columns, columns}}, {net.slice(x, 1, rows - 1, 1)}));
}

VERIFY(OpenViews, Shuffles) {
  const Size batch = net.open(1, 3);
  const Size height = net.open(1, 9);
  const Size width = net.open(1, 17);
  const ValueId x = net.features({batch, 24, height, width});
  const ValueId grouped = net.reshape(x, {batch, 2, 12, height, width});
  net.output_through_layer(net.reshape(net.transpose(grouped, {0, 2, 1, 3, 4}), net.sizes(x)));
  const ValueId blocks = net.reshape(x, {batch, 6, 2, 2, height, width});
  net.output(net.reshape(net.transpose(blocks, {0, 1, 4, 2, 5, 3}), {batch, 6, 2 * height, 2 * width}));
}

VERIFY(OpenConcat, EveryAxis) {
  const Size batch = net.open(0, 3);
  const Size length = net.open(0, 33);
  const ValueId a = net.input({batch, 3, length});
  const ValueId b = net.relu(net.input({batch, 3, length}));
  for (int64_t axis = 0; axis < 3; ++axis) net.output(net.concat({a, b, a}, axis));
  net.output(net.sigmoid(net.concat({net.input({batch, 3, net.open(0, 9)}), b, net.input({batch, 3, 1})}, 2)));
}

VERIFY(OpenPad, FixedAndOpenAmounts) {
  const Size length = net.open(0, 40);
  const ValueId x = net.input({2, length, 3});
  net.output(net.add(op::Pad{{1, 2, 0}, {0, 1, 3}, -2.5}, {x}));
  net.output(net.add(op::Pad{{0, length % 3, 0}, {0, round_up(length, 8) - length, 0}}, {x}));
  const Size side = net.open(1, 12);
  const op::Pad same{{0, 0, side % 2, 0}, {0, 0, 1, 2}};
  net.output(net.conv(net.add(same, {net.features({1, 16, side, 5})}), {.channels = 8, .kernel = 3, .stride = 2}));
}

VERIFY(OpenUpsample, UnevenFactors) {
  net.output(net.add(op::Upsample{{1, 2, 3, 2}}, {net.input({net.open(0, 2), 3, net.open(1, 5), net.open(1, 17)})}));
}

VERIFY(OpenGather, RowsColumnsAndElements) {
  const Size count = net.open(0, 33);
  const Size rows = net.open(7, 20);
  const ValueId indices = net.input_within({2, count}, -7, 6, DType::I64);
  net.output(net.add(op::Gather{0}, {net.weights({7, 40}), indices}));
  net.output(net.add(op::Gather{1}, {net.input({net.open(1, 3), rows, net.open(1, 9)}), indices}));
  net.output(net.add(op::GatherElements{1}, {net.transpose(net.input({rows, 2}), {1, 0}), indices}));
}

VERIFY(OpenScatter, WithRepeatedIndices) {
  const Size count = net.open(0, 17);
  const Size width = net.open(1, 9);
  const std::vector<ValueId> operands{net.input({net.open(5, 9), width}),
                                      net.input_within({count, width}, -5, 4, DType::I64), net.input({count, width})};
  for (const Combine combine : {Combine::Replace, Combine::Sum, Combine::Max}) {
    net.output(net.add(op::Scatter{0, combine}, operands));
  }
}

VERIFY(OpenReduce, EveryCombine) {
  const ValueId x = net.input_within({net.open(0, 4), 5, net.open(0, 17)}, 0.9, 1.1);
  for (const Combine combine : {Combine::Sum, Combine::Mean, Combine::Product, Combine::Max, Combine::Min}) {
    net.output(net.add(op::Reduce{combine, {0, 2}}, {x}));
  }
  net.output(net.add(op::Reduce{Combine::Mean, {1}}, {x}));
}

VERIFY(OpenReduce, LongRowsAndColumns) {
  const ValueId x = net.input_within({net.open(1, 3), net.open(1, 5003, 100)}, 0, 2);
  net.output(net.add(op::Reduce{Combine::Sum, {1}}, {x}));
  net.output(net.add(op::Reduce{Combine::Mean, {0, 1}}, {x}));
  net.output(net.add(op::Reduce{Combine::Max, {0}}, {net.reshape(x, {net.sizes(x)[1], net.sizes(x)[0]})}));
}

VERIFY(OpenReduce, ArgExtremeWithTies) {
  const ValueId x = net.cast(net.input_within({net.open(0, 4), net.open(1, 71), 3}, 0, 9, DType::I32), DType::F32);
  net.output(net.add(op::ArgExtreme{1, true, false}, {x}));
  net.output(net.add(op::ArgExtreme{2, false, true}, {x}));
}

VERIFY(OpenAccumulate, BothWays) {
  const ValueId x = net.input_within({net.open(1, 3), net.open(0, 70), 2}, 0.9, 1.1);
  net.output(net.add(op::Accumulate{1}, {x}));
  net.output(net.add(op::Accumulate{1, Combine::Product, true, true}, {x}));
  net.output(net.add(op::Accumulate{2, Combine::Sum, true, false}, {x}));
}

VERIFY(OpenSoftmax, EveryAxis) {
  const ValueId x = net.input_within({net.open(0, 3), 16, net.open(0, 65)}, -8, 8);
  for (int64_t axis = 0; axis < 3; ++axis) net.output(net.add(op::Softmax{axis, axis == 1}, {x}));
  net.output(net.softmax(net.input_within({2, net.open(1, 3001, 40)}, 90, 100)));
}

VERIFY(OpenNormalize, FixedAndOpenRows) {
  net.output(net.layer_norm(net.input({net.open(0, 2), net.open(1, 9), 96})));
  net.output(net.add(op::Normalize{1, 1e-3, false}, {net.input({3, net.open(1, 33), 5})}));
  net.output(net.add(op::Normalize{1}, {net.input({2, net.open(16, 5001, 64)})}));
  net.slack = 3;
}

VERIFY(OpenPixels, GroupNormAndGlobalPoolings) {
  const ValueId x = net.features({net.open(1, 2), 32, net.open(2, 19), net.open(2, 33)});
  const Sizes shape = net.sizes(x);
  const ValueId groups = net.add(op::Normalize{2}, {net.reshape(x, {shape[0], 4, 8 * shape[2] * shape[3]})});
  net.output_through_layer(net.silu(net.times(net.reshape(groups, shape), net.weights({32, 1, 1}))));
  for (const Combine combine : {Combine::Mean, Combine::Max}) {
    net.output(net.sigmoid(net.add(op::Reduce{combine, {2, 3}}, {x})));
  }
}

VERIFY(OpenTopK, FixedAndOpenCounts) {
  const Size length = net.open(0, 37);
  const ValueId ties = net.input_within({net.open(1, 3), length, 2}, -5, 5, DType::I32);
  const Size anchors = net.open(1, 2100, 500);
  for (const ValueId values : {net.add(op::TopK{1, length, false}, {ties}),
                               net.add(op::TopK{1, least(anchors, 100)}, {net.input({2, anchors})}),
                               net.add(op::TopK{0, 3}, {net.input({net.open(3, 300)})})}) {
    net.output(values);
    net.output(values + 1);
  }
}

VERIFY(OpenPool, EveryCombine) {
  const ValueId x = net.features({net.open(0, 2), 24, net.open(1, 9), net.open(1, 18)});
  for (const Combine combine : {Combine::Max, Combine::Mean}) net.output_through_layer(net.pool(x, combine, 3, 2));
  net.output(net.pool(net.input({2, 5, net.open(2, 40)}), Combine::Sum, 4, 3));
}

ValueId whole_boxes(Case& net, const Size& batch, const Size& count) {
  const ValueId corners = net.cast(net.input_within({batch, count, 2}, 0, 24, DType::I32), DType::F32);
  const ValueId sides = net.cast(net.input_within({batch, count, 2}, 8, 16, DType::I32), DType::F32);
  return net.concat({corners, net.plus(corners, sides)}, 2);
}

VERIFY(OpenSuppress, TwoImages) {
  const ValueId boxes = whole_boxes(net, net.open(1, 2), net.open(0, 150));
  const Sizes classes(net.sizes(boxes).begin(), net.sizes(boxes).end() - 1);
  net.output(net.add(op::Suppress{0.4321}, {boxes, net.input_within(classes, 0, 2, DType::I64)}));
}

void pick_boxes(Case& net, const Size& batch, const Size& count, const Size& limit) {
  const ValueId boxes = whole_boxes(net, batch, count);
  const ValueId scores = net.cast(net.input_within({batch, 3, count}, 0, 40, DType::I32), DType::F32);
  net.output(net.add(op::PickBoxes{limit}, {boxes, scores, net.scalar(0.4321), net.scalar(8)}));
  net.output(net.add(op::PickBoxes{4}, {boxes, scores, net.input_within({}, 0.2, 0.6), net.input_within({}, 20, 39)}));
  net.fp32_only = true;
}

VERIFY(PickBoxes, WithTies) { pick_boxes(net, 2, 150, 60); }
VERIFY(OpenPickBoxes, WithTies) {
  const Size count = net.open(0, 300);
  pick_boxes(net, net.open(1, 2), count, count);
}

void find_positions(Case& net, const Size& length) {
  const ValueId positions = net.add(op::Positions{}, {net.input({length}, DType::Bool)});
  net.output(positions);
  net.output(positions + 1);
}

VERIFY(Positions, ShortAndLong) {
  for (const int64_t length : {0, 1, 70, 5003}) find_positions(net, length);
}
VERIFY(OpenPositions, ShortAndLong) { find_positions(net, net.open(0, 5003, 100)); }

struct RecurrentForm {
  op::Recurrent layer;
  int64_t directions = 1, cells = 16;
  bool has_lengths = false;
};

void recur(Case& net, ValueId x, const RecurrentForm& form) {
  const Sizes shape = net.sizes(x);
  const int64_t width = form.layer.gates() * form.cells;
  const double reach = 1 / std::sqrt(form.cells);
  std::vector<ValueId> operands{
      net.reshape(net.linear(x, form.directions * width), {shape[0], shape[1], form.directions, width}),
      net.weights({form.directions, width, form.cells}, -reach, reach), net.weights({form.directions, width}),
      net.input({form.layer.states(), form.directions, shape[1], form.cells})};
  if (form.has_lengths) {
    const ValueId most = net.cast(net.add(op::Count{shape[0], 1, 1}, {}), DType::I32);
    operands.push_back(net.apply(Fn::Min, {net.input_within({shape[1]}, 0, 9, DType::I32), most}));
  }
  const ValueId results = net.add(form.layer, operands);
  net.output(results);
  net.output(results + 1);
}

void every_cell(Case& net, ValueId x) {
  using Cell = op::Recurrent::Cell;
  recur(net, x, {{Cell::Lstm}, 2, 24});
  recur(net, x, {{Cell::Lstm, true}, 1, 7, true});
  recur(net, x, {{Cell::Gru}, 2, 33, true});
  recur(net, x, {{Cell::Tanh, true}, 1, 16});
  recur(net, x, {{Cell::Relu}, 1, 5});
}

VERIFY(Recurrent, EveryCell) { every_cell(net, net.input({9, 3, 8})); }
VERIFY(OpenRecurrent, EveryCell) { every_cell(net, net.input({net.open(0, 17), net.open(0, 9, 2), 8})); }

VERIFY(OpenRecurrent, WideAndStacked) {
  const Size steps = net.open(1, 12);
  const Size batch = net.open(1, 3, 1);
  recur(net, net.input({steps, batch, 16}), {{}, 2, 128});
  recur(net, net.reshape(net.outputs[0].value, {steps, batch, 256}), {{}, 1, 96});
}

}  // namespace
}  // namespace pn::test
