// What a build does to a program before it is lowered.
#include <algorithm>
#include <bit>

#include "flow/caches.h"
#include "flow/flow.h"
#include "flow/runners.h"
#include "flow/session.h"

namespace pn::flow {
namespace {

/// Runs a program in FP32, and notes what one of its blocks runs on.
class Rehearsal {
 public:
  Rehearsal(Program program, const precision::Calibration& calibration)
      : program_(std::move(program)), calibration_(calibration), runners_(program_.blocks.size()) {}

  /// Of a loop's trips, the last and those whose number is 0 or a power of two.
  std::vector<precision::Sample> visits(size_t block, const std::vector<Tensor>& inputs) {
    std::vector<int64_t> sizes;
    if (!precision::takes_shapes(program_.inputs, program_.conditions, inputs, sizes)) return {};
    if (!whole_) start();
    watched_ = block;
    count_ = 0;
    visits_.clear();
    const LoopLimit limit;
    whole_(inputs, sizes);
    return std::move(visits_);
  }

 private:
  void start() {
    std::vector<std::unique_ptr<Session>> sessions;
    for (size_t block = 0; block < runners_.size(); ++block) {
      const auto run = [this, block](const std::vector<Tensor>& inputs, SymbolValues sizes) {
        if (block == watched_) note(inputs, sizes);
        if (!runners_[block]) runners_[block] = calibration_.runner_for(program_.blocks[block]);
        return runners_[block](inputs, sizes);
      };
      sessions.push_back(session_of(run, program_.blocks[block]));
    }
    whole_ = runner_of(join_sessions(program_.script, std::move(sessions), nullptr), program_);
  }

  void note(const std::vector<Tensor>& inputs, SymbolValues sizes) {
    if (count_ > 1 && !std::has_single_bit(count_ - 1)) visits_.pop_back();
    ++count_;
    precision::Sample& sample = visits_.emplace_back(precision::Sample{{}, {sizes.begin(), sizes.end()}});
    for (const Tensor& input : inputs)
      sample.inputs.push_back(Tensor::from_bytes(input.type(), input.shape(), input.bytes()));
  }

  const Program program_;
  const precision::Calibration& calibration_;
  std::vector<precision::Runner> runners_;
  precision::Runner whole_;
  size_t watched_ = 0;
  uint64_t count_ = 0;
  std::vector<precision::Sample> visits_;
};

/// Gives the calibration back its view of the whole model.
struct LookAway {
  void operator()(precision::Calibration* calibration) const { calibration->look_at({}); }
};

/// The blocks as the back end gets them.
std::vector<Graph> blocks_to_lower(const Program& program) {
  std::vector<Graph> blocks;
  for (size_t block = 0; block < program.blocks.size(); ++block) {
    std::optional<BlockInPlace> kept = in_place(program, block);
    blocks.push_back(kept ? std::move(kept->graph) : Graph(program.blocks[block]));
  }
  return blocks;
}

}  // namespace

void optimize(Program& program, Backend& backend, Choices& choices) {
  for (Graph& block : program.blocks) backend.optimize(block, choices);
}

precision::Report assign_precision(Program& program, Choices& choices, const precision::Options& options) {
  const std::unique_ptr<precision::Calibration, LookAway> calibration(program.script ? options.calibration : nullptr);
  std::optional<Rehearsal> rehearsal;
  if (calibration) rehearsal.emplace(program, *calibration);
  precision::Report all{.warnings = program.warnings};
  for (size_t block = 0; block < program.blocks.size(); ++block) {
    if (rehearsal) {
      calibration->look_at([&, block](const std::vector<Tensor>& inputs) { return rehearsal->visits(block, inputs); });
    }
    precision::Report report = precision::assign(program.blocks[block], choices, options);
    std::ranges::move(report.reasons, std::back_inserter(all.reasons));
    for (std::string& warning : report.warnings) {
      if (std::ranges::count(all.warnings, warning) == 0) all.warnings.push_back(std::move(warning));
    }
  }
  return all;
}

Advice advise(const Program& program, Backend& backend, Choices choices, double seconds) {
  const std::vector<Graph> graphs = blocks_to_lower(program);
  if (!program.script) return backend.advise(graphs[0], std::move(choices), seconds);
  // Each block's time follows its size, and the larger block's advice comes first.
  std::vector<const Graph*> blocks;
  size_t nodes = 1;
  for (const Graph& block : graphs) nodes += blocks.emplace_back(&block)->nodes.size();
  std::ranges::stable_sort(blocks, std::greater(), [](const Graph* block) { return block->nodes.size(); });
  Advice all;
  Route together = choices.route();
  for (const Graph* block : blocks) {
    Advice advice = backend.advise(*block, choices, seconds * block->nodes.size() / nodes);
    if (!advice.routes.empty()) together = together.with(advice.routes[0]);
    std::ranges::move(advice.routes, std::back_inserter(all.routes));
    std::ranges::move(advice.moves, std::back_inserter(all.moves));
    for (Site& site : advice.sites) {
      if (std::ranges::count(all.sites, site.option, &Site::option) == 0) all.sites.push_back(std::move(site));
    }
  }
  if (all.routes.size() > 1) all.routes.insert(all.routes.begin(), together);
  return all;
}

}  // namespace pn::flow
