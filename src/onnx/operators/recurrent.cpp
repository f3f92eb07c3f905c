// RNN, GRU and LSTM. The inputs of all steps are projected by one product. The usual forms are then one primitive, and
// the others go step by step.
#include <algorithm>
#include <functional>

#include "onnx/lowering/region.h"
#include "onnx/operators/quantization.h"

namespace pn::importer {
namespace {

using Gate = std::function<Val(const Val&)>;

/// In lower case.
std::vector<std::string> activation_names(const Call& call, const std::vector<std::string>& defaults,
                                          int64_t directions) {
  std::vector<std::string> names = call.has("activations") ? call.find("activations")->texts : defaults;
  if (!call.has("activations") && directions == 2) names.insert(names.end(), defaults.begin(), defaults.end());
  require(names.size() >= defaults.size() * directions, "its full list of activations");
  for (std::string& name : names) {
    std::ranges::transform(name, name.begin(), [](unsigned char letter) { return std::tolower(letter); });
  }
  return names;
}

/// Those that take an alpha or a beta use up the next of the node's lists.
std::vector<Gate> gate_functions(const Call& call, const std::vector<std::string>& names) {
  std::array<size_t, 2> used{};
  const auto next = [&](int which, double fallback) {
    const Attribute* list = call.find(which == 0 ? "activation_alpha" : "activation_beta");
    return list && used[which] < list->reals.size() ? list->reals[used[which]++] : fallback;
  };
  std::vector<Gate> gates;
  for (const std::string& name : names) {
    const auto plain = [](Fn function) { return [=](const Val& x) { return apply(function, x); }; };
    const auto gate = [&]() -> Gate {
      if (name == "sigmoid") return plain(Fn::Sigmoid);
      if (name == "tanh") return plain(Fn::Tanh);
      if (name == "relu") return plain(Fn::Relu);
      if (name == "softplus") return plain(Fn::Softplus);
      if (name == "softsign") return [](const Val& x) { return x / (apply(Fn::Abs, x) + 1); };
      if (name == "leakyrelu") return [a = next(0, 0.01)](const Val& x) { return where(x < 0, x * a, x); };
      if (name == "thresholdedrelu") return [a = next(0, 1)](const Val& x) { return where(x > a, x, 0); };
      if (name == "elu") return [a = next(0, 1)](const Val& x) { return where(x < 0, (apply(Fn::Exp, x) - 1) * a, x); };
      if (name == "affine") return [a = next(0, 1), b = next(1, 0)](const Val& x) { return x * a + b; };
      if (name == "hardsigmoid")
        return [a = next(0, 0.2), b = next(1, 0.5)](const Val& x) { return clamp(x * a + b, 0, 1); };
      if (name != "scaledtanh") unsupported(fmt::format("The activation '{}'", name));
      return [a = next(0, 1), b = next(1, 1)](const Val& x) { return apply(Fn::Tanh, x * b) * a; };
    };
    gates.push_back(gate());
  }
  return gates;
}

bool has_quantized_weights(const Call& call) { return call.type().ends_with("DynamicQuantizeLSTM"); }

/// One direction of input 1 or 2, as [inputs, gates * hidden].
Val layer_weights(const Call& call, size_t input, int64_t direction) {
  const Val weights = element(call[input].of_rank(3), 0, direction);
  if (!has_quantized_weights(call)) return transposed(weights);
  return apply(Fn::Dequantize,
               {weights, element(call[6 + 2 * input], 0, direction), element(call[7 + 2 * input], 0, direction)});
}

Val layer_product(const Call& call, const Val& x, const Val& weights) {
  if (!has_quantized_weights(call)) return matmul(x, weights);
  const Vals quantized = quantize_dynamically(x);
  return matmul(apply(Fn::Dequantize, {quantized[0], quantized[1], quantized[2]}), weights);
}

/// Nothing where every sequence is known to have all the steps.
Val ragged_lengths(const Call& call, const Size& steps) {
  if (!call[4]) return {};
  const Val lengths = call[4].repeated() ? call[4].repeated() : call[4];
  if (!lengths.count().is_number()) return call[4];
  for (int64_t i = 0; i < lengths.count().number(); ++i) {
    if (lengths.known_size(i) != steps) return call[4];
  }
  return {};
}

/// One direction of a layer.
struct Cell {
  const Call& call;
  Size hidden;
  Val recurrence;  // [hidden, gates * hidden]
  Val candidate;   // What a GRU keeps apart for its candidate: the bias if linear_before_reset, else the weights.
  Val peepholes;
  std::span<const Gate> functions;

  [[nodiscard]] Val part(const Val& x, int64_t first, int64_t count = 1) const {
    return slice(x, -1, first * hidden, count * hidden);
  }
  [[nodiscard]] Val activate(size_t function, const Val& x) const {
    return functions[function](call.has("clip") ? clamp(x, -call.real("clip", 0), call.real("clip", 0)) : x);
  }
};

// Each step takes the projected input and the state, and gives the new state, with the hidden values first.

Vals plain_step(const Cell& cell, const Val& x, const Vals& state) {
  return {cell.activate(0, x + matmul(state[0], cell.recurrence))};
}

Vals gru_step(const Cell& cell, const Val& x, const Vals& state) {
  const Val& h = state[0];
  const bool linear_first = cell.call.flag("linear_before_reset");
  Val mixed = matmul(h, cell.recurrence);
  const Val update = cell.activate(0, cell.part(x, 0) + cell.part(mixed, 0));
  const Val reset = cell.activate(0, cell.part(x, 1) + cell.part(mixed, 1));
  if (linear_first) {
    mixed = reset * (cell.candidate ? cell.part(mixed, 2) + cell.candidate : cell.part(mixed, 2));
  } else {
    mixed = matmul(reset * h, cell.candidate);
  }
  return {(1 - update) * cell.activate(1, cell.part(x, 2) + mixed) + update * h};
}

Vals lstm_step(const Cell& cell, const Val& x, const Vals& state) {
  const Val gates = layer_product(cell.call, state[0], cell.recurrence) + x;
  const auto gate = [&](int64_t which, const Val& seen) {
    const Val total = cell.part(gates, which);
    return cell.activate(0, cell.peepholes ? total + cell.part(cell.peepholes, which) * seen : total);
  };
  const Val input = gate(0, state[1]);
  const Val forget = cell.call.flag("input_forget") ? 1 - input : gate(2, state[1]);
  const Val memory = forget * state[1] + input * cell.activate(1, cell.part(gates, 3));
  end_of_step();
  return {gate(1, memory) * cell.functions[2](memory), memory};
}

struct LayerKind {
  Vals (*step)(const Cell&, const Val&, const Vals&);
  op::Recurrent layer;
  std::vector<std::string> default_functions;
};

/// Gives the hidden values of every step, then the final states.
Vals run_direction(const Call& call, const LayerKind& kind, int64_t direction, bool backwards,
                   std::span<const Gate> functions) {
  const int64_t batch_axis = call.flag("layout") ? 0 : 1;
  const Val x = move_axis(call[0].of_rank(3), batch_axis, 1);
  const auto own = [&](const Val& both) { return both ? element(both, 0, direction) : Val(); };
  const Val weights = layer_weights(call, 1, direction);
  const Val recurrence = layer_weights(call, 2, direction);
  Cell cell{call, recurrence.dim(0), recurrence, {}, own(call[7]), functions};
  require(
      weights.dim(1) == kind.layer.gates() * cell.hidden && cell.recurrence.dim(1) == kind.layer.gates() * cell.hidden,
      "weights for each of its gates");
  Val projected = layer_product(call, x, weights);
  if (call[3]) {
    Val second = cell.part(own(call[3]), kind.layer.gates(), kind.layer.gates());
    if (call.flag("linear_before_reset")) {
      cell.candidate = cell.part(second, 2);
      second = pad_axis(cell.part(second, 0, 2), 0, 0, cell.hidden);
    }
    projected = projected + (cell.part(own(call[3]), 0, kind.layer.gates()) + second);
  }
  if (kind.step == gru_step && !call.flag("linear_before_reset")) {
    cell.candidate = cell.part(cell.recurrence, 2);
    cell.recurrence = cell.part(cell.recurrence, 0, 2);
  }
  Vals state;
  for (int64_t i = 5; i < 5 + kind.layer.states(); ++i) {
    state.push_back(call[i] ? element(call[i], 1 - batch_axis, direction) : full({x.dim(1), cell.hidden}, 0, x.type()));
  }
  const Size steps = x.dim(0);
  const auto lift = [](const Val& lengths) { return lengths ? cast(unsqueeze(lengths, 1), DType::I64) : Val(); };
  const Val lengths = lift(ragged_lengths(call, steps));
  if (steps == 0) {
    state.insert(state.begin(), full({0, x.dim(1), cell.hidden}, 0, x.type()));
    return state;
  }
  Vals results = iterate(steps, state, [&](const Val& turn, const Vals& before) {
    const Val time = backwards ? amount(steps - 1) - turn : turn;
    Vals next = kind.step(cell, gather(projected, 0, time), before);
    end_of_step();
    next.push_back(next[0]);
    if (!lengths) return next;
    const Val running = lengths > time;
    for (size_t i = 0; i < next.size(); ++i)
      next[i] = where(running, next[i], i < before.size() ? before[i] : Operand(0));
    return next;
  });
  std::rotate(results.begin(), results.end() - 1, results.end());
  if (backwards) results[0] = slice_inside(results[0], 0, steps - 1, steps, -1);
  return results;
}

/// Nothing unless the primitive covers the node.
std::optional<op::Recurrent> as_primitive(const Call& call, const LayerKind& kind, int64_t directions) {
  op::Recurrent layer = kind.layer;
  const Size steps = call[0].of_rank(3).dim(call.flag("layout") ? 1 : 0);
  const bool resets_first = layer.cell == op::Recurrent::Cell::Gru && !call.flag("linear_before_reset");
  if (call.has("clip") || call.flag("input_forget") || call[7] || has_quantized_weights(call) || resets_first ||
      call[0].type() == DType::F64 || (steps.is_number() && steps.number() <= 2)) {
    return std::nullopt;
  }
  const std::vector<std::string> names = activation_names(call, kind.default_functions, directions);
  const bool is_relu = layer.cell == op::Recurrent::Cell::Tanh && names[0] == "relu";
  for (size_t i = 0; i < kind.default_functions.size() * directions; ++i) {
    if (names[i] != (is_relu ? "relu" : kind.default_functions[i % kind.default_functions.size()])) return std::nullopt;
  }
  if (is_relu) layer.cell = op::Recurrent::Cell::Relu;
  layer.reverse = call.text("direction") == "reverse";
  return layer;
}

/// Gives [T, D, B, H], then each last state as [D, B, H].
Vals run_primitive(const Call& call, const op::Recurrent& layer, int64_t directions) {
  const int64_t batch_axis = call.flag("layout") ? 0 : 1;
  const Val x = move_axis(call[0], batch_axis, 1);
  const Size hidden = call[2].of_rank(3).dim(2);
  const Size width = hidden * layer.gates();
  require_equal(part_of(call[1].of_rank(3).shape(), 0, 2), {directions, width}, "weights for each of its gates");
  Val projected = matmul(x, transposed(reshape(call[1], {width * directions, call[1].dim(2)})));
  if (call[3]) projected = projected + reshape(slice(call[3].of_rank(2), 1, 0, width), {width * directions});
  Vals states;
  for (int64_t i = 5; i < 5 + layer.states(); ++i) {
    states.push_back(call[i] ? move_axis(call[i].of_rank(3), batch_axis, 1)
                             : full({directions, x.dim(1), hidden}, 0, x.type()));
  }
  Vals operands{reshape(projected, {x.dim(0), x.dim(1), directions, width}), call[2],
                call[3] ? slice(call[3], 1, width, width) : full({directions, width}, 0, x.type()), stack(states, 0)};
  if (const Val lengths = ragged_lengths(call, x.dim(0))) operands.push_back(cast(lengths, DType::I32));
  const Vals both = emit_all(layer, operands);
  Vals results{move_axis(both[0], 2, 1)};
  for (int64_t i = 0; i < layer.states(); ++i) results.push_back(element(both[1], 0, i));
  return results;
}

/// Likewise.
Vals run_steps(const Call& call, const LayerKind& kind, int64_t directions) {
  const std::vector<Gate> functions = gate_functions(call, activation_names(call, kind.default_functions, directions));
  std::vector<Vals> parts(1 + kind.layer.states());
  for (int64_t direction = 0; direction < directions; ++direction) {
    const Vals results = run_direction(call, kind, direction, call.text("direction") == "reverse" || direction == 1,
                                       std::span(functions).subspan(direction * kind.default_functions.size()));
    for (size_t i = 0; i < parts.size(); ++i) parts[i].push_back(results[i]);
  }
  Vals results;
  for (const Vals& both : parts) results.push_back(stack(both, -3));
  return results;
}

Vals lower_layer(const Call& call, const LayerKind& kind) {
  const auto way = call.choice("direction", {"forward", "reverse", "bidirectional"});
  const int64_t directions = way == "bidirectional" ? 2 : 1;
  fixed(joined(call[1].shape(), call[2].shape()), "the shape of its weights");
  const std::optional<op::Recurrent> layer = as_primitive(call, kind, directions);
  Vals results = layer ? run_primitive(call, *layer, directions) : run_steps(call, kind, directions);
  for (Val& result : results) result = call.flag("layout") ? move_axis(result, -2, 0) : result;
  return results;
}

Vals lower_lstm(const Call& call) {
  return lower_layer(call, {lstm_step, {op::Recurrent::Cell::Lstm}, {"sigmoid", "tanh", "tanh"}});
}

const Family kRecurrent{
    "Recurrent layers",
    {
        {"GRU", "activation_alpha activation_beta activations clip direction hidden_size layout linear_before_reset",
         [](const Call& call) {
           return lower_layer(call, {gru_step, {op::Recurrent::Cell::Gru}, {"sigmoid", "tanh"}});
         },
         "Step by step with clip or other activations, and without linear_before_reset."},
        {"LSTM", "activation_alpha activation_beta activations clip direction hidden_size input_forget layout",
         lower_lstm, "Step by step with peepholes, clip, input_forget or other activations."},
        {"com.microsoft::DynamicQuantizeLSTM",
         "activation_alpha activation_beta activations clip direction hidden_size input_forget", lower_lstm,
         "Step by step."},
        {"RNN", "activation_alpha activation_beta activations clip direction hidden_size layout",
         [](const Call& call) {
           return lower_layer(call, {plain_step, {op::Recurrent::Cell::Tanh}, {"tanh"}});
         },
         "Step by step with clip, or activations other than Tanh and Relu."},
    }};

}  // namespace
}  // namespace pn::importer
