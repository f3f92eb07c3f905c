#include "verify/harness.h"

#include <cstdlib>
#include <set>

#include "backend/accelerator.h"
#include "precision/calibration.h"
#include "precision/precision.h"
#include "reference/evaluate.h"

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

std::string bytes_of(const Graph& graph) {
  Writer writer;
  graph.write(writer);
  return writer.take();
}

std::vector<Tensor> run_session(Session& session, const Graph& graph, const std::vector<Tensor>& inputs) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    session.write_input(i, inputs[i].data(), inputs[i].byte_size(), Memory::Host, nullptr);
  }
  session.enqueue(nullptr);
  std::vector<Tensor> outputs;
  for (const Port& port : graph.output_ports()) {
    outputs.emplace_back(port.type, port.shape);
    session.read_output(outputs.size() - 1, outputs.back().data(), Memory::Host, nullptr);
  }
  session.synchronize(nullptr);
  return outputs;
}

/// Runs on the caller's device memory, which is `lender`'s. NaNs lie beyond each tensor and in the outputs, where a
/// session's own buffers have zeros.
std::vector<Tensor> run_on_lent_memory(Session& session, Session& lender, Transfers& transfers, const Graph& graph,
                                       const std::vector<Tensor>& inputs) {
  Stream stream = transfers.stream();
  const auto poisoned = [&](void* device, int64_t bytes) {
    const std::string poison(round_up(bytes, 256), '\xff');
    if (bytes > 0) transfers.upload(device, poison.data(), std::ssize(poison));
    return Binding{device, static_cast<size_t>(bytes), Memory::Device};
  };
  std::vector<Binding> bound_inputs, bound_outputs;
  for (size_t i = 0; i < inputs.size(); ++i) {
    bound_inputs.push_back(poisoned(lender.input_buffer(i), inputs[i].byte_size()));
    lender.write_input(i, inputs[i].data(), inputs[i].byte_size(), Memory::Host, stream);
  }
  for (const Port& port : graph.output_ports()) {
    bound_outputs.push_back(poisoned(lender.output_buffer(bound_outputs.size()), port.bytes()));
  }
  session.enqueue_bound(bound_inputs, bound_outputs, stream);
  session.synchronize(stream);
  std::vector<Tensor> outputs;
  for (const Port& port : graph.output_ports()) {
    std::string whole(round_up(port.bytes(), 256), 0);
    lender.read_output_start(outputs.size(), whole.data(), whole.size(), Memory::Host, stream);
    lender.synchronize(stream);
    if (whole.find_first_not_of('\xff', port.bytes()) != std::string::npos) fail("It wrote beyond '{}'.", port.name);
    std::copy_n(reinterpret_cast<const std::byte*>(whole.data()), port.bytes(),
                outputs.emplace_back(port.type, port.shape).data());
  }
  return outputs;
}

/// One case, on one back end, in one precision.
class Verification {
 public:
  Verification(const Case& model, Backend& backend, const Variant& variant)
      : model_(model),
        backend_(backend),
        variant_(variant),
        samples_{model.sample(1), model.sample(2)},
        calibration_(precision::CalibrationData{samples_.size(), [this](size_t i) { return samples_[i]; }}) {}

  /// `seen` holds the graphs that other precisions have built.
  void run(std::set<std::string>& seen) {
    Route route = Route::parse(variant_.name == "fp8" ? "-precision=fp8" : "");
    route = route.with(Route::parse(variable("PACENOTE_VERIFY_ROUTE")));
    const Typed base = typed(route);
    const std::string base_bytes = bytes_of(base.graph);
    const bool is_tf32 = variant_.name == "tf32";
    if (!is_tf32 && !seen.insert(base_bytes).second) return;
    truths_ = truths_of(model_);
    Choices asked = base.choices;
    check(base.graph, asked);
    if (is_named("default") || is_tf32 || failures_ > 0) return;

    std::vector<Choices> same_graph;
    for (const Route& change : model_.random_routes > 0 ? random_changes(asked) : single_changes(asked)) {
      const Route changed = route.with(change);
      if (base.choices.agrees_with(changed)) {
        same_graph.emplace_back(base.choices).continue_with(changed);
      } else if (Typed other = typed(changed); model_.random_routes > 0 || bytes_of(other.graph) != base_bytes) {
        check(other.graph, other.choices);
      }
    }
    backend_.prefetch(base.graph, same_graph);
    for (Choices& choices : same_graph) check(base.graph, choices);
  }

 private:
  struct Typed {
    Graph graph;
    Choices choices;
  };
  using Truths = std::vector<std::vector<Tensor>>;

  Typed typed(const Route& route) {
    Typed result{model_, Choices(route)};
    backend_.optimize(result.graph, result.choices);
    precision::assign(result.graph, result.choices, {variant_.mode, backend_.target().fast_types, &calibration_});
    return result;
  }

  [[nodiscard]] Truths truths_of(const Graph& graph) const {
    Truths truths;
    for (const std::vector<Tensor>& sample : samples_) truths.push_back(reference::evaluate(graph, sample));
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
  const Truths& truths_for(const Graph& graph) {
    if (std::ranges::none_of(graph.values, [](const Value& value) { return value.quantization.has_value(); })) {
      return truths_;
    }
    Truths& truths = quantized_truths_[bytes_of(graph)];
    if (truths.empty()) truths = truths_of(graph);
    return truths;
  }

  /// Empty if the plan is right.
  std::string fault_of(const Plan& plan, const Graph& graph) {
    const Truths& truths = truths_for(graph);
    std::unique_ptr<Session> session = plan.load(0)->create_session({});
    std::vector<Tensor> outputs;
    for (size_t i = 0; i < samples_.size(); ++i) {
      outputs = run_session(*session, graph, samples_[i]);
      const auto result =
          close(outputs, truths[i], std::max(variant_.tolerance * model_.slack, model_.least_tolerance));
      if (!result) return fmt::format("run {}: {}", i + 1, result.message());
    }
    Writer writer;
    plan.write(writer);
    Reader reader(writer.bytes());
    const auto restored = find_backend(backend_.name()).read_plan(reader)->load(0)->create_session({});
    const Accelerator* accelerator = find_accelerator(backend_.name());
    const std::vector<Tensor> again =
        accelerator ? run_on_lent_memory(*restored, *session, *accelerator->open_transfers(0), graph, samples_.back())
                    : run_session(*restored, graph, samples_.back());
    const auto result = close(again, outputs, 0);
    return result ? "" : fmt::format("after saving, on the caller's memory: {}", result.message());
  }

  void check(const Graph& graph, Choices& choices) {
    if (failures_ == kMostFailuresShown) return;
    std::string fault;
    std::string steps;
    try {
      const std::shared_ptr<const Plan> plan = backend_.lower(graph, choices);
      if (!fingerprints_.insert(plan->fingerprint()).second) return;
      for (const StepInfo& step : plan->steps()) steps += fmt::format("  {}: {}\n", step.name, step.tactic);
      fault = fault_of(*plan, graph);
    } catch (const std::exception& error) {
      fault = error.what();
    }
    // Overrides that were each legal alone may exclude one another.
    if (fault.empty() || (model_.random_routes > 0 && fault.starts_with("The route gives"))) return;
    ADD_FAILURE() << fault << "\nPACENOTE_VERIFY=" << variant_.name << ",default PACENOTE_VERIFY_ROUTE='"
                  << choices.route().text() << "'\n"
                  << (failures_++ == 0 ? graph.text() : "") << steps;
  }

  const Case& model_;
  Backend& backend_;
  const Variant& variant_;
  const std::vector<std::vector<Tensor>> samples_;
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

std::vector<Tensor> Case::sample(uint64_t seed) const {
  std::vector<Tensor> tensors = random_inputs(*this, seed);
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
