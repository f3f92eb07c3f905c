#include "onnx/lowering/operator.h"

namespace pn::importer {
namespace {

Val scaled_by(const Val& x, double factor) {
  if (factor == 1) return x;
  return is_float(x.type()) ? x * factor : cast(cast(x, DType::F64) * factor, x.type());
}

Val lower_gemm(const Call& call) {
  const Val a = call.flag("transA") ? transposed(call[0]) : call[0];
  const Val b = call.flag("transB") ? transposed(call[1]) : call[1];
  const Val product = scaled_by(matmul(a.of_rank(2), b.of_rank(2)), call.real("alpha", 1));
  return call[2] && call.real("beta", 1) != 0 ? product + scaled_by(call[2], call.real("beta", 1)) : product;
}

const Family kProducts{"Matrix products",
                       {
                           {"Gemm", "alpha beta transA transB", lower_gemm},
                           {"MatMul", "", [](const Call& call) { return matmul(call[0], call[1]); }},
                       }};

}  // namespace
}  // namespace pn::importer
