// The vector loops of the CPU back end. They are written once, in the headers of this folder, and each file in isa/
// compiles them for one instruction set. Those files must call no inline function that other files share: the linker
// could keep their copy of it, and a processor without that instruction set would then run it.
#pragma once

#include <cstddef>
#include <cstdint>

namespace pn::cpu {

enum class Storage : uint8_t { F32, BF16, F16, U8, I8 };

/// How real numbers lie in memory. For the integers, real = (stored - zero) * scale.
struct Encoding {
  Storage storage = Storage::F32;
  float scale = 1;
  float zero = 0;
  bool operator==(const Encoding&) const = default;
};

/// Rows of real numbers. Strides are in elements.
struct Matrix {
  void* data = nullptr;
  int64_t row_stride = 0;
  int64_t column_stride = 1;
  Encoding encoding;
};

enum class Activation : uint8_t { None, Clamp, Leaky, Sigmoid, Silu, Gelu, GeluTanh, HardSwish };

/// To whole steps of `scale`, between two bounds. A scale of zero is no rounding.
struct Rounding {
  float scale = 0, fewest = 0, most = 0, of_nan = 0;
};

/// What happens to sums on their way to memory. Both matrices have a column stride of 1.
struct Finish {
  Activation activation = Activation::None;
  float low = 0, high = 0;  // The bounds of Clamp. `low` is also the slope of Leaky.
  bool residual_first = false;
  Matrix residual;  // Added before or after the activation, unless it has no data.
  Matrix out;
  Rounding rounding;  // Before all else.
};

/// The type that a product multiplies in. One step of its depth is 4 bytes of a row: 1, 2 or 4 numbers.
enum class Arithmetic : uint8_t { F32, BF16, Int8 };

/// Memory that will be needed soon.
struct Region {
  const std::byte* data = nullptr;
  int64_t rows = 0, row_bytes = 0, row_stride = 0;
};

/// Rows of a matrix times one panel of packed weights, which is [depth][vectors * lanes] words of 4 bytes.
/// Step k of row r is at source + row_offsets[r] + depth_offsets[k], which makes a convolution a product too.
struct PanelProduct {
  const std::byte* source = nullptr;
  const int32_t* row_offsets = nullptr;
  const int32_t* depth_offsets = nullptr;
  int64_t rows = 0, depth = 0, columns = 0;
  const std::byte* panel = nullptr;
  const float* start = nullptr;  // What the sums start from, in whole vectors; int32 for Int8. Null is zero.
  int64_t start_stride = 0;
  const float* scales = nullptr;  // For the last part of an Int8 product: real = sum * scale + bias.
  const float* bias = nullptr;
  const Finish* finish = nullptr;  // Without it, whole vectors go to `sums` as they are.
  float* sums = nullptr;
  int64_t sums_stride = 0;
  const std::byte* upcoming = nullptr;  // Weights to fetch into the cache meanwhile.
  int64_t upcoming_bytes = 0;
  Region next_source;            // Likewise.
  bool fetches_outputs = false;  // And the residual, some rows ahead.
};

/// A staged tile of a paired product starts with two numbers for each row: the sum of its pairs' products, and its
/// scale. Then come the rows, as [depth / lanes][rows][lanes].
constexpr int kPairedHeader = 32;
[[gnu::always_inline]] constexpr int paired_tile_rows(int lanes) { return lanes == 16 ? 10 : 5; }

/// Staged rows times a panel of two vectors, whose depth follows three rows: what the sums start from, their scales,
/// and the bias. The rows are spread evenly over the tiles, the longer ones first.
struct PairedProduct {
  const float* staged = nullptr;
  int64_t tile_floats = 0, tiles = 0;
  int64_t rows = 0, depth = 0, columns = 0;  // The depth is whole vectors.
  const float* panel = nullptr;              // What follows it is fetched into the cache meanwhile.
  const Finish* finish = nullptr;
  bool fetches_outputs = false;
};

/// Columns of weights that have fewer bits than FP32. With 16 they are rows of FP16 or BF16 numbers. With 4 or 8 they
/// are panels of two vectors, in which each block has a row of scales, perhaps one of zeros, and then words of one
/// column's codes.
struct StoredWeights {
  const std::byte* data = nullptr;
  int64_t bits = 4, depth = 0, columns = 0;
  int64_t stride = 0;  // In bytes: from a row to the next, or from a panel to the next.
  int64_t block = 0;
  bool has_zeros = false;
  bool is_bfloat = false;
};

enum class Fold : uint8_t { Sum, Max, Min };

/// One row of a window that slides over channels-last FP32 pixels.
struct WindowRow {
  const float* source = nullptr;  // Where the first window starts, which may be in the padding.
  int64_t source_row_stride = 0;  // Between the kernel's rows, with dilation.
  int64_t source_pixel_stride = 0;
  int64_t first_inside = 0, end_inside = 0;  // Other pixels of `source` are left out.
  int64_t channels = 0;                      // Whole vectors; also the distance between taps.
  int64_t kernel_height = 1, kernel_width = 1, stride = 1, dilation = 1;
  const float* bias = nullptr;
  const float* weights = nullptr;
  float* out = nullptr;
  int64_t out_pixel_stride = 0, width = 0;
  bool clamps = false;
  float low = 0, high = 0;
};

/// Tiles of Winograd's F(m x m, 3 x 3) that lie side by side. The (m + 2)^2 transformed values of a channel are
/// `plane_stride` apart, and the planes hold whole vectors of channels.
struct WinogradTiles {
  float* pixels = nullptr;
  int64_t pixel_stride = 0, row_stride = 0;
  float* planes = nullptr;
  int64_t plane_stride = 0, tile_stride = 0;
  int64_t channels = 0, count = 0;
  const float* bias = nullptr;  // For the output transform.
};

/// Tiles of Winograd's F(4, r) along a line. A tile's pixels are `dilation` apart, and so many tiles interleave.
struct LineTiles {
  float* pixels = nullptr;
  int64_t pixel_stride = 0, dilation = 1;
  float* planes = nullptr;
  int64_t plane_stride = 0, tile_stride = 0;
  int64_t channels = 0, count = 0;
  const float* bias = nullptr;  // For the output transform.
};

/// Each row of `out` is a weighted sum of rows of `source`, at the offsets that the row's position has for each tap.
struct ResampledRows {
  static constexpr size_t kMostTaps = 4;
  const float* source = nullptr;
  float* out = nullptr;
  int64_t source_stride = 0, out_stride = 0, position_stride = 0;
  int64_t rows = 0, columns = 0, taps = 0;
  const int64_t* offsets[kMostTaps]{};
  const float* weights[kMostTaps]{};
};

/// One query's attention. The depth and the features are whole vectors.
struct LoneQuery {
  const float *query = nullptr, *keys = nullptr, *values = nullptr;
  int64_t key_stride = 0, value_stride = 0;
  int64_t count = 0, depth = 0, features = 0;
  float scale = 1;
  const float* mask = nullptr;  // May be null.
  float* scores = nullptr;      // Room for one a key.
  float* out = nullptr;
};

/// The softmax of an attention, down each column of scores * scale + mask. It leaves the powers, as a panel.
struct ColumnSoftmax {
  float* scores = nullptr;
  int64_t rows = 0, width = 0;  // The width is whole vectors, and is also the distance between rows.
  float scale = 1;
  const float* mask = nullptr;  // Laid out as the scores, or with one number for each row. May be null.
  bool mask_by_row = false;
  bool to_bfloat = false;
  float* factors = nullptr;  // Gets 1 / the sum of each column.
};

enum class Cell : uint8_t { Tanh, Relu, Gru, Lstm };

/// Some cells of one sequence at one time step. All but `inputs` and `result` are whole vectors.
struct CellRow {
  int64_t count = 0;
  const float* inputs = nullptr;
  int64_t input_stride = 0;  // From one gate to the next.
  const float* products = nullptr;
  int64_t product_stride = 0;
  const float* before = nullptr;
  float* after = nullptr;
  float* memory = nullptr;  // An LSTM's.
  float* result = nullptr;  // Gets the same as `after`.
};

enum class VectorFn : uint8_t {
  Neg,
  Abs,
  Floor,
  Ceil,
  Round,
  Sqrt,
  Exp,
  Log,
  Softplus,
  IsNan,
  Erf,
  Tanh,
  Sin,
  Cos,
  Relu,
  Sigmoid,
  Silu,
  Gelu,
  GeluTanh,
  HardSwish,
  Add,
  Sub,
  Mul,
  Div,
  Min,
  Max,
  Equal,
  Less,
  LessEqual,
  Select,
  QuantizeU8,  // (x, scale, zero) -> round(x / scale) + zero, saturated; NaN becomes 0.
  QuantizeI8,
  Dequantize,  // (q, scale, zero)
  Saturate,    // (x, low, high) -> x between them, without its fraction; NaN becomes 0.
  Count
};

/// Reads and writes whole vectors. A truth value is 0 or 1.
using VectorLoop = void (*)(float* out, const float* a, const float* b, const float* c, int64_t count);
using Multiply = void (*)(const PanelProduct& product);

/// How many sums fit in registers. Each row takes a general register too, which bounds the narrow panels.
struct Tiles {
  int lanes;         // Floats in a vector.
  int widest_panel;  // In vectors.
  int rows[5];       // By the panel's vectors.
};
constexpr Tiles kWideTiles{16, 4, {0, 10, 10, 8, 6}};
template <int Lanes>
constexpr Tiles kNarrowTiles{Lanes, 3, {0, 10, 6, 4, 0}};

struct Kernels {
  Tiles tiles;
  Multiply multiply[3];  // By Arithmetic; null where the instruction set lacks it.

  /// Writes `row` times `factors`, scaled to about 1, as the row `slot` of a tile.
  void (*stage_paired_row)(const float* row, int64_t depth, const float* factors, int64_t slot, float* tile);
  void (*multiply_paired)(const PairedProduct& product);

  void (*convert)(const Matrix& from, const Matrix& to, int64_t rows, int64_t columns);
  /// `sums` may be read in whole vectors.
  void (*finish)(const Finish& finish, const float* sums, int64_t sums_stride, int64_t rows, int64_t columns);
  /// Turns FP32 rows of `width` numbers, already in the arithmetic's range, into `depth` steps of a panel.
  void (*interleave)(Arithmetic arithmetic, const float* rows, int64_t depth, int64_t width, std::byte* panel);

  void (*depthwise)(const WindowRow& row);
  void (*pool)(Fold fold, const WindowRow& row);
  void (*winograd_input)(int tile, const WinogradTiles& data);
  void (*winograd_output)(int tile, const WinogradTiles& data);
  void (*line_input)(int points, const LineTiles& line);
  void (*line_output)(int points, const LineTiles& line);
  void (*resample)(const ResampledRows& rows);
  /// `to` must not overlap `from`.
  void (*look_up_bytes)(const uint8_t* table, const uint8_t* from, uint8_t* to, int64_t count);

  /// One row times `count` FP32 panels of two vectors each. It takes several at once, to keep the multipliers busy.
  void (*multiply_row)(const float* row, int64_t depth, const float* panels, int64_t count, const float* start,
                       float* out);
  /// Makes a row ready for the next function, in place. It needs room after it for a number for each block.
  void (*stage_stored_row)(const StoredWeights& weights, float* row);
  /// Writes whole panels of sums.
  void (*multiply_stored)(const StoredWeights& weights, const float* row, float* sums);
  /// The first two vectors of columns, or only the one that there is, as an FP32 panel.
  void (*widen_stored)(const StoredWeights& weights, float* panel);
  void (*advance_cells)(Cell kind, const CellRow& row);

  VectorLoop loops[static_cast<int>(VectorFn::Count)];
  void (*column_softmax)(const ColumnSoftmax& softmax);
  void (*attend_alone)(const LoneQuery& query);
  /// These take lines of any length, and may work in place.
  void (*softmax)(const float* in, float* out, int64_t count, bool log);
  /// `gain` and `shift` may be null.
  void (*normalize)(const float* in, float* out, int64_t count, float epsilon, bool centred, const float* gain,
                    const float* shift);
  float (*fold_line)(Fold fold, const float* in, int64_t count);
  /// out[c] = fold(out[c], in[0][c], in[1][c], ...)
  void (*fold_rows)(Fold fold, const float* in, int64_t stride, int64_t rows, int64_t columns, float* out);
};

Kernels portable_kernels();
Kernels avx2_kernels();
Kernels avx512_kernels();
Kernels avx512_bf16_kernels();
Multiply avx2_grouped_multiply();
Multiply avx2_int8_multiply();
Multiply avx512_int8_multiply();
Multiply amx_multiply(Arithmetic type);

}  // namespace pn::cpu
