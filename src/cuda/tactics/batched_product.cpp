// Tiled products for what the other tactics leave: matrix products of two computed operands, and matrix products and
// convolutions in exact FP32.
#include <algorithm>
#include <numeric>

#include "cuda/lower/rates.h"
#include "cuda/lower/tactic.h"

namespace pn::cuda {
namespace {

/// A product as matrices of rows x depth and depth x columns. A convolution has one for each group.
class BatchedProduct {
 public:
  BatchedProduct(const Context& context, const Unit& unit)
      : unit_(&unit),
        conv_(unit.anchor->as<op::Conv>()),
        left_(context.graph[unit.anchor->inputs[0]].shape),
        right_(context.graph[unit.anchor->inputs[1]].shape),
        result_(context.graph[unit.result].shape),
        type_(context.graph[unit.anchor->inputs[1]].type) {
    tensor_cores_ = type_ == DType::F16 || (context.device.multiplies_bf16 &&
                                            (type_ == DType::BF16 || (type_ == DType::F32 && context.allow_tf32)));
    if (!tensor_cores_) type_ = DType::F32;
    if (conv_ != nullptr) {
      matrices_ = conv_->groups;
      rows_ = result_[0] * Sizes(result_.begin() + 2, result_.end()).count();
      columns_ = result_[1] / matrices_;
      depth_ = element_count(right_) / right_[0];
    } else {
      rows_ = result_.end()[-2];
      columns_ = result_.back();
      matrices_ = Sizes(result_.begin(), result_.end() - 2).count();
      depth_ = left_.back();
    }
  }

  [[nodiscard]] bool is_worth_tiling() const { return std::min({depth_.high(), rows_.high(), columns_.high()}) >= 8; }

  [[nodiscard]] double microseconds(const DeviceFacts& device, int64_t tile, SymbolValues values) const {
    using namespace rates::batched_product;
    const double blocks = ceil_div(element_count(tiles(tile).at(values)), device.multiprocessors);
    const double steps = ceil_div(depth_.at(values), step_depth());
    const double multiply_adds_per_cycle =
        tensor_cores_ ? kTensorCoreMultiplyAddsPerCycle * device.pace.products / 100 : kPlainMultiplyAddsPerCycle;
    const double step = tile * step_depth() * (kCyclesPerLoadedPair + tile / multiply_adds_per_cycle);
    const double results = blocks * tile * tile;
    const double cycles = kStartCycles + steps * std::max(kLoadLatencyCycles + step, blocks * step * kContention) +
                          results * kCyclesPerResult;
    return kLaunchMicroseconds + cycles / kCyclesPerMicrosecond;
  }

  void emit(Lowering& lowering, int64_t tile, const std::string& name) const {
    const Node& node = *unit_->anchor;
    if (conv_ != nullptr) {
      lowering.allocate_image(unit_->result);
    } else {
      lowering.allocate(unit_->result, lowering.context().order_for_reader(unit_->result));
    }
    KernelWriter writer(lowering, "batched_product.cuh", "batched_product");
    writer.alias("Element", type_);
    writer.constant("kTensorCores", tensor_cores_ ? 1 : 0);
    writer.constant("kTile", tile);
    writer.constant("kDepth", step_depth());
    writer.extent("steps", ceil_div(depth_, step_depth()));
    writer.divisor("row_tiles", ceil_div(rows_, tile));
    writer.divisor("column_tiles", ceil_div(columns_, tile));
    const auto innermost = [&](size_t input, const Sizes& shape) {
      return innermost_axis(lowering.memory_order(node.inputs[input]), shape);
    };
    write_operand(writer, lowering, 0, tile,
                  conv_ ? innermost(0, left_) == 1 : innermost(0, left_) == std::ssize(left_) - 1);
    write_operand(writer, lowering, 1, tile, conv_ != nullptr || innermost(1, right_) != std::ssize(right_) - 1);
    write_finish(writer, tile);
    writer.launch({.grid = {tiles(tile).count(), 1, 1},
                   .shared_bytes = 2 * tile * (step_depth() * size_of(type_) + 16),
                   .blocks_per_multiprocessor = 3},
                  name, {unit_, 1});
  }

 private:
  [[nodiscard]] int64_t step_depth() const { return size_of(type_) == 2 && depth_.typical() > 32 ? 64 : 32; }
  [[nodiscard]] Sizes tiles(int64_t tile) const { return {matrices_, ceil_div(rows_, tile), ceil_div(columns_, tile)}; }

  [[nodiscard]] Coords in_result(const Index& row, const Index& column) const {
    const Index matrix = Index::variable("matrix", matrices_);
    if (conv_ == nullptr) {
      Coords coords = unflatten(matrix, Sizes(result_.begin(), result_.end() - 2));
      coords.insert(coords.end(), {row, column});
      return coords;
    }
    Sizes pixels = result_;
    pixels[1] = 1;
    Coords coords = unflatten(row, pixels);
    coords[1] = matrix * columns_ + column;
    return coords;
  }

  /// Where an operand holds the element at `depth` of a row (the left one) or of a column (the right one).
  [[nodiscard]] Coords in_operand(size_t side, const Index& line, const Index& depth) const {
    Coords coords = side == 0 ? in_result(line, 0) : in_result(0, line);
    if (conv_ == nullptr) {
      const Sizes& shape = side == 0 ? left_ : right_;
      coords.erase(coords.begin(), coords.end() - std::ssize(shape));
      for (size_t axis = 0; axis + 2 < shape.size(); ++axis) coords[axis] = shape[axis] != 1 ? coords[axis] : 0;
      coords.end()[side == 0 ? -1 : -2] = depth;
      return coords;
    }
    const Coords tap = unflatten(depth / right_[1], Sizes(right_.begin() + 2, right_.end()));
    const op::Window& window = conv_->window;
    if (side == 1) coords[0] = coords[1];
    coords[1] = depth % right_[1] + Index::variable("matrix", matrices_) * (side == 0 ? right_[1] : 0);
    for (size_t i = 0; i < tap.size(); ++i) {
      coords[i + 2] =
          side == 1 ? tap[i] : coords[i + 2] * window.strides[i] + tap[i] * window.dilations[i] - window.pad_before[i];
    }
    return coords;
  }

  /// Constant ones from a copy with the input channels innermost, so that a vector along the sum is one load.
  Scalars read_weights(KernelWriter& writer, Lowering& lowering, const Lanes& lanes) const {
    const ValueId weights = unit_->anchor->inputs[1];
    if (!lowering.graph()[weights].constant) return writer.read(weights, lanes);
    return writer.load(weights, lowering.reordered_constant(weights, 1), lanes);
  }

  void write_operand(KernelWriter& writer, Lowering& lowering, size_t side, int64_t tile, bool along_sum) const {
    const Size& lines = side == 0 ? rows_ : columns_;
    const int64_t width = std::gcd((along_sum ? (conv_ ? right_[1] : depth_) : lines).factor(), 16 / size_of(type_));
    const int64_t line_width = along_sum ? 1 : width;
    const int64_t depth_width = along_sum ? width : 1;
    const char* prefix = side == 0 ? "kLeft" : "kRight";
    writer.constant(fmt::format("{}AlongSum", prefix), along_sum ? 1 : 0);
    writer.constant(fmt::format("{}Width", prefix), width);
    writer.function(
        fmt::format("Vec<float, {}> {}(int matrix, int line, int depth)", width, side == 0 ? "left" : "right"));
    // What lies outside is loaded from inside and then dropped, since a branch would make each load wait for the last.
    Code& code = writer.code;
    Scalars tests;
    const auto kept_inside = [&](const Index& at, const Size& extent) {
      if (at.is_within(extent)) return at;
      tests.push_back(fmt::format("inside({}, {})", at.text(), code_of(extent)));
      return Index::variable(code.let("int", fmt::format("clamp_index({}, {})", at.text(), code_of(extent))), extent);
    };
    const Index line =
        kept_inside(Index::variable("line", round_up(lines, tile) / line_width), lines / line_width) * line_width;
    const Index depth =
        kept_inside(Index::variable("depth", round_up(depth_, step_depth()) / depth_width), depth_ / depth_width) *
        depth_width;
    Lanes lanes;
    for (int64_t i = 0; i < width; ++i)
      lanes.push_back(in_operand(side, line + (along_sum ? 0 : i), depth + (along_sum ? i : 0)));
    if (conv_ != nullptr && side == 0 && along_sum) {
      for (size_t axis = 2; axis < left_.size(); ++axis) {
        const Index at = kept_inside(lanes[0][axis], left_[axis]);
        for (Coords& coords : lanes) coords[axis] = at;
      }
    }
    Scalars values = conv_ != nullptr && side == 1 && along_sum
                         ? read_weights(writer, lowering, lanes)
                         : writer.read_padded(unit_->anchor->inputs[side], lanes, "0.0F");
    if (!tests.empty()) {
      const std::string exists = code.let("bool", joined(tests, " & "));
      for (std::string& value : values) value = fmt::format("{} ? {} : 0.0F", exists, value);
    }
    code.line(fmt::format("return {};", vector_of(DType::F32, values)));
    writer.code.close();
  }

  void write_finish(KernelWriter& writer, int64_t tile) const {
    writer.function("void finish(int matrix, int row, int pair, const Vec<float, 2>& sums)");
    writer.code.line(fmt::format("if (row >= {}) return;", code_of(rows_)));
    writer.within(
        Index::variable("pair", round_up(columns_, tile) / 2) * 2, 2, columns_, [&](const Index& first, int64_t count) {
          Lanes lanes;
          Scalars values = elements_of("sums", count);
          for (int64_t i = 0; i < count; ++i) {
            lanes.push_back(in_result(Index::variable("row", rows_), first + i));
            if (conv_ != nullptr)
              values[i] =
                  fmt::format("({} + {})", values[i], writer.read(unit_->anchor->inputs[2], {{lanes[i][1]}})[0]);
          }
          writer.finish(*unit_, lanes, values);
        });
    writer.code.close();
  }

  const Unit* unit_;
  const op::Conv* conv_;
  Sizes left_, right_, result_;
  DType type_;  // As multiplied.
  bool tensor_cores_ = false;
  Size matrices_, rows_, columns_, depth_;
};

void offer_batched_product(const Context& context, int64_t position, std::vector<Candidate>& candidates) {
  const Unit& unit = context.units.all()[position];
  if (!unit.anchor->as<op::MatMul>() && !unit.anchor->as<op::Conv>()) return;
  const DType type = context.graph[unit.anchor->inputs[0]].logical_type();
  if (!is_float(type) || type == DType::F64) return;
  const auto product = std::make_shared<const BatchedProduct>(context, unit);
  if (!product->is_worth_tiling()) return;
  for (const int64_t tile : {32, 64}) {
    const std::string name = fmt::format("tiled.{}", tile);
    const auto estimate = [&](SymbolValues values) { return product->microseconds(context.device, tile, values); };
    candidates.push_back(
        {name, context.sizes.mean(estimate), [=](Lowering& lowering) { product->emit(lowering, tile, name); }});
  }
}

const RegisterTactic kBatchedProduct(offer_batched_product);

}  // namespace
}  // namespace pn::cuda
