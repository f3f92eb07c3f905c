#include "precision/tensorrt_cache.h"

#include <bit>
#include <charconv>
#include <cmath>
#include <sstream>

#include "base/hash.h"
#include "base/inputs.h"
#include "base/log.h"

namespace pn::precision {
namespace {

std::string_view without_blanks(std::string_view text) {
  const size_t first = text.find_first_not_of(" \t");
  return first == std::string_view::npos ? "" : text.substr(first, text.find_last_not_of(" \t") - first + 1);
}

/// By tensor.
std::map<std::string, float> cached_ranges(const fs::path& path, std::string text) {
  std::ranges::replace(text, '\r', '\n');
  std::istringstream lines(text.starts_with("\xEF\xBB\xBF") ? text.substr(3) : text);
  std::string line;
  if (!std::getline(lines >> std::ws, line) || !line.starts_with("TRT-")) {
    fail("{} is not a TensorRT calibration cache: it does not begin with 'TRT-'. Or give samples with --data.",
         path.string());
  }
  std::map<std::string, float> ranges;
  while (std::getline(lines >> std::ws, line)) {
    const size_t colon = line.rfind(':');
    const std::string_view digits = without_blanks(std::string_view(line).substr(colon + 1));
    uint32_t bits = 0;
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), bits, 16);
    const float range = 127 * std::bit_cast<float>(bits);
    if (colon == std::string::npos || error != std::errc() || end != digits.data() + digits.size() || !(range >= 0) ||
        (bits != 0 && digits.size() < 8)) {
      fail("{} has the line {:?}. It should be a tensor's name, a colon and eight hexadecimal digits.", path.string(),
           line.substr(0, 120));
    }
    // TensorRT writes an infinite scale for a tensor that it could not measure.
    if (std::isfinite(range)) ranges[std::string(without_blanks(std::string_view(line).substr(0, colon)))] = range;
  }
  return ranges;
}

/// An ONNX node becomes one or more primitives named "node", "node.1" or "node/Reshape", and the last is its result.
std::map<std::string, ValueId> values_by_tensor(const Graph& graph,
                                                const std::map<std::string, std::string>& result_names) {
  std::map<std::string, ValueId> values;
  for (const Terminal& input : graph.inputs) values[input.name] = input.value;
  for (const Node& node : graph.nodes) {
    auto origin = result_names.find(node.name);
    if (origin == result_names.end() && is_view(node.op))
      origin = result_names.find(node.name.substr(0, node.name.rfind('/')));
    if (origin == result_names.end()) origin = result_names.find(node.name.substr(0, node.name.rfind('.')));
    if (origin != result_names.end()) values[origin->second] = node.outputs[0];
  }
  return values;
}

}  // namespace

void take_tensorrt_ranges(const fs::path& cache, const Graph& graph,
                          const std::map<std::string, std::string>& result_names, CalibrationData& data) {
  protect_input(cache);
  const std::string text = read_file(cache);
  const std::map<std::string, float> ranges = cached_ranges(cache, text);
  std::map<std::string, Statistics>& known = data.known;
  for (const auto& [tensor, value] : values_by_tensor(graph, result_names)) {
    const auto range = ranges.find(tensor);
    if (range != ranges.end()) known[graph[value].name] = {.lowest = -range->second, .highest = range->second};
  }
  if (known.size() <= graph.inputs.size() && ranges.size() > known.size()) {
    fail("{} names none of the tensors within this model. It is another model's, or another export's.", cache.string());
  }
  if (known.empty()) fail("{} holds no ranges. Calibrate again, or give samples with --data.", cache.string());
  log::info("{} gives the ranges of {} tensors; {} of its entries name none here.", cache.string(), known.size(),
            ranges.size() - known.size());
  for (const Node& node : graph.nodes) {
    const std::string& result = graph[node.outputs[0]].name;
    const auto* map = node.as<op::Map>();
    // The cache has no signs, and a grid that need not reach below 0 is twice as fine.
    if (map && map->expr.code.back().function == Fn::Relu && known.contains(result)) known[result].lowest = 0;
    if (!is_view(node.op) || known.contains(result)) continue;
    if (const auto source = known.find(graph[node.inputs[0]].name); source != known.end())
      known[result] = source->second;
  }
  if (!data.content_key.empty()) data.content_key = sha256(data.content_key + text);
}

}  // namespace pn::precision
