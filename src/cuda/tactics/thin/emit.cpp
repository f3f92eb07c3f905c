// Writes the Spec of kernels/thin_product.cuh.
#include <algorithm>

#include "cuda/tactics/product/product.h"
#include "cuda/tactics/thin/layer.h"

namespace pn::cuda {
namespace {

class ThinKernel {
 public:
  ThinKernel(Lowering& lowering, const ThinLayer& layer, const ThinTile& tile)
      : lowering_(lowering),
        graph_(lowering.graph()),
        layer_(layer),
        tile_(tile),
        input_(layer.units.front().anchor->inputs[0]),
        result_(layer.units.back().result),
        writer_(lowering, "thin_product.cuh", "thin_product") {}

  void launch() {
    tile_.stages ? write_staging() : write_input();
    lowering_.allocate(result_, dense_order(graph_[result_].rank()));
    writer_.alias("Element", layer_.type);
    writer_.extent("rows", layer_.rows);
    writer_.constants({{"kDepth", layer_.depth},
                       {"kChannels", layer_.channels},
                       {"kMatrices", layer_.matrices()},
                       {"kRows", tile_.rows},
                       {"kColumns", tile_.columns()},
                       {"kSlabs", tile_.slabs},
                       {"kDepthWarps", tile_.depth_warps},
                       {"kAhead", tile_.ahead(layer_)},
                       {"kColumnTiles", tile_.column_tiles(layer_)},
                       {"kBlocks", tile_.blocks},
                       {"kStages", tile_.stages},
                       {"kStagedPitch", ThinTile::staged_pitch(layer_)},
                       {"kSharedBytes", tile_.shared_bytes(layer_)}});
    write_weights();
    write_finish();
    const Size tiles = ceil_div(lowering_.context().sizes.bounded(layer_.rows), tile_.rows);
    const bool is_one = tiles.high() == 1 && layer_.rows.low() > 0;
    writer_.launch({.grid = {tile_.blocks, is_one ? 1 : ceil_div(layer_.rows, tile_.rows), 1},
                    .threads = tile_.threads(),
                    .shared_bytes = tile_.shared_bytes(layer_),
                    .blocks_per_multiprocessor = tile_.resident(),
                    .runs_ahead = tile_.rows <= 16},
                   tile_.name(layer_), layer_.units);
  }

 private:
  [[nodiscard]] Lanes lanes_in_row(ValueId value, const Index& first, int64_t count) const {
    const Sizes& shape = graph_[value].shape;
    Coords coords = unflatten(Index::variable("row", layer_.rows), Sizes(shape.begin(), shape.end() - 1));
    coords.push_back(first);
    return lanes_along(coords, std::ssize(shape) - 1, count);
  }

  /// The epilogues' inputs that come from memory.
  [[nodiscard]] std::vector<ValueId> operands_of(std::span<const Unit> units, bool constant) const {
    std::vector<ValueId> found;
    for (const Unit& unit : units) {
      for (const ValueId input : unit.epilogue ? unit.epilogue->inputs : std::vector<ValueId>{}) {
        const bool is_own = input == unit.anchor->outputs[0] || input == units.front().result;
        if (!is_own && graph_[input].constant.has_value() == constant && std::ranges::count(found, input) == 0) {
          found.push_back(input);
        }
      }
    }
    return found;
  }

  /// Writes the type `type` and the function `name`, which loads the values into one. Gives their names in an argument
  /// `name`.
  std::map<ValueId, Scalars> write_fetch(std::string_view type, std::string_view name, std::string_view place,
                                         const std::vector<ValueId>& values, const Lanes& lanes) {
    std::map<ValueId, Scalars> known;
    Scalars fields, loaded;
    for (const ValueId value : values) {
      known[value] = elements_of(fmt::format("{}.at{}", name, fields.size()), std::ssize(lanes));
      fields.push_back(
          fmt::format("Vec<{}, {}> at{};", register_name(graph_[value].logical_type()), lanes.size(), fields.size()));
    }
    writer_.code.line(fmt::format("struct {} {{ {} }};", type, joined(fields, " ")));
    writer_.function(fmt::format("{} {}(int row, int {})", type, name, place));
    for (const ValueId value : values) {
      loaded.push_back(vector_of(graph_[value].logical_type(), writer_.read_broadcast(value, lanes)));
    }
    writer_.code.line(fmt::format("return {{{}}};", joined(loaded)));
    writer_.code.close();
    return known;
  }

  void write_input() {
    const Placement place = lowering_.require_aligned(input_, dense_order(graph_[input_].rank()), layer_.type);
    Sizes strides = place.view.strides;
    for (size_t axis = 0; axis < strides.size(); ++axis) strides[axis] *= place.view.shape[axis].high() > 1 ? 1 : 0;
    const std::string base = writer_.pointer({}, place.buffer, layer_.type, Access::Read);
    writer_.function("const auto* input(int row)");
    writer_.code.line(fmt::format("return {} + ({});", base,
                                  (dot(lanes_in_row(input_, 0, 1)[0], strides) + place.view.offset).text()));
    writer_.code.close();
  }

  void write_staging() {
    const Unit& first = layer_.units.front();
    const Lanes lanes = lanes_in_row(input_, Index::variable("vector", layer_.depth / 8) * 8, 8);
    writer_.constant("kNormalizes", layer_.normalizes ? 1 : 0);
    writer_.function("Vec<float, 8> source(int row, int vector)");
    writer_.code.line(fmt::format("return {};", vector_of(DType::F32, writer_.read(input_, lanes))));
    writer_.code.close();
    const auto gains = write_fetch("Gains", "gains", "vector",
                                   operands_of(layer_.units.first(layer_.normalizes ? 1 : 0), true), lanes);
    writer_.function("Vec<float, 8> gained(int row, int vector, const Vec<float, 8>& values, const Gains& gains)");
    const Scalars values = elements_of("values", 8);
    writer_.code.line(fmt::format(
        "return {};",
        vector_of(DType::F32, layer_.normalizes ? writer_.apply_epilogue(first, lanes, values, gains) : values)));
    writer_.code.close();
    if (const auto* norm = first.anchor->as<op::Normalize>()) {
      writer_.constant("kCentred", norm->centred ? 1 : 0);
      writer_.getter("float epsilon", literal(norm->epsilon, DType::F32));
    }
  }

  /// `name(int matrix)`, which points to the buffer that `buffer_of` gives for that product.
  void write_choice(std::string_view name, DType type, const std::function<BufferId(const Node&)>& buffer_of) {
    Scalars pointers;
    for (const Unit& unit : layer_.products()) {
      pointers.push_back(
          writer_.pointer(fmt::format("{}{}", name, pointers.size()), buffer_of(*unit.anchor), type, Access::Read));
    }
    writer_.function(fmt::format("const {}* {}(int matrix)", storage_name(type), name));
    writer_.code.line(fmt::format("return matrix == 0 ? {} : {};", pointers.front(), pointers.back()));
    writer_.code.close();
  }

  void write_weights() {
    const Node& node = *layer_.products()[0].anchor;
    const Value& second = graph_[node.inputs[1]];
    writer_.alias("Scale", second.type);
    writer_.constant("kBits", layer_.packed ? layer_.packed->bits : 0);
    writer_.constant("kBlock", layer_.packed ? layer_.packed->block : 32);
    writer_.constant("kHasZeros", layer_.has_zeros ? 1 : 0);
    writer_.constant("kVector", layer_.vector);
    if (layer_.packed) {
      const auto operand = [&](size_t index) {
        return [this, index](const Node& one) {
          return lowering_.add_constant(graph_[one.inputs[index]].constant.value());
        };
      };
      writer_.constant("kColumnBlocks", second.shape[1].number());
      writer_.constant("kLineBytes", graph_[node.inputs[2]].shape[1].number());
      write_choice("scales", second.type, operand(1));
      write_choice("weights", DType::U8, operand(2));
      if (layer_.has_zeros) write_choice("zeros", DType::U8, operand(3));
      return;
    }
    // The packing that most tiles of the other tactics read.
    const int64_t per_run = 16 / size_of(layer_.type);
    ProductPacking packing{false,           layer_.channels, layer_.depth,  1,
                           layer_.channels, layer_.channels, layer_.vector, 128};
    for (int64_t first = 0; first < layer_.depth; first += per_run) packing.runs.push_back({0, first, per_run});
    packing.runs.resize(round_up(std::ssize(packing.runs), 8));
    writer_.constant("kLineBytes", packing.line_bytes());
    write_choice("weights", DType::U8, [&](const Node& one) {
      return lowering_.add_packed({{graph_[one.inputs[1]].constant.value()}, packing});
    });
  }

  void write_finish() {
    const Lanes lanes = lanes_in_row(result_, Index::variable("channel", layer_.channels), 1);
    auto known = write_fetch("Constants", "constants", "channel", operands_of(layer_.products(), true), lanes);
    known.merge(write_fetch("Operands", "operands", "channel", operands_of(layer_.products(), false), lanes));
    writer_.function(
        "void finish(int row, int channel, const float* totals, const Constants& constants, const Operands& operands)");
    for (int64_t matrix = 0; const Unit& unit : layer_.products()) {
      Scalars results = writer_.apply_epilogue(unit, lanes, {fmt::format("totals[{}]", matrix++)}, known);
      known[unit.result] = std::move(results);
    }
    writer_.write(result_, lanes, known[result_]);
    writer_.code.close();
  }

  Lowering& lowering_;
  const Graph& graph_;
  const ThinLayer& layer_;
  const ThinTile& tile_;
  ValueId input_, result_;
  KernelWriter writer_;
};

}  // namespace

void emit_thin_product(Lowering& lowering, const ThinLayer& layer, const ThinTile& tile) {
  ThinKernel(lowering, layer, tile).launch();
}

}  // namespace pn::cuda
