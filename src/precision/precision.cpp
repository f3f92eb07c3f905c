// Decides each layer's type, and leaves the relabelling to half_storage and eight_bit.
#include "precision/precision.h"

#include <algorithm>
#include <numeric>

#include "precision/half_storage.h"
#include "precision/harm.h"
#include "precision/own_grids.h"
#include "precision/weight_bits.h"

namespace pn::precision {
namespace {

const Knob kPrecision({.name = "precision",
                       .values = {"auto", "fp32", "fp16", "bf16", "int8", "fp8"},
                       .per_site = true,
                       .help = "The type that layers multiply in, among those that --precision allows."});
const Knob kLowShare(
    {.name = "low_precision_share",
     .values = {"100", "95", "90", "85", "80", "75", "70", "60", "50", "40", "35", "30", "25"},
     .help = "The percentage of multiply-adds to run in INT8, FP8 or BF16, or in FP16 if -cuda:tf32 is off. "
             "The layers whose measured harm is largest for their work stay higher."});
const Knob kTf32({.name = "cuda:tf32",
                  .help = "Let FP32 layers round their factors to TF32, unless --noTF32 forbids it."});
const Knob kCalibrator({.name = "int8_calibrator",
                        .values = {"percentile", "least_error", "entropy", "minmax"},
                        .help = "How the range of an INT8 activation is chosen from its histogram."});
const Knob kBiasCorrection({.name = "int8_bias_correction",
                            .help = "Shift each bias by the mean error of its rounded weights."});
const Knob kZeroPoints({.name = "int8_zero_points",
                        .help = "Give INT8 activations a zero point, where the processor supports it."});
const Knob kSharedScales({.name = "int8_shared_scales",
                          .help = "Give the parts of an INT8 concatenation one scale, so that joining them is free."});
const Knob kNarrowLayers({.name = "int8_narrow_layers",
                          .values = {"off", "on"},
                          .help = "Also run in 8 bits the layers that sum few channels: stems and depthwise layers."});
const Knob kFallback({.name = "int8_fallback",
                      .values = {"half", "fp32"},
                      .help = "The type of what stays higher in an 8-bit engine: FP16 or else a fast BF16, or FP32."});

constexpr std::array<std::string_view, 5> kModeNames{"fp32", "fp16", "bf16", "int8", "auto"};
constexpr std::array kLayerTypes{DType::I8, DType::F8E4M3, DType::F16, DType::BF16, DType::F32};

std::string knob_value(DType type) { return std::string(type == DType::F8E4M3 ? "fp8" : name_of(type)); }

std::optional<DType> layer_type_named(std::string_view name) {
  const auto found = std::ranges::find(kLayerTypes, name, knob_value);
  return found == kLayerTypes.end() ? std::nullopt : std::optional(*found);
}

bool is_fast(const Options& options, DType type) { return std::ranges::count(options.fast_types, type) > 0; }

bool is_allowed(const Options& options, DType type) {
  const bool in_mode = options.mode == Mode::Auto || knob_value(type) == name_of(options.mode) ||
                       (options.mode == Mode::Int8 && !is_eight_bit(type));
  return type == DType::F32 || (in_mode && is_fast(options, type));
}

bool is_slow(const Options& options, DType type) { return std::ranges::count(options.slow_types, type) > 0; }

/// Whether to use the type without being told to.
bool is_advisable(const Options& options, DType type) {
  // Where FP16 is as fast, BF16 only adds error.
  if (type == DType::BF16 && is_allowed(options, DType::F16)) return false;
  return is_allowed(options, type) && (!is_slow(options, type) || knob_value(type) == name_of(options.mode));
}

class LayerTypes {
 public:
  LayerTypes(Graph& graph, Choices& choices, const Options& options)
      : graph_(graph),
        choices_(choices),
        options_(options),
        owners_(graph),
        uses_(graph),
        measured_(graph.values.size()),
        own_(own_grids(graph, true)),
        is_prequantized_(std::ranges::any_of(own_, [](const auto& grid) { return grid.has_value(); })) {
    for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
      const Node& node = graph.nodes[id];
      const auto is_fp32 = [&](ValueId input) { return graph[input].type == DType::F32; };
      if (is_layer(node) &&
          std::ranges::all_of(std::span(node.inputs).first(node.as<op::PackedMatMul>() ? 2 : node.inputs.size()),
                              is_fp32))
        layers_.push_back({id, multiply_adds(graph, node)});
    }
  }

  Report assign() {
    if (layers_.empty()) return {};
    choose_goal();
    // A route that leaves everything in FP32 needs no calibration.
    const auto is_override = [](const Setting& setting) { return setting.option.starts_with("-precision@"); };
    if (options_.calibration &&
        (goal_ != DType::F32 || std::ranges::any_of(choices_.route().settings(), is_override))) {
      measured_ = options_.calibration->measure(graph_);
      is_measured_ = true;
    }
    const Hazards hazards(graph_, owners_, measured_);
    for (Layer& layer : layers_) propose(layer, hazards);
    spare_most_harmed(hazards);
    for (Layer& layer : layers_) apply_override(layer, hazards);
    Report report = describe();

    choose_half_storage(graph_, owners_, hazards, layers_, fallback_);
    if (std::ranges::any_of(layers_, is_eight_bit, &Layer::type)) {
      choose_eight_bit_storage(graph_, owners_, layers_, measured_, own_, eight_bit_settings());
    }
    return report;
  }

 private:
  void choose_goal() {
    const std::optional<DType> by_route = layer_type_named(choices_.get(kPrecision));
    asked_ = by_route ? by_route : layer_type_named(name_of(options_.mode));
    if (is_allowed(options_, DType::F16)) goal_ = fallback_ = DType::F16;
    if (is_prequantized_ && is_allowed(options_, DType::I8)) goal_ = DType::I8;
    if (const auto by_mode = layer_type_named(name_of(options_.mode)); by_mode && is_allowed(options_, *by_mode)) {
      goal_ = *by_mode;
    }
    if (by_route && is_allowed(options_, *by_route)) goal_ = *by_route;
    if (is_prequantized_ && !is_fast(options_, DType::U8)) own_ = own_grids(graph_, false);
    if (!is_eight_bit(goal_)) return;
    // BF16 is too coarse for what a Q/DQ model is about to round.
    if (is_advisable(options_, DType::BF16) && !is_prequantized_) fallback_ = DType::BF16;
    if (fallback_ != DType::F32 && choices_.get(kFallback) == "fp32") fallback_ = DType::F32;
  }

  [[nodiscard]] bool uses_zero_points() const {
    return is_fast(options_, DType::U8) && (is_prequantized_ || choices_.on(kZeroPoints));
  }

  [[nodiscard]] EightBitSettings eight_bit_settings() const {
    EightBitSettings settings{.zero_points = uses_zero_points()};
    const auto is_calibrated = [&](const Layer& layer) {
      return is_eight_bit(layer.type) && !own_[graph_.nodes[layer.node].inputs[0]];
    };
    if (std::ranges::none_of(layers_, is_calibrated)) return settings;
    constexpr std::array kByPosition{Calibrator::Percentile, Calibrator::LeastError, Calibrator::Entropy,
                                     Calibrator::MinMax};
    const std::vector<std::string>& names = kCalibrator->values;
    settings.calibrator = kByPosition.at(std::ranges::find(names, choices_.get(kCalibrator)) - names.begin());
    settings.correct_bias = choices_.on(kBiasCorrection);
    settings.share_grids = choices_.on(kSharedScales);
    return settings;
  }

  /// One weighted sum of a softmax: how a detector turns bins into a distance.
  [[nodiscard]] bool decodes_distribution(const Node& node) const {
    const Value& weights = graph_[node.inputs[1]];
    const NodeId writer = uses_.producer(owners_[node.inputs[0]]);
    const bool one_result = (node.as<op::Conv>() ? weights.shape.front() : weights.shape.back()) == 1;
    return weights.constant && one_result && writer != kNone && graph_.nodes[writer].as<op::Softmax>();
  }

  /// Why the layer cannot multiply in `type`; empty if it can.
  [[nodiscard]] std::string obstacle(const Node& node, DType type, const Hazards& hazards) const {
    if (type == DType::F32) return {};
    if (decodes_distribution(node)) return "it decodes coordinates";
    if (is_eight_bit(type)) {
      if (!has_eight_bit_form(graph_, node, type)) return fmt::format("it has no {} form", knob_value(type));
      if (const std::optional<Grid>& own = own_[node.inputs[0]]) {
        return is_float(own->type) == is_float(type) ? "" : "the model quantises its input to another type";
      }
      const bool can_measure = is_measured_ ? measured_[node.inputs[0]] != nullptr : options_.calibration != nullptr;
      if (can_measure) return {};
      return is_prequantized_ ? "the model gives its input no scale that this processor supports"
                              : "no data shows the range of its input";
    }
    for (size_t i = 0; i < factor_count(node); ++i) {
      if (std::string hazard = hazards.against_factor(node.inputs[i], type); !hazard.empty()) return hazard;
    }
    return {};
  }

  void raise(Layer& layer, std::string reason, const Hazards& hazards) const {
    const bool may_fall_back = is_eight_bit(goal_) && obstacle(graph_.nodes[layer.node], fallback_, hazards).empty();
    layer.type = may_fall_back ? fallback_ : DType::F32;
    layer.reason = std::move(reason);
  }

  void propose(Layer& layer, const Hazards& hazards) const {
    const Node& node = graph_.nodes[layer.node];
    layer.type = goal_;
    if (std::string reason = obstacle(node, goal_, hazards); !reason.empty()) {
      raise(layer, std::move(reason), hazards);
    } else if (is_eight_bit(goal_) && !own_[node.inputs[0]]) {
      const int64_t channels = graph_[node.inputs[1]].shape[node.as<op::Conv>() ? 1 : 0].typical();
      if (is_prequantized_ && !asked_) raise(layer, "the model does not quantise its input", hazards);
      if (channels < kFewestChannels && !choices_.on(kNarrowLayers))
        raise(layer, "it sums too few channels to gain from 8 bits", hazards);
    }
  }

  [[nodiscard]] double work_in(std::optional<DType> type) const {
    return std::accumulate(layers_.begin(), layers_.end(), 0.0, [&](double sum, const Layer& layer) {
      return sum + static_cast<double>(type.value_or(layer.type) == layer.type ? layer.multiply_adds : 0);
    });
  }

  /// Raises layers, those with the most harm for their work first, for as long as the wanted share stays low.
  void spare_most_harmed(const Hazards& hazards) {
    if (goal_ == DType::F32 || !options_.calibration) return;
    if (goal_ == DType::F16 && allows_tf32(choices_)) return;  // TF32 rounds as coarsely.
    double spare = work_in(goal_) - work_in(std::nullopt) * choices_.number(kLowShare) / 100;
    std::vector<Layer*> low;
    std::vector<NodeId> nodes;
    for (Layer& layer : layers_) {
      if (layer.type != goal_ || own_[graph_.nodes[layer.node].inputs[0]]) continue;
      low.push_back(&layer);
      nodes.push_back(layer.node);
    }
    if (spare <= 0 || low.empty()) return;
    const bool zero_points = goal_ == DType::I8 && uses_zero_points();
    const std::vector<double> harms = measure_harm(graph_, nodes, goal_, zero_points, measured_, *options_.calibration);
    const double total = std::accumulate(harms.begin(), harms.end(), 1e-30);
    std::vector<size_t> order(low.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater(), [&](size_t i) { return harms[i] / (low[i]->multiply_adds + 1.0); });
    for (const size_t i : order) {
      if (low[i]->multiply_adds > spare) continue;
      spare -= low[i]->multiply_adds;
      raise(*low[i],
            fmt::format("it would cause {:.3g}% of the error of {}", 100 * harms[i] / total, knob_value(goal_)),
            hazards);
    }
  }

  void apply_override(Layer& layer, const Hazards& hazards) {
    const Node& node = graph_.nodes[layer.node];
    std::vector<std::string> ranked{knob_value(layer.type)};
    for (const DType type : kLayerTypes) {
      if (type != layer.type && is_allowed(options_, type) && obstacle(node, type, hazards).empty()) {
        ranked.push_back(knob_value(type));
      }
    }
    const DType type = layer_type_named(choices_.pick(kPrecision, node.name, ranked)).value_or(layer.type);
    if (type != layer.type) layer.reason = size_of(type) > size_of(goal_) ? "the route says so" : "";
    layer.type = type;
  }

  [[nodiscard]] Report describe() const {
    Report report;
    const Layer* largest = nullptr;
    for (const Layer& layer : layers_) {
      if (layer.reason.empty()) continue;
      report.reasons.push_back({graph_.nodes[layer.node].name, layer.reason});
      if (!largest || layer.multiply_adds > largest->multiply_adds) largest = &layer;
    }
    if (asked_ && *asked_ != goal_) {
      const std::string cause = is_fast(options_, *asked_)
                                    ? fmt::format("--precision={} does not allow it", name_of(options_.mode))
                                    : "this processor has no fast arithmetic for it";
      report.warnings.push_back(
          fmt::format("{} was asked for, but {}. Layers run in {}.", knob_value(*asked_), cause, knob_value(goal_)));
    } else if (const double share = work_in(goal_) / work_in(std::nullopt); asked_ && largest && share < 0.5) {
      report.warnings.push_back(fmt::format(
          "{} was asked for, but ONLY {:.0f}% of the multiply-adds run in it. The largest other layer is {}: {}.{}",
          knob_value(goal_), 100 * share, graph_.nodes[largest->node].name, largest->reason,
          options_.calibration ? "" : " Give real samples with --data."));
    } else if (!options_.calibration && goal_ == DType::F16) {
      report.warnings.emplace_back(
          "Without real samples, fp16 follows safe rules alone. With --data, ranges are measured, layers that would "
          "overflow stay in fp32, and int8 becomes possible.");
    }
    if (is_slow(options_, goal_)) {
      report.warnings.push_back(
          fmt::format("Layers run in {} as asked, but this processor multiplies faster in fp32. For speed, let "
                      "`pacenote tune` choose the types.",
                      knob_value(goal_)));
    }
    return report;
  }

  Graph& graph_;
  Choices& choices_;
  const Options& options_;
  const Owners owners_;
  const Uses uses_;
  Measurements measured_;
  std::vector<std::optional<Grid>> own_;
  const bool is_prequantized_;
  bool is_measured_ = false;
  std::vector<Layer> layers_;
  std::optional<DType> asked_;  // By name, in the route or the mode.
  DType goal_ = DType::F32;
  DType fallback_ = DType::F32;  // For the layers and values around 8-bit ones.
};

Rungs rungs_of(DType type, const Options& options) {
  if (!is_advisable(options, type) || (is_eight_bit(type) && !options.calibration)) return {};
  Route rung;
  rung.set("-" + kPrecision->name, knob_value(type));
  rung.set("-" + kLowShare->name, kLowShare->values.front());
  Rungs rungs{rung};
  if (type == DType::F16 || type == DType::F32) rung.set("-" + kTf32->name, "off");
  if (type == DType::F32) return {rungs.front(), rung};
  for (size_t i = 1; i < kLowShare->values.size() && options.calibration; ++i) {
    rung.set("-" + kLowShare->name, kLowShare->values[i]);
    rungs.push_back(rung);
  }
  return rungs;
}

}  // namespace

Mode parse_mode(std::string_view text) {
  const auto found = std::ranges::find(kModeNames, text);
  if (found == kModeNames.end()) fail("There is no precision '{}'. Choose fp32, fp16, bf16, int8 or auto.", text);
  return static_cast<Mode>(found - kModeNames.begin());
}

std::string_view name_of(Mode mode) { return kModeNames.at(static_cast<size_t>(mode)); }

Report assign(Graph& graph, Choices& choices, const Options& options) {
  if (options.mode == Mode::Fp32) return {};
  graph.tidy();
  Report report = LayerTypes(graph, choices, options).assign();
  if (options.mode == Mode::Auto || options.mode == Mode::Int8) choose_weight_bits(graph, choices);
  graph.validate();
  return report;
}

bool allows_tf32(Choices& choices) { return choices.on(kTf32); }

std::vector<Rungs> ladder(const Options& options) {
  std::vector<Rungs> types;
  for (const DType type : kLayerTypes) {
    if (is_eight_bit(type) && options.mode != Mode::Int8) continue;
    if (Rungs rungs = rungs_of(type, options); !rungs.empty()) types.push_back(std::move(rungs));
  }
  return types;
}

std::vector<Rungs> lower_types(const Options& options) {
  std::vector<Rungs> types;
  for (const DType type : {DType::BF16, DType::F8E4M3, DType::I8}) {
    // The tuner tries every single value of a knob by itself.
    if (Rungs rungs = rungs_of(type, options); rungs.size() > 1) types.push_back(std::move(rungs));
  }
  return types;
}

}  // namespace pn::precision
