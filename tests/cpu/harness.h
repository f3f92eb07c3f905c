// Runs a graph as it stands, with no passes, on each instruction set of this processor.
#pragma once

#include <gmock/gmock.h>
#include <sys/mman.h>
#include <unistd.h>

#include "backend/backend.h"
#include "cpu/runtime/isa.h"
#include "cpu/runtime/pages.h"
#include "graph/symbols.h"
#include "reference/evaluate.h"
#include "support/net.h"

namespace pn::test {

inline std::vector<std::string> supported_instruction_sets() {
  std::vector<std::string> names{"portable"};
#if defined(__x86_64__)
  for (const char* name : {"avx2", "avx2_vnni", "avx512", "avx512_vnni", "avx512_bf16", "amx"}) {
    if (cpu::instruction_set(name).supported) names.emplace_back(name);
  }
#endif
  return names;
}

inline std::shared_ptr<const Plan> cpu_plan(const Graph& graph, Choices& choices, const std::string& isa = {}) {
  return find_backend("cpu").create({.architecture = isa})->lower(graph, choices);
}

inline std::shared_ptr<const Plan> cpu_plan(const Graph& graph, std::string_view route = {}) {
  Choices choices(Route::parse(route));
  return cpu_plan(graph, choices);
}

inline std::vector<Tensor> run_session(Session& session, const Graph& graph, const std::vector<Tensor>& inputs) {
  for (size_t i = 0; i < inputs.size(); ++i)
    session.write_input(i, inputs[i].data(), inputs[i].byte_size(), Memory::Host, nullptr);
  session.enqueue(nullptr);
  session.synchronize(nullptr);
  std::vector<Tensor> outputs;
  for (const Port& port : graph.output_ports()) {
    Tensor& output = outputs.emplace_back(port.type, port.shape);
    session.read_output(outputs.size() - 1, output.data(), Memory::Host, nullptr);
  }
  return outputs;
}

/// Memory that ends where a page without access begins.
class FencedMemory {
 public:
  explicit FencedMemory(int64_t bytes) : bytes_(bytes), page_(sysconf(_SC_PAGESIZE)), room_(round_up(bytes, page_)) {
    block_ = cpu::allocate_pages(room_ + page_);
    mprotect(block_.get() + room_, page_, PROT_NONE);
  }
  [[nodiscard]] Binding binding() const { return {block_.get() + room_ - round_up(bytes_, 8), size_t(bytes_)}; }

 private:
  int64_t bytes_, page_, room_;
  std::shared_ptr<std::byte> block_;
};

/// In the caller's memory, where any access past an input's or an output's end is a crash.
inline std::vector<Tensor> run_fenced(Session& session, const Graph& graph, const std::vector<Tensor>& inputs) {
  std::vector<FencedMemory> memory;
  std::vector<Binding> from, to;
  for (const Tensor& input : inputs) {
    from.push_back(memory.emplace_back(input.byte_size()).binding());
    std::copy_n(input.data(), input.byte_size(), static_cast<std::byte*>(from.back().data));
  }
  const std::vector<Port> ports = graph.output_ports();
  for (const Port& port : ports) to.push_back(memory.emplace_back(port.bytes()).binding());
  session.enqueue_bound(from, to, nullptr);
  session.synchronize(nullptr);
  std::vector<Tensor> outputs;
  for (size_t i = 0; i < to.size(); ++i) {
    outputs.push_back(Tensor::from_bytes(ports[i].type, ports[i].shape, {static_cast<char*>(to[i].data), to[i].bytes}));
  }
  return outputs;
}

/// A first run on NaNs leaves them in all scratch memory, where they expose any read of what the second did not write.
inline std::vector<Tensor> poisoned(std::vector<Tensor> inputs) {
  for (Tensor& input : inputs) {
    if (is_float(input.type())) input = Tensor::filled(input.type(), input.shape(), NAN);
  }
  return inputs;
}

inline std::vector<Tensor> run_plan(const Plan& plan, const Graph& graph, const std::vector<Tensor>& inputs) {
  const std::unique_ptr<Session> session = plan.load(0)->create_session({.spin_wait = false});
  run_session(*session, graph, poisoned(inputs));
  return run_fenced(*session, graph, inputs);
}

inline std::vector<std::string> tactics_of(const Plan& plan) {
  std::vector<std::string> tactics;
  tactics.reserve(plan.steps().size());
  for (const StepInfo& step : plan.steps()) tactics.push_back(step.tactic);
  return tactics;
}

/// The default route on every instruction set, and on the best one every other value of every site.
inline void expect_like_reference(const Graph& graph, const std::vector<Tensor>& inputs, double tolerance = 2e-5) {
  graph.validate();
  const std::vector<Tensor> expected = reference::evaluate(graph, inputs);
  std::vector<Site> sites;
  for (const std::string& isa : supported_instruction_sets()) {
    Choices choices;
    const auto plan = cpu_plan(graph, choices, isa);
    ASSERT_TRUE(close(run_plan(*plan, graph, inputs), expected, tolerance))
        << isa << ::testing::PrintToString(tactics_of(*plan)) << "\n"
        << graph.text();
    sites = choices.sites();
  }
  for (const Site& site : sites) {
    for (const std::string& value : site.values) {
      if (value == site.chosen) continue;
      const std::string route = site.option + "=" + value;
      ASSERT_TRUE(close(run_plan(*cpu_plan(graph, route), graph, inputs), expected, tolerance)) << route << "\n"
                                                                                                << graph.text();
    }
  }
}

inline void expect_like_reference(const Graph& graph, double tolerance = 2e-5) {
  expect_like_reference(graph, random_inputs(graph), tolerance);
}

/// Each symbol's bounds, 1, and sizes in between, in an order that both grows and shrinks.
inline std::vector<Shape> spread_of_sizes(const Graph& graph, int count) {
  const std::vector<Symbol> symbols = symbols_of(graph);
  std::vector<Shape> spread(count, typical_values(symbols));
  Random random(count);
  for (int round = 0; round < count; ++round) {
    for (const Symbol& symbol : symbols) {
      const int64_t style = round < 3 ? round : random.integer(0, 7);
      const int64_t value = style == 0   ? 1
                            : style == 1 ? symbol.high
                            : style == 2 ? 0
                                         : random.integer(symbol.low, symbol.high);
      spread[round][symbol.index] = std::clamp(value, symbol.low, symbol.high);
    }
  }
  return spread;
}

/// `adjust` may change the random inputs.
inline void expect_at_all_sizes(const Net& net, int count = 12, const std::vector<std::string>& routes = {""},
                                const std::function<void(std::vector<Tensor>&)>& adjust = {}, double tolerance = 3e-5) {
  net.validate();
  std::vector<std::pair<std::string, std::unique_ptr<Session>>> sessions;
  for (const std::string& isa : supported_instruction_sets()) {
    for (const std::string& route : routes) {
      Choices choices(Route::parse(route));
      const auto plan = cpu_plan(net, choices, isa);
      EXPECT_THAT(tactics_of(*plan), ::testing::Not(::testing::Contains("reference")));
      sessions.emplace_back(isa + route, plan->load(0)->create_session({.spin_wait = false}));
    }
  }
  for (const Shape& sizes : spread_of_sizes(net, count)) {
    const Graph fixed = fixed_at(net, sizes);
    std::vector<Tensor> inputs = random_inputs(fixed);
    if (adjust) adjust(inputs);
    const std::vector<Tensor> expected = reference::evaluate(fixed, inputs);
    for (const auto& [name, session] : sessions) {
      session->set_sizes(sizes);
      run_session(*session, fixed, poisoned(inputs));
      ASSERT_TRUE(close(run_fenced(*session, fixed, inputs), expected, tolerance))
          << name << " at " << shape_text(sizes) << "\n"
          << net.text();
    }
  }
}

/// Stores a value as `type`. Bytes cover about [-4, 4], with a zero point off the middle.
inline ValueId stored_as(Net& net, ValueId value, DType type) {
  net[value].type = type;
  if (!is_float(type)) net[value].quantization = {.scales = {1.0F / 32}, .zero_point = type == DType::U8 ? 120 : -3};
  return value;
}

/// An input whose elements lie in a random order in memory, perhaps with gaps, in the given storage.
inline ValueId scrambled_input(Net& net, const Shape& shape, Random& random, DType storage = DType::F32) {
  Shape order(shape.size());
  for (size_t i = 0; i < order.size(); ++i) order[i] = static_cast<int64_t>(i);
  const int64_t style = random.integer(0, 3);
  if (style > 1 && order.size() > 2) std::rotate(order.begin() + 1, order.end() - 1, order.end());
  for (size_t i = 1; style == 1 && i < order.size(); ++i) std::swap(order[i], order[random.integer(0, i)]);
  Shape source(shape.size());
  for (size_t i = 0; i < order.size(); ++i) source[order[i]] = shape[i];
  const int64_t axis = random.integer(0, std::ssize(shape) - 1);
  const int64_t step = random.chance(0.2) ? random.chance(0.5) ? 2 : -1 : 1;
  const int64_t extent = std::exchange(source[axis], source[axis] * std::abs(step) + random.integer(0, 1));
  ValueId x = net.input(source);
  if (storage != DType::F32) x = stored_as(net, net.apply(Fn::Neg, {x}), storage);
  const Value like = net[x];
  for (const bool slices : {true, false}) {
    x = slices ? net.slice(x, axis, step < 0 ? extent - 1 : 0, extent, step) : net.transpose(x, order);
    net[x].type = like.type;
    net[x].quantization = like.quantization;
  }
  return x;
}

}  // namespace pn::test
