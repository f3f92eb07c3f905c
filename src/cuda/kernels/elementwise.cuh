// One thread for each vector of elements.
#pragma once

#include "kernels/launch.cuh"

template <class Spec>
PN_DEVICE void elementwise(const Spec& spec) {
  const int item = spec.block.x * Spec::kThreads + threadIdx.x;
  await_inputs(spec);
  if (item < spec.items()) spec.run(item);
}
