// Convolutions and matrix products of any shape on the tensor cores. The last two inputs are the factors, each with
// its depth innermost; the others belong to the epilogue, which is interpreted.
#pragma once

#include "kernels/general_map.cuh"

namespace general {

/// Four warps compute kTile x kTile results, 128 bytes of depth at a time.
template <class T, int kTile, int kStages>
struct ProductBlock {
  static constexpr int kThreads = 128;
  static constexpr int kPitch = 144;  // The spare 16 bytes spread a matrix's rows over the banks.
  static constexpr int kStageBytes = 2 * kTile * kPitch;
  static constexpr int kLoads = kTile / 16;
  static constexpr int kMatrices = kTile / 32;

  const Product& product;
  int first_row, first_column;
  // The loop over the depth keeps these in registers.
  const Slide across = product.slides[0], down = product.slides[1];
  const Divisor tap_chunks = product.tap_chunks, taps_x = product.taps_x;
  const int chunks = product.chunks, depth_bytes = product.depth_bytes;
  const T *a, *b;
  int columns[kLoads];
  struct {
    int offset, x, y;
  } rows[kLoads];
  float sums[kMatrices][2 * kMatrices][4] = {};

  PN_DEVICE ProductBlock(const Product& product, const Buffers& buffers, int batch, int first_row, int first_column)
      : product(product), first_row(first_row), first_column(first_column) {
    const Position in_batch(product.batches, batch);
    a = reinterpret_cast<const T*>(buffers.at[kMaxInputs - 2]) + in_batch.in(product.a);
    b = reinterpret_cast<const T*>(buffers.at[kMaxInputs - 1]) + in_batch.in(product.b);
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      const Position pixel(product.rows, clamp_index(first_row + i * 16 + threadIdx.x / 8, product.rows.count));
      columns[i] = clamp_index(first_column + i * 16 + threadIdx.x / 8, product.columns) * product.column_stride;
      rows[i] = {pixel.at[2] * product.image_stride, pixel.at[0] * product.slides[0].stride - product.slides[0].pad,
                 pixel.at[1] * product.slides[1].stride - product.slides[1].pad};
    }
  }

  PN_DEVICE void fetch(int step) const {
    const int chunk = step * 8 + threadIdx.x % 8;
    const int tap = divide(chunk, tap_chunks);
    const int tap_y = divide(tap, taps_x);
    const int tap_x = tap - tap_y * taps_x.value;
    const int byte = (chunk - tap * tap_chunks.value) * 16;
    const int bytes = chunk < chunks ? clamp_index(depth_bytes - byte, 17) : 0;
    const int depth = byte / sizeof(T);
    u8* to = shared_memory() + step % kStages * kStageBytes + threadIdx.x / 8 * kPitch + threadIdx.x % 8 * 16;
#pragma unroll
    for (int i = 0; i < kLoads && step * 8 < chunks; ++i) {
      const int x = rows[i].x + tap_x * across.dilation;
      const int y = rows[i].y + tap_y * down.dilation;
      const bool present = bytes > 0 && inside(x, across.extent) && inside(y, down.extent);
      copy_async(to + i * 16 * kPitch,
                 present ? a + rows[i].offset + x * across.input_stride + y * down.input_stride + depth : a,
                 present ? bytes : 0);
      copy_async(to + (kTile + i * 16) * kPitch, bytes > 0 ? b + columns[i] + tap * across.weight_stride + depth : b,
                 bytes);
    }
    commit_copies();
  }

  static PN_DEVICE void load_fragment(u32 (&words)[4], const u8* row) {
    load_matrices(words, row);
    if constexpr (kSame<T, f32>) {
#pragma unroll
      for (u32& word : words) word = round_to_tf32(word);
    }
  }

  PN_DEVICE void multiply(int step) {
    const int lane = threadIdx.x % 32;
    const u8* stage = shared_memory() + step % kStages * kStageBytes + lane % 16 * kPitch + lane / 16 * 16;
#pragma unroll
    for (int byte = 0; byte < 128; byte += 32) {
      u32 left[kMatrices][4], right[kMatrices][4];
#pragma unroll
      for (int i = 0; i < kMatrices; ++i) {
        load_fragment(left[i], stage + (threadIdx.x / 64 * kTile / 2 + i * 16) * kPitch + byte);
        load_fragment(right[i], stage + (kTile + threadIdx.x / 32 % 2 * kTile / 2 + i * 16) * kPitch + byte);
      }
#pragma unroll
      for (int i = 0; i < kMatrices * 2 * kMatrices; ++i) {
        const int m = i / (2 * kMatrices);
        const int n = i % (2 * kMatrices);
        if constexpr (kSame<T, f16>) mma_f16(sums[m][n], left[m], right[n / 2][n % 2], right[n / 2][n % 2 + 2]);
        if constexpr (kSame<T, bf16>) mma_bf16(sums[m][n], left[m], right[n / 2][n % 2], right[n / 2][n % 2 + 2]);
        if constexpr (kSame<T, f32>) mma_tf32(sums[m][n], left[m], right[n / 2][n % 2], right[n / 2][n % 2 + 2]);
      }
    }
  }

  /// The sums pass through shared memory, so that the interpreter's code stands once.
  PN_DEVICE void finish(const Buffers& buffers, int batch) const {
    constexpr int kRowFloats = kTile + 8;
    float* tile = reinterpret_cast<float*>(shared_memory());
#pragma unroll
    for (int i = 0; i < kMatrices * 2 * kMatrices * 2; ++i) {
      const int m = i / (4 * kMatrices);
      const int n = i / 2 % (2 * kMatrices);
      const int row = threadIdx.x / 64 * kTile / 2 + m * 16 + i % 2 * 8 + threadIdx.x % 32 / 4;
      const int column = threadIdx.x / 32 % 2 * kTile / 2 + n * 8 + threadIdx.x % 4 * 2;
      store(tile + row * kRowFloats + column, Vec<float, 2>{{sums[m][n][i % 2 * 2], sums[m][n][i % 2 * 2 + 1]}});
    }
    sync_block();
    Four* registers = reinterpret_cast<Four*>(tile + kTile * kRowFloats) + threadIdx.x;
    const int vectors = (clamp_index(product.columns - first_column, kTile + 1) + 3) / 4;
    const int items = vectors * clamp_index(product.rows.count - first_row, kTile + 1);
#pragma unroll 1
    for (int i = threadIdx.x; i < items; i += kThreads) {
      const int row = vectors == kTile / 4 ? quot(i, kTile / 4) : quot(i, vectors);
      const int vector = i - row * vectors;
      const int item = batch * product.batch_items + (first_row + row) * product.row_items + first_column / 4 + vector;
      map_four<kThreads>(product.epilogue, buffers, registers, item, load<4>(tile + row * kRowFloats + vector * 4));
    }
  }
};

template <class T, int kTile, int kStages>
PN_DEVICE void product(const Product& product, const Buffers& buffers) {
  const int column_tiles = (product.columns + kTile - 1) / kTile;
  const int row_tiles = (product.rows.count + kTile - 1) / kTile;
  const int band = quot(blockIdx.x, column_tiles);
  const int batch = quot(band, row_tiles);
  ProductBlock<T, kTile, kStages> block(product, buffers, batch, (band - batch * row_tiles) * kTile,
                                        (blockIdx.x - band * column_tiles) * kTile);
  const int steps = (product.chunks + 7) / 8;
  await_inputs(Launch{});
#pragma unroll 1
  for (int step = 1 - kStages; step < steps; ++step) {
    if (step >= 0) {
      wait_for_copies<kStages - 2>();
      sync_block();
    }
    block.fetch(step + kStages - 1);
    if (step >= 0) block.multiply(step);
  }
  sync_block();
  block.finish(buffers, batch);
}

}  // namespace general
