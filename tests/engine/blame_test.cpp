#include "engine/blame.h"

#include <gmock/gmock.h>

#include "engine/pipeline.h"
#include "reference/evaluate.h"
#include "support/net.h"

namespace pn::engine {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;

/// The CPU back end with a fault: where it fuses one layer with its epilogue, the residual gets the wrong sign.
class MiscompilingBackend : public Backend {
 public:
  explicit MiscompilingBackend(std::string victim) : victim_(std::move(victim)) {}

  [[nodiscard]] std::string_view name() const override { return real_->name(); }
  [[nodiscard]] const Target& target() const override { return real_->target(); }
  void optimize(Graph& graph, Choices& choices) override { real_->optimize(graph, choices); }

  std::shared_ptr<const Plan> lower(const Graph& graph, Choices& choices) override {
    std::shared_ptr<const Plan> plan = real_->lower(graph, choices);
    Graph miscompiled = graph;
    for (const StepInfo& step : plan->steps()) {
      if (std::ranges::count(step.nodes, victim_) == 0) continue;
      for (Node& node : miscompiled.nodes) {
        if (!node.as<op::Map>() || std::ranges::count(step.nodes, node.name) == 0) continue;
        Instruction& last = std::get<op::Map>(node.op).expr.code.back();
        if (last.function == Fn::Add) last.function = Fn::Sub;
      }
    }
    return real_->lower(miscompiled, choices);
  }

 private:
  std::unique_ptr<Backend> real_ = find_backend("cpu").create({});
  std::string victim_;
};

std::vector<std::string> texts_of(const std::vector<Route>& remedies) {
  std::vector<std::string> texts;
  texts.reserve(remedies.size());
  for (const Route& remedy : remedies) texts.push_back(remedy.text());
  return texts;
}

TEST(Blame, FindsAFaultInOneFusedKernelOfTen) {
  test::Net net;
  ValueId x = net.input({1, 16, 6, 6});
  for (int layer = 0; layer < 10; ++layer) x = net.plus(x, net.silu(net.conv(x, {.channels = 16})));
  net.output(net.conv(x, {.channels = 4}));
  const std::vector<Tensor> inputs = test::random_inputs(net);
  const Tensor truth = reference::evaluate(net, inputs)[0];

  for (const char* victim : {"Conv.1", "Conv.6", "Conv.9"}) {
    MiscompilingBackend backend(victim);
    Pipeline pipeline({net}, backend, precision::Mode::Fp32, nullptr);
    const auto attempt = [&](const Route& route) {
      const Compiled compiled = pipeline.compile(route);
      const auto session = compiled.variant.plan->load(0)->create_session({});
      Tensor output(truth.type(), truth.shape());
      session->write_input(0, inputs[0].data(), inputs[0].byte_size(), Memory::Host, nullptr);
      session->enqueue(nullptr);
      session->read_output(0, output.data(), Memory::Host, nullptr);
      session->synchronize(nullptr);
      const Choices& choices = compiled.stage.choices;
      return Attempt{static_cast<bool>(test::close(output, truth, 1e-4)), "", choices.resolved(), choices.sites()};
    };
    const Attempt failure = attempt({});
    ASSERT_FALSE(failure.passed);
    EXPECT_THAT(texts_of(find_remedies({}, failure, KnobDatabase::declared("cpu"), attempt)),
                Contains(fmt::format("-cpu:fuse_epilogue@{}=off", victim)));
  }
}

const KnobDatabase kBlameKnobs{
    .knobs = {{"-fuse", {"on", "off"}, "on"}, {"-layout", {"rows", "columns", "tiles"}, "rows"}}};

/// The remedies for a builder with a thousand sites, whose engines are right where `passes` says so.
std::vector<std::string> remedies_where(const std::string& route, const std::function<bool(const Route&)>& passes) {
  Attempt failure;
  for (int i = 0; i < 1000; ++i) failure.sites.push_back({fmt::format("-fuse@{}", i), "on", {"on", "off"}});
  const auto attempt = [&](const Route& tried) { return Attempt{passes(tried)}; };
  return texts_of(find_remedies(Route::parse(route), failure, kBlameKnobs, attempt));
}

TEST(Blame, FindsTwoCulpritsAmongAThousand) {
  EXPECT_THAT(remedies_where("", [](const Route& r) { return r.find("-fuse@17") && r.find("-fuse@803"); }),
              ElementsAre("-fuse@17=off -fuse@803=off"));
}

TEST(Blame, FindsAKnobOfTheRouteOrOfTheDefaults) {
  const auto needs = [](const std::string& layout) {
    return [layout](const Route& r) { return r.find("-layout") && *r.find("-layout") == layout; };
  };
  EXPECT_THAT(remedies_where("-fuse=off -layout=tiles", needs("rows")), ElementsAre("-layout=rows"));
  EXPECT_THAT(remedies_where("", needs("tiles")), ElementsAre("-layout=tiles"));
  EXPECT_THAT(remedies_where("", needs("none")), ElementsAre());
}

}  // namespace
}  // namespace pn::engine
