#include "cuda/runtime/launches.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace pn::cuda {

std::byte* Addresses::start_of(const Pointer& pointer) const {
  switch (pointer.space) {
    case Pointer::Space::Arena:
      return arena + offsets[pointer.index];
    case Pointer::Space::Constant:
      return residents->constants[pointer.index].get();
    case Pointer::Space::Input:
      return ports[pointer.index];
    case Pointer::Space::Output:
      return ports[input_count + pointer.index];
    case Pointer::Space::Words:
      return table + sizes->words_offset();
    default:
      return report;
  }
}

BoundLaunch::BoundLaunch(const Launch& launch, const Kernel& kernel, const Addresses& addresses)
    : launch_(launch),
      function_(addresses.residents->functions[launch.kernel].get()),
      values_(launch.arguments.size()),
      addresses_(values_.size()) {
  for (CUtensorMap& value : values_) arguments_.push_back(&value);
  follow(addresses);
  if (kernel.call) {
    CallOperands operands{};
    for (size_t i = 0; i < operands.size(); ++i) operands[i] = addresses_.at(i);
    call_ = bind_call(*kernel.call, operands, addresses.residents->context);
  }
}

bool BoundLaunch::follow(const Addresses& addresses) {
  bool changed = false;
  for (size_t i = 0; i < values_.size(); ++i) {
    const Pointer& pointer = pointer_in(launch_.arguments[i]);
    const auto* map = std::get_if<TensorMap>(&launch_.arguments[i]);
    if (pointer.space == Pointer::Space::Number) {
      values_[i].opaque[0] = pointer.offset.number();
      continue;
    }
    const bool is_in_table = map != nullptr && !map->is_fixed();
    void* address = is_in_table ? addresses.table + addresses.sizes->offset_of(*map)
                                : addresses.start_of(pointer) + pointer.offset.number();
    if (address == addresses_[i]) continue;
    PN_CHECK(!call_);
    if (map != nullptr && !is_in_table) {
      encode_fixed_map(*map, address, values_[i]);
    } else {
      values_[i].opaque[0] = device_address(address);
    }
    addresses_[i] = address;
    changed = true;
  }
  return changed;
}

void BoundLaunch::start(CUstream stream) const {
  if (call_) return call_(stream);
  std::array<CUlaunchAttribute, 2> attributes{};
  unsigned count = 0;
  if (launch_.starts_early) {
    attributes[count].id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
    attributes[count++].value.programmaticStreamSerializationAllowed = 1;
  }
  if (has_clusters()) {
    attributes[count].id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
    attributes[count++].value.clusterDim = {launch_.cluster[0], launch_.cluster[1], launch_.cluster[2]};
  }
  const auto [x, y, z] = launch_.grid;
  const CUlaunchConfig config{x, y, z, launch_.threads, 1, 1, launch_.shared_bytes, stream, attributes.data(), count};
  check(driver().cuLaunchKernelEx(&config, function_, const_cast<void**>(arguments_.data()), nullptr),
        "start a kernel");
}

CUgraphNode BoundLaunch::capture_into(CUgraph graph, std::span<const CUgraphNode> after) const {
  const Driver& cuda = driver();
  const Owned<CUstream> stream = create_stream();
  check(cuda.cuStreamBeginCapture(stream.get(), CU_STREAM_CAPTURE_MODE_RELAXED), "capture a library call");
  CUgraph captured = nullptr;
  try {
    call_(stream.get());
  } catch (const Error&) {
    if (cuda.cuStreamEndCapture(stream.get(), &captured) == CUDA_SUCCESS) cuda.cuGraphDestroy(captured);
    throw;
  }
  check(cuda.cuStreamEndCapture(stream.get(), &captured), "capture a library call");
  const Owned<CUgraph> owner = own(captured, cuda.cuGraphDestroy);
  size_t count = 0;
  check(cuda.cuGraphGetNodes(captured, nullptr, &count), "count a graph's kernels");
  if (count == 0) fail("The capture of a library call is empty.");
  CUgraphNode node = nullptr;
  check(cuda.cuGraphAddChildGraphNode(&node, graph, after.data(), after.size(), captured),
        "add a library call to a graph");
  return node;
}

CUDA_KERNEL_NODE_PARAMS BoundLaunch::node_parameters() const {
  const auto [x, y, z] = launch_.grid;
  return {function_, x, y, z, launch_.threads, 1, 1, launch_.shared_bytes, const_cast<void**>(arguments_.data())};
}

CUresult BoundLaunch::update(CUgraphExec graph, CUgraphNode node) const {
  const CUDA_KERNEL_NODE_PARAMS parameters = node_parameters();
  return driver().cuGraphExecKernelNodeSetParams(graph, node, &parameters);
}

CUgraphNode BoundLaunch::add_to(CUgraph graph, std::span<const CUgraphNode> after) const {
  if (call_) return capture_into(graph, after);
  const CUDA_KERNEL_NODE_PARAMS parameters = node_parameters();
  CUgraphNode node = nullptr;
  check(driver().cuGraphAddKernelNode(&node, graph, after.data(), after.size(), &parameters),
        "add a kernel to a graph");
  if (has_clusters()) {
    CUkernelNodeAttrValue value{};
    value.clusterDim = {launch_.cluster[0], launch_.cluster[1], launch_.cluster[2]};
    check(driver().cuGraphKernelNodeSetAttribute(node, CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, &value),
          "add a cluster to a graph");
  }
  return node;
}

std::vector<GraphNode> chain_of(const std::vector<const BoundLaunch*>& launches) {
  std::vector<GraphNode> nodes;
  nodes.reserve(launches.size());
  for (int32_t i = 0; i < std::ssize(launches); ++i) {
    nodes.push_back({launches[i], i == 0 ? std::vector<int32_t>{} : std::vector{i - 1}});
  }
  return nodes;
}

void drop_implied_dependencies(std::vector<GraphNode>& nodes) {
  std::vector<std::vector<uint64_t>> ancestors(nodes.size());  // Bit sets.
  for (size_t i = 0; i < nodes.size(); ++i) {
    std::vector<uint64_t>& reached = ancestors[i];
    reached.resize(i / 64 + 1);
    std::ranges::sort(nodes[i].after, std::greater());
    std::vector<int32_t> needed;
    for (const int32_t earlier : nodes[i].after) {
      if ((reached[earlier / 64] >> earlier % 64 & 1) != 0) continue;
      needed.push_back(earlier);
      reached[earlier / 64] |= uint64_t{1} << earlier % 64;
      for (size_t word = 0; word < ancestors[earlier].size(); ++word) reached[word] |= ancestors[earlier][word];
    }
    nodes[i].after = std::move(needed);
  }
}

Replay instantiate_graph(const std::vector<GraphNode>& nodes, CUstream stream) {
  const Driver& cuda = driver();
  CUgraph graph = nullptr;
  check(cuda.cuGraphCreate(&graph, 0), "create a graph");
  Replay replay{own(graph, cuda.cuGraphDestroy)};
  std::vector<CUgraphNode>& handles = replay.nodes;
  handles.reserve(nodes.size());
  for (const GraphNode& node : nodes) {
    std::vector<CUgraphNode> after;
    bool overlaps = cuda.add_edges != nullptr;
    for (const int32_t earlier : node.after) {
      after.push_back(handles[earlier]);
      overlaps = overlaps && node.launch->overlaps(*nodes[earlier].launch);
    }
    handles.push_back(node.launch->add_to(graph, overlaps ? std::span<CUgraphNode>() : after));
    if (!overlaps) continue;
    constexpr OverlappingEdge kEdge;
    for (const CUgraphNode& earlier : after) {
      check(cuda.add_edges(graph, &earlier, &handles.back(), &kEdge, 1), "order a graph");
    }
  }
  size_t count = 0;
  check(cuda.cuGraphGetNodes(graph, nullptr, &count), "count a graph's kernels");
  if (count != nodes.size()) fail("The graph holds {} of {} kernels.", count, nodes.size());
  CUgraphExec executable = nullptr;
  check(cuda.cuGraphInstantiateWithFlags(&executable, graph, 0), "instantiate a graph");
  replay.executable = own(executable, cuda.cuGraphExecDestroy);
  check(cuda.cuGraphUpload(executable, stream), "upload a graph");
  return replay;
}

double Stopwatch::milliseconds() const {
  float elapsed = 0;
  check(driver().cuEventSynchronize(stop_.get()), "run the engine");
  check(driver().cuEventElapsedTime(&elapsed, start_.get(), stop_.get()), "read its clock");
  return elapsed;
}

double Stopwatch::best_of(int runs, CUgraphExec graph) const {
  double best = INFINITY;
  for (int run = 0; run < runs; ++run) {
    // The first replay keeps the device busy while the second is submitted, so the host's pace is not measured.
    check(driver().cuGraphLaunch(graph, stream_), "start a graph");
    start();
    check(driver().cuGraphLaunch(graph, stream_), "start a graph");
    stop();
    best = std::min(best, milliseconds());
  }
  return best;
}

}  // namespace pn::cuda
