#include "precision/calibration.h"

#include <algorithm>
#include <future>

#include "base/files.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/parallel.h"
#include "base/progress.h"
#include "graph/symbols.h"
#include "precision/layers.h"
#include "precision/taps.h"
#include "reference/evaluate.h"

namespace pn::precision {
namespace {

constexpr uint32_t kCalibrationVersion = 1;
constexpr std::string_view kCacheMagic = "PNCALIB\n";
constexpr size_t kChecksumSize = 64;

fs::path cache_path(const std::string& key) { return cache_folder() / "calibration" / sha256(key); }

/// A layer's raw result is about as large as its epilogue's, unless that scales it.
bool is_shown_by_epilogue(const Graph& graph, const Uses& uses, const Node& node) {
  const NodeId reader = is_layer(node) ? uses.only_reader(node.outputs[0]) : kNone;
  const op::Map* epilogue = reader == kNone ? nullptr : graph.nodes[reader].as<op::Map>();
  return epilogue && std::ranges::all_of(epilogue->expr.code, [](const Instruction& step) {
           constexpr Fn kKeepSize[] = {Fn::Input, Fn::Add, Fn::Relu, Fn::Silu, Fn::Gelu, Fn::GeluTanh, Fn::HardSwish};
           return std::ranges::count(kKeepSize, step.function) > 0;
         });
}

std::vector<ValueId> measurable_values(const Graph& graph) {
  const Uses uses(graph);
  std::vector<bool> wanted(graph.values.size());
  for (const Terminal& input : graph.inputs) wanted[input.value] = true;
  for (const Node& node : graph.nodes) {
    wanted[node.outputs[0]] = !is_view(node.op) && !is_shown_by_epilogue(graph, uses, node);
    if (is_layer(node)) wanted[node.inputs[0]] = true;
  }
  std::vector<ValueId> values;
  for (ValueId id = 0; id < std::ssize(graph.values); ++id) {
    if (wanted[id] && graph[id].type == DType::F32 && !graph[id].constant) values.push_back(id);
  }
  return values;
}

}  // namespace

bool takes_shapes(const std::vector<SizedPort>& ports, const std::vector<Condition>& conditions,
                  const std::vector<Tensor>& inputs, std::vector<int64_t>& sizes) {
  const auto solves = [&](const SizedPort& port, const Tensor& input) {
    return solve_sizes(port.shape, input.shape(), sizes);
  };
  const auto is_open = [&](const Symbol& symbol) {
    return symbol.index >= std::ssize(sizes) || sizes[symbol.index] == kUnsolved;
  };
  const auto may_hold = [&](const Condition& condition) {
    return std::ranges::any_of(condition.left.symbols(), is_open) ||
           std::ranges::any_of(condition.right.symbols(), is_open) || condition.holds_at(sizes);
  };
  return std::ranges::equal(ports, inputs, solves) && std::ranges::all_of(conditions, may_hold);
}

Calibration::Calibration(CalibrationData data, RunnerFactory factory)
    : data_(std::move(data)), factory_(std::move(factory)), known_(std::move(data_.known)) {}

std::vector<const Statistics*> Calibration::measure(const Graph& graph) {
  load_cache();
  const std::vector<ValueId> values = measurable_values(graph);
  std::vector<ValueId> unknown = values;
  std::erase_if(unknown, [&](ValueId id) { return known_.contains(graph[id].name); });
  if (!unknown.empty() && data_.count > 0) {
    log::verbose("Calibrating {} values on {} samples", unknown.size(), data_.count);
    run_samples(graph, unknown);
    save_cache();
  }
  std::vector<const Statistics*> statistics(graph.values.size());
  for (const ValueId id : values) {
    if (const auto found = known_.find(graph[id].name); found != known_.end()) statistics[id] = &found->second;
  }
  return statistics;
}

void Calibration::run_samples(const Graph& graph, const std::vector<ValueId>& values) {
  Activity activity("Calibrating", static_cast<int64_t>(data_.count));
  const Taps taps(graph, values);
  Runner run;
  std::vector<Statistics> statistics(values.size());
  std::future<std::vector<Tensor>> next = std::async(std::launch::async, std::cref(data_.load), 0);
  for (size_t sample = 0; sample < data_.count; ++sample) {
    std::vector<Tensor> inputs = next.get();
    if (sample + 1 < data_.count) next = std::async(std::launch::async, std::cref(data_.load), sample + 1);
    for (const Sample& visit : samples_for(graph, std::move(inputs))) {
      if (!run) run = runner_for(taps.graph());
      const std::vector<Tensor> results = run(visit.inputs, visit.sizes);
      parallel_for(std::ssize(values), [&](int64_t i) { taps.add(i, results, statistics[i]); });
    }
    activity.step();
  }
  if (!run) return;
  for (size_t i = 0; i < values.size(); ++i) known_.emplace(graph[values[i]].name, std::move(statistics[i]));
}

std::vector<Sample> Calibration::samples_for(const Graph& graph, std::vector<Tensor> inputs) const {
  if (visits_) return visits_(inputs);
  std::vector<int64_t> sizes;
  if (!takes_shapes(graph.sized_inputs(), graph.conditions, inputs, sizes)) return {};
  return {{std::move(inputs), std::move(sizes)}};
}

Runner Calibration::runner_for(Graph graph, const std::vector<ValueId>& values) const {
  graph.outputs.clear();
  for (const ValueId id : values) graph.add_output(std::to_string(id), id);
  graph.tidy();
  return runner_for(graph);
}

Runner Calibration::runner_for(const Graph& graph) const {
  if (factory_) return factory_(graph);
  return [graph](const std::vector<Tensor>& inputs, SymbolValues sizes) {
    return reference::evaluate(graph, inputs, {}, sizes);
  };
}

void Calibration::write(Writer& writer) const {
  writer(kCalibrationVersion, uint64_t{known_.size()}, uint64_t{harms_.size()});
  for (const auto& entry : known_) writer(entry);
  for (const auto& entry : harms_) writer(entry);
}

Calibration Calibration::read(Reader& reader) {
  if (const auto version = reader.read<uint32_t>(); version != kCalibrationVersion) {
    fail("The calibration has format {}, and this version of Pacenote reads format {}. Calibrate again.", version,
         kCalibrationVersion);
  }
  Calibration calibration{CalibrationData{}};
  const auto values = reader.read<uint64_t>();
  const auto harms = reader.read<uint64_t>();
  for (uint64_t i = 0; i < values; ++i) {
    auto entry = reader.read<std::pair<std::string, Statistics>>();
    Reader::require(entry.second.histogram.empty() || entry.second.histogram.size() == Statistics::kBins);
    calibration.known_.insert(std::move(entry));
  }
  for (uint64_t i = 0; i < harms; ++i) calibration.harms_.insert(reader.read<std::pair<std::string, double>>());
  return calibration;
}

/// A cache that cannot be read is only a reason to measure again.
void Calibration::load_cache() {
  if (std::exchange(cache_loaded_, true) || data_.content_key.empty()) return;
  try {
    const std::string file = read_file(cache_path(data_.content_key));
    Reader reader(file);
    Reader::require(reader.raw(kCacheMagic.size()) == kCacheMagic);
    const std::string_view checksum = reader.raw(kChecksumSize);
    Reader::require(checksum == sha256(std::string_view(file).substr(file.size() - reader.remaining())));
    Calibration cached = read(reader);
    known_ = std::move(cached.known_);
    harms_ = std::move(cached.harms_);
  } catch (const Error& error) {
    log::verbose("No calibration in the cache: {}", error.what());
  }
}

void Calibration::save_cache() const {
  if (data_.content_key.empty()) return;
  Writer body;
  write(body);
  try {
    const fs::path path = cache_path(data_.content_key);
    std::error_code ignored;  // Writing reports it.
    fs::create_directories(path.parent_path(), ignored);
    write_file(path, std::string(kCacheMagic) + sha256(body.bytes()) + body.bytes(), Durability::Cached);
  } catch (const Error& error) {
    log::verbose("The calibration is not cached: {}", error.what());
  }
}

}  // namespace pn::precision
