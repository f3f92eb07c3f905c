#include <algorithm>
#include <cmath>

#include "onnx/lowering/operator.h"
#include "onnx/lowering/positions.h"

namespace pn::importer {
namespace {

using op::Combine;

Val without_axes(const Val& x, Shape axes) {
  for (int64_t& axis : axes) axis = x.axis(axis);
  Sizes shape;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (std::ranges::count(axes, axis) == 0) shape.push_back(x.dim(axis));
  }
  return reshape(x, shape);
}

using Reducer = Val (*)(const Val&, const Shape&);

/// Each axis is split into a part that stays and a part that is reduced. One of the two has the extent 1.
Val reduce_run_time_axes(const Call& call, Reducer reducer) {
  const Val& x = call[0];
  const Val flags = axes_as_flags(call.list("axes", 1), x.rank());
  Sizes kept;
  Sizes split;
  Shape inner;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const Size is_reduced = cast(element(flags, 0, axis), DType::I64).size(1, axis < call[1].count().number() ? 1 : 0);
    kept.push_back(x.dim(axis) + is_reduced * (1 - x.dim(axis)));
    split.insert(split.end(), {kept.back(), 1 + is_reduced * (x.dim(axis) - 1)});
    inner.push_back(2 * axis + 1);
  }
  const Val reduced = cast(reshape(reducer(emit_fitting(op::Reshape{split}, {x}), inner), kept), x.type());
  return call.flag("keepdims", true) ? reduced : without_flagged_axes(reduced, flags, call[1].count().number());
}

template <Reducer kReduce>
Val lower_reduction(const Call& call) {
  if (call[1] && !call[1].is_constant()) return reduce_run_time_axes(call, kReduce);
  Shape axes = call.integers_or_input("axes", 1);
  if (axes.empty() && !call.flag("noop_with_empty_axes")) axes = count_up(call[0].rank());
  const Val reduced = cast(kReduce(call[0], axes), call[0].type());
  return call.flag("keepdims", true) ? reduced : without_axes(reduced, axes);
}

/// Squares and exponentials overflow FP16 long before the result does.
Val as_real(const Val& x) { return cast(x, is_float(x.type()) ? computing_type(x.type()) : DType::F64); }

template <Combine kCombine>
Val plainly(const Val& x, const Shape& axes) {
  return reduce(kCombine, x, axes);
}

Val sum_of_magnitudes(const Val& x, const Shape& axes) { return reduce(Combine::Sum, apply(Fn::Abs, x), axes); }

Val sum_of_squares(const Val& x, const Shape& axes) { return reduce(Combine::Sum, x * x, axes); }

Val euclidean_norm(const Val& x, const Shape& axes) { return apply(Fn::Sqrt, sum_of_squares(as_real(x), axes)); }

Val log_of_sum(const Val& x, const Shape& axes) { return apply(Fn::Log, reduce(Combine::Sum, as_real(x), axes)); }

Val log_sum_exp(const Val& input, const Shape& axes) {
  const Val x = as_real(input);
  const Val largest = reduce(Combine::Max, x, axes);
  const Val shift = where(apply(Fn::IsInf, largest), 0, largest);
  return log_of_sum(apply(Fn::Exp, x - shift), axes) + shift;
}

template <bool kLargest>
Val lower_arg_extreme(const Call& call) {
  const int64_t axis = call[0].axis(call.integer("axis", 0));
  const Val positions = emit(op::ArgExtreme{axis, kLargest, call.flag("select_last_index")}, {call[0]});
  return call.flag("keepdims", true) ? positions : squeeze(positions, axis);
}

template <Combine kCombine>
Val lower_running(const Call& call) {
  const Val& x = call[0];
  const auto along_axis = [&](int64_t axis) {
    return emit(op::Accumulate{x.axis(axis), kCombine, call.flag("exclusive"), call.flag("reverse")}, {x});
  };
  if (call[1].is_constant()) return along_axis(call[1].integer());
  const Val flags = axes_as_flags(call.list("axis", 1), x.rank());
  Val result = x;
  for (int64_t axis = 0; axis < x.rank(); ++axis) result = where(element(flags, 0, axis), along_axis(axis), result);
  return result;
}

/// A parallel scan in log2(n) steps: one shift for the whole axis would underflow early prefixes.
Val lower_log_cum_sum_exp(const Call& call) {
  const int64_t axis = call.integer("axis", 0);
  Val x = as_real(call[0]);
  for (int64_t distance = 1; distance < x.dim(axis).high(); distance *= 2) {
    const Val earlier = slice_inside(pad_axis(x, axis, distance, 0, -HUGE_VAL), axis, 0, x.dim(axis));
    const Val larger = maximum(x, earlier);
    x = where(apply(Fn::IsInf, larger), larger, larger + apply(Fn::Softplus, minimum(x, earlier) - larger));
    end_of_step();
  }
  return cast(x, call[0].type());
}

Vals lower_top_k(const Call& call) {
  const int64_t axis = call[0].axis(call.integer("axis", -1));
  const Size k = call[1] ? call[1].size(call[0].dim(axis)) : call.integer("k");
  return emit_all(op::TopK{axis, k, call.flag("largest", true)}, {call[0]});
}

constexpr const char* kReduceAttributes = "axes keepdims noop_with_empty_axes";

const Family kReductions{"Reductions",
                         {
                             {"ArgMax", "axis keepdims select_last_index", lower_arg_extreme<true>},
                             {"ArgMin", "axis keepdims select_last_index", lower_arg_extreme<false>},
                             {"CumProd", "exclusive reverse", lower_running<Combine::Product>},
                             {"CumSum", "exclusive reverse", lower_running<Combine::Sum>},
                             {"LogCumSumExp", "axis", lower_log_cum_sum_exp},
                             {"ReduceL1", kReduceAttributes, lower_reduction<sum_of_magnitudes>},
                             {"ReduceL2", kReduceAttributes, lower_reduction<euclidean_norm>},
                             {"ReduceLogSum", kReduceAttributes, lower_reduction<log_of_sum>},
                             {"ReduceLogSumExp", kReduceAttributes, lower_reduction<log_sum_exp>},
                             {"ReduceMax", kReduceAttributes, lower_reduction<plainly<Combine::Max>>},
                             {"ReduceMean", kReduceAttributes, lower_reduction<plainly<Combine::Mean>>},
                             {"ReduceMin", kReduceAttributes, lower_reduction<plainly<Combine::Min>>},
                             {"ReduceProd", kReduceAttributes, lower_reduction<plainly<Combine::Product>>},
                             {"ReduceSum", kReduceAttributes, lower_reduction<plainly<Combine::Sum>>},
                             {"ReduceSumSquare", kReduceAttributes, lower_reduction<sum_of_squares>},
                             {"TopK", "axis k largest sorted", lower_top_k, "Any k. Always sorted."},
                         }};

}  // namespace
}  // namespace pn::importer
