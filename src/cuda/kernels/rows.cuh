// Reductions, softmax and normalisation. A row is the set of elements that one result depends on, and kSharers
// threads share it, each taking vectors of kWidth elements.
#pragma once

#include "kernels/launch.cuh"
#include "kernels/scalar.cuh"

template <class T>
PN_DEVICE T shuffle_any_xor(T value, int mask) {
  u32 words[(sizeof(T) + 3) / 4] = {};
  memcpy(words, &value, sizeof(T));
#pragma unroll
  for (u32& word : words) word = shuffle_xor(word, mask);
  memcpy(&value, words, sizeof(T));
  return value;
}

/// One thread's part of a row. With kAdjacent the sharers are neighbouring threads; otherwise neighbours take
/// neighbouring rows, which coalesces where a row's elements lie far apart.
template <class Spec>
struct RowPart {
  static constexpr int kRowsPerBlock = Spec::kThreads / Spec::kSharers;
  static constexpr int kTurns = (i64{Spec::Vectors::kMost} + Spec::kSharers - 1) / Spec::kSharers;  // At most.

  const Spec& spec;
  int sharer = Spec::kAdjacent ? rest(threadIdx.x, Spec::kSharers) : quot(threadIdx.x, kRowsPerBlock);
  int slot = Spec::kAdjacent ? quot(threadIdx.x, Spec::kSharers) : rest(threadIdx.x, kRowsPerBlock);
  bool exists = spec.block.x * kRowsPerBlock + slot < spec.rows();
  int row = exists ? spec.block.x * kRowsPerBlock + slot : 0;

  /// Calls visit(turn, vector) for each of this thread's vectors.
  template <class Visit>
  PN_DEVICE void each(const Visit& visit) const {
#pragma unroll(kTurns <= 16 ? kTurns + (kTurns == 0) : 8)
    for (int turn = 0; turn < kTurns; ++turn) {
      const int vector = turn * Spec::kSharers + sharer;
      if (!Spec::Vectors::kFixed && vector >= spec.vectors()) break;
      if (Spec::Vectors::kFactor % Spec::kSharers == 0 || vector < spec.vectors()) visit(turn, vector);
    }
  }

  /// Gives every sharer the combination of all their values. The whole block must call it.
  template <class T, class Combine>
  PN_DEVICE T share(T value, const Combine& combine) const {
    constexpr int kInWarp = !Spec::kAdjacent ? 1 : Spec::kSharers < 32 ? Spec::kSharers : 32;
    constexpr int kGroups = Spec::kSharers / kInWarp;
#pragma unroll
    for (int mask = kInWarp / 2; mask > 0; mask /= 2) value = combine(value, shuffle_any_xor(value, mask));
    if constexpr (kGroups > 1) {
      T* partial = reinterpret_cast<T*>(shared_memory()) + slot;
      if (sharer % kInWarp == 0) partial[sharer / kInWarp * kRowsPerBlock] = value;
      sync_block();
      value = partial[0];
#pragma unroll
      for (int group = 1; group < kGroups; ++group) value = combine(value, partial[group * kRowsPerBlock]);
      sync_block();
    }
    return value;
  }
};

template <class Spec>
PN_DEVICE void reduce(const Spec& spec) {
  const RowPart<Spec> part{spec};
  await_inputs(spec);
  auto total = spec.identity();
  part.each([&](int, int vector) {
    const auto values = spec.load(part.row, vector);
#pragma unroll
    for (const auto value : values.at) total = spec.combine(total, value);
  });
  total = part.share(total, [&](auto a, auto b) { return spec.combine(a, b); });
  if (part.exists && part.sharer == 0) spec.finish(part.row, total);
}

template <class T>
struct Extreme {
  T value{};
  int position = -1;  // Negative for none yet.
};

/// NaN wins either way.
template <class T>
PN_DEVICE Extreme<T> better(Extreme<T> a, Extreme<T> b, bool largest, bool last_of_ties) {
  if (a.position < 0 || b.position < 0) return a.position < 0 ? b : a;
  const bool a_nan = a.value != a.value;
  const bool b_nan = b.value != b.value;
  if (a.value == b.value || (a_nan && b_nan)) return (a.position > b.position) == last_of_ties ? a : b;
  return a_nan || (!b_nan && (a.value > b.value) == largest) ? a : b;
}

template <class Spec>
PN_DEVICE void arg_extreme(const Spec& spec) {
  using Best = Extreme<typename Spec::Element>;
  const auto choose = [](Best a, Best b) { return better(a, b, Spec::kLargest != 0, Spec::kLastOfTies != 0); };
  const RowPart<Spec> part{spec};
  await_inputs(spec);
  Best best;
  part.each([&](int, int vector) {
    const auto values = spec.load(part.row, vector);
#pragma unroll
    for (int i = 0; i < Spec::kWidth; ++i) best = choose(best, Best{values.at[i], vector * Spec::kWidth + i});
  });
  best = part.share(best, choose);
  if (part.exists && part.sharer == 0) spec.finish(part.row, best.position);
}

/// A row that is gone over several times: kept in registers if it fits, else loaded again.
template <class Spec>
struct HeldRow {
  using T = typename Spec::Element;
  using Values = Vec<T, Spec::kWidth>;
  static constexpr bool kFits = RowPart<Spec>::kTurns <= 16 && RowPart<Spec>::kTurns * Spec::kWidth <= 64;

  const Spec& spec;
  RowPart<Spec> part{spec};
  Values held[kFits ? RowPart<Spec>::kTurns : 1];
  /// Of the epilogue, such as a scale and a shift. They load while earlier kernels finish.
  static constexpr bool kEarly = kFits && RowPart<Spec>::kTurns * Spec::kWidth <= 32;
  typename Spec::Constants constants[kEarly ? RowPart<Spec>::kTurns : 1];

  PN_DEVICE explicit HeldRow(const Spec& spec) : spec(spec) {
    if constexpr (kEarly) part.each([&](int turn, int vector) { constants[turn] = spec.constants(part.row, vector); });
    await_inputs(spec);
    if constexpr (kFits) part.each([&](int turn, int vector) { held[turn] = spec.load(part.row, vector); });
  }

  PN_DEVICE Values at(int turn, int vector) const {
    if constexpr (kFits) return held[turn];
    return spec.load(part.row, vector);
  }

  template <class Term, class Combine>
  PN_DEVICE T fold(T total, const Term& term, const Combine& combine) const {
    part.each([&](int turn, int vector) {
      const Values values = at(turn, vector);
#pragma unroll
      for (const T value : values.at) total = combine(total, term(value));
    });
    return part.share(total, combine);
  }

  template <class Term>
  PN_DEVICE T sum(const Term& term) const {
    return fold(T{}, term, [](T a, T b) { return a + b; });
  }

  template <class Result>
  PN_DEVICE void write(const Result& result) const {
    if (!part.exists) return;
    part.each([&](int turn, int vector) {
      Values values = at(turn, vector);
#pragma unroll
      for (T& value : values.at) value = result(value);
      spec.finish(part.row, vector, values, kEarly ? constants[turn] : spec.constants(part.row, vector));
    });
  }
};

template <class Spec>
PN_DEVICE void softmax(const Spec& spec) {
  using T = typename Spec::Element;
  const HeldRow<Spec> row(spec);
  const T peak = row.fold(
      lowest<T>(), [](T x) { return x; }, [](T a, T b) { return fn::max(a, b); });
  const T total = row.sum([&](T x) { return fn::exp(x - peak); });
  const T factor = Spec::kLog ? fn::log(total) : 1 / total;
  row.write([&](T x) { return Spec::kLog ? x - peak - factor : fn::exp(x - peak) * factor; });
}

template <class Spec>
PN_DEVICE void normalize(const Spec& spec) {
  using T = typename Spec::Element;
  const T share = T(1) / (spec.vectors() * Spec::kWidth);
  const HeldRow<Spec> row(spec);
  T mean = 0;
  if constexpr (Spec::kCentred) mean = row.sum([](T x) { return x; }) * share;
  const T variance = row.sum([&](T x) { return (x - mean) * (x - mean); }) * share;
  const T factor = kSame<T, float> ? rsqrtf(variance + spec.epsilon()) : 1 / fn::sqrt(variance + spec.epsilon());
  row.write([&](T x) { return (x - mean) * factor; });
}
