// plan-1.bin is a plan as version 1 stores it, with one of everything. Later versions must still read it.
#include <gtest/gtest.h>

#include "base/files.h"
#include "cuda/runtime/plan.h"

namespace pn::cuda {
namespace {

Program program_with_one_of_everything() {
  const auto code = std::make_shared<const std::string>("code");
  const Pointer input{Pointer::Space::Input};
  const TensorMap map{
      {Pointer::Space::Arena, 0, 256}, 2, {8, 4, 4, 1}, {16, 64, 256}, {8, 64}, {1, 2, 2, 1}, 32, {-1, -1}, {0, 0}};
  const LibraryCall call{LibraryCall::Library::Cudnn,      DType::BF16, {1, 8, 4, 4}, {16, 8, 3, 3}, {1, 16, 2, 2},
                         {{2, 2}, {1, 1}, {1, 1}, {1, 1}}, {8, 16, 16}, true,         false,         2};
  return {.architecture = "sm_90",
          .inputs = {{"x", DType::F32, {2, 3}}},
          .outputs = {{"y", DType::F16, {5}}},
          .kernels = {{"own", "", "key 0", code}, {"cudnn", "", "key 1", code, call}},
          .constants = {Tensor::from_floats({2}, {1.5F, -2})},
          .schedules =
              {{.buffers = {{1024}},
                .launches =
                    {{0, {4, 3, 2}, {1, 1, 2}, 192, 4096, {Pointer{Pointer::Space::Constant, 0, 4}, map}, {}, false},
                     {1, {1, 1, 1}, {1, 1, 1}, 1, 0, std::vector<Argument>(6, input), {0}, true}},
                .steps = {{"first", "wgmma", DType::F16, {"a", "b"}, 7, 9}, {"second", "cudnn"}}}},
          .most_shared_memory = true,
          .port_bytes = {24, 10}};
}

TEST(PlanFormat, VersionOneIsStillRead) {
  const std::string stored = read_file("tests/cuda/plan-1.bin");
  Reader reader(stored, ArchiveFormat::Format1);
  Writer read_back;
  read_plan(reader)->write(read_back);
  Writer expected;
  make_plan(program_with_one_of_everything())->write(expected);
  EXPECT_EQ(reader.remaining(), 0);
  EXPECT_EQ(read_back.bytes(), expected.bytes());
}

}  // namespace
}  // namespace pn::cuda
