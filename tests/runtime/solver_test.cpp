#include "runtime/solver.h"

#include <gmock/gmock.h>

#include "runtime/runtime.h"

namespace pn::engine {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::ThrowsMessage;

/// x: batch x (32 side), mask: batch x total, and total = 32 side + 1. The second output is measured.
Solver example_solver() {
  const Symbol batch{0, 1, 4, 1};
  const Symbol side{1, 1, 8, 2};
  const Symbol total{2, 1, 300, 65};
  const Symbol found{3, 0, 99, 5};
  return Solver(
      {.inputs = {{"x", DType::F32, {Size(batch), Size(side) * 32}}, {"mask", DType::I64, {Size(batch), Size(total)}}},
       .outputs = {{"y", DType::F32, {Size(batch) * Size(side), 7}}, {"kept", DType::I64, {Size(found), Size(batch)}}},
       .symbols = {batch, side, total, found},
       .conditions = {{Size(total), Condition::Relation::Equal, Size(side) * 32 + 1, "The mask must fit."}}});
}

void choose(const InputShapes& shapes) {
  Solver::Solution solution;
  choose_profile(std::array{example_solver()}, shapes, solution);
}

TEST(Solver, FindsTheSymbolsAndTheOutputs) {
  const Solver solver = example_solver();
  Solver::Solution solution;
  ASSERT_TRUE(solver.solve({{3, 256}, {3, 257}}, solution));
  EXPECT_EQ(solution.point, (Point{3, 8, 257, 5}));
  std::vector<Port> outputs(2);
  solver.shape_outputs(solution, outputs);
  EXPECT_EQ(shapes_of(outputs), (InputShapes{{24, 7}, {kMeasured, 3}}));
}

TEST(Solver, RefusalsSayWhatWouldBeTaken) {
  const auto refuses = [](const InputShapes& shapes, const char* why, const char* instead) {
    EXPECT_THAT([&] { choose(shapes); }, ThrowsMessage<Error>(AllOf(HasSubstr(why), HasSubstr(instead))));
  };
  refuses({{5, 32}, {5, 33}}, "outside", "x: 1x32 to 4x256");
  refuses({{INT64_MIN, 32}, {1, 33}}, "outside", "x: 1x32 to 4x256");
  refuses({{32}, {1, 33}}, "outside", "x: 1x32 to 4x256");
  refuses({{2, 100}, {2, 97}}, "axis 1 of 'x' is a multiple of 32", "x: 2x96, mask: 2x97");
  refuses({{2, 64}, {3, 65}}, "axis 0 of 'mask' equals axis 0 of 'x'", "x: 2x64, mask: 2x65");
  refuses({{2, 64}, {2, 60}}, "The mask must fit.", "x: 2x64, mask: 2x65");
}

}  // namespace
}  // namespace pn::engine
