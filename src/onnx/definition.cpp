#include "onnx/definition.h"

#include <algorithm>
#include <set>
#include <unordered_map>

namespace pn::importer {
namespace {

constexpr int64_t kGiven = -1;  // The writer of an input or an initializer.
using Writers = std::unordered_map<std::string, int64_t>;

Writers find_writers(const GraphDef& graph) {
  Writers writers;
  const auto define = [&](const std::string& name, int64_t writer) {
    if (!writers.emplace(name, writer).second) {
      fail("The model is not valid: the value '{}' is written twice. Export the model again.", name);
    }
  };
  for (const std::string& name : graph.inputs) define(name, kGiven);
  for (const auto& initializer : graph.initializers) writers.emplace(initializer.first, kGiven);
  for (int64_t id = 0; id < std::ssize(graph.nodes); ++id) {
    for (const std::string& name : graph.nodes[id].outputs) {
      if (!name.empty()) define(name, id);
    }
  }
  return writers;
}

/// The nodes that the outputs need, each after those that it reads, and otherwise in the file's order.
/// Adds the names that nothing in this graph writes to `outside`.
std::vector<int64_t> dependency_order(const GraphDef& graph, std::set<std::string>& outside) {
  const Writers writers = find_writers(graph);
  const auto writer_of = [&](const std::string& name) {
    const auto found = writers.find(name);
    if (found == writers.end()) outside.insert(name);
    return found == writers.end() ? kGiven : found->second;
  };
  enum class Mark : uint8_t { Unseen, Open, Placed };
  std::vector<Mark> marks;
  std::vector<int64_t> order;
  const auto place = [&](const std::vector<int64_t>& roots) {
    marks.assign(graph.nodes.size(), Mark::Unseen);
    order.clear();
    std::vector<int64_t> stack(roots.rbegin(), roots.rend());
    while (!stack.empty()) {
      const int64_t id = stack.back();
      if (id == kGiven || marks[id] != Mark::Unseen) {
        if (id != kGiven && std::exchange(marks[id], Mark::Placed) == Mark::Open) order.push_back(id);
        stack.pop_back();
        continue;
      }
      marks[id] = Mark::Open;
      for (const std::string& name : graph.nodes[id].reads) {
        stack.push_back(writer_of(name));
        if (stack.back() != kGiven && marks[stack.back()] == Mark::Open) {
          fail("The model is not valid: it has a cycle through {}. Export the model again.", graph.nodes[id].label());
        }
      }
    }
  };
  std::vector<int64_t> roots(graph.outputs.size());
  std::ranges::transform(graph.outputs, roots.begin(), writer_of);
  place(roots);
  roots = order;
  std::ranges::sort(roots);
  place(roots);
  return order;
}

/// Gives the names that the graph takes from outside.
std::set<std::string> arrange_graph(GraphDef& graph) {
  for (NodeDef& node : graph.nodes) {
    std::set<std::string> reads(node.inputs.begin(), node.inputs.end());
    reads.erase("");
    for (Attribute& attribute : node.attributes) {
      for (GraphDef& subgraph : attribute.graphs) reads.merge(arrange_graph(subgraph));
    }
    node.reads.assign(reads.begin(), reads.end());
  }
  std::set<std::string> outside;
  const std::vector<int64_t> order = dependency_order(graph, outside);
  std::vector<NodeDef> ordered;
  ordered.reserve(order.size());
  for (const int64_t id : order) ordered.push_back(std::move(graph.nodes[id]));
  graph.nodes = std::move(ordered);
  return outside;
}

}  // namespace

void GraphDef::write(Writer& writer) const { writer(inputs, outputs, initializers, nodes, declared_outputs); }

GraphDef GraphDef::read(Reader& reader) {
  thread_local int depth = 0;
  struct Level {
    Level() { ++depth; }
    ~Level() { --depth; }
  } const level;
  Reader::require(depth <= kMaxNesting + 1);
  GraphDef graph;
  reader(graph.inputs, graph.outputs, graph.initializers, graph.nodes, graph.declared_outputs);
  Reader::require(graph.declared_outputs.size() == graph.outputs.size());
  return graph;
}

void arrange(ModelDef& model) {
  if (const std::set<std::string> missing = arrange_graph(model.graph); !missing.empty()) {
    fail("The model is not valid: it reads '{}', which no input, initializer or node provides. Export the model again.",
         *missing.begin());
  }
}

DType element_type(int64_t onnx_type) {
  using enum DType;
  struct Entry {
    std::optional<DType> type;
    std::string_view name;
  };
  // clang-format off
  static constexpr auto kByNumber = std::to_array<Entry>({
      {{}, "undefined"}, {F32}, {U8}, {I8}, {U16}, {I16}, {I32}, {I64}, {{}, "string"}, {Bool}, {F16}, {F64}, {U32},
      {U64}, {{}, "complex64"}, {{}, "complex128"}, {BF16}, {F8E4M3}, {{}, "float8e4m3fnuz"}, {F8E5M2},
      {{}, "float8e5m2fnuz"}, {{}, "uint4"}, {{}, "int4"}, {{}, "float4e2m1"}, {{}, "float8e8m0"}, {{}, "uint2"},
      {{}, "int2"}, {{}, "float6e2m3"}, {{}, "float6e3m2"}});
  // clang-format on
  const std::string number = fmt::format("number {}", onnx_type);
  const Entry entry = static_cast<size_t>(onnx_type) < kByNumber.size() ? kByNumber[onnx_type] : Entry{{}, number};
  if (entry.type) return *entry.type;
  fail("The element type {} is not supported. Export the model with the types that docs/operators.md lists.",
       entry.name);
}

}  // namespace pn::importer
