#include "cuda/tactics/top_k.h"

#include <algorithm>
#include <bit>

#include "cuda/kernels/general_descriptors.cuh"
#include "cuda/lower/rates.h"
#include "cuda/lower/sweep.h"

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

  Sizes others = source.shape;
  const Size count = std::exchange(others[top.axis], 1);
  const Sweep rows(others, dense_order(source.rank()), -1, 1);
  const int64_t width = count.is_multiple_of(4) && count.typical() >= 4 * most_threads ? 4 : 1;
  const int64_t wanted = std::clamp<int64_t>(std::bit_floor<uint64_t>(count.typical() / width), 32, most_threads);
  const auto [capacity, geometry] = top_k_geometry(device, rows.items(), count, top.k, type, wanted);
  const int64_t turns = ceil_div(std::min(count.high(), kMostIndexed) / width, geometry.threads);

  KernelWriter writer(lowering, "top_k.cuh", capacity > 0 ? "top_k" : "rank_all");
  writer.code.line(fmt::format("using Element = {};", register_name(type)));
  writer.constant("kWidth", width);
  writer.constant("kSpareEntries", general::kSpareTopEntries);
  writer.constant(
      "kHeldTurns",
      turns * width * std::max(size_of(type), 4) * geometry.threads <= 128 * 1024 && turns * width <= 64 ? turns : 0);
  writer.getter("int count", code_of(count));
  writer.getter("int capacity", std::to_string(capacity));
  writer.getter("int k", code_of(top.k));
  writer.getter("bool largest", top.largest ? "true" : "false");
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
  writer.launch(geometry, name, {&unit, 1});
}

const RegisterTactic kTopK([](const Context& context, int64_t position, std::vector<Candidate>& candidates) {
  const Unit& unit = context.units.all()[position];
  if (!unit.anchor->as<op::TopK>()) return;
  const ValueId input = unit.anchor->inputs[0];
  const int64_t count = context.graph[input].shape[unit.anchor->as<op::TopK>()->axis].typical();
  const Node* lazy = context.units.lazy(input);
  for (const int64_t threads : {1024, 512}) {
    if (threads < 1024 && count < 1024) continue;
    for (const bool store_input : {true, false}) {
      if (!store_input && lazy == nullptr) continue;
      // One block reads the whole row, so a long lazy input is better computed once.
      using namespace rates::top_k;
      const double time = kMicroseconds + (threads < 1024 ? kSmallBlockMicroseconds : 0) +
                          (store_input ? kLaunchMicroseconds : double(count) * kMicrosecondsPerInlinedElement);
      const std::string name = fmt::format("topk.{}{}", threads, store_input ? "" : ".inline");
      candidates.push_back(
          {name, time, [=, &unit](Lowering& lowering) { emit_top_k(lowering, unit, threads, store_input, name); }});
    }
  }
});

}  // namespace

TopKGeometry top_k_geometry(const DeviceFacts& device, const Size& rows, const Size& count, const Size& k, DType type,
                            int64_t threads) {
  const int64_t entry_bytes = size_of(type) == 8 ? 16 : 8;
  const int64_t fixed_bytes = 256 + threads * 8;
  const int64_t sorted = std::min(k.high() + general::kSpareTopEntries, count.high());
  const int64_t room =
      (device.shared_bytes_per_block - fixed_bytes - int64_t{sizeof(general::Rows)} - 32) / entry_bytes - sorted;
  const int64_t capacity = std::min({count.high(), room, sorted + 6 * threads});
  if (capacity < sorted) return {0, {{rows * ceil_div(count, threads), 1, 1}, threads}};
  return {capacity, {{rows, 1, 1}, threads, fixed_bytes + (capacity + sorted) * entry_bytes}};
}

}  // namespace pn::cuda
