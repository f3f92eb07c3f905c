#include <map>

#include "onnx/lowering/operator.h"
#include "onnx/unsupported.h"

namespace pn::importer {
namespace {

struct Registered {
  std::string_view family;
  Operator definition;
};

std::map<std::string_view, Registered>& registered_operators() {
  static std::map<std::string_view, Registered> operators;
  return operators;
}

void find_unsupported(const GraphDef& graph, std::map<std::string, Occurrences>& missing) {
  for (const NodeDef& node : graph.nodes) {
    const auto note = [&](const std::string& what) {
      if (missing[what].count++ == 0) missing[what].first_node = node.name;
    };
    const auto known = registered_operators().find(node.type);
    if (known == registered_operators().end()) note(node.type);
    for (const Attribute& attribute : node.attributes) {
      for (const GraphDef& subgraph : attribute.graphs) find_unsupported(subgraph, missing);
      // Tools keep notes of their own under names with a leading underscore.
      if (known == registered_operators().end() || attribute.name.starts_with('_')) continue;
      if (fmt::format(" {} ", known->second.definition.attributes).find(" " + attribute.name + " ") ==
          std::string::npos) {
        note(fmt::format("{} with the attribute '{}' of opset {}", node.type, attribute.name, node.opset));
      }
    }
  }
}

}  // namespace

Family::Family(std::string_view title, std::initializer_list<Operator> operators) {
  for (const Operator& definition : operators) {
    const bool is_new = registered_operators().emplace(definition.type, Registered{title, definition}).second;
    PN_CHECK(is_new);
  }
}

std::map<std::string, Occurrences> unsupported_operators(const GraphDef& graph) {
  std::map<std::string, Occurrences> missing;
  find_unsupported(graph, missing);
  return missing;
}

void check_supported(const GraphDef& graph) {
  const auto missing = unsupported_operators(graph);
  if (missing.empty()) return;
  std::string list;
  for (const auto& [what, found] : missing) {
    list += fmt::format("{}{} ({}'{}')", list.empty() ? "" : ", ", what,
                        found.count == 1 ? "node " : fmt::format("{} nodes, first ", found.count), found.first_node);
  }
  fail(
      "The model uses operators that are not supported: {}. Export it without them, at opset 7 to {}; "
      "docs/operators.md lists what is supported.",
      list, kNewestOpset);
}

const Operator& operator_for(const NodeDef& node) { return registered_operators().at(node.type).definition; }

std::string describe_operators() {
  std::map<std::string_view, std::string> rows;
  for (const auto& [type, entry] : registered_operators()) {
    rows[entry.family] += fmt::format("| {} | {} | {} |\n", type, entry.definition.attributes, entry.definition.note);
  }
  std::string text;
  for (const auto& [family, table] : rows) {
    text += fmt::format("\n### {}\n\n| Operator | Attributes | Notes |\n|---|---|---|\n{}", family, table);
  }
  return text;
}

}  // namespace pn::importer
