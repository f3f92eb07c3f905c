// What a model's values look like on real samples. Statistics stream, so memory does not grow with the samples.
#pragma once

#include <functional>
#include <map>

#include "graph/graph.h"
#include "precision/statistics.h"

namespace pn::precision {

struct CalibrationData {
  size_t count = 0;
  /// One sample: a tensor for each graph input, of any shape that it takes. Called one at a time, from any thread.
  std::function<std::vector<Tensor>(size_t)> load;
  /// A hash of the model, its input shapes and the samples' content. Empty: nothing is cached on disk.
  std::string content_key;
  /// By value name: what need not be measured.
  std::map<std::string, Statistics> known;
};

/// Takes inputs, and the symbols' values as reference::evaluate does. Its results need last only until its next run.
using Runner = std::function<std::vector<Tensor>(const std::vector<Tensor>&, SymbolValues)>;
/// Builds an FP32 graph as it stands, on a back end that is faster than the reference evaluator.
using RunnerFactory = std::function<Runner(const Graph&)>;

/// What a graph runs on.
struct Sample {
  std::vector<Tensor> inputs;
  std::vector<int64_t> sizes;  // As for a Runner.
};
/// For a graph that is a part of the model: what it runs on while the model runs on these inputs. Perhaps nothing.
using Visits = std::function<std::vector<Sample>(const std::vector<Tensor>&)>;

/// Solves the ports' symbols into `sizes`. False if the inputs do not fit, or fail a condition that they decide.
bool takes_shapes(const std::vector<SizedPort>& ports, const std::vector<Condition>& conditions,
                  const std::vector<Tensor>& inputs, std::vector<int64_t>& sizes);

/// Keep one for all the builds of a model. It runs the samples only when a graph holds values that it has not seen:
/// passes keep the name of a value whose contents they keep, and the name is the key. A graph that takes none of the
/// samples gets what is known so far.
class Calibration {
 public:
  /// Does no work yet. Without `factory`, the reference evaluator runs the samples.
  explicit Calibration(CalibrationData data, RunnerFactory factory = {});
  /// From statistics that are already known, by value name. It has no samples.
  explicit Calibration(std::map<std::string, Statistics> known) : known_(std::move(known)) {}

  /// From now on, graphs are the part of the model that `visits` is for. Without it, they are the whole model.
  void look_at(Visits visits) { visits_ = std::move(visits); }
  /// Runs a graph as the samples are run.
  [[nodiscard]] Runner runner_for(const Graph& graph) const;

  /// By ValueId; null for what is constant, unknown or not FP32, for views that no layer reads, and for most results
  /// that only a layer's epilogue reads. Valid as long as this object.
  std::vector<const Statistics*> measure(const Graph& graph);

  struct Trial {
    std::string name;  // It is known by this from then on.
    NodeId layer = kNone;
  };
  /// Changes one layer of a copy of the graph, which stays FP32.
  using Damage = std::function<void(Graph&, Node& layer)>;
  /// For each trial, in the graph's order, how far damage to its layer moves the `probes`: their squared error
  /// relative to their variance, summed. Zero where there are no samples to tell.
  std::vector<double> harm(const Graph& graph, const std::vector<ValueId>& probes, const std::vector<Trial>& trials,
                           const Damage& damage);

  /// All that was measured, without the samples.
  void write(Writer& writer) const;
  static Calibration read(Reader& reader);

 private:
  void load_cache();
  void save_cache() const;
  /// What the graph runs on for one of the model's samples. Nothing if it does not take those shapes.
  [[nodiscard]] std::vector<Sample> samples_for(const Graph& graph, std::vector<Tensor> inputs) const;
  /// A few, spread over the data. Their sizes include those that the graph measures.
  [[nodiscard]] std::vector<Sample> trial_samples(const Graph& graph, ValueId probe) const;
  /// A runner whose outputs are `values`.
  [[nodiscard]] Runner runner_for(Graph graph, const std::vector<ValueId>& values) const;
  void run_trials(const Graph& whole, const std::vector<ValueId>& probes, const std::vector<Trial>& trials,
                  const Damage& damage);
  void run_samples(const Graph& graph, const std::vector<ValueId>& values);

  CalibrationData data_;
  RunnerFactory factory_;
  Visits visits_;
  std::map<std::string, Statistics> known_;
  std::map<std::string, double> harms_;
  bool cache_loaded_ = false;
};

}  // namespace pn::precision
