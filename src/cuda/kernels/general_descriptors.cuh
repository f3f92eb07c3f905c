// What the general kernels are told at run time; the host includes this file too. Engines store those kernels, so a
// change of layout or meaning here needs a new kGeneralVersion.
#pragma once

namespace general {

inline constexpr int kGeneralVersion = 1;
inline constexpr int kMaxRank = 8;
inline constexpr int kMaxInputs = 8;
inline constexpr int kMaxInstructions = 24;
/// Room beyond TopK's k, for the ties in its last bin.
inline constexpr int kSpareTopEntries = 256;

/// DType and op::Combine, by position.
enum Type { kF32, kF16, kBF16, kF64, kI8, kI16, kI32, kI64, kU8, kU16, kU32, kU64, kBool, kE4M3, kE5M2 };
enum Combine { kSum, kMean, kProduct, kMax, kMin, kReplace };

/// Comes before each descriptor.
struct alignas(16) Header {
  int bytes, shared_offset;
};

/// n / value is n * multiplier >> shift, for n below 2^31.
struct Divisor {
  int value;
  unsigned multiplier;
  int shift;
};

/// The innermost axis comes first.
struct Axes {
  int rank, count;
  Divisor extents[kMaxRank];
};

struct Operand {
  Type type;
  float scale, zero_point;  // The scale is 0 unless it is quantised.
  int offset;
  int vectors;  // Whether each four elements along the first axis are adjacent and aligned.
  int strides[kMaxRank];
};

/// Besides the functions of graph/expr.h, by position.
enum Special { kInput = 0, kConstant = 1, kCast = 2, kGiven = 100, kGather = 101 };

struct Instruction {
  int function;
  Type type, operand_type;
  int result, operands[3];  // Registers. For kInput the first is an input's number, and for kGather the second.
  int extent;               // Of the axis that kGather indexes; its stride is in `bits`.
  unsigned long long bits;  // A constant, as its register holds it.
};

struct Map {
  Axes axes;
  int width;  // The elements along the first axis, whose extent counts vectors of four in a map of floats.
  int length;
  Operand inputs[kMaxInputs], output;
  Instruction code[kMaxInstructions];
};

/// One spatial axis of a convolution or a pooling.
struct Slide {
  int taps, stride, dilation, pad, extent;
  int input_stride, weight_stride;
};

/// Rows are the pixels of images, and the product is the epilogue's kGiven.
struct Product {
  Axes batches, rows;  // The rows' axes are x, y and image.
  Operand a, b;        // Their strides are for the batches.
  Slide slides[2];     // x, y
  Divisor tap_chunks, taps_x;
  int depth_bytes, chunks;  // Of one tap, and the 16-byte chunks of all.
  int image_stride, columns, column_stride;
  int batch_items, row_items;  // Steps in the epilogue's items.
  Map epilogue;
};

/// The results' axes 2, 3 and 4 are those of the slides.
struct Fold {
  Axes results;
  Operand a, b, bias, output;
  Slide slides[3];
  int depth, a_depth_stride, b_depth_stride;
  int has_window, transposed, has_weights, has_bias;
  Combine combine;
};

enum RowJob { kReduce, kArgExtreme, kSoftmax, kNormalize, kAccumulate, kScatter, kTopK, kSuppress };

/// Each operand comes twice: with strides for the rows, and with strides along a row.
struct Rows {
  Axes rows, along;
  Operand operands[3], along_operands[3];
  RowJob job;
  Combine combine;
  int flags[2];  // The primitive's own, in order; for TopK, then its capacity.
  int sharers;   // Threads for each row.
  int number;    // TopK's k, or the extent that a Scatter indexes.
  double real;   // Normalize's epsilon, or Suppress's limit.
};

}  // namespace general
