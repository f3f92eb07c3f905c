#include "detector/graphs.h"

#include "detector/packing.h"

namespace pn::detector {
namespace {

/// Writes formulas as nodes. The back end fuses them.
class Formulas {
 public:
  Graph graph;

  template <class... Values>
  ValueId apply(Fn function, Values... operands) {
    return graph.apply(function, {operands...});
  }
  ValueId add(ValueId a, ValueId b) { return apply(Fn::Add, a, b); }
  ValueId multiply(ValueId a, ValueId b) { return apply(Fn::Mul, a, b); }

  /// `function` of a value and a number.
  ValueId with(Fn function, ValueId value, double number) {
    Expr expr;
    const int32_t operand = expr.input(0, graph[value].type);
    expr.apply(function, operand, expr.constant(number, graph[value].type));
    return graph.add(op::Map{expr}, {value});
  }
  ValueId cast(ValueId value, DType type) {
    if (graph[value].type == type) return value;
    Expr expr;
    expr.cast(expr.input(0, graph[value].type), type);
    return graph.add(op::Map{expr}, {value});
  }
  ValueId slice(ValueId value, size_t axis, int64_t start, int64_t count) {
    const size_t rank = graph[value].shape.size();
    op::Slice part{Shape(rank, 0), Shape(rank, 1), graph[value].shape};
    part.starts[axis] = start;
    part.shape[axis] = count;
    return graph.add(part, {value});
  }
  ValueId reshape(ValueId value, const Shape& shape) { return graph.add(op::Reshape{shape}, {value}); }

  Graph finish(const std::string& name, ValueId result) {
    graph.add_output(name, result);
    graph.tidy();
    return std::move(graph);
  }
};

/// The resized and padded pixels of three channels, as int32 in the layout of the model's input.
ValueId resized_pixels(Formulas& f, const vision::Preprocessing& input) {
  const int64_t batch = input.batch;
  const ValueId pixels = f.graph.add_input("pixels", DType::U8, Shape{batch * Packing::capacity(input)});
  const ValueId table =
      f.graph.add_input("table", DType::I32, {batch, int64_t{Packing::kFields}, Packing::table_length(input)});
  const auto along = [&](size_t axis, ValueId values) {
    Shape shape{batch, 1, 1, 1};
    shape[axis] = f.graph[values].count().number() / batch;
    return f.reshape(values, shape);
  };
  const size_t y_axis = input.channels_last ? 1 : 2;
  const auto entries = [&](int field, int64_t start, int64_t count) {
    return f.slice(f.slice(table, 1, field, 1), 2, start, count);
  };
  const auto of_rows = [&](int field) { return along(y_axis, entries(field, input.width, input.height)); };
  const auto of_columns = [&](int field) { return along(y_axis + 1, entries(field, 0, input.width)); };
  const ValueId channels = along(input.channels_last ? 3 : 1, entries(0, input.width + input.height, 3));

  const auto weighted_pixel = [&](int row, int column) {
    Expr sum;
    const int32_t row_start = sum.input(0, DType::I32);
    const int32_t pixel_start = sum.apply(Fn::Add, row_start, sum.input(1, DType::I32));
    sum.apply(Fn::Add, pixel_start, sum.input(2, DType::I32));
    const ValueId index = f.graph.add(op::Map{sum}, {of_rows(row), of_columns(column), channels});
    return f.multiply(f.cast(f.graph.add(op::Gather{0}, {pixels, index}), DType::I32),
                      of_columns(Packing::kFirstWeight + column));
  };
  const auto weighted_row = [&](int row) {
    const ValueId widened = f.with(Fn::ShiftRight, f.add(weighted_pixel(row, 0), weighted_pixel(row, 1)), 4);
    return f.with(Fn::ShiftRight, f.multiply(widened, of_rows(Packing::kFirstWeight + row)), 16);
  };
  const ValueId blended = f.with(Fn::ShiftRight, f.with(Fn::Add, f.add(weighted_row(0), weighted_row(1)), 2), 2);
  // In the padding the weights are 0, and so is the blend.
  return f.apply(Fn::Max, f.apply(Fn::Max, blended, of_rows(Packing::kPadding)), of_columns(Packing::kPadding));
}

/// Centres and sizes, as [B, K, 2] each, from the first four fields of the rows at `positions`.
std::pair<ValueId, ValueId> chosen_boxes(Formulas& f, const vision::Head& head, ValueId rows, ValueId positions) {
  const int64_t batch = f.graph[rows].shape[0].number();
  const int64_t count = f.graph[positions].shape[1].number();
  const ValueId each_field = f.graph.add(op::Broadcast{{batch, count, 4}}, {positions});
  const ValueId boxes = f.graph.add(op::GatherElements{1}, {f.slice(rows, 2, 0, 4), each_field});
  if (head.kind != vision::HeadKind::YoloX) return {f.slice(boxes, 2, 0, 2), f.slice(boxes, 2, 2, 2)};

  std::vector<float> grid;
  for (int64_t row = 0; row < head.rows; ++row) {
    for (const float value : head.cell(row)) grid.push_back(value);
  }
  const ValueId cells = f.graph.add(op::Gather{0}, {f.graph.add_constant(Tensor::from_floats({head.rows, 3}, grid)),
                                                    f.reshape(positions, {batch, count})});
  const ValueId stride = f.slice(cells, 2, 2, 1);
  return {f.multiply(f.add(f.slice(boxes, 2, 0, 2), f.slice(cells, 2, 0, 2)), stride),
          f.multiply(f.apply(Fn::Exp, f.slice(boxes, 2, 2, 2)), stride)};
}

}  // namespace

Graph preprocessing_graph(const vision::Preprocessing& preprocessing, const Port& input) {
  Formulas f;
  const size_t channel_axis = preprocessing.channels_last ? 3 : 1;
  ValueId pixels = resized_pixels(f, preprocessing);
  if (preprocessing.channels == 1) {
    const auto share = [&](int channel) {
      return f.with(Fn::Mul, f.slice(pixels, channel_axis, channel, 1), vision::kLuma[channel]);
    };
    pixels = f.with(Fn::ShiftRight, f.with(Fn::Add, f.add(f.add(share(0), share(1)), share(2)), 16384), 15);
  }
  const auto by_channel = [&](const std::array<float, 3>& values) {
    Shape shape(4, 1);
    shape[channel_axis] = preprocessing.channels;
    return f.graph.add_constant(Tensor::from_floats(shape, {values.begin(), values.begin() + preprocessing.channels}));
  };
  const ValueId centred = f.apply(Fn::Sub, f.cast(pixels, DType::F32), by_channel(preprocessing.mean));
  return f.finish(input.name, f.cast(f.apply(Fn::Div, centred, by_channel(preprocessing.deviation)), input.type));
}

Graph decoding_graph(const vision::Head& head, const Port& output, float max_overlap) {
  Formulas f;
  const bool classic = head.kind == vision::HeadKind::Classic;
  const int64_t batch = output.shape[0];
  const int64_t count = std::min(head.rows, kSuppressionCandidates);
  const ValueId raw = f.cast(f.graph.add_input(output.name, output.type, output.shape), DType::F32);
  const ValueId rows = classic ? f.graph.add(op::Transpose{{0, 2, 1}}, {raw}) : raw;

  const int64_t field_axis = classic ? 1 : 2;
  const ValueId class_scores = f.slice(raw, field_axis, classic ? 4 : 5, head.classes);
  const auto by_row = [&](const Op& reduction) {
    return f.reshape(f.graph.add(reduction, {class_scores}), {batch, head.rows});
  };
  ValueId best = by_row(op::Reduce{op::Combine::Max, {field_axis}});
  if (!classic) best = f.multiply(best, f.reshape(f.slice(rows, 2, 4, 1), {batch, head.rows}));
  const ValueId scores = f.graph.add(op::TopK{1, count}, {best});
  const ValueId positions = scores + 1;
  const ValueId labels = f.graph.add(op::GatherElements{1}, {by_row(op::ArgExtreme{field_axis}), positions});

  const auto column = [&](ValueId values) { return f.reshape(values, {batch, count, 1}); };
  const auto [centres, sizes] = chosen_boxes(f, head, rows, column(positions));
  const ValueId halves = f.with(Fn::Mul, sizes, 0.5);
  const ValueId corners = f.graph.add(op::Concat{2}, {f.apply(Fn::Sub, centres, halves), f.add(centres, halves)});
  const ValueId kept = f.graph.add(op::Suppress{max_overlap}, {corners, labels});
  const ValueId marked = f.apply(Fn::Select, kept, scores, f.with(Fn::Sub, f.apply(Fn::Neg, scores), 1));
  return f.finish("detections",
                  f.graph.add(op::Concat{2}, {corners, column(marked), column(f.cast(labels, DType::F32))}));
}

bool is_cut_short(const vision::Head& head, const Tensor& result, int64_t slot, size_t kept,
                  const vision::DecodeOptions& options) {
  if (head.is_end_to_end() || head.rows <= kSuppressionCandidates || kept >= options.max_detections) return false;
  constexpr float kRounding = 1e-6F;
  const float last = vision::Head{.rows = kSuppressionCandidates}.read(result, slot, kSuppressionCandidates - 1).score;
  return (last < 0 ? kRounding - 1 - last : last) >= options.min_score;
}

}  // namespace pn::detector
