// RNN, GRU and LSTM, unrolled over time. The inputs of all steps are projected by one product.
#include <algorithm>
#include <functional>

#include "onnx/operators/quantization.h"

namespace pn::importer {
namespace {

using Gate = std::function<Val(const Val&)>;

/// Those that take an alpha or a beta use up the next of the node's lists.
std::vector<Gate> gate_functions(const Call& call, const std::vector<std::string>& defaults, int64_t directions) {
  std::vector<std::string> names = call.has("activations") ? call.find("activations")->texts : defaults;
  if (!call.has("activations") && directions == 2) names.insert(names.end(), defaults.begin(), defaults.end());
  require(names.size() >= defaults.size() * directions, "its full list of activations");
  std::array<size_t, 2> used{};
  const auto next = [&](int which, double fallback) {
    const Attribute* list = call.find(which == 0 ? "activation_alpha" : "activation_beta");
    return list && used[which] < list->reals.size() ? list->reals[used[which]++] : fallback;
  };
  std::vector<Gate> gates;
  for (std::string& name : names) {
    std::ranges::transform(name, name.begin(), [](unsigned char letter) { return std::tolower(letter); });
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

/// One direction of a layer.
struct Cell {
  const Call& call;
  int64_t hidden;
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
  int64_t gates, states;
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
  require(weights.dim(1) == kind.gates * cell.hidden && cell.recurrence.dim(1) == kind.gates * cell.hidden,
          "weights for each of its gates");
  Val projected = layer_product(call, x, weights);
  if (call[3]) {
    Val second = cell.part(own(call[3]), kind.gates, kind.gates);
    if (call.flag("linear_before_reset")) {
      cell.candidate = cell.part(second, 2);
      second = pad_axis(cell.part(second, 0, 2), 0, 0, cell.hidden);
    }
    projected = projected + (cell.part(own(call[3]), 0, kind.gates) + second);
  }
  if (kind.step == gru_step && !call.flag("linear_before_reset")) {
    cell.candidate = cell.part(cell.recurrence, 2);
    cell.recurrence = cell.part(cell.recurrence, 0, 2);
  }
  Vals state;
  for (int64_t i = 5; i < 5 + kind.states; ++i) {
    state.push_back(call[i] ? element(call[i], 1 - batch_axis, direction) : full({x.dim(1), cell.hidden}, 0, x.type()));
  }
  const int64_t steps = table_size({x.dim(0)});
  const bool ragged = call[4] && (!call[4].is_constant() || call[4].integers() != Shape(table_size({x.dim(1)}), steps));
  Vals outputs(steps);
  for (int64_t turn = 0; turn < steps; ++turn) {
    const int64_t time = backwards ? steps - 1 - turn : turn;
    Vals next = kind.step(cell, element(projected, 0, time), state);
    end_of_step();
    outputs[time] = next[0];
    if (ragged) {
      const Val running = unsqueeze(call[4], 1) > static_cast<double>(time);
      outputs[time] = where(running, next[0], 0);
      for (size_t i = 0; i < next.size(); ++i) next[i] = where(running, next[i], state[i]);
      end_of_step();
    }
    state = next;
  }
  state.insert(state.begin(), stack(outputs, 0));
  return state;
}

Vals lower_layer(const Call& call, const LayerKind& kind) {
  const auto way = call.choice("direction", {"forward", "reverse", "bidirectional"});
  const int64_t directions = way == "bidirectional" ? 2 : 1;
  const std::vector<Gate> functions = gate_functions(call, kind.default_functions, directions);
  std::vector<Vals> parts(1 + kind.states);
  for (int64_t direction = 0; direction < directions; ++direction) {
    const Vals results = run_direction(call, kind, direction, way == "reverse" || direction == 1,
                                       std::span(functions).subspan(direction * kind.default_functions.size()));
    for (size_t i = 0; i < parts.size(); ++i) parts[i].push_back(results[i]);
  }
  Vals results;
  for (const Vals& both : parts) {
    const Val stacked = stack(both, -3);
    results.push_back(call.flag("layout") ? move_axis(stacked, -2, 0) : stacked);
  }
  return results;
}

Vals lower_lstm(const Call& call) { return lower_layer(call, {lstm_step, 4, 2, {"Sigmoid", "Tanh", "Tanh"}}); }

const Family kRecurrent{
    "Recurrent layers",
    {
        {"GRU", "activation_alpha activation_beta activations clip direction hidden_size layout linear_before_reset",
         [](const Call& call) {
           return lower_layer(call, {gru_step, 3, 1, {"Sigmoid", "Tanh"}});
         },
         "Unrolled."},
        {"LSTM", "activation_alpha activation_beta activations clip direction hidden_size input_forget layout",
         lower_lstm, "Unrolled."},
        {"com.microsoft::DynamicQuantizeLSTM",
         "activation_alpha activation_beta activations clip direction hidden_size input_forget", lower_lstm,
         "Unrolled."},
        {"RNN", "activation_alpha activation_beta activations clip direction hidden_size layout",
         [](const Call& call) {
           return lower_layer(call, {plain_step, 1, 1, {"Tanh"}});
         },
         "Unrolled."},
    }};

}  // namespace
}  // namespace pn::importer
