#include "cuda/lower/size_class.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <random>

#include "cuda/runtime/program.h"
#include "graph/symbols.h"

namespace pn::cuda {
namespace {

const Knob kClassWidth({.name = "cuda:class_width",
                        .values = {"usual", "narrow", "wide", "whole"},
                        .help = "How much of a range of shapes one set of kernels serves. Narrow classes run faster, "
                                "and take longer to build."});
const Knob kClassCuts({.name = "cuda:class_cuts",
                       .values = {"middle", "lower", "higher"},
                       .help = "Moves the edges between the size classes of a range by a third of a class."});

constexpr int64_t kMultiplyAddsPerByte = 128;
/// For each layer. Below the first, launches set the time; above the second, every layer fills the GPU many times over.
constexpr double kLittleLayerBytes = 2.5e5, kMuchLayerBytes = 2.5e7;
constexpr int kPointsDrawn = 1024;
constexpr int64_t kUnboundedReach = 16;  // Times its typical value: how far a size with no bound is planned for.
constexpr size_t kSamplesInClass = 8;

struct Point {
  std::vector<int64_t> values;
  int64_t work = 0;
  double skew = 0;  // How unevenly its symbols lie within their bounds.
};

bool is_measured(const Graph& graph, const Symbol& symbol) {
  return std::ranges::any_of(graph.nodes, [&](const Node& node) {
    return node.as<op::Measure>() && node.as<op::Measure>()->symbol == Size(symbol);
  });
}

/// Points that meet the graph's conditions, by rising work: both ends, and others drawn evenly on a logarithmic scale.
std::vector<Point> draw_points(const Graph& graph, const std::vector<Symbol>& symbols, const Size& work) {
  std::vector<Symbol> open = symbols;
  std::erase_if(open, [&](const Symbol& symbol) { return is_measured(graph, symbol); });
  std::vector<Point> points{{typical_values(symbols)}};
  std::map<std::string, Size> counts;  // Of the tensors that may grow too large to run.
  for (const Value& value : graph.values) {
    if (const Size count = value.count(); count.high() > kMostIndexed) counts.emplace(count.key(), count);
  }
  std::mt19937 random(1);
  for (int drawn = 0; drawn < kPointsDrawn && !open.empty(); ++drawn) {
    Point point = points[0];
    double sum = 0;
    double squares = 0;
    for (const Symbol& symbol : open) {
      const double place = drawn < 2 ? drawn : double(random()) / double(std::mt19937::max());
      const double first = double(std::max<int64_t>(symbol.low, 1));
      const double last = double(symbol.high < kMostIndexed ? symbol.high : kUnboundedReach * symbol.typical);
      const double value = first * std::pow(std::max(last / first, 1.0), place);
      point.values[symbol.index] = std::clamp<int64_t>(std::llround(value), symbol.low, symbol.high);
      sum += place;
      squares += place * place;
    }
    point.skew = squares - sum * sum / double(open.size());
    const auto holds = [&](const Condition& condition) { return condition.holds_at(point.values); };
    const auto fits = [&](const auto& count) { return count.second.at(point.values) <= kMostIndexed; };
    if (std::ranges::all_of(graph.conditions, holds) && std::ranges::all_of(counts, fits))
      points.push_back(std::move(point));
  }
  for (Point& point : points) point.work = std::max<int64_t>(work.at(point.values), 1);
  std::ranges::stable_sort(points, {}, &Point::work);
  return points;
}

/// The most work of each class but the last.
Shape edges_between(double least, double most, double layers, Choices& choices) {
  const std::string& width = choices.get(kClassWidth);
  const std::string& cuts = choices.get(kClassCuts);
  least = std::max(least, kLittleLayerBytes * layers);
  most = std::min(most, kMuchLayerBytes * layers);
  if (width == "whole" || most <= least) return {};
  const double ratio = width == "narrow" ? 1.5 : width == "wide" ? 4.5 : 2.6;
  const int64_t count = std::llround(std::log(most / least) / std::log(ratio));
  const double shift = cuts == "lower" ? -1.0 / 3 : cuts == "higher" ? 1.0 / 3 : 0;
  Shape edges;
  for (int64_t i = 1; i < count; ++i) {
    edges.push_back(std::llround(least * std::pow(most / least, (double(i) + shift) / double(count))));
  }
  return edges;
}

/// The rows of the products with constant weights that do most of the multiplying, if the host knows them.
std::optional<Size> main_rows(const Graph& graph) {
  std::map<std::string, std::pair<int64_t, Size>> by_rows;
  int64_t all = 0;
  for (const Node& node : graph.nodes) {
    const int64_t products = node.as<op::Attention>() ? 0 : multiply_adds_of(graph, node).typical();
    all += products;
    if (!(node.as<op::MatMul>() || node.as<op::PackedMatMul>()) || !graph[node.inputs[1]].constant) continue;
    const Sizes& shape = graph[node.outputs[0]].shape;
    const Size rows = Sizes(shape.begin(), shape.end() - 1).count();
    auto& entry = by_rows[rows.key()];
    entry = {entry.first + products, rows};
  }
  for (const auto& [key, entry] : by_rows) {
    const auto& [products, rows] = entry;
    const auto is_unknown = [&](const Symbol& symbol) { return is_measured(graph, symbol); };
    if (10 * products > 7 * all && !rows.is_number() && std::ranges::none_of(rows.symbols(), is_unknown)) return rows;
  }
  return std::nullopt;
}

/// Where a further tile of rows changes the best tiling.
Shape edges_of_rows(Choices& choices) {
  const std::string& width = choices.get(kClassWidth);
  if (width == "whole") return {};
  if (width == "wide") return {1, 64, 128, 256, 1024};
  return {1, 16, 64, 128, 192, 256, 384, 512, 768, 1024, 1536, 2048, 4096};
}

std::vector<std::vector<int64_t>> samples_among(std::span<const Point> points) {
  const auto middle = points.subspan(points.size() * 2 / 5, points.size() / 4 + 1);
  std::vector<std::vector<int64_t>> samples{std::ranges::min(middle, {}, &Point::skew).values};
  for (size_t i = 0; i + 1 < kSamplesInClass; ++i) {
    const Point& point = points[(points.size() - 1) * i / (kSamplesInClass - 2)];
    if (std::ranges::count(samples, point.values) == 0) samples.push_back(point.values);
  }
  return samples;
}

Size centred_symbol(const SizeClass& sizes, Symbol symbol) {
  symbol.typical = sizes.samples[0][symbol.index];
  return Size(symbol);
}

}  // namespace

Size SizeClass::bounded(const Size& size) const {
  if (size != work || size.is_number()) return size;
  return greatest(most_work < size.high() ? least(size, most_work) : size, least_work);
}

int64_t SizeClass::fewest(const Size& size) const {
  int64_t found = INT64_MAX;
  for (const auto& sample : samples) found = std::min(found, size.at(sample));
  return found;
}

int64_t SizeClass::most(const Size& size) const { return -fewest(-size); }

double SizeClass::mean(const std::function<double(SymbolValues)>& estimate) const {
  // Each sample counts by its ratio to the best, whatever its size.
  if (samples.size() == 1) return estimate(samples[0]);
  double sum = 0;
  for (const auto& sample : samples) sum += std::log(estimate(sample));
  return std::exp(sum / double(samples.size()));
}

double SizeClass::growth(const Size& size) const {
  if (size.is_number()) return 1;
  const auto at = [&](SymbolValues values) { return double(std::max<int64_t>(size.at(values), 1)); };
  return mean(at) / at(samples[0]);
}

std::string SizeClass::key() const {
  std::string text;
  if (!work.is_number()) text = fmt::format(" from {} to {}", least_work, most_work);
  for (const auto& sample : samples) text += sample.empty() ? "" : fmt::format(" at {}", fmt::join(sample, ","));
  return text;
}

Graph SizeClass::centred(const Graph& graph) const {
  return substituted(graph, [&](const Symbol& symbol) { return centred_symbol(*this, symbol); });
}

Size multiply_adds_of(const Graph& graph, const Node& node) {
  if (node.inputs.empty()) return 0;
  const Size results = graph[node.outputs[0]].count();
  const Value& first = graph[node.inputs[0]];
  if (node.as<op::MatMul>() || node.as<op::PackedMatMul>()) return results * first.shape.back();
  if (node.as<op::Conv>() || node.as<op::ConvTranspose>()) {
    const Value& weights = graph[node.inputs[1]];
    return (node.as<op::Conv>() ? results : first.count()) * (weights.count() / weights.shape[0]);
  }
  if (node.as<op::Recurrent>()) return results * graph[node.inputs[1]].shape[1];
  return node.as<op::Attention>() ? (results + first.count()) * graph[node.inputs[1]].shape[2] : 0;
}

Size work_of(const Graph& graph) {
  if (std::optional<Size> rows = main_rows(graph)) return *std::move(rows);
  Size work;
  for (const Node& node : graph.nodes) {
    const Value& result = graph[node.outputs[0]];
    if (!is_view(node.op)) work += result.count() * (size_of(result.type) * kMultiplyAddsPerByte);
    work += multiply_adds_of(graph, node);
  }
  return (work / kMultiplyAddsPerByte).substituted([&](const Symbol& symbol) {
    return is_measured(graph, symbol) ? Size(symbol.typical) : Size(symbol);
  });
}

std::vector<SizeClass> cut_into_classes(const Graph& graph, Choices& choices) {
  const std::vector<Symbol> symbols = symbols_of(graph);
  if (symbols.empty()) return {SizeClass{}};
  const Size work = work_of(graph);
  const std::vector<Point> points = draw_points(graph, symbols, work);
  const auto layers = std::ranges::count_if(graph.nodes, [](const Node& node) {
    return !is_view(node.op) && !node.as<op::Map>() && !node.as<op::Concat>() && !node.as<op::Count>();
  });
  Shape edges = main_rows(graph) ? edges_of_rows(choices)
                                 : edges_between(double(points.front().work), double(points.back().work),
                                                 double(layers + 1), choices);
  edges.push_back(INT64_MAX);

  std::vector<SizeClass> classes;
  auto first = points.begin();
  for (const int64_t edge : edges) {
    const auto end = std::ranges::upper_bound(points, edge, {}, &Point::work);
    if (first != end) classes.push_back({edge, fmt::format("/class{}", classes.size()), samples_among({first, end})});
    first = end;
  }
  classes.back().most_work = INT64_MAX;
  SizeClass& own = *std::ranges::lower_bound(classes, work.typical(), {}, &SizeClass::most_work);
  own.suffix.clear();
  const std::vector<int64_t> typical = typical_values(symbols);
  std::erase(own.samples, typical);
  own.samples.insert(own.samples.begin(), typical);
  for (size_t i = 0; i < classes.size(); ++i) {
    classes[i].least_work = i == 0 ? 0 : classes[i - 1].most_work + 1;
    classes[i].work = work.substituted([&](const Symbol& symbol) { return centred_symbol(classes[i], symbol); });
  }
  return classes;
}

}  // namespace pn::cuda
