// A straight-line scalar program: what a Map computes for each element.
#pragma once

#include <optional>

#include "graph/types.h"

namespace pn {

/// Operands have the instruction's type unless a comment says otherwise. Integer arithmetic wraps. Stored in engine
/// files by position: add new functions at the end.
enum class Fn : uint8_t {
  Input,     // The node's input number `integer`.
  Constant,  // `real` for a float type, else `integer`.
  Cast,      // From any type, as Tensor::converted does. The only instruction that must round to FP16 or BF16.
  Neg,
  Abs,
  Sign,
  Floor,
  Ceil,
  Round,  // Halves go to the even neighbour.
  Sqrt,
  Exp,
  Log,
  Erf,
  Sin,
  Cos,
  Tan,
  Asin,
  Acos,
  Atan,
  Sinh,
  Cosh,
  Tanh,
  Asinh,
  Acosh,
  Atanh,
  Relu,
  Sigmoid,
  Silu,
  Softplus,
  Gelu,
  GeluTanh,
  HardSwish,  // x * clamp(x / 6 + 0.5, 0, 1)
  Not,        // Logical for bool, bitwise for integers; And, Or and Xor likewise.
  IsNan,
  IsInf,  // Give bool.
  Add,
  Sub,
  Mul,
  Div,  // Integers truncate; an integer divided by zero gives 0, here and in Mod and Rem.
  Mod,  // Takes the divisor's sign.
  Rem,  // Takes the dividend's sign.
  Pow,
  Min,
  Max,  // NaN wins, here and in Relu.
  And,
  Or,
  Xor,
  ShiftLeft,
  ShiftRight,
  Equal,
  Less,
  LessEqual,   // Give bool.
  Select,      // (bool condition, then, else)
  Quantize,    // (x, scale, zero) -> saturate(round(x / scale) + zero), in the type of zero.
  Dequantize,  // (q, scale, zero) -> (q - zero) * scale, in the type of scale.
};

std::string_view name_of(Fn function);
int arity_of(Fn function);

/// FP16, BF16 and FP8 instructions compute in FP32.
struct Instruction {
  Fn function = Fn::Input;
  DType type = DType::F32;
  std::array<int32_t, 3> operands{-1, -1, -1};  // Positions of earlier instructions.
  double real = 0;
  int64_t integer = 0;

  bool operator==(const Instruction&) const = default;
  PN_FIELDS(function, type, operands, real, integer)
};

/// The last instruction is the result. Each builder appends one instruction and returns its position.
struct Expr {
  std::vector<Instruction> code;

  int32_t input(int64_t number, DType type);
  int32_t constant(double value, DType type);
  int32_t cast(int32_t operand, DType type);
  int32_t apply(Fn function, int32_t a, int32_t b = -1, int32_t c = -1);

  [[nodiscard]] DType type() const { return code.back().type; }
  /// Such as "add(silu($0), $1)".
  [[nodiscard]] std::string text() const;

  bool operator==(const Expr&) const = default;
  PN_FIELDS(code)
};

/// A Quantize of an FP32 number to 8 bits, and the Dequantize that undoes it with the same constants.
struct GridRounding {
  int32_t operand = -1;  // The position of what is rounded.
  DType type = DType::U8;
  float scale = 1;
  int32_t zero_point = 0;
};

/// The pair that ends at `position`, if one does and its scale is far from the limits of FP32.
std::optional<GridRounding> grid_rounding_at(const std::vector<Instruction>& code, int64_t position);

}  // namespace pn
