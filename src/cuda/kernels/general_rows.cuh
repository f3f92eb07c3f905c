// The primitives that work along rows. Operand 0 is the input; operand 1 is the output, and operand 2 any third.
#pragma once

#include "kernels/general_elements.cuh"
#include "kernels/rows.cuh"
#include "kernels/suppress.cuh"
#include "kernels/top_k.cuh"

namespace general {

struct RowAccess {
  const Rows& rows;
  const Buffers& buffers;

  PN_DEVICE u8* buffer(int operand) const { return operand == 1 ? buffers.output() : buffers.at[operand]; }
  PN_DEVICE int start(int operand, int row) const { return Position(rows.rows, row).in(rows.operands[operand]); }
  PN_DEVICE int step(int operand, int i) const { return Position(rows.along, i).in(rows.along_operands[operand]); }

  template <class T>
  PN_DEVICE T get(int operand, int start, int i) const {
    return read<T>(rows.operands[operand], buffer(operand), start + step(operand, i));
  }
  template <class T>
  PN_DEVICE void put(int operand, int start, int i, T value) const {
    write(rows.operands[operand], buffer(operand), start + step(operand, i), value);
  }
};

/// A row that a warp, or the whole block, goes over together.
template <class T, int kThreads>
struct SharedRow {
  RowAccess access;
  const Rows& rows = access.rows;
  int sharer = rest(threadIdx.x, rows.sharers);
  int row = rows.sharers == 32 ? blockIdx.x * (kThreads / 32) + threadIdx.x / 32 : blockIdx.x;
  int input = access.start(0, row);
  int output = access.start(1, row);

  template <class Total, class Term, class Join>
  PN_DEVICE Total fold(Total total, const Term& term, const Join& join) const {
#pragma unroll 2
    for (int i = sharer; i < rows.along.count; i += rows.sharers)
      total = join(total, term(access.template get<T>(0, input, i), i));
    for (int mask = 16; mask > 0; mask /= 2) total = join(total, shuffle_any_xor(total, mask));
    if (rows.sharers == 32) return total;
    Total* partial = reinterpret_cast<Total*>(shared_memory());
    if (sharer % 32 == 0) partial[sharer / 32] = total;
    sync_block();
    total = partial[0];
    for (int warp = 1; warp < kThreads / 32; ++warp) total = join(total, partial[warp]);
    sync_block();
    return total;
  }

  template <class Term>
  PN_DEVICE T reduce(Combine combine, const Term& term) const {
    return fold(
        identity<T>(combine), [&](T x, int) { return term(x); }, [&](T a, T b) { return combined(combine, a, b); });
  }

  template <class Result>
  PN_DEVICE void write_all(const Result& result) const {
    for (int i = sharer; i < rows.along.count; i += rows.sharers)
      access.put(1, output, i, result(access.template get<T>(0, input, i)));
  }

  PN_DEVICE void run() const {
    const auto itself = [](T x) { return x; };
    const T count = rows.along.count;
    if (row >= rows.rows.count) return;
    if (rows.job == kReduce) {
      const T total = reduce(rows.combine, itself);
      if (sharer == 0) access.put(1, output, 0, rows.combine == kMean ? fn::div(total, count) : total);
    } else if (rows.job == kArgExtreme) {
      const auto best = fold(
          Extreme<T>{},
          [](T x, int i) {
            return Extreme<T>{x, i};
          },
          [&](auto a, auto b) { return better(a, b, rows.flags[0] != 0, rows.flags[1] != 0); });
      if (sharer == 0) access.put(1, output, 0, i64{best.position});
    } else if constexpr (kIsFloat<T>) {
      if (rows.job == kSoftmax) {
        const T peak = reduce(kMax, itself);
        const T total = reduce(kSum, [&](T x) { return fn::exp(x - peak); });
        write_all([&](T x) { return rows.flags[0] != 0 ? x - peak - fn::log(total) : fn::exp(x - peak) / total; });
      } else {
        const T mean = rows.flags[0] != 0 ? reduce(kSum, itself) / count : 0;
        const T variance = reduce(kSum, [&](T x) { return (x - mean) * (x - mean); }) / count;
        const T factor = 1 / fn::sqrt(variance + static_cast<T>(rows.real));
        write_all([&](T x) { return (x - mean) * factor; });
      }
    }
  }
};

template <int kThreads>
PN_DEVICE void shared_rows(const Rows& rows, const Buffers& buffers) {
  await_inputs(Launch{});
  with_register(logical_type(rows.operands[0]), [&](auto wide) {
    SharedRow<decltype(wide), kThreads>{{rows, buffers}}.run();
  });
}

/// Accumulate, and Scatter with its indices as operand 2: a thread walks each row in order.
template <int kThreads>
PN_DEVICE void lines(const Rows& rows, const Buffers& buffers) {
  const RowAccess access{rows, buffers};
  const int row = blockIdx.x * kThreads + threadIdx.x;
  await_inputs(Launch{});
  if (row >= rows.rows.count) return;
  with_register(logical_type(rows.operands[0]), [&](auto wide) {
    using T = decltype(wide);
    const int input = access.start(0, row);
    const int output = access.start(1, row);
    T total = identity<T>(rows.combine);
#pragma unroll 1
    for (int step = 0; step < rows.along.count; ++step) {
      const int i = rows.flags[1] != 0 ? rows.along.count - 1 - step : step;
      int place = i;
      if (rows.job == kScatter) {
        place = checked_index(access.get<i64>(2, access.start(2, row), i), rows.number, buffers.fault());
        total = access.get<T>(1, output, place);
      }
      const T next = combined(rows.combine, total, access.get<T>(0, input, i));
      access.put(1, output, place, rows.flags[0] != 0 ? total : next);
      total = next;
    }
  });
}

/// The Spec of kernels/top_k.cuh, whose elements are sort keys so that one kernel serves every type. The positions are
/// operand 2.
template <int kBlockThreads>
struct TopKSpec : RowAccess, Launch {
  using Element = u64;
  static constexpr int kThreads = kBlockThreads, kWidth = 1, kHeldTurns = 0, kSpareEntries = kSpareTopEntries;

  PN_DEVICE int count() const { return rows.along.count; }
  PN_DEVICE int k() const { return rows.number; }
  PN_DEVICE int capacity() const { return rows.flags[1]; }
  PN_DEVICE bool largest() const { return true; }
  PN_DEVICE u64 element(int row, int position) const {
    const int offset =
        (row == 0 ? rows.operands[0].offset : start(0, row)) + position * rows.along_operands[0].strides[0];
    return with_register(logical_type(rows.operands[0]), [&](auto wide) {
      const auto key = sort_key(read<decltype(wide)>(rows.operands[0], buffer(0), offset), rows.flags[0] != 0);
      return u64{key} << (64 - 8 * sizeof key);
    });
  }
  PN_DEVICE Vec<u64, 1> load(int row, int position) const { return {{element(row, position)}}; }
  PN_DEVICE void finish(int row, int rank, i64 position, u64 /*key*/) const {
    with_register(logical_type(rows.operands[0]),
                  [&](auto wide) { put(1, start(1, row), rank, get<decltype(wide)>(0, start(0, row), position)); });
    put(2, start(2, row), rank, position);
  }
};

template <int kThreads, bool kGathers>
PN_DEVICE void select_top(const Rows& rows, const Buffers& buffers) {
  const TopKSpec<kThreads> spec{{rows, buffers}};
  if constexpr (kGathers) top_k(spec);
  if constexpr (!kGathers) rank_all(spec);
}

/// The Spec of kernels/suppress.cuh. The classes are operand 2, and `number` is the stride between corners.
template <int kBlockThreads>
struct SuppressSpec : RowAccess, Launch {
  static constexpr int kThreads = kBlockThreads;

  PN_DEVICE int count() const { return rows.along.count; }
  PN_DEVICE float limit() const { return static_cast<float>(rows.real); }
  PN_DEVICE Box box(int image, int position) const {
    const auto corner = [&](int i) { return get<float>(0, start(0, image) + i * rows.number, position); };
    return {corner(0), corner(1), corner(2), corner(3), get<i64>(2, start(2, image), position)};
  }
  PN_DEVICE void finish(int image, int position, bool kept) const { put(1, start(1, image), position, i64{kept}); }
};

template <int kThreads>
PN_DEVICE void suppress_boxes(const Rows& rows, const Buffers& buffers) {
  suppress(SuppressSpec<kThreads>{{rows, buffers}});
}

}  // namespace general
