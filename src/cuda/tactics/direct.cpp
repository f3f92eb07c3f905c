// Pool, Conv, ConvTranspose and MatMul of any shape and type on kernels/fold.cuh. It is the fast way for pooling and
// for depthwise convolutions, and the way of last resort for the rest.
#include <algorithm>

#include "cuda/lower/rates.h"
#include "cuda/lower/sweep.h"
#include "cuda/tactics/combine.h"

namespace pn::cuda {
namespace {

/// The input element under one tap of a window. It is moved inside the input, so that its load need not wait for
/// the test of whether it counts.
struct Tap {
  Coords coords;
  Scalars tests;

  [[nodiscard]] std::string choose(const std::string& inside, const std::string& outside) const {
    return tests.empty() ? inside : fmt::format("({} ? {} : {})", joined(tests, " && "), inside, outside);
  }
};

Tap locate_tap(Code& code, const op::Window& window, bool transposed, const Coords& result, const Coords& tap,
               const Sizes& input) {
  Tap found{result};
  for (size_t i = 0; i < window.strides.size(); ++i) {
    const int64_t stride = window.strides[i];
    const Index shift = tap[i] * window.dilations[i] - window.pad_before[i];
    Index at = transposed ? (result[2 + i] - shift) / stride : result[2 + i] * stride + shift;
    if (transposed && stride > 1) found.tests.push_back(((result[2 + i] - shift) % stride).text() + " == 0");
    if (!at.is_within(input[2 + i])) {
      found.tests.push_back(code.let("bool", fmt::format("inside({}, {})", at.text(), code_of(input[2 + i]))));
      at = Index::variable(code.let("int", fmt::format("clamp_index({}, {})", at.text(), code_of(input[2 + i]))),
                           input[2 + i]);
    }
    found.coords[2 + i] = at;
  }
  return found;
}

class DirectKernel {
 public:
  DirectKernel(Lowering& lowering, const Unit& unit, int64_t widest)
      : lowering_(lowering),
        graph_(lowering.graph()),
        unit_(unit),
        node_(*unit.anchor),
        input_(graph_[node_.inputs[0]]),
        type_(graph_[node_.outputs[0]].logical_type()),
        sweep_(sweep_for(graph_, unit, widest)),
        lanes_(sweep_.lanes("item")),
        writer_(lowering, "fold.cuh", "fold") {}

  /// The extents of the loop over one result's terms.
  static Sizes steps_of(const Graph& graph, const Node& node) {
    const Sizes& input = graph[node.inputs[0]].shape;
    if (const auto* pool = node.as<op::Pool>()) return pool->kernel;
    if (node.as<op::MatMul>()) return {input.back()};
    const Sizes& weights = graph[node.inputs[1]].shape;
    Sizes steps(weights.begin() + 2, weights.end());
    steps.push_back(input[1] /
                    (node.as<op::Conv>() ? node.as<op::Conv>()->groups : node.as<op::ConvTranspose>()->groups));
    return steps;
  }

  void launch(std::string name) {
    const auto* pool = node_.as<op::Pool>();
    const op::Combine combine = pool ? pool->combine : op::Combine::Sum;
    const Sizes extents = steps_of(graph_, node_);
    const Size steps = element_count(extents);
    writer_.extent("items", sweep_.items());
    writer_.extent("steps", steps);
    writer_.constant("kUnroll", steps.high() <= 27                                ? std::max<int64_t>(steps.high(), 1)
                                : extents.back().is_multiple_of(7) || steps == 49 ? 7
                                                                                  : 8);
    // A pooling's last element counts the taps inside the input.
    const bool counts = combine == op::Combine::Mean;
    writer_.code.line(
        fmt::format("struct Totals {{ {} at[{}]; }};", register_name(type_), sweep_.width + (counts ? 1 : 0)));
    writer_.function("Totals start()");
    writer_.code.line(fmt::format("return {{{{{}}}}};", joined(Scalars(sweep_.width, identity_of(combine, type_)))));
    writer_.code.close();

    writer_.function("void add(int item, int step, Totals& totals)");
    const Coords step = unflatten(Index::variable("step", steps), extents);
    Scalars totals = elements_of("totals", sweep_.width);
    const Scalars terms = pool                     ? pool_terms(*pool, step)
                          : node_.as<op::MatMul>() ? product_terms(step[0])
                                                   : conv_terms(step);
    for (size_t lane = 0; lane < totals.size(); ++lane) {
      writer_.code.line(fmt::format("{} = {};", totals[lane], combined(combine, totals[lane], terms[lane])));
    }
    writer_.code.close();

    writer_.function("void finish(int item, const Totals& totals)");
    if (counts) {
      for (std::string& total : totals) total = fmt::format("fn::div({}, totals.at[{}])", total, sweep_.width);
    }
    if (node_.inputs.size() == 3) {
      Lanes channels;
      for (const Coords& coords : lanes_) channels.push_back({coords[1]});
      const Scalars bias = writer_.read(node_.inputs[2], channels);
      for (size_t lane = 0; lane < totals.size(); ++lane)
        totals[lane] = combined(combine, totals[lane], as_total(bias[lane]));
    }
    writer_.finish(unit_, lanes_, totals);
    writer_.code.close();
    writer_.launch(thread_per_item(lowering_.context().device, sweep_.items()), std::move(name), {&unit_, 1});
  }

 private:
  static Sweep sweep_for(const Graph& graph, const Unit& unit, int64_t widest) {
    const Value& result = graph[unit.result];
    const Shape order = unit.anchor->as<op::MatMul>() ? dense_order(result.rank()) : channels_last_order(result.rank());
    return {result.shape, order, order.back(), widest};
  }

  [[nodiscard]] std::string as_total(const std::string& value) const {
    return fmt::format("static_cast<{}>({})", register_name(type_), value);
  }

  Scalars products(const Scalars& a, const Scalars& b) const {
    Scalars terms;
    for (size_t lane = 0; lane < a.size(); ++lane)
      terms.push_back(combined(op::Combine::Product, as_total(a[lane]), as_total(b[lane])));
    return terms;
  }

  Scalars pool_terms(const op::Pool& pool, const Coords& step) {
    const Tap tap = locate_tap(writer_.code, pool.window, false, lanes_[0], step, input_.shape);
    Scalars terms = writer_.read(node_.inputs[0], lanes_along(tap.coords, 1, sweep_.width));
    for (std::string& term : terms) term = tap.choose(term, identity_of(pool.combine, type_));
    if (pool.combine == op::Combine::Mean)
      writer_.code.line(fmt::format("totals.at[{}] += {};", sweep_.width, tap.choose("1", "0")));
    return terms;
  }

  Scalars product_terms(const Index& depth) {
    std::array<Scalars, 2> factors;
    for (size_t side = 0; side < 2; ++side) {
      Lanes lanes = lanes_;
      for (Coords& coords : lanes) coords[coords.size() - 1 - side] = depth;
      factors[side] = writer_.read_broadcast(node_.inputs[side], lanes);
    }
    return products(factors[0], factors[1]);
  }

  Scalars conv_terms(const Coords& step) {
    const auto* conv = node_.as<op::Conv>();
    const auto* transposed = node_.as<op::ConvTranspose>();
    const int64_t groups = conv ? conv->groups : transposed->groups;
    const Size outputs_per_group = sweep_.shape[1] / groups;
    const Tap tap =
        locate_tap(writer_.code, conv ? conv->window : transposed->window, !conv, lanes_[0], step, input_.shape);
    Lanes of_input(sweep_.width, tap.coords);
    Lanes of_weights;
    for (int64_t lane = 0; lane < sweep_.width; ++lane) {
      const Index& output = lanes_[lane][1];
      of_input[lane][1] = output / outputs_per_group * (input_.shape[1] / groups) + step.back();
      of_weights.push_back(conv ? Coords{output, step.back()} : Coords{of_input[lane][1], output % outputs_per_group});
      of_weights.back().insert(of_weights.back().end(), step.begin(), step.end() - 1);
    }
    Scalars inputs = writer_.read(node_.inputs[0], of_input);
    for (std::string& input : inputs) input = tap.choose(input, literal(0, input_.logical_type()));
    const ValueId weights = node_.inputs[1];  // With output channels innermost, a thread's vector of them is one load.
    return products(inputs, graph_[weights].constant && graph_[weights].count() != 0
                                ? writer_.load(weights, lowering_.reordered_constant(weights, conv ? 0 : 1), of_weights)
                                : writer_.read(weights, of_weights));
  }

  Lowering& lowering_;
  const Graph& graph_;
  const Unit& unit_;
  const Node& node_;
  const Value& input_;
  DType type_;
  Sweep sweep_;
  Lanes lanes_;
  KernelWriter writer_;
};

void emit_direct(Lowering& lowering, const Unit& unit, int64_t width, const std::string& name) {
  const Node& node = *unit.anchor;
  for (const ValueId input : node.inputs) {
    // Every element is read many times, so only one that merely has to be found stays lazy.
    const Node* lazy = lowering.context().units.lazy(input);
    if (lazy != nullptr && !is_view(lazy->op) && !lazy->as<op::Concat>() && !lazy->as<op::Upsample>())
      lowering.require(input);
  }
  if (node.as<op::MatMul>()) {
    lowering.allocate(unit.result, dense_order(lowering.graph()[unit.result].rank()));
  } else {
    lowering.allocate_image(unit.result);
  }
  DirectKernel(lowering, unit, width).launch(name);
}

const RegisterTactic kDirect([](const Context& context, int64_t position, std::vector<Candidate>& candidates) {
  const Unit& unit = context.units.all()[position];
  const Node& node = *unit.anchor;
  if (!node.as<op::Pool>() && !node.as<op::Conv>() && !node.as<op::ConvTranspose>() && !node.as<op::MatMul>()) return;
  const Value& result = context.graph[unit.result];
  const int64_t channels = (node.as<op::MatMul>() ? result.shape.back() : result.shape[1]).factor();
  const auto steps = static_cast<double>(element_count(DirectKernel::steps_of(context.graph, node)).typical());
  const double growth = context.sizes.growth(result.count());
  const double bytes = growth * double(describe(context, {&unit, 1}).bytes);
  for (const int64_t width : {1, 2, 4, 8}) {
    if (channels % width != 0 || (width < 4 && channels % (width * 4) == 0)) continue;
    using namespace rates::direct;
    const double per_element = node.as<op::Pool>() ? kInstructionsPerPooledElement : kInstructionsPerMultiplyAdd;
    const double per_thread = steps * (kInstructionsPerStep + double(width) * per_element) +
                              double(width) * kInstructionsPerResult + kInstructionsPerThread;
    const double latency = per_thread * kMicrosecondsPerInstruction +
                           (steps > kMostUnrolledSteps ? steps * kMicrosecondsPerLoopedStep : 0);
    const double time = streaming_microseconds(context.device, bytes,
                                               per_thread * growth * double(result.count().typical()) / double(width)) +
                        latency;
    const std::string name = fmt::format("direct.{}", width);
    candidates.push_back(
        {name, time, [&unit, width, name](Lowering& lowering) { emit_direct(lowering, unit, width, name); }});
  }
});

}  // namespace
}  // namespace pn::cuda
