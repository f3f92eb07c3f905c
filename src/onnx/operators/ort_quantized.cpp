// The operators that ONNX Runtime's quantisers write in their own domain.
#include "graph/packed_weights.h"
#include "onnx/operators/pooling.h"
#include "onnx/operators/quantization.h"

namespace pn::importer {
namespace {

template <Fn kFunction>
Val lower_q_linear_binary(const Call& call) {
  return requantized(call, apply(kFunction, {dequantized(call, 0), dequantized(call, 3)}), 6, call[0].type());
}

template <Val (*kCompute)(const Call&, const Val&)>
Val lower_q_linear_unary(const Call& call) {
  const bool channels_last = call.flag("channels_last");
  const Val x = dequantized(call, 0);
  const Val y = channels_last ? move_axis(kCompute(call, move_axis(x, -1, 1)), 1, -1) : kCompute(call, x);
  return requantized(call, y, 3, call[0].type());
}

Val real_sigmoid(const Call& /*call*/, const Val& x) { return apply(Fn::Sigmoid, x); }

Val real_leaky_relu(const Call& call, const Val& x) { return where(x < 0, x * call.real("alpha", 0.01F), x); }

Val real_average(const Call& call, const Val& x) { return average_pool(call, x, true); }

Val real_global_average(const Call& /*call*/, const Val& x) { return pool_globally(op::Combine::Mean, x); }

Val real_softmax(const Call& call, const Val& x) {
  const int64_t axis = x.axis(call.integer("axis", -1));
  const Val rows = call.integer("opset") < 13 ? reshape(x, joined(part_of(x.shape(), 0, axis), {-1})) : x;
  return reshape(emit(op::Softmax{axis}, {rows}), x.shape());
}

Val lower_q_linear_concat(const Call& call) {
  Vals parts;
  for (size_t first = 2; first < call.inputs().size(); first += 3) parts.push_back(dequantized(call, first));
  return requantized(call, concat(parts, call.integer("axis")), 0, call[2].type());
}

Val lower_q_linear_where(const Call& call) {
  return requantized(call, where(call[0], dequantized(call, 1), dequantized(call, 4)), 7, call[1].type());
}

Val lower_q_gemm(const Call& call) {
  const Val a = call.flag("transA") ? transposed(dequantized(call, 0)) : dequantized(call, 0);
  const Val b = call.flag("transB") ? transposed(dequantized(call, 3, 0)) : dequantized(call, 3, 1);
  Val y = matmul(a, b);
  if (call[6]) y = y + cast(call[6], DType::F32) * (call[1] * call[4]);
  if (call.real("alpha", 1) != 1) y = y * call.real("alpha", 1);
  return call[7] ? requantized(call, y, 7, call[0].type()) : y;
}

Val real_numbers(const Val& x, const Val& scale, const Val& zero) {
  return apply(Fn::Dequantize, {x, scale, zero ? zero : scalar(0, x.type())});
}

Val lower_dynamic_quantize_mat_mul(const Call& call) {
  const Vals a = quantize_dynamically(call[0]);
  const Val y = matmul(real_numbers(a[0], a[1], a[2]), real_numbers(call[1], call[2], call[3]));
  return call[4] ? y + call[4] : y;
}

Val lower_mat_mul_integer_to_float(const Call& call) {
  const Val y = matmul(real_numbers(call[0], call[2], call[4]), real_numbers(call[1], call[3], call[5]));
  return call[6] ? y + call[6] : y;
}

/// Splits each byte of `rows` rows into its fields, lowest first.
Val unpacked_fields(const Val& bytes, int64_t rows, int64_t bits) {
  const Val shifts = arange(8 / bits, DType::U8) * static_cast<double>(bits);
  return reshape(apply(Fn::ShiftRight, {reshape(bytes, {-1, 1}), shifts}) & ((1 << bits) - 1), {rows, -1});
}

Val lower_mat_mul_n_bits(const Call& call) {
  const int64_t bits = call.integer("bits", 4);
  if (call[4] || (bits != 2 && bits != 4 && bits != 8)) unsupported("MatMulNBits with g_idx, or with this many bits,");
  const int64_t columns = call.size("N", 0);
  const DType type = call[2].type();
  const Val scales = reshape(call[2], {columns, -1, 1});
  const op::PackedMatMul form{bits, call.size("block_size", 0)};
  const int64_t depth = call.size("K", 0);
  const bool has_whole_zeros = call[3] && !is_float(call[3].type());
  const Val zeros = has_whole_zeros ? slice(unpacked_fields(call[3], columns, bits), 1, 0, scales.dim(1)) : call[3];
  Vals operands{call[0].rank() == 1 ? unsqueeze(call[0], 0) : call[0], squeeze(scales, 2),
                reshape(call[1], {columns, -1})};
  if (zeros) operands.push_back(zeros);
  Val y;
  if (PackedWeights::suits(depth, bits, form.block) && call[0].dim(-1) == depth && (!zeros || has_whole_zeros) &&
      std::all_of(operands.begin() + 1, operands.end(), std::mem_fn(&Val::is_constant))) {
    y = reshape(emit(form, operands), with_dim(call[0], -1, columns));
  } else {
    const Val codes = reshape(unpacked_fields(call[1], columns, bits), {columns, scales.dim(1), form.block});
    const Val steps =
        cast(codes, type) - (zeros ? cast(reshape(zeros, scales.shape()), type) : scalar(1 << (bits - 1), type));
    y = matmul(call[0], transposed(slice(reshape(steps * scales, {columns, -1}), 1, 0, depth)));
  }
  return call[5] ? y + call[5] : y;
}

/// Gathers the codes, scales and zero points, so that the table stays as small as it is.
Val lower_gather_block_quantized(const Call& call) {
  const Val& stored = call[0];
  const int64_t axis = stored.axis(call.integer("gather_axis", 0));
  const int64_t blocked = stored.axis(call.integer("quantize_axis", 1));
  const int64_t block = call.size("block_size", 128);
  const bool is_packed = !call.has(kWidenedInputs);
  const int64_t bits = is_packed ? call.integer("bits", 4) : 8;
  if (axis == blocked || (is_packed && (stored.type() != DType::U8 || blocked != stored.rank() - 1 ||
                                        (bits != 2 && bits != 4 && bits != 8)))) {
    unsupported("GatherBlockQuantized with these axes, or with this many bits,");
  }
  const auto codes_of = [&](const Val& all) {
    Val some = gather(all, axis, call[1]);
    if (bits == 8) return some;
    const Val fields = apply(Fn::ShiftRight, {unsqueeze(some, -1), arange(8 / bits, DType::U8) * amount(bits)});
    return reshape(fields & ((1 << bits) - 1), with_dim(some, -1, some.dim(-1) * (8 / bits)));
  };
  const Val codes = cast(codes_of(stored), call[2].type());
  const int64_t place = blocked < axis ? blocked : blocked + call[1].rank() - 1;
  const auto spread = [&](const Val& x) { return slice(repeat(x, place, block), place, 0, codes.dim(place)); };
  const Val zeros =
      call[3] ? spread(cast(codes_of(call[3]), codes.type())) : scalar(is_packed ? 1 << (bits - 1) : 0, codes.type());
  return (codes - zeros) * spread(gather(call[2], axis, call[1]));
}

const Family kOrtQuantized{
    "Quantisation",
    {
        {"com.microsoft::DynamicQuantizeMatMul", "", lower_dynamic_quantize_mat_mul},
        {"com.microsoft::GatherBlockQuantized", "bits block_size gather_axis quantize_axis",
         lower_gather_block_quantized},
        {"com.microsoft::MatMulIntegerToFloat", "", lower_mat_mul_integer_to_float},
        {"com.microsoft::MatMulNBits", "K N accuracy_level bits block_size", lower_mat_mul_n_bits,
         "With 2 bits, float zero points or a depth that 32 does not divide, the weights are expanded to floats."},
        {"com.microsoft::QGemm", "alpha transA transB", lower_q_gemm},
        {"com.microsoft::QLinearAdd", "", lower_q_linear_binary<Fn::Add>},
        {"com.microsoft::QLinearAveragePool",
         "auto_pad ceil_mode channels_last count_include_pad kernel_shape pads strides",
         lower_q_linear_unary<real_average>},
        {"com.microsoft::QLinearConcat", "axis", lower_q_linear_concat},
        {"com.microsoft::QLinearGlobalAveragePool", "channels_last", lower_q_linear_unary<real_global_average>},
        {"com.microsoft::QLinearLeakyRelu", "alpha", lower_q_linear_unary<real_leaky_relu>},
        {"com.microsoft::QLinearMul", "", lower_q_linear_binary<Fn::Mul>},
        {"com.microsoft::QLinearSigmoid", "", lower_q_linear_unary<real_sigmoid>},
        {"com.microsoft::QLinearSoftmax", "axis opset", lower_q_linear_unary<real_softmax>},
        {"com.microsoft::QLinearWhere", "", lower_q_linear_where},
    }};

}  // namespace
}  // namespace pn::importer
