// Rotary embeddings and norms of single heads, after the product that makes those heads. Four lanes hold all the
// columns of a row's head, so the product's epilogue can do that work on them.
#pragma once

#include "cuda/tactics/product/product.h"

namespace pn::cuda {

/// A member of Spec::RowTerms: the vector that a lane needs of `value`, from `column` on, as it is stored.
struct RowVector {
  ValueId value;
  int64_t column;
  std::string name, address;
};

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
    std::vector<ValueId> tables;  // What differs from row to row but not among heads, as the cosines do.
    bool is_stored = false;       // Whether later kernels read it.
  };

  /// As many as follow the product at `position`.
  static std::optional<HeadLayers> after(const Context& context, int64_t position);

  int64_t width = 0;
  int64_t granule = 0;  // Elements move along a head by multiples of this.
  std::vector<Layer> layers;
  Range stored;             // What later kernels read of the product's own result.
  int64_t table_bytes = 0;  // Of a row.

  /// The registers that hold a lane's share of the tables, for one row.
  [[nodiscard]] int64_t row_words() const { return table_bytes / 16; }
  /// Those of the tables that can be loaded ahead, once for all the heads of a tile.
  std::vector<RowVector> row_vectors(KernelWriter& writer, const Graph& graph, const Index& row, int64_t vector) const;
  /// Writes the rest of Spec::finish, given the product's results for one head: vectors of `vector` columns, of which
  /// this lane has every fourth.
  void write(KernelWriter& writer, Lowering& lowering, const Product& product, int64_t vector, const Scalars& results,
             const std::vector<RowVector>& loaded) const;
};

}  // namespace pn::cuda
