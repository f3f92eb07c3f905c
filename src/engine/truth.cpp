#include "engine/truth.h"

#include <algorithm>
#include <future>

#include "accuracy/nudge.h"
#include "base/log.h"
#include "base/parallel.h"
#include "base/pieces.h"
#include "engine/work.h"
#include "flow/flow.h"
#include "graph/symbols.h"
#include "reference/evaluate.h"

namespace pn::engine {
namespace {

/// About a second of the reference evaluator, in multiply-adds.
constexpr double kLittleWork = 5e8;
/// For each core: about three seconds of the CPU back end over all runs, and 20 ms for one. The GPU's kernels take as
/// long to compile.
constexpr double kMuchWork = 6e10, kMuchWorkInRun = 4e8;

class Truth {
 public:
  Truth(Graph graph, size_t runs, std::shared_ptr<GpuWitness> gpu, Route route = {})
      : graph_(std::move(graph)),
        typical_(typical_values(symbols_of(graph_))),
        runs_(runs),
        gpu_(std::move(gpu)),
        route_(std::move(route)),
        // There is no telling what those cost, and the reference would follow an endless one.
        has_loop_(std::ranges::any_of(graph_.nodes, [](const Node& node) { return node.as<op::Loop>(); })) {}

  std::vector<Tensor> run(const std::vector<Tensor>& inputs, SymbolValues given, bool copy) {
    const double work = work_of(inputs, given), all_work = work * static_cast<double>(runs_);
    if (!has_loop_ && all_work <= kLittleWork) return reference::evaluate(graph_, inputs, {}, given);
    if (!has_loop_ && work > kMuchWorkInRun * usable_cores() && all_work > kMuchWork * usable_cores()) {
      if (gpu_) on_gpu_ = std::exchange(gpu_, nullptr)->runner_for(graph_);
      try {
        if (on_gpu_) return (*on_gpu_)(graph_.with_fallbacks(inputs), given);
      } catch (const Error& error) {
        log::verbose("The GPU leaves a sample to the CPU: {}", error.what());
      }
    }
    if (!backend_) backend_ = find_backend("cpu").create({});
    if (!compiled_) compiled_ = flow::lending_runner(graph_, *backend_, route_);
    std::vector<Tensor> outputs = compiled_(graph_.with_fallbacks(inputs), given);
    for (Tensor& output : outputs) {
      if (!copy) continue;
      const Tensor lent = std::exchange(output, Tensor(output.type(), output.shape()));
      for_pieces(lent.byte_size(), [&](int64_t first, int64_t end) {
        std::copy(lent.data() + first, lent.data() + end, output.data() + first);
      });
    }
    return outputs;
  }

 private:
  [[nodiscard]] double work_of(const std::vector<Tensor>& inputs, SymbolValues given) const {
    std::vector<int64_t> values(given.begin(), given.end());
    values.resize(typical_.size(), kUnsolved);
    for (size_t i = 0; i < std::min(inputs.size(), graph_.inputs.size()); ++i) {
      solve_sizes(graph_[graph_.inputs[i].value].shape, inputs[i].shape(), values);
    }
    for (size_t i = 0; i < values.size(); ++i) values[i] = values[i] == kUnsolved ? typical_[i] : values[i];
    return work_at(graph_, values).multiply_adds;
  }

  Graph graph_;
  std::vector<int64_t> typical_;
  size_t runs_;
  std::shared_ptr<GpuWitness> gpu_;  // Until it has been asked.
  std::optional<precision::Runner> on_gpu_;
  Route route_;
  bool has_loop_;
  std::unique_ptr<Backend> backend_;
  precision::Runner compiled_;
};

}  // namespace

accuracy::Runner exact_runner(const Graph& graph, size_t runs, std::shared_ptr<GpuWitness> gpu) {
  // Winograd's method rounds more, and spreads a NaN to its neighbours.
  const auto truth = std::make_shared<Truth>(graph, runs, std::move(gpu), Route::parse("-cpu:tactic=direct"));
  return [truth](const std::vector<Tensor>& inputs) { return truth->run(inputs, {}, true); };
}

std::function<accuracy::Runner()> nudged_runner(const Graph& graph, size_t runs, float by,
                                                std::shared_ptr<GpuWitness> gpu) {
  const auto made = std::async(std::launch::deferred, [model = graph, runs, by, gpu = std::move(gpu)]() mutable {
                      accuracy::nudge_weights(model, by);
                      return exact_runner(model, runs, gpu);
                    }).share();
  return [made] { return made.get(); };
}

precision::Runner lending_runner(const Graph& graph, size_t runs, std::shared_ptr<GpuWitness> gpu) {
  return [truth = std::make_shared<Truth>(graph, runs, std::move(gpu))](
             const std::vector<Tensor>& inputs, SymbolValues given) { return truth->run(inputs, given, false); };
}

}  // namespace pn::engine
