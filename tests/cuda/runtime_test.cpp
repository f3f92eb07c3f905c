// The runtime, on hand-written programs. Needs a GPU or the emulator.
#include <gmock/gmock.h>

#include <cmath>
#include <numeric>
#include <thread>

#include "base/log.h"
#include "cuda/compiler/compiler.h"
#include "cuda/compiler/target.h"
#include "cuda/runtime/host_copier.h"
#include "cuda/runtime/launches.h"
#include "cuda/runtime/plan.h"

namespace pn::cuda {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;
using Space = Pointer::Space;

constexpr int kElements = 64;

Kernel binary_kernel(std::string_view expression) {
  return {.entry = "combine",
          .source = fmt::format(R"(#include "kernels/storage.cuh"
extern "C" __global__ void combine(const float* a, const float* b, float* out, u32* fault) {{
  const int i = threadIdx.x;
  wait_for_producers();
  release_consumers();
  out[i] = {};
}})",
                                expression)};
}

/// Replaces one of the driver's functions for a while.
template <class Function>
struct Replaced {
  Replaced(Function& function, std::type_identity_t<Function> replacement)
      : slot(function), original(std::exchange(function, replacement)) {}
  ~Replaced() { slot = original; }
  Function& slot;
  Function original;
};

class Runtime : public ::testing::Test {
 protected:
  void SetUp() override {
    if (const std::string reason = unavailable_reason(); !reason.empty()) GTEST_SKIP() << reason;
    log::set_sink([this](log::Level, std::string_view line) { logged_ += line; });
    // A diamond: (x + 3) + x * 3.
    const DeviceFacts facts = build_target(0).facts;
    const SizedPort port{"x", DType::F32, {kElements}};
    program_ = {.architecture = facts.architecture,
                .inputs = {port},
                .outputs = {port},
                .kernels = {binary_kernel("a[i] + b[i]"), binary_kernel("a[i] * b[i]")},
                .constants = {Tensor::filled(DType::F32, {kElements}, 3)},
                .schedules = {{.buffers = {{512}}}},
                .port_bytes = {port.bytes(), port.bytes()}};
    const auto add = [&](int32_t kernel, Pointer a, Pointer b, Pointer out, const std::vector<int32_t>& after) {
      launches().push_back({.kernel = kernel,
                            .threads = kElements,
                            .arguments = {a, b, out, Pointer{Space::Report}},
                            .after = after,
                            .starts_early = facts.has_dependent_launch && !after.empty()});
      program_.schedules[0].steps.emplace_back();
    };
    add(0, {Space::Input}, {Space::Constant}, {Space::Arena}, {});
    add(1, {Space::Input}, {Space::Constant}, {Space::Arena, 0, 256}, {});
    add(0, {Space::Arena}, {Space::Arena, 0, 256}, {Space::Output}, {0, 1});
  }
  void TearDown() override { log::set_sink({}); }

  std::vector<Launch>& launches() { return program_.schedules[0].launches; }
  std::shared_ptr<const Plan> plan() {
    KernelCompiler(program_.architecture).compile(program_.kernels);
    return make_plan(program_);
  }
  std::unique_ptr<Session> session(const SessionOptions& options = {}) {
    return plan()->load(0)->create_session(options);
  }

  static std::vector<float> run(Session& session, float x, Stream stream = nullptr) {
    std::vector<float> values(kElements, x);
    session.write_input(0, values.data(), kElements * sizeof(float), Memory::Host, stream);
    session.enqueue(stream);
    session.read_output(0, values.data(), Memory::Host, stream);
    session.synchronize(stream);
    return values;
  }
  static void expect_fresh_outputs(Session& session, Stream stream = nullptr) {
    for (const float x : {1.0F, -7.0F, 20.0F}) EXPECT_THAT(run(session, x, stream), ::testing::Each(4 * x + 3));
  }

  Program program_;
  std::string logged_;
};

TEST_F(Runtime, ReplayFollowsChangingInputs) {
  const Replaced no_plain_launches(driver().cuLaunchKernelEx, [](auto...) { return CUDA_ERROR_UNKNOWN; });
  expect_fresh_outputs(*session());
  EXPECT_EQ(logged_, "");
}

TEST_F(Runtime, RunsWithoutAGraphWhenAsked) {
  const Replaced no_graphs(driver().cuGraphCreate, [](auto...) { return CUDA_ERROR_UNKNOWN; });
  expect_fresh_outputs(*session({.graph_replay = false, .spin_wait = false}));
  EXPECT_EQ(logged_, "");
}

TEST_F(Runtime, RefusedGraphFallsBack) {
  const Replaced refuse(driver().cuGraphInstantiateWithFlags, [](auto...) { return CUDA_ERROR_NOT_SUPPORTED; });
  expect_fresh_outputs(*session());
  EXPECT_THAT(logged_, HasSubstr("launched one by one"));
}

TEST_F(Runtime, EmptyGraphFallsBack) {
  const Replaced empty(driver().cuGraphGetNodes, [](CUgraph, CUgraphNode*, size_t* count) {
    *count = 0;
    return CUDA_SUCCESS;
  });
  expect_fresh_outputs(*session());
  EXPECT_THAT(logged_, HasSubstr("holds 0 of 3 kernels"));
}

TEST_F(Runtime, RefusedReplayNeverGivesTheLastOutputs) {
  const auto running = session();
  run(*running, 100);
  const Replaced refuse(driver().cuGraphLaunch, [](auto...) { return CUDA_ERROR_NOT_SUPPORTED; });
  expect_fresh_outputs(*running);
  EXPECT_THAT(logged_, HasSubstr("launched one by one"));
}

TEST_F(Runtime, SessionsRunOnOtherThreadsAndCallersStreams) {
  const auto executable = plan()->load(0);
  std::vector<std::jthread> threads(3);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      const auto own_session = executable->create_session({});
      const DeviceScope scope(primary_context(0));
      const auto stream = create_stream();
      expect_fresh_outputs(*own_session, stream.get());
    });
  }
}

TEST_F(Runtime, LeavesTheThreadsGpuUnchosen) {
  std::jthread([&] {
    expect_fresh_outputs(*session({}), nullptr);
    CUcontext current = nullptr;
    check(driver().cuCtxGetCurrent(&current), "name its context");
    EXPECT_EQ(current, nullptr);
  }).join();
}

/// Device memory of a caller's, with room for several tensors.
class LentMemory : public Runtime {
 protected:
  static constexpr size_t kBytes = kElements * sizeof(float);

  void start(const SessionOptions& options = {}) {
    session_ = session(options);
    scope_.emplace(primary_context(0));
    memory_ = allocate_on_device(8 * kBytes);
    stream_ = create_stream();
  }

  /// The input and the output lie these many elements into the memory.
  void expect_right(float x, int input_at, int output_at) {
    const Binding input{memory_.get() + input_at * sizeof(float), kBytes, Memory::Device};
    const Binding output{memory_.get() + output_at * sizeof(float), kBytes, Memory::Device};
    std::vector<float> values(kElements, x);
    check(driver().cuMemcpyHtoDAsync(device_address(input.data), values.data(), kBytes, stream_.get()), "write");
    session_->enqueue_bound({&input, 1}, {&output, 1}, stream_.get());
    check(driver().cuMemcpyDtoHAsync(values.data(), device_address(output.data), kBytes, stream_.get()), "read");
    session_->synchronize(stream_.get());
    EXPECT_THAT(values, ::testing::Each(4 * x + 3)) << input_at << " to " << output_at;
  }

  std::optional<DeviceScope> scope_;
  std::unique_ptr<Session> session_;
  Owned<std::byte*> memory_;
  Owned<CUstream> stream_;
};

TEST_F(LentMemory, IsUsedWhereItLiesAndGivenBack) {
  const Replaced no_copies(driver().cuMemcpyDtoDAsync, [](auto...) { return CUDA_ERROR_UNKNOWN; });
  for (const bool graph_replay : {true, false}) {
    start({.graph_replay = graph_replay});
    for (int turn = 0; turn < 6; ++turn) expect_right(turn, turn / 2 * kElements, (3 + turn % 3) * kElements);
    expect_fresh_outputs(*session_);
    expect_right(9, 0, kElements);
  }
  EXPECT_EQ(logged_, "");
}

TEST_F(LentMemory, IsCopiedIfMisalignedOrShared) {
  // The output is written first, so in place it would spoil the input.
  launches()[0].arguments[2] = launches()[2].arguments[0] = Pointer{Space::Output};
  launches()[1].after = {0};
  start();
  expect_right(1, 0, 0);
  expect_right(2, 1, kElements);
  expect_right(3, 1, 2 * kElements + 1);
  expect_right(4, 0, kElements);
}

TEST_F(LentMemory, RefusedUpdateFallsBack) {
  start();
  const Replaced refuse(driver().cuGraphExecKernelNodeSetParams, [](auto...) { return CUDA_ERROR_NOT_SUPPORTED; });
  expect_right(5, 0, kElements);
  EXPECT_THAT(logged_, HasSubstr("launched one by one"));
}

TEST_F(Runtime, LargeHostCopiesArriveWhole) {
  const DeviceScope scope(primary_context(0));
  const auto copier = HostCopier::of(primary_context(0));
  const auto stream = create_stream();
  const auto round_trip = [&](int count) {
    const int64_t bytes = count * int64_t{sizeof(int32_t)};
    const auto device = allocate_on_device(bytes);
    std::vector<int32_t> sent(count), received(count);
    std::iota(sent.begin(), sent.end(), count);
    copier->upload(device.get(), reinterpret_cast<std::byte*>(sent.data()), bytes, stream.get());
    copier->download(reinterpret_cast<std::byte*>(received.data()), device.get(), bytes, stream.get());
    check(driver().cuStreamSynchronize(stream.get()), "copy");
    return sent == received;
  };
  for (const int count : {1, 70'001, 1 << 21, 5'000'003}) EXPECT_TRUE(round_trip(count)) << count;
  const Replaced never_drained(driver().cuEventQuery, [](auto...) { return CUDA_ERROR_NOT_READY; });
  for (int turn = 0; turn < 4; ++turn) EXPECT_TRUE(round_trip(2'100'000 + turn)) << "with every stage busy";
}

TEST_F(Runtime, SurvivesSavingAndRefusesDamage) {
  Writer writer;
  plan()->write(writer);
  Reader reader(writer.bytes());
  const auto restored = read_plan(reader);
  EXPECT_EQ(restored->fingerprint(), plan()->fingerprint());
  expect_fresh_outputs(*restored->load(0)->create_session({}));

  Writer damaged;
  launches()[0].after = {2};
  damaged(uint32_t{2}, program_);
  Reader damaged_reader(damaged.bytes());
  EXPECT_THAT([&] { read_plan(damaged_reader); }, ThrowsMessage<Error>(HasSubstr("damaged")));
}

TEST_F(Runtime, FingerprintFollowsConstants) {
  const std::string before = plan()->fingerprint();
  program_.constants[0] = Tensor::filled(DType::F32, {kElements}, 4);
  EXPECT_NE(plan()->fingerprint(), before);
  EXPECT_THAT(run(*session(), 1), ::testing::Each(9));
}

TEST_F(Runtime, SecondPlanMovesNothingToTheDevice) {
  session();
  const Replaced no_modules(driver().cuModuleLoadData, [](auto...) { return CUDA_ERROR_UNKNOWN; });
  const Replaced no_uploads(driver().cuMemcpyHtoDAsync, [](auto...) { return CUDA_ERROR_UNKNOWN; });
  EXPECT_NO_THROW(session());
}

TEST_F(Runtime, BadIndexIsReportedOnce) {
  program_.kernels[1] = binary_kernel("b[checked_index(a[i], 64, fault)]");
  const auto running = session();
  EXPECT_THAT([&] { run(*running, 64); }, ThrowsMessage<Error>(HasSubstr("out of range")));
  EXPECT_THAT(run(*running, 2), ::testing::Each(8));
}

TEST_F(Runtime, OtherArchitectureIsRefused) {
  plan();
  program_.architecture = "sm_121";
  EXPECT_THAT([&] { std::ignore = make_plan(program_)->load(0); }, ThrowsMessage<Error>(HasSubstr("built for sm_121")));
}

TEST_F(Runtime, TimesStepsAndRefusedLaunches) {
  const auto running = session();
  EXPECT_GT(running->timed_run().compute, 0);
  EXPECT_THAT(running->profiled_run(), ElementsAre(::testing::Gt(0), ::testing::Ge(0), ::testing::Ge(0)));
  expect_fresh_outputs(*running);
  launches()[1].shared_bytes = 1 << 20;
  EXPECT_THAT(time_alone(program_, 0), ElementsAre(::testing::Lt(1e6), INFINITY, ::testing::Lt(1e6)));
}

TEST(GraphEdges, ImpliedOnesAreDropped) {
  std::vector<GraphNode> nodes{{nullptr, {}}, {nullptr, {0}}, {nullptr, {0}}, {nullptr, {0, 1, 1, 2}}};
  drop_implied_dependencies(nodes);
  EXPECT_THAT(nodes[3].after, ElementsAre(2, 1));
}

TEST(Compiler, NamesTheFaultInASource) {
  std::vector kernels{binary_kernel("undeclared_name")};
  EXPECT_THAT([&] { KernelCompiler("sm_80").compile(kernels); },
              ThrowsMessage<InternalError>(HasSubstr("undeclared_name")));
}

TEST(Compiler, KeysFollowSourceAndArchitecture) {
  const std::string source = binary_kernel("a[i]").source;
  EXPECT_EQ(KernelCompiler("sm_80").key_of(source), KernelCompiler("sm_80").key_of(source));
  EXPECT_NE(KernelCompiler("sm_80").key_of(source), KernelCompiler("sm_90").key_of(source));
  EXPECT_NE(KernelCompiler("sm_80").key_of(source), KernelCompiler("sm_80").key_of(source + " "));
}

}  // namespace
}  // namespace pn::cuda
