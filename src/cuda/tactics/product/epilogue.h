// The part of a Spec that takes a product's sums to memory (kernels/product.cuh).
#pragma once

#include "cuda/tactics/product/product.h"

namespace pn::cuda {

/// Whether Spec::finish stores its vector in the result, which is then allocated, or returns it.
enum class Ending : uint8_t { Store, Return };

/// How a kernel holds its sums.
struct SumsLayout {
  int64_t columns = 0;       // Of a block.
  int64_t warp_columns = 0;  // That one warp finishes together.
  int64_t vector = 0;
};

/// If its input is a DeferredNorm, the product multiplies that norm's input, and the epilogue makes up for it.
Product past_deferred_norm(const Lowering& lowering, Product product);

/// To return vectors, the channels must fill whole tiles.
void write_epilogue(KernelWriter& writer, Lowering& lowering, const Product& product, const SumsLayout& layout,
                    Ending ending = Ending::Store);

/// For an epilogue that reads only channel constants: the results to store for the kernel's `sums` and `table`.
Scalars write_inner_epilogue(KernelWriter& writer, Lowering& lowering, const Product& product,
                             const SumsLayout& layout);

}  // namespace pn::cuda
