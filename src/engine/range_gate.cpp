#include "engine/range_gate.h"

#include <set>

#include "base/log.h"
#include "engine/controls.h"
#include "engine/points.h"
#include "engine/truth.h"
#include "engine/work.h"
#include "flow/flow.h"

namespace pn::engine {
namespace {

// In multiply-adds.
constexpr double kTrivialRun = 1e8;
constexpr double kAffordableRun = 5e9;   // A fraction of a second on a CPU.
constexpr double kPerPortElement = 300;  // To make an input, or to compare an output.
constexpr double kDearestTruth = 3e11;   // A few seconds.

constexpr int64_t kMostShapesCheckedWhole = 16;
constexpr int kRandomChecks = 3;
constexpr int kRandomCandidates = 256;
constexpr int kTriesForAClass = 4;
constexpr size_t kOtherInputs = 3;
constexpr float kShakenRoundings = 4;

std::vector<Point> cheapest_first(std::vector<Point> points, const std::function<double(const Point&)>& cost) {
  std::multimap<double, Point> by_cost;
  for (Point& point : points) by_cost.emplace(cost(point), point);
  points.clear();
  for (auto& entry : by_cost) points.push_back(std::move(entry.second));
  return points;
}

bool same_tensors(const std::vector<Tensor>& a, const std::vector<Tensor>& b) {
  return std::ranges::equal(a, b, {}, &Tensor::bytes, &Tensor::bytes);
}

}  // namespace

std::vector<Port> known_extents(std::vector<Port> ports) {
  for (Port& port : ports) std::ranges::replace(port.shape, kMeasured, 0);
  return ports;
}

RangeGate::RangeGate(Setup setup) : setup_(std::move(setup)), range_(Signature::of(*setup_.model)) {
  accuracy::GateOptions& limits = setup_.limits;
  if (!limits.expected.empty()) limits.threshold.reset();
  limits.expected.clear();
  limits.screen_only = true;
}

double RangeGate::cost(const Point& point) const {
  const Work work = work_at(*setup_.model, point);
  return work.multiply_adds + kPerPortElement * work.ports;
}

bool RangeGate::is_affordable(const Point& point) const {
  return !setup_.on_cpu || cost(point) <= std::max(kAffordableRun, 2 * cost(range_.typical()));
}

const RepeatedBatch* RangeGate::repetition_for(const Point& point) {
  if (cost(point) <= kAffordableRun / 2) return nullptr;
  if (!repetition_) {
    repetition_ = RepeatedBatch::find(range_, setup_.truth, [&](const Point& trial) {
      return with_examples(setup_.stand_ins->at(range_.shapes_at(trial), 1)[0], setup_.settings[0]);
    });
  }
  const std::optional<RepeatedBatch>& found = *repetition_;
  if (!found) return nullptr;
  const Point few = found->distinct(point);
  return few != point && range_.solve(range_.shapes_at(few)) ? &*found : nullptr;
}

const std::vector<Point>& RangeGate::usual_points() {
  if (usual_points_) return *usual_points_;
  std::vector<Point> points = range_ends(range_, [&](const Point& point) {
    if (setup_.on_cpu) return is_affordable(point);
    const RepeatedBatch* repetition = repetition_for(point);
    return cost(repetition != nullptr ? repetition->distinct(point) : point) <= kDearestTruth;
  });
  points.push_back(range_.typical());
  std::vector<InputShapes> named = setup_.wanted;
  for (size_t i = 0; i < setup_.own_samples.size(); ++i) named.push_back(setup_.own_samples.shapes(i));
  for (const InputShapes& shapes : named) {
    if (std::optional<Point> point = range_.solve(shapes)) points.push_back(std::move(*point));
  }
  for (const Point& point : all_points(range_, kMostShapesCheckedWhole)) {
    if (cost(point) <= kAffordableRun / kMostShapesCheckedWhole) points.push_back(point);
  }
  const double most = std::max(kAffordableRun / kRandomChecks, cost(range_.typical()));
  int drawn = 0;
  for (const Point& point : random_points(range_, kRandomCandidates)) {
    if (drawn == kRandomChecks || cost(point) > most || std::ranges::count(points, point) > 0) continue;
    points.push_back(point);
    ++drawn;
  }
  return usual_points_.emplace(std::move(points));
}

accuracy::Gate RangeGate::gate_for(const Point& point, const accuracy::Samples& samples,
                                   const accuracy::Runner& truth) const {
  vision::Interface model = setup_.stand_ins->model();
  Solver::Solution solution;
  PN_CHECK(range_.solve(range_.shapes_at(point), solution));
  for (size_t i = 0; i < model.inputs.size(); ++i) model.inputs[i] = range_.signature().inputs[i].at(point);
  range_.shape_outputs(solution, model.outputs);
  model.outputs = known_extents(std::move(model.outputs));
  accuracy::GateOptions limits = setup_.limits;
  if (limits.metric && setup_.metric_is_for_samples && samples.origin() != accuracy::Samples::Origin::User) {
    // The metric may allow more than the default limits do, so their wider form stands in.
    limits.metric = nullptr;
    limits.threshold.reset();
    limits.quantized_model = true;
  }
  return {model, samples, truth, limits};
}

RangeGate::MadeUp RangeGate::made_up(const Point& point, const Examples& setting, size_t attempt) {
  const RepeatedBatch* repetition = repetition_for(point);
  const InputShapes shapes = range_.shapes_at(repetition != nullptr ? repetition->distinct(point) : point);
  // Where there are few values, one sample says little.
  const size_t at_first = cost(point) <= kTrivialRun ? 2 : 1;
  std::vector<std::vector<Tensor>> sets = setup_.stand_ins->at(shapes, at_first + attempt);
  if (attempt > 0) sets.erase(sets.begin(), sets.end() - 1);
  std::vector<accuracy::Samples::Entry> entries;
  for (std::vector<Tensor>& inputs : sets) {
    inputs = with_examples(std::move(inputs), setting);
    entries.push_back({"made up", [whole = repetition != nullptr ? repetition->repeat_inputs(inputs, point) : inputs] {
                         return accuracy::Sample{whole};
                       }});
  }
  return {accuracy::Samples(accuracy::Samples::Origin::Seeded, "made-up inputs", std::move(entries)),
          [repetition, point, distinct = sets[0]](const accuracy::Runner& model) -> accuracy::Runner {
            if (repetition == nullptr) return model;
            return [=](const std::vector<Tensor>& /*whole*/) {
              return repetition->repeat_outputs(model(distinct), point);
            };
          }};
}

// Near a tie or a threshold, rounding alone changes a model's answer, and among many made-up inputs some lie there.
// Such an input is one on which the FP32 model fails too when its numbers move by a few of the engine's roundings. It
// proves nothing, so another takes its place. The engine must pass on one, and fail on no steady one.
bool RangeGate::is_excused(const Point& point, const Probe& probe, const accuracy::Runner& candidate) {
  if (setup_.rounding == 0 || probe.setting == nullptr) return false;
  const float by = kShakenRoundings * setup_.rounding;
  if (!shaken_model_) shaken_model_ = nudged_runner(*setup_.model, kOtherInputs, by)();
  accuracy::Gate gate = probe.gate;
  MadeUp inputs = made_up(point, *probe.setting, 0);
  for (size_t attempt = 1; attempt <= kOtherInputs; ++attempt) {
    const auto withstands = [&](bool upwards) {
      const auto shaken = [&](std::vector<Tensor> tensors) {
        for (Tensor& tensor : tensors) tensor = accuracy::nudged(tensor, upwards, by);
        return shaken_model_(tensors);
      };
      return gate.screen(inputs.cheaply(shaken)).passed();
    };
    if (withstands(true) && withstands(false)) return false;
    inputs = made_up(point, *probe.setting, attempt);
    gate = gate_for(point, inputs.samples, inputs.cheaply(setup_.truth));
    if (gate.screen(candidate).passed()) return true;
  }
  return false;
}

const RangeGate::Station& RangeGate::station(const Point& point) {
  if (const auto known = stations_.find(point); known != stations_.end()) return known->second;
  const InputShapes shapes = range_.shapes_at(point);
  Station made;
  std::vector<size_t> own;
  for (size_t i = 0; i < setup_.own_samples.size(); ++i) {
    if (setup_.own_samples.shapes(i) == shapes) own.push_back(i);
  }
  for (const size_t position : own)
    made.probes.push_back({gate_for(point, setup_.own_samples.select({position}), setup_.truth)});

  // Settings that come to the same inputs are run once.
  std::vector<std::vector<Tensor>> tried;
  const std::vector<Tensor> plain = setup_.settings.size() > 1
                                        ? setup_.stand_ins->at(range_.shapes_at(range_.typical()), 1)[0]
                                        : std::vector<Tensor>();
  for (const Examples& setting : setup_.settings) {
    std::vector<Tensor> inputs = with_examples(plain, setting);
    if (std::ranges::any_of(tried, [&](const auto& earlier) { return same_tensors(earlier, inputs); })) continue;
    tried.push_back(std::move(inputs));
    if (tried.size() == 1 && (!own.empty() || (setup_.typical_is_judged && point == range_.typical()))) continue;
    try {
      log::verbose("Running the FP32 model at ({})", shapes_text(setup_.stand_ins->model().inputs, shapes));
      const MadeUp stand_in = made_up(point, setting, 0);
      made.probes.push_back({gate_for(point, stand_in.samples, stand_in.cheaply(setup_.truth)), &setting});
    } catch (const Error& error) {
      if (made.objection.empty()) made.objection = error.what();
    }
  }
  return stations_[point] = std::move(made);
}

bool RangeGate::is_taken(const Point& point) {
  if (!has_control_flow(*setup_.model) && cost(point) > kAffordableRun) return true;
  try {
    const flow::LoopLimit limit;
    setup_.truth(with_examples(setup_.stand_ins->at(range_.shapes_at(point), 1)[0], setup_.settings[0]));
    return true;
  } catch (const Error&) {
    return false;
  }
}

void RangeGate::prepare() {
  const flow::LoopLimit limit;
  for (const Point& point : usual_points()) station(point);
}

RangeGate::Result RangeGate::judge(const Plan& plan, const accuracy::Runner& candidate) {
  const flow::LoopLimit limit;
  const auto class_of = [&](const Point& point) { return plan.size_class(point); };
  const auto text_of = [&](const Point& point) {
    return shapes_text(setup_.stand_ins->model().inputs, range_.shapes_at(point));
  };
  Result result;
  std::set<Point> visited;
  std::set<int> checked_classes;
  std::vector<Point> refused;
  std::vector<Point> unsteady;
  const auto passes = [&](const Point& point) {
    if (!visited.insert(point).second) return true;
    const Station& here = station(point);
    const bool is_judged = setup_.typical_is_judged && point == range_.typical();
    for (const Probe& probe : here.probes) {
      if (accuracy::Verdict verdict = probe.gate.screen(candidate); !verdict.passed()) {
        if (is_excused(point, probe, candidate)) {
          unsteady.push_back(point);
          continue;
        }
        result.failure = std::move(verdict);
        result.failure.reason = fmt::format("At ({}): {}", text_of(point), result.failure.reason);
        return false;
      }
    }
    if (here.probes.empty() && !is_judged) {
      refused.push_back(point);
    } else {
      checked_classes.insert(class_of(point));
      result.shapes += is_judged ? 0 : 1;
    }
    return true;
  };

  const auto by_cost = [&](const Point& point) { return cost(point); };
  std::vector<Point> points = class_edges(range_, class_of);
  std::ranges::copy(usual_points(), std::back_inserter(points));
  if (!std::ranges::all_of(cheapest_first(points, by_cost), passes)) return result;

  // A class that those missed, or where the model took none of them.
  std::ranges::copy(random_points(range_, kRandomCandidates), std::back_inserter(points));
  std::erase_if(points, [&](const Point& point) { return checked_classes.contains(class_of(point)); });
  std::map<int, int> tries;
  for (const Point& point : cheapest_first(points, by_cost)) {
    const int size_class = class_of(point);
    if (checked_classes.contains(size_class) || visited.contains(point) || ++tries[size_class] > kTriesForAClass)
      continue;
    if (!passes(point)) return result;
  }
  if (!unsteady.empty()) {
    result.warnings.push_back(fmt::format(
        "At {} of the shapes tried, such as ({}), rounding alone changes the model's answer to a made-up input, so "
        "others were used. Real inputs may be as sensitive: give some with --data.",
        unsteady.size(), text_of(unsteady[0])));
  }
  if (!refused.empty()) {
    const bool all_classes =
        std::ranges::all_of(points, [&](const Point& one) { return checked_classes.contains(class_of(one)); });
    result.warnings.push_back(
        fmt::format("The FP32 model itself fails at {} of the shapes tried, so {} NOT checked. Narrow the range with "
                    "--minShapes and "
                    "--maxShapes, or give samples of such shapes. At ({}): {}",
                    refused.size(), all_classes ? "those are" : "some of the engine's kernels are", text_of(refused[0]),
                    station(refused[0]).objection));
  }
  return result;
}

}  // namespace pn::engine
