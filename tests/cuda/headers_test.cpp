// Templates are checked only when used, so this uses each instruction once, with NVRTC, for each architecture.
#include <gtest/gtest.h>

#include "cuda/compiler/compiler.h"

namespace pn::cuda {
namespace {

constexpr const char* kEveryInstruction = R"(
#include "kernels/launch.cuh"
#include "kernels/scalar.cuh"
extern "C" __global__ void every(float* x, u32* w) {
  u32 a[4], b[2];
  float sums[4] = {};
  int counts[4] = {};
  wait_for_producers();
  copy_async(shared_memory(), x);
  copy_async_cached<8>(shared_memory(), x, *w);
  commit_copies();
  wait_for_copies<0>();
  sync_some<64>(1);
  load_matrices(a, shared_memory());
  load_matrices(b, shared_memory());
  mma_f16(sums, a, b[0], b[1]);
  load_matrices_transposed(a, shared_memory());
  mma_i8(counts, a, b[0], b[1]);
  mma_u8(counts, a, b[0], b[1]);
  mma_f16_in_halves(b, a, load_once(w).at[0], a[1]);
#if __CUDA_ARCH__ >= 890
  mma_e4m3(sums, a, b[0], b[1]);
#endif
#if __CUDA_ARCH__ >= 800
  mma_bf16(sums, a, b[0], b[1]);
  mma_tf32(sums, a, round_to_tf32(b[0]), b[1]);
#endif
  store(reinterpret_cast<bf16*>(x), load<8>(reinterpret_cast<f16*>(w)));
  store(reinterpret_cast<e4m3*>(w + 8), load<4>(x));
  *w = pack_halves(fn::gelu(sums[0]) + fn::rough_silu(sums[1]), fn::pow(sums[2], *x)) + counts[0] +
       warp_max(warp_sum(max_halves(fma_halves(a[0], a[1], a[2]), a[3]))) + atomic_max(w, ballot(*w));
})";

TEST(Headers, CompileForEveryArchitecture) {
  for (const char* architecture :
       {"sm_75", "sm_80", "sm_86", "sm_87", "sm_89", "sm_90", "sm_100", "sm_120", "ampere+"}) {
    std::vector<Kernel> kernels{{.entry = "every", .source = kEveryInstruction}};
    KernelCompiler(architecture).compile(kernels);
    EXPECT_NE(kernels[0].cubin->find("every"), std::string::npos) << architecture;
  }
}

}  // namespace
}  // namespace pn::cuda
