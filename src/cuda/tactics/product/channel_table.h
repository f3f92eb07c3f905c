// The constants of a product's epilogue that vary along the channels alone, which a kernel keeps in shared memory.
#pragma once

#include "cuda/tactics/product/product.h"

namespace pn::cuda {

/// Of the epilogue's inputs, those that the table holds.
std::vector<ValueId> channel_constants_of(const Graph& graph, const Product& product);

/// The row of the table that holds the bias for the result's row `row`.
std::string bias_row(const Product& product, const Index& row);

/// For each tile of `columns`, the rows are the biases, the scale if the product is quantised, the epilogue's constants
/// and, with may_read_norm, the sums of the weights. Then come a gate's.
BufferId add_channel_table(Lowering& lowering, const Product& product, int64_t columns);

}  // namespace pn::cuda
