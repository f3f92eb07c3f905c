// Interprets a Map. Each thread's registers are a column of shared memory. The source that includes this file lists
// the functions, as PN_REAL_UNARY(X) and so on with X(number, name).
#pragma once

#include "kernels/general_elements.cuh"

namespace general {

using Four = Vec<float, 4>;

PN_DEVICE Four read_four(const Operand& operand, const u8* buffer, int offset, int count) {
  if (operand.vectors != 0 && count == 4) {
    if (operand.type == kF16) return load<4>(reinterpret_cast<const f16*>(buffer) + offset);
    if (operand.type == kF32) return load<4>(reinterpret_cast<const f32*>(buffer) + offset);
    if (operand.type == kBF16) return load<4>(reinterpret_cast<const bf16*>(buffer) + offset);
  }
  Four values;
#pragma unroll
  for (int i = 0; i < 4; ++i)
    values.at[i] = read<float>(operand, buffer, offset + (i < count ? i : 0) * operand.strides[0]);
  return values;
}

PN_DEVICE void write_four(const Operand& operand, u8* buffer, int offset, int count, const Four& values) {
  if (operand.vectors != 0 && count == 4) {
    if (operand.type == kF16) return store(reinterpret_cast<f16*>(buffer) + offset, values);
    if (operand.type == kF32) return store(reinterpret_cast<f32*>(buffer) + offset, values);
    if (operand.type == kBF16) return store(reinterpret_cast<bf16*>(buffer) + offset, values);
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if (i < count) write(operand, buffer, offset + i * operand.strides[0], values.at[i]);
  }
}

/// Dynamic indexing would move all the pointers to local memory.
PN_DEVICE const u8* input_buffer(const Buffers& buffers, int number) {
  const u8* buffer = buffers.at[0];
#pragma unroll
  for (int i = 1; i < kMaxInputs; ++i) buffer = number == i ? buffers.at[i] : buffer;
  return buffer;
}

/// Four elements of a map whose instructions are all among the common functions of floats.
template <int kThreads>
PN_DEVICE void map_four(const Map& map, const Buffers& buffers, Four* registers, int item, const Four& given) {
  Position position(map.axes, item);
  position.at[0] *= 4;
  const int count = clamp_index(map.width - position.at[0], 5);
  Four result = given;
#pragma unroll 1
  for (int step = 0; step < map.length; ++step) {
    const Instruction& instruction = map.code[step];
    const Four a = registers[instruction.function == kInput ? 0 : instruction.operands[0] * kThreads];
    const Four b = registers[instruction.operands[1] * kThreads];
    switch (instruction.function) {
#define PN_CASE(number, ...)                                                  \
  case number:                                                                \
    _Pragma("unroll") for (int i = 0; i < 4; ++i) result.at[i] = __VA_ARGS__; \
    break;
#define PN_UNARY_CASE(number, name) PN_CASE(number, fn::name(a.at[i]))
#define PN_BINARY_CASE(number, name) PN_CASE(number, fn::name(a.at[i], b.at[i]))
      PN_COMMON_UNARY(PN_UNARY_CASE)
      PN_COMMON_BINARY(PN_BINARY_CASE)
      PN_CASE(kConstant, __uint_as_float(instruction.bits))
      PN_CASE(kGiven, given.at[i])
      default: {
        const Operand& input = map.inputs[instruction.operands[0]];
        result = read_four(input, input_buffer(buffers, instruction.operands[0]), position.in(input), count);
      }
    }
    registers[instruction.result * kThreads] = result;
  }
  write_four(map.output, buffers.output(), position.in(map.output), count, result);
}

template <int kThreads>
PN_DEVICE void map_floats(const Map& map, const Buffers& buffers) {
  const int item = blockIdx.x * kThreads + threadIdx.x;
  const bool exists = item < map.axes.count;
  await_inputs(Launch{});
  if (exists) map_four<kThreads>(map, buffers, reinterpret_cast<Four*>(shared_memory()) + threadIdx.x, item, {});
}

template <class T>
PN_DEVICE u64 bits_of(T value) {
  u64 bits = 0;
  memcpy(&bits, &value, sizeof value);
  return bits;
}

template <class T>
PN_DEVICE T from_bits(u64 bits) {
  T value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

/// As a register holds it: narrow floats rounded, and integers wrapped or, from a float, saturated.
template <class From>
PN_OUTLINED u64 converted(From value, Type type) {
  return with_storage(type, [&](auto stored) {
    const auto wide = widen(narrow<decltype(stored)>(fn::cast<decltype(widen(stored))>(value)));
    if constexpr (kIsFloat<decltype(widen(stored))>) return bits_of(wide);
    return static_cast<u64>(wide);
  });
}

template <class T>
PN_OUTLINED T real_function(int function, T a) {
#define PN_REAL_CASE(number, name) \
  if (function == number) return fn::name(a);
  PN_REAL_UNARY(PN_REAL_CASE)
  return a;
}

template <class T>
PN_DEVICE u64 apply(const Instruction& instruction, T a, T b) {
  const auto result = [&](T value) { return kIsFloat<T> ? bits_of(value) : converted(value, instruction.type); };
#define PN_ANY_UNARY_CASE(number, name) \
  if (instruction.function == number) return result(fn::name(a));
#define PN_ANY_BINARY_CASE(number, name) \
  if (instruction.function == number) return result(fn::name(a, b));
#define PN_UNARY_TEST_CASE(number, name) \
  if (instruction.function == number) return fn::name(a);
#define PN_BINARY_TEST_CASE(number, name) \
  if (instruction.function == number) return fn::name(a, b);
  if (instruction.function == kCast) return converted(a, instruction.type);
  PN_ANY_UNARY(PN_ANY_UNARY_CASE)
  PN_ANY_BINARY(PN_ANY_BINARY_CASE)
  PN_UNARY_TESTS(PN_UNARY_TEST_CASE)
  PN_BINARY_TESTS(PN_BINARY_TEST_CASE)
  if constexpr (kIsFloat<T>) {
    return bits_of(real_function(instruction.function, a));
  } else {
    if (instruction.function == kNot) return instruction.type == kBool ? a == 0 : result(fn::invert(a));
    PN_INTEGER_BINARY(PN_ANY_BINARY_CASE)
    return converted(real_function(instruction.function, static_cast<double>(a)), instruction.type);
  }
}

/// One element of any map.
template <int kThreads>
PN_DEVICE void map_any(const Map& map, const Buffers& buffers) {
  const int item = blockIdx.x * kThreads + threadIdx.x;
  const bool exists = item < map.axes.count;
  u64* registers = reinterpret_cast<u64*>(shared_memory()) + threadIdx.x;
  await_inputs(Launch{});
  if (!exists) return;
  const Position position(map.axes, item);
  u64 result = 0;
#pragma unroll 1
  for (int step = 0; step < map.length; ++step) {
    const Instruction& instruction = map.code[step];
    const auto operand = [&](int i) { return registers[instruction.operands[i] * kThreads]; };
    if (instruction.function == kInput || instruction.function == kGather) {
      const int number = instruction.operands[instruction.function == kInput ? 0 : 1];
      int offset = position.in(map.inputs[number]);
      if (instruction.function == kGather) {
        offset += checked_index(operand(0), instruction.extent, buffers.fault()) * static_cast<int>(instruction.bits);
      }
      result = with_register(instruction.type, [&](auto wide) {
        return bits_of(read<decltype(wide)>(map.inputs[number], input_buffer(buffers, number), offset));
      });
    } else if (instruction.function == kConstant) {
      result = instruction.bits;
    } else if (instruction.function == kSelect) {
      result = operand(operand(0) != 0 ? 1 : 2);
    } else {
      result = with_register(instruction.operand_type, [&](auto wide) {
        return apply(instruction, from_bits<decltype(wide)>(operand(0)), from_bits<decltype(wide)>(operand(1)));
      });
    }
    registers[instruction.result * kThreads] = result;
  }
  with_register(map.code[map.length - 1].type, [&](auto wide) {
    write(map.output, buffers.output(), position.in(map.output), from_bits<decltype(wide)>(result));
  });
}

}  // namespace general
