// One thread folds steps() terms into each vector of results: pooling, depthwise convolution, and the products that no
// tensor-core kernel takes.
#pragma once

#include "kernels/launch.cuh"

template <class Spec>
PN_DEVICE void fold(const Spec& spec) {
  const int item = spec.block.x * Spec::kThreads + threadIdx.x;
  const bool exists = item < spec.items();
  auto totals = spec.start();
  await_inputs(spec);
  if (!exists) return;
#pragma unroll Spec::kUnroll
  for (int step = 0; step < spec.steps(); ++step) spec.add(item, step, totals);
  spec.finish(item, totals);
}
