#include "onnx/lowering/operator.h"

namespace pn::importer {
namespace {

Val scaled_by(const Val& x, double factor) {
  if (factor == 1) return x;
  return is_float(x.type()) ? x * factor : cast(cast(x, DType::F64) * factor, x.type());
}

Val lower_gemm(const Call& call) {
  const Val a = call.flag("transA") && call[0].rank() > 1 ? transposed(call[0]) : call[0];
  const Val b = call.flag("transB") ? transposed(call[1]) : call[1];
  const Val product = scaled_by(matmul(a, b.of_rank(2)), call.real("alpha", 1));
  return call[2] && call.real("beta", 1) != 0 ? product + scaled_by(call[2], call.real("beta", 1)) : product;
}

Val lower_fused_mat_mul(const Call& call) {
  const auto operand = [&](const Val& x, const char* batch, const char* matrix) {
    const Val moved = call.flag(batch) ? move_axis(x, 0, -2) : x;
    return call.flag(matrix) && x.rank() > 1 ? transposed(moved) : moved;
  };
  return scaled_by(matmul(operand(call[0], "transBatchA", "transA"), operand(call[1], "transBatchB", "transB")),
                   call.real("alpha", 1));
}

/// Multiplies by every group and then selects, which needs less memory than a copy of the weights for each row.
Val lower_grouped_mat_mul(const Call& call) {
  Val products = matmul(call[0].of_rank(2), call.flag("transB") ? transposed(call[1]) : call[1]).of_rank(3);
  if (call[3]) products = products + unsqueeze(call[3], 1);
  const Val groups = unsqueeze(call[2].of_rank(2), 2);
  return emit(op::GatherElements{1},
              {move_axis(products, 0, 1), broadcast(groups, with_dim(groups, 2, products.dim(2)))});
}

/// Gaussian elimination with partial pivoting, one column a step.
Val lower_det(const Call& call) {
  require(is_float(call[0].type()), "square matrices of floats");
  require_equal(call[0].dim(-1), call[0].dim(-2), "square matrices of floats");
  const Sizes batch = part_of(call[0].shape(), 0, -2);
  Val rest =
      reshape(cast(call[0], computing_type(call[0].type())), {element_count(batch), call[0].dim(-1), call[0].dim(-1)});
  Val product = full({rest.dim(0), 1, 1}, 1, rest.type());
  for (int64_t size = fixed(rest.dim(1), "the side of its matrices"); size > 0; --size) {
    const Val best = emit(op::ArgExtreme{1}, {apply(Fn::Abs, slice(rest, 2, 0, 1))});
    const Val row = emit(op::GatherElements{1}, {rest, broadcast(best, with_dim(best, 2, size))});
    const Val pivot = slice(row, 2, 0, 1);
    product = product * where(equal(best, 0), pivot, apply(Fn::Neg, pivot));
    const Val swapped = where(equal(along(arange(size), 1, 3), best), slice(rest, 1, 0, 1), rest);
    const Val reduced = swapped - slice(swapped, 2, 0, 1) / where(equal(pivot, 0), 1, pivot) * row;
    rest = slice(slice(reduced, 1, 1, size - 1), 2, 1, size - 1);
    end_of_step();
  }
  return cast(reshape(product, batch), call[0].type());
}

const Family kProducts{
    "Matrix products",
    {
        {"Det", "", lower_det},
        {"Gemm", "alpha beta transA transB", lower_gemm},
        {"GroupedMatMul", "transB", lower_grouped_mat_mul, "Computes every group."},
        {"MatMul", "", [](const Call& call) { return matmul(call[0], call[1]); }},
        {"com.microsoft::FusedMatMul", "alpha transA transB transBatchA transBatchB", lower_fused_mat_mul},
    }};

}  // namespace
}  // namespace pn::importer
