#include "cuda/tactics/top_k.h"

#include <algorithm>
#include <bit>

#include "cuda/kernels/general_descriptors.cuh"
#include "cuda/lower/rates.h"
#include "cuda/lower/sweep.h"

namespace pn::cuda {
namespace {

constexpr int64_t kClusterBlocks = 8, kMostHeldInCluster = 32, kLargestKInCluster = 1024;

struct TopKPlan {
  const Unit* unit;
  int64_t threads;
  bool stores_input, in_cluster;

  [[nodiscard]] std::string name() const {
    return fmt::format("topk.{}{}{}", threads, in_cluster ? "c" : "", stores_input ? "" : ".inline");
  }
};

void write_elements(KernelWriter& writer, const Graph& graph, const Node& node, const Sweep& rows, int64_t width) {
  const op::TopK& top = *node.as<op::TopK>();
  const ValueId input = node.inputs[0];
  const DType type = graph[input].logical_type();
  const Size& count = graph[input].shape[top.axis];
  writer.code.line(fmt::format("using Element = {};", register_name(type)));
  writer.constant("kWidth", width);
  writer.getter("int count", code_of(count));
  writer.getter("int k", code_of(top.k));
  writer.getter("bool largest", top.largest ? "true" : "false");
  const auto at = [&](const Index& position) {
    Coords coords = rows.lanes("row")[0];
    coords[top.axis] = position;
    return coords;
  };
  // Rounding makes ties, which decide the order, so an input that is computed here is rounded as if it were stored.
  const auto read = [&](const Lanes& lanes) {
    Scalars elements = writer.read(input, lanes);
    if (graph[input].type != DType::F16 && graph[input].type != DType::BF16) return elements;
    for (std::string& element : elements) element = writer.as_stored(input, element);
    return elements;
  };
  writer.function("Vec<Element, kWidth> load(int row, int vector)");
  const Lanes lanes = lanes_along(at(Index::variable("vector", count / width) * width), top.axis, width);
  writer.code.line(fmt::format("return {};", vector_of(type, read(lanes))));
  writer.code.close();
  writer.function("Element element(int row, int position)");
  writer.code.line(fmt::format("return {};", read({at(Index::variable("position", count))})[0]));
  writer.code.close();
  writer.function("void finish(int row, int rank, i64 position, Element value)");
  writer.write(node.outputs[0], {at(Index::variable("rank", top.k))}, {"value"});
  writer.write(node.outputs[1], {at(Index::variable("rank", top.k))}, {"position"});
  writer.code.close();
}

void emit_top_k(Lowering& lowering, const TopKPlan& plan) {
  const Node& node = *plan.unit->anchor;
  const op::TopK& top = *node.as<op::TopK>();
  const Value& source = lowering.graph()[node.inputs[0]];
  if (plan.stores_input) lowering.require(node.inputs[0]);
  for (const ValueId output : node.outputs) lowering.allocate(output, dense_order(source.rank()));
  Sizes others = source.shape;
  const Size count = std::exchange(others[top.axis], 1);
  const Sweep rows(others, dense_order(source.rank()), -1, 1);
  const int64_t row_threads = plan.threads * (plan.in_cluster ? kClusterBlocks : 1);
  const int64_t width = count.is_multiple_of(4) && count.typical() >= 4 * row_threads ? 4 : 1;

  if (plan.in_cluster) {
    const int64_t capacity = round_up(top.k.number() + 64, 16);
    const int64_t bytes = 8 * (kClusterBlocks + 2) * (capacity + 4) + 9 * plan.threads + 96;
    KernelWriter writer(lowering, "top_k_cluster.cuh", "top_k_cluster");
    writer.constants({{"kBlocks", kClusterBlocks},
                      {"kHeldTurns", ceil_div(count.number() / width, row_threads)},
                      {"kCapacity", capacity},
                      {"kLongestStep", std::bit_floor<uint64_t>(capacity)},
                      {"kSharedBytes", bytes}});
    write_elements(writer, lowering.graph(), node, rows, width);
    return writer.launch({{kClusterBlocks, rows.items(), 1}, plan.threads, bytes, {kClusterBlocks, 1, 1}}, plan.name(),
                         {plan.unit, 1});
  }
  const DType type = source.logical_type();
  const int64_t wanted = std::clamp<int64_t>(std::bit_floor<uint64_t>(count.typical() / width), 32, plan.threads);
  const auto [capacity, geometry] = top_k_geometry(lowering.context().device, rows.items(), count, top.k, type, wanted);
  const int64_t turns = ceil_div(std::min(count.high(), kMostIndexed) / width, geometry.threads);
  const bool holds = turns * width * std::max(size_of(type), 4) * geometry.threads <= 128 * 1024 && turns * width <= 64;
  KernelWriter writer(lowering, "top_k.cuh", capacity > 0 ? "top_k" : "rank_all");
  writer.constants({{"kSpareEntries", general::kSpareTopEntries}, {"kHeldTurns", holds ? turns : 0}});
  writer.getter("int capacity", std::to_string(capacity));
  write_elements(writer, lowering.graph(), node, rows, width);
  writer.launch(geometry, plan.name(), {plan.unit, 1});
}

/// Whether a cluster of blocks of so many threads can take each row, and has enough to do.
bool suits_cluster(const Context& context, const Node& node, int64_t threads) {
  const op::TopK& top = *node.as<op::TopK>();
  const Value& input = context.graph[node.inputs[0]];
  const Size& count = input.shape[top.axis];
  if (!count.is_number() || !top.k.is_number() || size_of(input.logical_type()) > 4) return false;
  const int64_t held = count.number() / (kClusterBlocks * threads);
  return held >= 1 && held < kMostHeldInCluster && top.k.number() > 0 && top.k.number() <= kLargestKInCluster &&
         input.count().typical() / count.number() * kClusterBlocks <= context.device.multiprocessors &&
         has_clusters(context);
}

const RegisterTactic kTopK([](const Context& context, int64_t position, std::vector<Candidate>& candidates) {
  using namespace rates::top_k;
  const Unit& unit = context.units.all()[position];
  if (!unit.anchor->as<op::TopK>()) return;
  const ValueId input = unit.anchor->inputs[0];
  const int64_t count = context.graph[input].shape[unit.anchor->as<op::TopK>()->axis].typical();
  for (const auto& [threads, in_cluster] :
       {std::pair(1024, false), {512, false}, {512, true}, {256, true}, {1024, true}}) {
    if (in_cluster ? !suits_cluster(context, *unit.anchor, threads) : threads < 1024 && count < 1024) continue;
    for (const bool stores_input : {true, false}) {
      if (!stores_input && context.units.lazy(input) == nullptr) continue;
      // Few blocks read the whole row, so a long lazy input is better computed once.
      const double share = double(count) / (in_cluster ? kClusterBlocks : 1);
      const double time = kMicroseconds + (threads != (in_cluster ? 512 : 1024) ? kOtherBlockMicroseconds : 0) +
                          (in_cluster ? kClusterMicroseconds : 0) + share * kMicrosecondsPerElement +
                          (stores_input ? kLaunchMicroseconds : share * kMicrosecondsPerInlinedElement);
      const TopKPlan plan{&unit, threads, stores_input, in_cluster};
      candidates.push_back({plan.name(), time, [plan](Lowering& lowering) { emit_top_k(lowering, plan); }});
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
