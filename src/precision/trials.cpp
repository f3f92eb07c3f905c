// Runs the trials of Calibration::harm. The exact model advances from one damaged layer to the next, so that each trial
// runs only what comes after its layer.
#include <algorithm>
#include <cmath>

#include "base/progress.h"
#include "graph/batch.h"
#include "graph/symbols.h"
#include "precision/calibration.h"

namespace pn::precision {
namespace {

/// There is a run for each layer, so they make do with few pictures or sentences.
constexpr int64_t kHarmSamples = 2;

/// Exact values on one sample.
using Snapshot = std::map<ValueId, Tensor>;

double relative_squared_error(const Tensor& actual, const Tensor& expected) {
  if (actual.shape() != expected.shape()) return 1;  // The damage changed a measured size.
  const std::span<const float> got = actual.as<float>();
  const std::span<const float> want = expected.as<float>();
  double sum = 0;
  double squares = 0;
  double errors = 0;
  for (size_t i = 0; i < want.size(); ++i) {
    if (!std::isfinite(want[i])) continue;
    sum += want[i];
    squares += double{want[i]} * want[i];
    errors += std::isfinite(got[i]) ? (double{got[i]} - want[i]) * (double{got[i]} - want[i]) : 1e30;
  }
  const double spread = std::max(squares - sum * sum / std::max<double>(want.size(), 1), squares * 1e-4);
  return errors / std::max(spread, 1e-30);
}

/// Copies, because a runner may write its next results into the same memory.
void remember(Snapshot& snapshot, const std::vector<ValueId>& values, const std::vector<Tensor>& results) {
  for (size_t i = 0; i < values.size(); ++i) {
    snapshot[values[i]] = Tensor::from_bytes(results[i].type(), results[i].shape(), results[i].bytes());
  }
}

std::vector<Tensor> tensors_of(const Snapshot& snapshot, const std::vector<ValueId>& values) {
  std::vector<Tensor> tensors;
  tensors.reserve(values.size());
  for (const ValueId id : values) tensors.push_back(snapshot.at(id));
  return tensors;
}

/// What the nodes from `first` on read, and do not make themselves.
std::vector<ValueId> live_at(const Graph& graph, const Uses& uses, NodeId first) {
  std::vector<ValueId> live;
  for (ValueId id = 0; id < std::ssize(graph.values); ++id) {
    const std::vector<NodeId>& readers = uses.readers(id);
    if (!graph[id].constant && uses.producer(id) < first && !readers.empty() && readers.back() >= first) {
      live.push_back(id);
    }
  }
  return live;
}

Graph starting_at(Graph graph, NodeId first, const std::vector<ValueId>& live) {
  graph.nodes.erase(graph.nodes.begin(), graph.nodes.begin() + first);
  graph.inputs.clear();
  graph.optional_inputs.clear();
  for (const ValueId id : live) graph.inputs.push_back({std::to_string(id), id});
  return graph;
}

std::vector<ValueId> probes_after(const Graph& graph, NodeId layer, std::vector<ValueId> probes) {
  std::vector<bool> reached(graph.values.size());
  for (NodeId id = layer; id < std::ssize(graph.nodes); ++id) {
    const Node& node = graph.nodes[id];
    const bool follows = id == layer || std::ranges::any_of(node.inputs, [&](ValueId input) { return reached[input]; });
    for (const ValueId output : node.outputs) reached[output] = follows;
  }
  std::erase_if(probes, [&](ValueId probe) { return !reached[probe]; });
  return probes;
}

}  // namespace

std::vector<double> Calibration::harm(const Graph& graph, const std::vector<ValueId>& probes,
                                      const std::vector<Trial>& trials, const Damage& damage) {
  load_cache();
  std::vector<Trial> unknown = trials;
  std::erase_if(unknown, [&](const Trial& trial) { return harms_.contains(trial.name); });
  if (!unknown.empty() && data_.count > 0) {
    run_trials(graph, probes, unknown, damage);
    save_cache();
  }
  std::vector<double> harms;
  harms.reserve(trials.size());
  for (const Trial& trial : trials) harms.push_back(harms_.contains(trial.name) ? harms_[trial.name] : 0);
  return harms;
}

std::vector<Sample> Calibration::trial_samples(const Graph& graph, ValueId probe) const {
  const int64_t batch = graph[probe].rank() > 1 ? std::max<int64_t>(graph[probe].shape[0].low(), 1) : 1;
  const size_t count = std::min<size_t>(data_.count, ceil_div(kHarmSamples, batch));
  std::vector<Sample> samples;
  for (size_t part = 0; part < count; ++part) {
    for (size_t i = part * data_.count / count; i < (part + 1) * data_.count / count; ++i) {
      std::vector<Sample> visits = samples_for(graph, data_.load(i));
      if (visits.empty()) continue;
      samples.push_back(std::move(visits[visits.size() / 2]));
      break;
    }
  }
  Sizes symbols;
  std::vector<ValueId> measured;
  for (const Node& node : graph.nodes) {
    if (!node.as<op::Measure>()) continue;
    symbols.push_back(node.as<op::Measure>()->symbol);
    measured.push_back(node.outputs[0]);
  }
  if (measured.empty()) return samples;
  const Runner measure = runner_for(graph, measured);
  for (Sample& sample : samples) {
    Shape values;
    for (const Tensor& value : measure(sample.inputs, sample.sizes)) values.push_back(value.integer(0));
    solve_sizes(symbols, values, sample.sizes);
  }
  return samples;
}

void Calibration::run_trials(const Graph& whole, const std::vector<ValueId>& probes, const std::vector<Trial>& trials,
                             const Damage& damage) {
  std::vector<Sample> samples = trial_samples(whole, probes[0]);
  const std::optional<FirstPart> first = FirstPart::of(whole, kHarmSamples);
  const Graph& graph = first ? first->graph : whole;
  for (Sample& sample : samples) sample.inputs = first ? first->inputs(sample.inputs) : sample.inputs;
  const size_t count = samples.size();
  if (count == 0) return;
  Activity activity("Ranking the layers by their need of precision", std::ssize(trials));
  std::vector<ValueId> live;
  live.reserve(graph.inputs.size());
  for (const Terminal& input : graph.inputs) live.push_back(input.value);
  std::vector<Snapshot> truths(count);
  std::vector<Snapshot> states(count);
  const Runner exact = runner_for(graph, probes);
  for (size_t i = 0; i < count; ++i) {
    remember(states[i], live, samples[i].inputs);
    remember(truths[i], probes, exact(tensors_of(states[i], live), samples[i].sizes));
  }

  const Uses uses(graph);
  NodeId position = 0;
  for (const auto& [name, layer] : trials) {
    const std::vector<ValueId> next = live_at(graph, uses, layer);
    const Runner advance = runner_for(starting_at(graph, position, live), next);
    for (size_t i = 0; i < count; ++i) {
      const std::vector<Tensor> results = advance(tensors_of(states[i], live), samples[i].sizes);
      states[i].clear();
      remember(states[i], next, results);
    }
    live = next;
    position = layer;

    const std::vector<ValueId> moved = probes_after(graph, layer, probes);
    double total = 0;
    Graph damaged = starting_at(graph, layer, live);
    damage(damaged, damaged.nodes.front());
    const Runner run = runner_for(std::move(damaged), moved);
    for (size_t i = 0; i < count && !moved.empty(); ++i) {
      const std::vector<Tensor> results = run(tensors_of(states[i], live), samples[i].sizes);
      for (size_t j = 0; j < moved.size(); ++j) total += relative_squared_error(results[j], truths[i].at(moved[j]));
    }
    harms_[name] = total / static_cast<double>(count);
    activity.step();
  }
}

}  // namespace pn::precision
