// An Expr as operations on whole blocks of elements. A register is a block of floats or of int64s; truth values and
// 8-bit integers are exact as floats, and stay floats until integer arithmetic needs them.
#pragma once

#include "cpu/runtime/program.h"

namespace pn::cpu {

struct BlockOperation {
  enum class Kind : uint8_t {
    LoadReals,  // From the input number `integer`.
    LoadIntegers,
    FillInput,     // With the one element of that input.
    FillReals,     // With `real`.
    FillIntegers,  // With `integer`.
    Vector,        // The VectorFn `integer`.
    Reals,         // `function`, one element at a time.
    Integers,
    ToReals,
    ToIntegers,  // Of `type`.
    RoundTo,     // The narrow float `type`.
  };

  Kind kind;
  std::array<int32_t, 3> operands{-1, -1, -1};  // Earlier operations.
  Fn function = Fn::Input;
  DType type = DType::F32;
  float real = 0;
  int64_t integer = 0;
  int32_t slot = 0;  // Where its register lies. Fills keep theirs; the others' are reused.

  [[nodiscard]] bool is_fill() const {
    return kind == Kind::FillInput || kind == Kind::FillReals || kind == Kind::FillIntegers;
  }
  [[nodiscard]] bool gives_integers() const {
    return kind == Kind::LoadIntegers || kind == Kind::FillIntegers || kind == Kind::Integers ||
           kind == Kind::ToIntegers;
  }
};

struct MapCode {
  std::vector<BlockOperation> operations;
  int32_t result = 0;
  int32_t slots = 0;
};

/// The inputs are broadcast already. Nothing if the expression needs FP64, FP8 or uint64.
std::optional<MapCode> compile_map(const Expr& expr, const std::vector<Operand>& inputs, const Format& output);

}  // namespace pn::cpu
