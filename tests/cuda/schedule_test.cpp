// Schedules, memory plans and the choice of tactics. None of it needs a GPU or a compiler.
#include "cuda/lower/schedule.h"

#include <gtest/gtest.h>

#include <set>

#include "cuda/general/lower.h"
#include "cuda/lower/selection.h"
#include "passes/passes.h"
#include "support/net.h"

namespace pn::cuda {
namespace {

/// A trunk with a side branch at each level, all in FP16.
Graph branching_graph(bool is_open) {
  test::Net net;
  ValueId trunk = net.input(is_open ? Sizes{net.open(1, 8), 32, net.open(1, 200, 24), 24} : Sizes{1, 32, 24, 24});
  std::vector<ValueId> sides;
  for (int level = 0; level < 4; ++level) {
    trunk = net.silu(net.conv(trunk, {.channels = 32, .kernel = 3}));
    sides.push_back(net.conv(net.pool(trunk, op::Combine::Mean, 3), {.channels = 8 + 8 * level}));
  }
  net.add_output("y", net.conv(net.concat(sides), {.channels = 16}));
  Graph graph = net;
  Choices choices;
  passes::optimize(graph, choices);
  for (const Node& node : graph.nodes) {
    if (node.outputs[0] != graph.outputs[0].value) graph[node.outputs[0]].type = DType::F16;
    if (!node.as<op::Conv>()) continue;
    Value& weights = graph[node.inputs[1]];
    weights.type = DType::F16;
    weights.constant = weights.constant.value().converted(DType::F16);
  }
  return graph;
}

struct Scheduled {
  explicit Scheduled(const std::string& route, bool general = false, bool is_open = false)
      : graph(branching_graph(is_open)),
        choices(Route::parse(route)),
        context(graph, choices, device, true, cache, cut_into_classes(graph, choices)[0]),
        lowering(general ? any_shape::lower(context) : lower_units(context)),
        program(schedule(lowering).schedules[0]),
        ancestors(program.launches.size()) {
    for (size_t id = 0; id < ancestors.size(); ++id) {
      for (const int32_t earlier : program.launches[id].after) {
        ancestors[id].insert(earlier);
        ancestors[id].insert(ancestors[earlier].begin(), ancestors[earlier].end());
      }
    }
  }

  /// Each arena buffer's first byte.
  [[nodiscard]] std::map<BufferId, int64_t> offsets(SymbolValues sizes) const {
    Shape bytes;
    for (const ArenaBuffer& buffer : program.buffers) bytes.push_back(buffer.bytes.at(sizes));
    const Shape starts = arena_offsets(program.buffers, bytes);
    std::map<BufferId, int64_t> found;
    for (size_t id = 0; id < program.launches.size(); ++id) {
      for (size_t i = 0; i < program.launches[id].arguments.size(); ++i) {
        const Pointer symbolic = pointer_in(lowering.steps[id].launch.arguments[i]);
        const Pointer placed = pointer_in(program.launches[id].arguments[i]);
        if (placed.space == Pointer::Space::Arena)
          found[symbolic.index] = starts[placed.index] + (placed.offset - symbolic.offset).number();
      }
    }
    return found;
  }

  /// Pairs of launches that may run at once although one writes memory that the other touches.
  [[nodiscard]] int races(const std::vector<int64_t>& sizes = {}) const {
    const auto at = offsets(sizes);
    const auto overlap = [&](const std::vector<BufferId>& some, const std::vector<BufferId>& others) {
      int count = 0;
      for (const BufferId a : some) {
        for (const BufferId b : others) {
          if (!at.contains(a) || !at.contains(b)) continue;
          count += at.at(a) < at.at(b) + lowering.buffers[b].bytes.at(sizes) &&
                           at.at(b) < at.at(a) + lowering.buffers[a].bytes.at(sizes)
                       ? 1
                       : 0;
        }
      }
      return count;
    };
    int count = 0;
    for (int32_t later = 0; later < std::ssize(ancestors); ++later) {
      const Step& step = lowering.steps[later];
      count += overlap(step.writes, step.reads);
      for (int32_t earlier = 0; earlier < later; ++earlier) {
        const Step& other = lowering.steps[earlier];
        if (ancestors[later].contains(earlier)) continue;
        count +=
            overlap(step.writes, other.writes) + overlap(step.writes, other.reads) + overlap(step.reads, other.writes);
      }
    }
    return count;
  }

  [[nodiscard]] bool is_one_line() const {
    for (size_t id = 0; id < ancestors.size(); ++id) {
      if (ancestors[id].size() != id) return false;
    }
    return true;
  }

  Graph graph;
  Choices choices;
  DeviceFacts device = facts_for("sm_90");
  BuildCache cache;
  Context context;
  Lowering lowering;
  Schedule program;
  std::vector<std::set<int32_t>> ancestors;
};

TEST(Schedule, LaunchesThatMayOverlapNeverShareMemory) {
  for (const char* route : {"", "-cuda:fuse_layers=off", "-cuda:concurrency=off", "-cuda:eliminate_concat=off",
                            "-cuda:fuse_epilogue=off"}) {
    EXPECT_EQ(Scheduled(route).races(), 0) << route;
  }
  EXPECT_EQ(Scheduled("", true).races(), 0);
}

TEST(Schedule, NorDoTheyAtOtherSizes) {
  for (const char* route : {"", "-cuda:fuse_epilogue=off -cuda:inline_maps=off", "-cuda:memory_reuse=off"}) {
    const Scheduled open(route, false, true);
    for (const Shape& sizes : std::vector<Shape>{{1, 1}, {8, 3}, {1, 199}, {8, 200}}) {
      EXPECT_EQ(open.races(sizes), 0) << route << " at " << shape_text(sizes);
    }
  }
}

TEST(SizeClasses, CoverTheRangeByRisingWork) {
  test::Net net;
  net.output(net.linear(net.input({net.open(1, 32, 2), net.open(8, 512, 100), 768}), 768));
  Choices choices;
  const std::vector<SizeClass> classes = cut_into_classes(net, choices);
  const Size work = work_of(net);
  ASSERT_GT(classes.size(), 3);
  EXPECT_EQ(classes.back().most_work, INT64_MAX);
  for (size_t i = 0; i < classes.size(); ++i) {
    EXPECT_LE(classes[i].most(work), classes[i].most_work);
    EXPECT_GT(classes[i].fewest(work), i == 0 ? 0 : classes[i - 1].most_work);
    EXPECT_EQ(classes[i].suffix.empty(), (classes[i].samples[0] == Shape{2, 100}));
  }
  Choices whole(Route::parse("-cuda:class_width=whole"));
  EXPECT_EQ(cut_into_classes(net, whole).size(), 1);
}

TEST(Schedule, TheCheckForRacesSeesAMissingEdge) {
  Scheduled broken("-cuda:fuse_layers=off");
  broken.ancestors.back().clear();
  EXPECT_GT(broken.races(), 0);
}

TEST(Schedule, BranchesRunSideBySideUnlessTheRouteForbidsIt) {
  EXPECT_FALSE(Scheduled("").is_one_line());
  EXPECT_TRUE(Scheduled("-cuda:concurrency=off").is_one_line());
}

TEST(Schedule, ReuseShrinksTheArenaAndAddsNoEdge) {
  const Scheduled reusing("-cuda:fuse_epilogue=off -cuda:inline_maps=off");
  const Scheduled plain("-cuda:fuse_epilogue=off -cuda:inline_maps=off -cuda:memory_reuse=off");
  EXPECT_LT(reusing.program.buffers[0].bytes.number(), plain.program.buffers[0].bytes.number());
  EXPECT_EQ(reusing.ancestors, plain.ancestors);
}

TEST(Selection, FusingLayersSavesLaunches) {
  EXPECT_LT(Scheduled("").program.launches.size(), Scheduled("-cuda:fuse_layers=off").program.launches.size());
}

TEST(Selection, ARouteMayNameAnyTilingThatFits) {
  const Scheduled usual("");
  const std::string option = tactic_option(usual.context, usual.context.units.all()[0]);
  EXPECT_EQ(Scheduled(option + "=chain1.23x3.n2.w4").program.steps[0].tactic, "chain1.23x3.n2.w4");
  EXPECT_THROW(Scheduled(option + "=chain1.900x900.n1.w4"), Error);
}

}  // namespace
}  // namespace pn::cuda
