// Elements whose type, position and strides are known only at run time.
#pragma once

#include "kernels/general_descriptors.cuh"
#include "kernels/launch.cuh"
#include "kernels/scalar.cuh"

namespace general {

/// The inputs, then the output and the fault flag.
struct Buffers {
  u8* at[kMaxInputs + 2];

  PN_DEVICE u8* output() const { return at[kMaxInputs]; }
  PN_DEVICE u32* fault() const { return reinterpret_cast<u32*>(at[kMaxInputs + 1]); }
};

struct Launch {
  Release release = Release::AfterWait;
  Block block;
};

/// Copies the descriptor to the end of the block's shared memory while earlier kernels finish. Reading it in place
/// would cost a trip to the L2 cache for each of its lines.
template <int kThreads, class Descriptor>
PN_DEVICE const Descriptor& nearby(const Header* header) {
  using Chunk = Vec<u32, 4>;
  auto* copy = reinterpret_cast<Chunk*>(shared_memory() + header->shared_offset);
  for (int i = threadIdx.x; i * 16 < header->bytes; i += kThreads)
    copy[i] = reinterpret_cast<const Chunk*>(header + 1)[i];
  sync_block();
  return *reinterpret_cast<const Descriptor*>(copy);
}

PN_DEVICE int divide(int number, const Divisor& divisor) {
  return static_cast<u64>(number) * divisor.multiplier >> divisor.shift;
}

struct Position {
  int at[kMaxRank] = {};
  int rank;

  PN_DEVICE Position(const Axes& axes, int item) : rank(axes.rank) {
#pragma unroll
    for (int axis = 0; axis < kMaxRank; ++axis) {
      at[axis] = item;
      if (axis + 1 >= rank) break;
      item = divide(item, axes.extents[axis]);
      at[axis] -= item * axes.extents[axis].value;
    }
  }

  PN_DEVICE int in(const Operand& operand) const {
    int offset = operand.offset;
#pragma unroll
    for (int axis = 0; axis < kMaxRank; ++axis) {
      if (axis >= rank) break;
      offset += at[axis] * operand.strides[axis];
    }
    return offset;
  }
};

/// visit(T{}) for the type that `type` is stored as.
template <class Visit>
PN_DEVICE auto with_storage(Type type, const Visit& visit) {
  if (type == kF16) return visit(f16{});
  if (type == kF32) return visit(f32{});
  // clang-format off
  switch (type) {
    case kBF16: return visit(bf16{});
    case kF64: return visit(f64{});
    case kI8: return visit(i8{});
    case kI16: return visit(i16{});
    case kI32: return visit(i32{});
    case kI64: return visit(i64{});
    case kU16: return visit(u16{});
    case kU32: return visit(u32{});
    case kU64: return visit(u64{});
    case kE4M3: return visit(e4m3{});
    case kE5M2: return visit(e5m2{});
    case kBool: return visit(bool{});
    default: return visit(u8{});
  }
  // clang-format on
}

/// visit(T{}) for the type that registers hold such elements in: all integers widen to 64 bits.
template <class Visit>
PN_DEVICE auto with_register(Type type, const Visit& visit) {
  if (type == kF64) return visit(f64{});
  if (type == kU64) return visit(u64{});
  return type >= kI8 && type <= kBool ? visit(i64{}) : visit(f32{});
}

PN_DEVICE Type logical_type(const Operand& operand) { return operand.scale != 0 ? kF32 : operand.type; }

template <class T>
PN_OUTLINED T read_rare(const Operand& operand, const u8* buffer, int offset) {
  const T value = with_storage(operand.type, [&](auto stored) {
    return static_cast<T>(widen(reinterpret_cast<const decltype(stored)*>(buffer)[offset]));
  });
  return operand.scale != 0 ? static_cast<T>((value - operand.zero_point) * operand.scale) : value;
}

template <class T>
PN_DEVICE T read(const Operand& operand, const u8* buffer, int offset) {
  if (operand.type == kF16) return static_cast<T>(widen(reinterpret_cast<const f16*>(buffer)[offset]));
  if (operand.type == kF32) return static_cast<T>(reinterpret_cast<const f32*>(buffer)[offset]);
  return read_rare<T>(operand, buffer, offset);
}

template <class T>
PN_OUTLINED void write(const Operand& operand, u8* buffer, int offset, T value) {
  with_storage(operand.type, [&](auto stored) {
    using Stored = decltype(stored);
    using Wide = decltype(widen(stored));
    const Wide wide = operand.scale != 0 ? to_quantized<Wide>(value, 1 / operand.scale, operand.zero_point)
                                         : static_cast<Wide>(value);
    reinterpret_cast<Stored*>(buffer)[offset] = narrow<Stored>(wide);
  });
}

template <class T>
PN_DEVICE T identity(Combine combine) {
  return combine == kMax ? lowest<T>() : combine == kMin ? highest<T>() : static_cast<T>(combine == kProduct ? 1 : 0);
}

template <class T>
PN_DEVICE T combined(Combine combine, T total, T term) {
  if (combine <= kMean) return fn::add(total, term);
  return combine == kMax       ? fn::max(total, term)
         : combine == kMin     ? fn::min(total, term)
         : combine == kProduct ? fn::mul(total, term)
                               : term;
}

}  // namespace general
