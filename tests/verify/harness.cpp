#include "verify/harness.h"

#include <cstdlib>
#include <set>

#include "base/blob_table.h"
#include "flow/flow.h"
#include "flow/runners.h"
#include "flow/session.h"
#include "reference/evaluate.h"
#include "verify/sessions.h"

namespace pn::test {
namespace {

struct Variant {
  std::string name;
  precision::Mode mode;
  DType type;  // Which the back end must be fast in.
  double tolerance;
};

const std::vector<Variant> kVariants{
    {"fp32", precision::Mode::Fp32, DType::F32, 1e-4},  {"tf32", precision::Mode::Fp32, DType::F16, 1e-2},
    {"fp16", precision::Mode::Fp16, DType::F16, 1e-2},  {"half", precision::Mode::Fp32, DType::F32, 1e-2},
    {"bf16", precision::Mode::Bf16, DType::BF16, 6e-2}, {"int8", precision::Mode::Int8, DType::I8, 1e-1},
    {"fp8", precision::Mode::Auto, DType::F8E4M3, 2e-1}};

constexpr size_t kValuesOfEachSite = 4;
constexpr int kMostFailuresShown = 3;

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value ? value : "";
}

bool is_named(const std::string& word) {
  return ("," + variable("PACENOTE_VERIFY") + ",").find("," + word + ",") != std::string::npos;
}

bool is_selected(const std::string& word, const std::vector<std::string>& kind) {
  return is_named(word) || std::ranges::none_of(kind, is_named);
}

Backend& shared_backend(const std::string& name, bool allow_tf32) {
  // Never destroyed: the CUDA driver may be gone by then.
  static auto& backends = *new std::map<std::pair<std::string, bool>, std::unique_ptr<Backend>>;
  std::unique_ptr<Backend>& backend = backends[{name, allow_tf32}];
  if (!backend) backend = find_backend(name).create({.allow_tf32 = allow_tf32});
  return *backend;
}

Case in_half(Case model) {
  for (Value& value : model.values) {
    if (value.type != DType::F32) continue;
    value.type = DType::F16;
    if (value.constant) value.constant = value.constant->converted(DType::F16);
  }
  for (Node& node : model.nodes) {
    if (!node.as<op::Map>()) continue;
    for (Instruction& step : std::get<op::Map>(node.op).expr.code) {
      if (step.type == DType::F32) step.type = DType::F16;
    }
  }
  return model;
}

bool has_regions(const Graph& graph) { return count_of<op::If>(graph) + count_of<op::Loop>(graph) > 0; }

std::string bytes_of(const flow::Program& program) {
  Writer writer;
  for (const Graph& block : program.blocks) block.write(writer);
  return writer.take();
}

/// Two for a case of fixed sizes. Else one at each of many sizes.
std::vector<precision::Sample> samples_of(const Case& model) {
  std::vector<std::vector<int64_t>> all = telling_sizes(model);
  if (all.size() == 1) all.push_back(all[0]);
  std::vector<precision::Sample> samples;
  samples.reserve(all.size());
  for (const std::vector<int64_t>& sizes : all) samples.push_back({model.sample(samples.size() + 1, sizes), sizes});
  return samples;
}

/// The reference evaluator runs each block.
precision::Runner reference_runner(const flow::Program& program) {
  const auto runner = [](const Graph& block) -> precision::Runner {
    return [&block](const std::vector<Tensor>& inputs, SymbolValues sizes) {
      return reference::evaluate(block, inputs, {}, sizes);
    };
  };
  if (!program.script) return runner(program.blocks[0]);
  std::vector<std::unique_ptr<Session>> blocks;
  for (const Graph& block : program.blocks) blocks.push_back(flow::session_of(runner(block), block));
  return flow::runner_of(flow::join_sessions(program.script, std::move(blocks), nullptr), program);
}

/// One case, on one back end, in one precision.
class Verification {
 public:
  Verification(const Case& model, Backend& backend, const Variant& variant)
      : model_(model),
        backend_(backend),
        variant_(variant),
        samples_(samples_of(model)),
        calibration_(precision::CalibrationData{samples_.size(), [this](size_t i) { return samples_[i].inputs; }}) {}

  /// `seen` holds the graphs that other precisions have built.
  void run(std::set<std::string>& seen) {
    Route route = Route::parse(variant_.name == "fp8" ? "-precision=fp8" : "");
    route = route.with(Route::parse(variable("PACENOTE_VERIFY_ROUTE")));
    const Typed base = typed(route);
    const std::string base_bytes = bytes_of(base.program);
    const bool is_tf32 = variant_.name == "tf32";
    if (!is_tf32 && !seen.insert(base_bytes).second) return;
    for (const auto& [inputs, sizes] : samples_) truths_.push_back(reference::evaluate(model_, inputs));
    Choices asked = base.choices;
    check(base.program, asked);
    if (is_named("default") || is_tf32 || failures_ > 0) return;

    std::vector<Choices> same_graph;
    for (const Route& change : model_.random_routes > 0 ? random_changes(asked) : single_changes(asked)) {
      const Route changed = route.with(change);
      if (base.choices.agrees_with(changed)) {
        same_graph.emplace_back(base.choices).continue_with(changed);
      } else if (Typed other = typed(changed); model_.random_routes > 0 || bytes_of(other.program) != base_bytes) {
        check(other.program, other.choices);
      }
    }
    // A GPU's kernels compile meanwhile. The CPU would only lower each route twice.
    for (Choices choices : same_graph) {
      if (backend_.name() == "cpu") break;
      try {
        flow::begin_lowering(base.program, backend_, choices);
      } catch (const Error&) {
        continue;  // Its check reports that.
      }
    }
    for (Choices& choices : same_graph) check(base.program, choices);
  }

 private:
  struct Typed {
    flow::Program program;
    Choices choices;
  };
  using Truths = std::vector<std::vector<Tensor>>;

  Typed typed(const Route& route) {
    Typed result{flow::cut(model_, backend_), Choices(route)};
    result.program.state = model_.state;
    flow::optimize(result.program, backend_, result.choices);
    flow::assign_precision(result.program, result.choices,
                           {variant_.mode, backend_.target().fast_types, &calibration_});
    return result;
  }

  [[nodiscard]] Truths truths_of(const flow::Program& program) const {
    Truths truths;
    // A runner's results last until its next run.
    for (const auto& [inputs, sizes] : samples_) truths.push_back(reference_runner(program)(inputs, {}));
    return truths;
  }

  static std::vector<Route> knob_changes(const Choices& asked) {
    std::vector<Route> changes;
    for (const Route resolved = asked.resolved(); const auto& [option, chosen] : resolved.settings()) {
      const Knob* knob = find_knob(option.substr(1));
      if (!knob || option == "-precision" || option == "-low_precision_share") continue;  // The variants cover these.
      for (const std::string& value : (*knob)->values) {
        if (value != chosen) changes.emplace_back().set(option, value);
      }
    }
    return changes;
  }

  [[nodiscard]] std::vector<Route> single_changes(const Choices& asked) const {
    std::vector<Route> changes = knob_changes(asked);
    if (is_named("knobs")) return changes;
    for (const Site& site : asked.sites()) {
      const size_t count = is_named("all") ? site.values.size() : std::min(site.values.size(), kValuesOfEachSite);
      // The least promising value and the second best are always among them.
      for (size_t i = 1; i < count; ++i) {
        const std::string& value = site.values[count == 2 ? 1 : 1 + (i - 1) * (site.values.size() - 2) / (count - 2)];
        const bool lowers = site.option.starts_with("-precision@") && value != "fp32";
        if (!lowers) changes.emplace_back().set(site.option, value);
      }
    }
    return changes;
  }

  /// A site's values depend on the knobs, so a route changes either knobs or sites.
  [[nodiscard]] std::vector<Route> random_changes(const Choices& asked) const {
    Random random(model_.nodes.size() * 1000 + model_.values.size());
    const std::vector<Route> knobs = knob_changes(asked);
    std::vector<Route> changes(model_.random_routes);
    for (size_t i = 0; i < changes.size(); ++i) {
      for (const Route& knob : knobs) {
        if (i % 2 == 0 && random.chance(0.25)) changes[i] = changes[i].with(knob);
      }
      for (const Site& site : asked.sites()) {
        if (i % 2 == 0 || site.option.find(':') > site.option.find('@') || random.chance(0.5)) continue;
        changes[i].set(site.option, site.values[random.integer(0, std::ssize(site.values) - 1)]);
      }
    }
    return changes;
  }

  /// Rounding to 8 bits is meant, so such a graph is held to what the reference makes of that same graph.
  const Truths& truths_for(const flow::Program& program) {
    const auto is_quantized = [](const Graph& block) {
      return std::ranges::any_of(block.values, [](const Value& value) { return value.quantization.has_value(); });
    };
    if (std::ranges::none_of(program.blocks, is_quantized)) return truths_;
    Truths& truths = quantized_truths_[bytes_of(program)];
    if (truths.empty()) truths = truths_of(program);
    return truths;
  }

  /// Empty if the plan is right.
  std::string fault_of(const Plan& plan, const flow::Program& program) {
    const Truths& truths = truths_for(program);
    std::unique_ptr<Session> session = plan.load(0)->create_session({});
    std::vector<Tensor> outputs;
    for (size_t i = 0; i < samples_.size(); ++i) {
      outputs = run_session(*session, program, samples_[i]);
      const auto result =
          close(outputs, truths[i], std::max(variant_.tolerance * model_.slack, model_.least_tolerance));
      if (!result)
        return fmt::format("run {}, with the sizes [{}]: {}", i + 1, fmt::join(samples_[i].sizes, ", "),
                           result.message());
    }
    BlobTable table;
    Writer writer(table);
    flow::write_plan(writer, plan);
    Reader reader(writer.bytes(), table);
    const auto restored = flow::read_plan(reader, find_backend(backend_.name()))->load(0)->create_session({});
    const Accelerator* accelerator = find_accelerator(backend_.name());
    const std::vector<Tensor> again =
        accelerator ? run_on_lent_memory(*restored, *accelerator->open_transfers(0), program, samples_.back())
                    : run_session(*restored, program, samples_.back());
    const auto result = close(again, outputs, 0);
    return result ? "" : fmt::format("after saving, on the caller's memory: {}", result.message());
  }

  void check(const flow::Program& program, Choices& choices) {
    if (failures_ == kMostFailuresShown) return;
    std::string fault;
    std::string steps;
    try {
      const std::shared_ptr<const Plan> plan = flow::lower(program, backend_, choices);
      if (!fingerprints_.insert(plan->fingerprint()).second) return;
      for (const StepInfo& step : plan->steps()) steps += fmt::format("  {}: {}\n", step.name, step.tactic);
      fault = fault_of(*plan, program);
    } catch (const std::exception& error) {
      fault = error.what();
    }
    // Overrides that were each legal alone may exclude one another.
    if (fault.empty() || (model_.random_routes > 0 && fault.starts_with("The route gives"))) return;
    std::string blocks;
    for (const Graph& block : program.blocks) blocks += block.text() + "\n";
    ADD_FAILURE() << fault << "\nPACENOTE_VERIFY=" << variant_.name << ",default PACENOTE_VERIFY_ROUTE='"
                  << choices.route().text() << "'\n"
                  << (failures_++ == 0 ? blocks : "") << steps;
  }

  const Case& model_;
  Backend& backend_;
  const Variant& variant_;
  const std::vector<precision::Sample> samples_;
  precision::Calibration calibration_;
  Truths truths_;
  std::map<std::string, Truths> quantized_truths_;
  std::set<std::string> fingerprints_;
  int failures_ = 0;
};

class CaseTest : public ::testing::Test {
 public:
  CaseTest(std::string backend, std::function<void(Case&)> state, uint64_t seed)
      : backend_(std::move(backend)), state_(std::move(state)), seed_(seed) {}

  void TestBody() override {
    const auto entry = std::ranges::find(registered_backends(), backend_, &BackendEntry::name);
    if (entry == registered_backends().end()) GTEST_SKIP() << "This build has no " << backend_ << " back end.";
    if (const std::string obstacle = entry->unavailable(); !obstacle.empty()) GTEST_SKIP() << obstacle;
    Case model(seed_);
    state_(model);
    model.tidy();
    std::vector<std::string> names;
    names.reserve(kVariants.size());
    for (const Variant& variant : kVariants) names.push_back(variant.name);
    std::set<std::string> seen;
    for (const Variant& variant : kVariants) {
      if (!is_selected(variant.name, names) || (model.fp32_only && variant.name != "fp32")) continue;
      Backend& backend = shared_backend(backend_, variant.name == "tf32");
      if (variant.type != DType::F32 && std::ranges::count(backend.target().fast_types, variant.type) == 0) continue;
      if (variant.name == "half" && has_regions(model)) continue;
      const Case stored = variant.name == "half" ? in_half(model) : model;
      Verification(stored, backend, variant).run(seen);
    }
  }

 private:
  std::string backend_;
  std::function<void(Case&)> state_;
  uint64_t seed_;
};

std::map<std::string, std::function<void(Case&)>>& case_registry() {
  static std::map<std::string, std::function<void(Case&)>> cases;
  return cases;
}

}  // namespace

std::vector<Tensor> Case::sample(uint64_t seed, SymbolValues sizes) const {
  std::vector<Tensor> tensors = random_inputs(*this, seed, sizes);
  for (const auto& [index, range] : ranges) {
    tensors[index] =
        random_tensor(tensors[index].shape(), seed * 1000 + index, range.first, range.second, tensors[index].type());
  }
  return tensors;
}

bool add_case(const char* suite, const std::string& name, const std::function<void(Case&)>& state, uint64_t seed) {
  case_registry().emplace(fmt::format("{}.{}", suite, name), state);
  const std::vector<std::string> backends{"cpu", "cuda"};
  for (const std::string& backend : backends) {
    if (!is_selected(backend, backends)) continue;
    ::testing::RegisterTest(suite, fmt::format("{}/{}", name, backend).c_str(), nullptr, nullptr, __FILE__, __LINE__,
                            [=]() -> ::testing::Test* { return new CaseTest(backend, state, seed); });
  }
  return true;
}

const std::map<std::string, std::function<void(Case&)>>& all_cases() { return case_registry(); }

}  // namespace pn::test
