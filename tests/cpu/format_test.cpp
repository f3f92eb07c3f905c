// A plan that was written in format 1 must always load, with its decisions.
#include "backend/backend.h"
#include "base/files.h"
#include "support/tensors.h"

namespace pn::test {
namespace {

TEST(CpuPlan, ReadsFormatOne) {
  // relu(conv(x)), with the weights {{1, 2}, {-3, 1}} and the bias {0.5, 0}, and with -cpu:fuse_epilogue=off.
  const std::string bytes = read_file("tests/cpu/plan-format-1.bin");
  Reader reader(bytes, ArchiveFormat::Format1);
  const std::shared_ptr<const Plan> plan = find_backend("cpu").read_plan(reader);
  EXPECT_EQ(reader.remaining(), 0);
  EXPECT_EQ(std::ranges::count(plan->steps(), "map", &StepInfo::tactic), 1);

  const std::unique_ptr<Session> session = plan->load(0)->create_session({});
  const Tensor x = Tensor::from_floats({6}, {1, 2, 3, 4, 5, 6});
  Tensor y(DType::F32, {6});
  session->write_input(0, x.data(), x.byte_size(), Memory::Host, nullptr);
  session->enqueue(nullptr);
  session->read_output(0, y.data(), Memory::Host, nullptr);
  session->synchronize(nullptr);
  EXPECT_TRUE(close(y, Tensor::from_floats({6}, {9.5, 12.5, 15.5, 1, 0, 0}), 0));
}

}  // namespace
}  // namespace pn::test
