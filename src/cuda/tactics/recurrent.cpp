// RNN, GRU and LSTM layers on kernels/recurrent.cuh.
#include <algorithm>
#include <bit>

#include "cuda/lower/rates.h"
#include "cuda/lower/tactic.h"

namespace pn::cuda {
namespace {

struct RecurrentTile {
  static constexpr int64_t kSharers = 8;

  const Unit* unit;
  Sizes results;  // Steps, sequences, directions, cells.
  int64_t shares, tile;

  [[nodiscard]] const op::Recurrent& layer() const { return *unit->anchor->as<op::Recurrent>(); }
  [[nodiscard]] int64_t cells() const { return results[3].number(); }
  [[nodiscard]] int64_t own_cells() const { return ceil_div(cells(), shares); }
  [[nodiscard]] int64_t pitch() const { return round_up(cells(), 4 * kSharers); }
  [[nodiscard]] int64_t threads() const { return std::min<int64_t>(round_up(own_cells() * kSharers, 32), 1024); }
  [[nodiscard]] int64_t thread_weights() const { return layer().gates() * pitch() / kSharers; }
  [[nodiscard]] int64_t shared_bytes() const { return 8 * tile * pitch(); }
  [[nodiscard]] bool holds_weights() const {
    const int64_t registers = thread_weights() + 8 * tile + 48;
    return own_cells() * kSharers <= 1024 && registers <= std::min<int64_t>(255, 65536 / round_up(threads(), 128));
  }
  [[nodiscard]] std::string name() const { return fmt::format("recurrent.{}x{}", tile, own_cells()); }

  [[nodiscard]] double microseconds(const DeviceFacts& device, SymbolValues values) const {
    using namespace rates::recurrent;
    const auto weights = double(thread_weights() * kSharers * own_cells());
    const double step = kCellCycles + (shares > 1 ? kClusterBarrierCycles : 0) +
                        weights * double(tile) / kMultiplyAddsPerCycle +
                        (holds_weights() ? 0 : weights / kLoadedWeightsPerCycle);
    const int64_t clusters = ceil_div(results[1].at(values), tile) * results[2].number();
    const int64_t waves = ceil_div(clusters, std::max<int64_t>(device.multiprocessors * 10 / 11 / shares, 1));
    const double start = weights / kLoadedWeightsPerCycle;
    return kLaunchMicroseconds + double(waves) * (start + double(results[0].at(values)) * step) / kCyclesPerMicrosecond;
  }

  void write_accessors(KernelWriter& writer) const {
    const Node& node = *unit->anchor;
    const Index time = Index::variable("time", results[0]);
    const Index sequence = Index::variable("sequence", results[1]);
    const Index direction = Index::variable("direction", results[2]);
    const Index cell = Index::variable("cell", cells());
    const Coords state{Index::variable("which", layer().states()), direction, sequence, cell};
    const auto give = [&](std::string_view signature, const std::function<Scalars()>& read) {
      writer.function(signature);
      const Scalars values = read();
      writer.code.line(fmt::format("return {{float({})}};", joined(values, "), float(")));
      writer.code.close();
    };
    const auto gates = [&](ValueId value, const Coords& coords) {
      Lanes lanes(layer().gates(), coords);
      for (int64_t gate = 0; gate < layer().gates(); ++gate) lanes[gate].push_back(cell + gate * cells());
      return writer.read(value, lanes);
    };
    give("Vec<float, 4> input(int time, int sequence, int direction, int cell)", [&] {
      return gates(node.inputs[0], {time, sequence, direction});
    });
    give("Vec<float, 4> weights(int direction, int gate, int cell, int vector)", [&] {
      const Coords first{direction, Index::variable("gate", layer().gates()) * cells() + cell,
                         Index::variable("vector", pitch() / 4) * 4};
      return writer.read_padded(node.inputs[1], lanes_along(first, 2, 4), "0.0F");
    });
    give("Vec<float, 4> bias(int direction, int cell)", [&] { return gates(node.inputs[2], {direction}); });
    give("float first_state(int which, int direction, int sequence, int cell)",
         [&] { return writer.read(node.inputs[3], {state}); });
    writer.function("int length(int sequence)");
    writer.code.line(
        fmt::format("return {};", node.inputs.size() > 4 ? writer.read(node.inputs[4], {{sequence}})[0] : "steps()"));
    writer.code.close();
    writer.function("void put_result(int time, int sequence, int direction, int cell, float value)");
    writer.write(node.outputs[0], {{time, sequence, direction, cell}}, {"value"});
    writer.code.close();
    writer.function("void put_state(int which, int direction, int sequence, int cell, float value)");
    writer.write(node.outputs[1], {state}, {"value"});
    writer.code.close();
  }

  void emit(Lowering& lowering) const {
    const Node& node = *unit->anchor;
    lowering.require(node.inputs[1]);
    for (const ValueId output : node.outputs) lowering.allocate_unpadded(output, dense_order(4));
    KernelWriter writer(lowering, "recurrent.cuh", "recurrent");
    constexpr std::array kCells{"Tanh", "Relu", "Gru", "Lstm"};
    writer.code.line(fmt::format("static constexpr Cell kCell = Cell::{};", kCells[static_cast<size_t>(layer().cell)]));
    for (const auto& [constant, value] : std::initializer_list<std::pair<const char*, int64_t>>{
             {"kGates", layer().gates()},
             {"kReverse", layer().reverse},
             {"kCells", cells()},
             {"kOwnCells", own_cells()},
             {"kShares", shares},
             {"kSharers", kSharers},
             {"kTile", tile},
             {"kHeld", holds_weights()},
             {"kConstantWeights", lowering.graph()[node.inputs[1]].constant.has_value()},
             {"kSharedBytes", shared_bytes()}}) {
      writer.constant(constant, value);
    }
    writer.extent("steps", results[0]);
    writer.extent("sequences", results[1]);
    write_accessors(writer);
    writer.launch({.grid = {shares, results[2], ceil_div(results[1], tile)},
                   .threads = threads(),
                   .shared_bytes = shared_bytes(),
                   .cluster = {shares, 1, 1}},
                  name(), {unit, 1});
  }
};

const RegisterTactic kRecurrent([](const Context& context, int64_t position, std::vector<Candidate>& candidates) {
  const Unit& unit = context.units.all()[position];
  if (!unit.anchor->as<op::Recurrent>()) return;
  const size_t before = candidates.size();
  for (const int64_t shares : {1, 2, 4, 8}) {
    for (const int64_t tile : {1, 2, 4}) {
      const RecurrentTile plan{&unit, context.graph[unit.result].shape, shares, tile};
      if (shares > 1 && (!has_clusters(context) || plan.cells() < 16 * shares)) continue;
      if (tile / 2 >= plan.results[1].high() || plan.shared_bytes() > context.device.shared_bytes_per_block) continue;
      const auto estimate = [&](SymbolValues values) { return plan.microseconds(context.device, values); };
      candidates.push_back(
          {plan.name(), context.sizes.mean(estimate), [plan](Lowering& lowering) { plan.emit(lowering); }});
    }
  }
  if (candidates.size() == before) fail("'{}' has too many cells for this GPU. Use --backend=cpu.", unit.anchor->name);
});

}  // namespace
}  // namespace pn::cuda
