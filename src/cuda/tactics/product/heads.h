// Rotary embeddings and norms of single heads, after the product that makes those heads. Four lanes hold all the
// columns of a row's head, so the product's epilogue can do that work on them.
#pragma once

#include "cuda/tactics/product/product.h"

namespace pn::cuda {

struct HeadLayers {
  /// Heads `first` to `end` of each row of the product's result.
  struct Range {
    int64_t first = 0, end = 0;
    bool operator==(const Range&) const = default;
  };
  /// A view of whole heads, and the result of the product or of an earlier layer that it shows.
  struct Entry {
    ValueId view, source;
  };
  struct Layer {
    const Unit* unit = nullptr;
    Range range;
    Shape order;  // Of its outer axes: those that count rows, then those that count heads.
    int64_t row_axes = 0;
    std::vector<Entry> entries;
    bool is_stored = false;  // Whether later kernels read it.
  };

  /// As many as follow the product at `position`.
  static std::optional<HeadLayers> after(const Context& context, int64_t position);

  int64_t width = 0;
  int64_t granule = 0;  // Elements move along a head by multiples of this.
  std::vector<Layer> layers;
  Range stored;  // What later kernels read of the product's own result.

  /// Writes the rest of Spec::finish, given the product's results for one head: vectors of `vector` columns, of which
  /// this lane has every fourth.
  void write(KernelWriter& writer, Lowering& lowering, const Product& product, int64_t vector,
             const Scalars& results) const;
};

}  // namespace pn::cuda
