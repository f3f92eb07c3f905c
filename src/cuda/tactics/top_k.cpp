// TopK on kernels/top_k.cuh.
#include <algorithm>
#include <bit>

#include "cuda/tactics/sweep.h"

namespace pn::cuda {
namespace {

void emit_top_k(Lowering& lowering, const Unit& unit, int64_t most_threads, bool store_input, const std::string& name) {
  const Node& node = *unit.anchor;
  const op::TopK& top = *node.as<op::TopK>();
  const ValueId input = node.inputs[0];
  const Value& source = lowering.graph()[input];
  const DeviceFacts& device = lowering.context().device;
  const DType type = source.logical_type();
  if (store_input) lowering.require(input);
  for (const ValueId output : node.outputs) lowering.allocate(output, dense_order(source.rank()));

  Shape others = source.shape;
  const int64_t count = std::exchange(others[top.axis], 1);
  const Sweep rows(others, dense_order(source.rank()), -1, 1);
  const int64_t width = count % 4 == 0 && count >= 4 * most_threads ? 4 : 1;
  const int64_t entry_bytes = size_of(type) == 8 ? 16 : 8;
  const int64_t capacity =
      std::min({count, std::max<int64_t>(top.k * 2, 3072), (device.shared_bytes_per_block - 256) / (2 * entry_bytes)});
  const bool gathers = top.k <= capacity;
  const int64_t threads =
      gathers ? std::clamp<int64_t>(std::bit_floor<uint64_t>(count / width), 32, most_threads) : 256;
  const int64_t spare = std::max<int64_t>(device.multiprocessors / 2 / rows.items(), 1);
  const int64_t blocks_per_row =
      gathers ? std::min(spare, ceil_div(std::min(count, top.k * 4), threads / 32)) : ceil_div(count, threads);

  KernelWriter writer(lowering, "top_k.cuh", gathers ? "top_k" : "rank_all");
  writer.code.line(fmt::format("using Element = {};", register_name(type)));
  writer.constant("kCount", count);
  writer.constant("kK", top.k);
  writer.constant("kLargest", top.largest ? 1 : 0);
  writer.constant("kWidth", width);
  writer.constant("kCapacity", capacity);
  writer.constant("kBlocksPerRow", blocks_per_row);
  const auto at = [&](const Index& position) {
    Coords coords = rows.lanes("row")[0];
    coords[top.axis] = position;
    return coords;
  };
  writer.function("Vec<Element, kWidth> load(int row, int vector)");
  const Lanes lanes = lanes_along(at(Index::variable("vector", count / width) * width), top.axis, width);
  writer.code.line(fmt::format("return {};", vector_of(type, writer.read(input, lanes))));
  writer.code.close();
  writer.function("Element element(int row, int position)");
  writer.code.line(fmt::format("return {};", writer.read(input, {at(Index::variable("position", count))})[0]));
  writer.code.close();
  writer.function("void finish(int row, int rank, i64 position, Element value)");
  writer.write(node.outputs[0], {at(Index::variable("rank", top.k))}, {"value"});
  writer.write(node.outputs[1], {at(Index::variable("rank", top.k))}, {"position"});
  writer.code.close();
  writer.launch({.grid = {rows.items() * blocks_per_row, 1, 1},
                 .threads = threads,
                 .shared_bytes = gathers ? 256 + 2 * capacity * entry_bytes : 0},
                name, {&unit, 1});
}

const RegisterTactic kTopK([](const Context& context, int64_t position, std::vector<Candidate>& candidates) {
  const Unit& unit = context.units.all()[position];
  if (!unit.anchor->as<op::TopK>()) return;
  const ValueId input = unit.anchor->inputs[0];
  const int64_t count = context.graph[input].shape[unit.anchor->as<op::TopK>()->axis];
  const Node* lazy = context.units.lazy(input);
  for (const int64_t threads : {1024, 512}) {
    if (threads < 1024 && count < 1024) continue;
    for (const bool store_input : {true, false}) {
      if (!store_input && lazy == nullptr) continue;
      // Every block of a row reads all of it, so a long lazy input is better computed once.
      const double time = 4 + (threads < 1024 ? 0.2 : 0) + (store_input ? kLaunchMicroseconds : double(count) * 2e-4);
      const std::string name = fmt::format("topk.{}{}", threads, store_input ? "" : ".inline");
      candidates.push_back(
          {name, time, [=, &unit](Lowering& lowering) { emit_top_k(lowering, unit, threads, store_input, name); }});
    }
  }
});

}  // namespace
}  // namespace pn::cuda
