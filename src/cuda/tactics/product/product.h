// A convolution or a matrix product with constant weights, as the tensor-core tactics see it: a matrix of rows
// (pixels) by channels, whose sum runs over input channels and filter taps.
#pragma once

#include "cuda/lower/product_axis.h"
#include "cuda/lower/tactic.h"

namespace pn::cuda {

struct HeadLayers;

struct Product {
  /// Nothing unless the unit is such a product, in types that the device's tensor cores take.
  static std::optional<Product> of(const Context& context, const Unit& unit);

  /// The product at `position` alone, and with each run of units that its kernel could take along.
  static std::vector<Product> starting_at(const Context& context, int64_t position);

  const Unit* unit = nullptr;
  bool is_convolution = false;
  ValueId input = kNone;
  DType input_type = DType::F16;  // As multiplied.
  Size images = 1;
  ProductAxis z, y, x;
  bool is_volume = false;           // Whether the tensors have the axis z.
  int64_t depth = 0, channels = 0;  // Of the input that one result sums, and of the result.
  /// A grouped convolution goes as bundles of groups, each a dense product whose weights are zero between its groups.
  int64_t groups = 1, bundled = 1;
  std::vector<Part> parts;        // Of the input, each from a 16-byte boundary.
  int64_t result_size = 2;        // Bytes for each element.
  int64_t operand_size = 0;       // The same for the epilogue's other full-sized inputs, together.
  int64_t channel_constants = 0;  // The table's rows besides the biases.
  int32_t zero_point = 0;         // Of the input, as multiplied.
  int64_t epilogue_work = 0;      // Instructions for each element.
  bool may_read_norm = false;     // Whether the input may be a DeferredNorm that subtracts a mean.

  // What it takes along: at most one of these.
  std::shared_ptr<const Product> gate;      // The unit before, of the same input, which only this epilogue reads.
  std::shared_ptr<const HeadLayers> heads;  // The units after.
  bool defers_norm = false;                 // The unit after becomes a DeferredNorm.

  [[nodiscard]] std::span<const Unit> units() const;
  /// Of weights. A tile holds the same columns of each.
  [[nodiscard]] int64_t matrices() const { return gate ? 2 : 1; }
  /// The tactic's name, with the number of units if there are several.
  [[nodiscard]] std::string family(std::string_view tactic) const;
  /// Whether one warp may hold so many columns of the result.
  [[nodiscard]] bool suits_columns(int64_t columns) const;
  /// The vectors of a row that the epilogue takes together.
  [[nodiscard]] int64_t span(int64_t columns) const;
  [[nodiscard]] Size rows() const { return images * z.output * y.output * x.output; }
  [[nodiscard]] int64_t plane_taps() const { return y.filter * x.filter; }
  [[nodiscard]] int64_t taps() const { return z.filter * plane_taps(); }
  /// Neither grouped nor of three axes.
  [[nodiscard]] bool is_plain() const { return groups == 1 && !is_volume; }
  [[nodiscard]] int64_t bundle_channels() const { return channels / groups * bundled; }
  /// How many of a part's channels the products of one bundle run over.
  [[nodiscard]] int64_t summed(const Part& part) const { return groups > 1 ? depth * bundled : part.count; }
  [[nodiscard]] int64_t element_size() const { return size_of(input_type); }
  /// Copies pad with zeros, not with the zero point, so its share of the bias depends on how a window is clipped.
  [[nodiscard]] int64_t biases() const { return zero_point == 0 ? 1 : zones_of({z, y, x}); }
  [[nodiscard]] int64_t table_rows() const {
    return biases() + channel_constants + (may_read_norm ? 1 : 0) + (gate ? gate->table_rows() : 0);
  }
  /// Whether each row of the result comes from the same row of the input.
  [[nodiscard]] bool is_pointwise() const;
  /// The axes of the input and of the result with channels innermost.
  [[nodiscard]] Shape order(const Graph& graph, ValueId value) const;
  /// `count` channels from `first` on, at the kernel's variable `row`, of a tensor that has the result's rows.
  [[nodiscard]] Lanes lanes_in(Sizes shape, const Index& first, int64_t count) const;
  /// The least traffic to memory.
  [[nodiscard]] double bytes(SymbolValues values) const;
  /// Equal for products that suit the same tiles.
  [[nodiscard]] std::string key() const;
  /// The channels in one vector of results, when a warp holds `columns` of them.
  [[nodiscard]] int64_t vector(int64_t columns) const;
  /// Whether tiles with these read the packing that most others do.
  [[nodiscard]] bool is_usual_packing(int64_t columns, int64_t row_bytes) const {
    return vector(columns) == vector(32) && row_bytes == 128;
  }
};

/// The type that the input is multiplied in, if the tensor cores can. The weights' channels lie on `weight_axis`.
std::optional<DType> multiplied_type(const Context& context, const Value& input, const Value& weights,
                                     int64_t weight_axis);

/// Whether the second unit multiplies the first's input by weights of the same type, and its epilogue is all that needs
/// the first's result.
bool gates(const Context& context, const Unit& first, const Unit& second);

/// The epilogue's inputs besides the product, each once.
std::vector<ValueId> other_inputs(const Unit& unit);

/// Whether an input of the epilogue is a float constant that varies along the channels alone.
bool is_channel_constant(const Graph& graph, const Product& product, ValueId input);

bool reads_only_channel_constants(const Graph& graph, const Product& product);

/// The distance between consecutive rows, if one number gives it. `order` ends with the channels.
std::optional<Size> row_stride(const View& view, const Shape& order);

/// Adds matrix(index), a pointer to bytes, and kLineBytes. The arguments are as in ProductPacking.
void write_weights(KernelWriter& writer, Lowering& lowering, const Product& product, int64_t vector, int64_t row_bytes,
                   std::vector<DepthRun> runs);

/// The type `Element`, the extents rows(), height() and so on, and the constants kFilterHeight, kStrideY, kDilationY,
/// kPadY and their like.
void write_geometry(KernelWriter& writer, const Product& product);

/// The time of the kernels that must first store the parts of the input that cannot be read in place.
double copying_microseconds(const Context& context, const Product& product, bool reads_upsampled);

}  // namespace pn::cuda
