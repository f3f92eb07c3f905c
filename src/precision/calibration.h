// What a model's values look like on real samples. Statistics stream, so memory does not grow with the samples.
#pragma once

#include <functional>
#include <unordered_map>

#include "graph/graph.h"
#include "precision/statistics.h"

namespace pn::precision {

struct CalibrationData {
  size_t count = 0;
  /// One sample: a tensor for each graph input. Called one at a time.
  std::function<std::vector<Tensor>(size_t)> load;
  /// A hash of the model, its input shapes and the samples' content. Empty: nothing is cached on disk.
  std::string content_key;
};

using Runner = std::function<std::vector<Tensor>(const std::vector<Tensor>&)>;
/// Builds an FP32 graph as it stands, on a back end that is faster than the reference evaluator.
using RunnerFactory = std::function<Runner(const Graph&)>;

/// Keep one for all the builds of a model. It runs the samples only when a graph holds values that it has not seen:
/// passes keep the name of a value whose contents they keep, and the name is the key.
class Calibration {
 public:
  /// Does no work yet. Without `factory`, the reference evaluator runs the samples.
  explicit Calibration(CalibrationData data, RunnerFactory factory = {});

  /// By ValueId; null for constants, views and values that are not real numbers. Valid as long as this object.
  std::vector<const Statistics*> measure(const Graph& graph);

  void write(Writer& writer) const;
  /// It has no samples, so measure() gives null for a value that was never measured.
  static Calibration read(Reader& reader);

 private:
  void load_cache();
  void save_cache() const;
  void run_samples(const Graph& graph, const std::vector<ValueId>& values);

  CalibrationData data_;
  RunnerFactory factory_;
  std::unordered_map<std::string, Statistics> known_;
  bool cache_loaded_ = false;
};

}  // namespace pn::precision
