#include "onnx/lowering/operator.h"

namespace pn::importer {
namespace {

Val negative_log_likelihood(const Call& call, const Val& log_probabilities) {
  const Val& targets = call[1];
  Val counts = full(targets.shape(), 1, DType::Bool);
  if (call.has("ignore_index")) {
    counts = apply(Fn::Not,
                   equal(cast(targets, DType::I64), Val(Tensor::from_integers({}, {call.integer("ignore_index")}))));
  }
  const Val classes = where(counts, targets, 0);
  const Val picked = squeeze(emit(op::GatherElements{1}, {log_probabilities, unsqueeze(classes, 1)}), 1);
  const Val weights = where(counts, call[2] ? gather(call[2], 0, classes) : scalar(1, picked.type()), 0);
  Val losses = where(counts, apply(Fn::Neg, picked) * weights, 0);
  const auto reduction = call.choice("reduction", {"mean", "sum", "none"});
  if (reduction == "none") return losses;
  const auto total = [](const Val& x) {
    return reshape(reduce(op::Combine::Sum, cast(x, computing_type(x.type())), count_up(x.rank())), {});
  };
  return cast(reduction == "sum" ? total(losses) : total(losses) / total(weights), losses.type());
}

Vals lower_softmax_cross_entropy(const Call& call) {
  const Val log_probabilities = emit(op::Softmax{1, true}, {call[0]});
  return {negative_log_likelihood(call, log_probabilities), log_probabilities};
}

const Family kLosses{"Reductions",
                     {
                         {"NegativeLogLikelihoodLoss", "ignore_index reduction",
                          [](const Call& call) { return negative_log_likelihood(call, call[0]); }},
                         {"SoftmaxCrossEntropyLoss", "ignore_index reduction", lower_softmax_cross_entropy},
                     }};

}  // namespace
}  // namespace pn::importer
