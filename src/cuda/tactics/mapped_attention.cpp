// Two products and the softmax between them on kernels/mapped_attention.cuh. The passes leave attention in these parts
// where something other than a scale and a mask lies between them, such as a Q/DQ pair or a cap on the scores.
#include <algorithm>

#include "cuda/lower/rates.h"
#include "cuda/tactics/attention_tile.h"

namespace pn::cuda {
namespace {

constexpr int64_t kUnits = 3;
constexpr int64_t kMostKeysOfWarp = 208;  // Each takes half a register.

/// The instructions for each element on the way from `from`'s sums to the first input of the next unit. Nothing unless
/// that is their only way, it leaves each element at its place in its matrix, and all else on it is `ready` by then.
std::optional<int64_t> work_between(const Context& context, const Unit& from, const Unit& to, int64_t ready) {
  const Graph& graph = context.graph;
  const Sizes& matrices = graph[from.result].shape;
  const auto keeps_places = [&](const Node& node, ValueId carried) {
    const Sizes& shape = graph[node.outputs[0]].shape;
    if (node.as<op::Reshape>())
      return shape.size() >= 2 && std::equal(shape.end() - 2, shape.end(), matrices.end() - 2);
    return node.as<op::Map>() && shape == graph[carried].shape && std::ranges::all_of(node.inputs, [&](ValueId input) {
             return input == carried || context.units.ready_after(input) < ready;
           });
  };
  if (from.epilogue != nullptr && !keeps_places(*from.epilogue, from.anchor->outputs[0])) return std::nullopt;
  int64_t work = instructions_of(from.epilogue);
  for (ValueId value = from.result; context.uses.only_reader(value) != kNone;) {
    const Node& reader = graph.nodes[context.uses.only_reader(value)];
    if (&reader == to.anchor) return reader.inputs[0] == value ? std::optional(work) : std::nullopt;
    if (!context.units.lazy(reader.outputs[0]) || !keeps_places(reader, value)) break;
    work += instructions_of(&reader);
    value = reader.outputs[0];
  }
  return std::nullopt;
}

/// Whether strides can hardly find it: it is computed or repeated where it is read.
bool needs_copy(const Context& context, ValueId value) {
  const Node* node = context.units.lazy(value);
  return node != nullptr && (!is_view(node->op) || node->as<op::Broadcast>() || needs_copy(context, node->inputs[0]));
}

struct MappedAttention : AttentionSizes {
  std::span<const Unit> units;  // The scores, their softmax, and its product with the values.
  int64_t score_work = 0, weight_work = 0;

  static std::optional<MappedAttention> starting_at(const Context& context, int64_t position) {
    const Graph& graph = context.graph;
    if (position + kUnits > std::ssize(context.units.all())) return std::nullopt;
    const auto units = std::span(context.units.all()).subspan(position, kUnits);
    const Node &first = *units[0].anchor, &last = *units[2].anchor;
    const auto* softmax = units[1].anchor->as<op::Softmax>();
    if (!first.as<op::MatMul>() || !last.as<op::MatMul>() || softmax == nullptr || softmax->log) return std::nullopt;
    const Value &keys = graph[first.inputs[1]], &values = graph[last.inputs[1]];
    const Sizes &scores = graph[units[0].result].shape, &result = graph[units[2].result].shape;
    const Sizes batch(result.begin(), result.end() - 2);
    if (softmax->axis != graph[units[1].result].rank() - 1 || keys.constant || values.constant ||
        keys.type != values.type || context.units.ready_after(last.inputs[1]) >= position ||
        batch.count() != Sizes(scores.begin(), scores.end() - 2).count() || batch.count().low() > 65535 ||
        !keys.shape.end()[-2].is_number() || !result.back().is_number() || keys.count() == 0 ||
        (scores.back().low() < 1 && scores.back() != scores.end()[-2])) {
      return std::nullopt;
    }
    const auto score_work = work_between(context, units[0], units[1], position);
    const auto weight_work = work_between(context, units[1], units[2], position);
    if (!score_work || !weight_work) return std::nullopt;
    return MappedAttention{{&units[2], keys.type, batch, batch.count(), scores.end()[-2], scores.back(),
                            keys.shape.end()[-2].number(), result.back().number()},
                           units,
                           *score_work,
                           *weight_work};
  }

  [[nodiscard]] Geometry geometry(const AttentionTile& tile) const {
    Geometry launch = tile.geometry(*this, *this);
    launch.shared_bytes += 8 * 16 * tile.row_warps * tile.key_warps;  // The rows' moments.
    return launch;
  }

  [[nodiscard]] double microseconds(const Context& context, const AttentionTile& tile, SymbolValues values) const {
    using namespace rates::attention;
    const double scoring = kCyclesPerMappedInstruction * double(score_work);
    const double second_pass = scoring + double(depth) * kProductCyclesPerKeyElement + kSoftmaxCyclesPerKey;
    const double further =
        scoring + kCyclesPerMappedInstruction * double(weight_work) + (keys.high() > tile.chunk() ? second_pass : 0);
    double copied = 0;
    for (size_t which = 0; which < 3; ++which) {
      if (needs_copy(context, operand(which))) copied += double(context.graph[operand(which)].count().at(values));
    }
    return tile.microseconds(*this, context.device, values, further) +
           kCyclesPerSharedMoment * double(tile.key_warps - 1) / kCyclesPerMicrosecond +
           (copied > 0 ? streaming_microseconds(context.device, 2 * copied * double(size_of(type))) : 0);
  }

  void emit(Lowering& lowering, const AttentionTile& tile, const std::string& name) const {
    const std::array places{place_rows(lowering, 0), place_rows(lowering, 1), place_rows(lowering, 2)};
    lowering.allocate(unit->result, lowering.context().order_for_reader(unit->result));
    KernelWriter writer(lowering, "mapped_attention.cuh", "mapped_attention");
    write_sizes(writer);
    tile.write_constants(writer);
    for (size_t which = 0; which < places.size(); ++which) {
      const View& view = places[which].view;
      const Sizes& result = lowering.graph()[units[which < 2 ? 0 : 2].result].shape;
      Coords coords = lanes(Sizes(result.begin(), result.end() - 2), 0, 1)[0];
      coords.erase(coords.begin(), coords.end() - std::ssize(view.shape));
      for (size_t axis = 0; axis < coords.size(); ++axis) {
        if (view.shape[axis] == 1 || axis + 2 >= coords.size()) coords[axis] = 0;
      }
      write_operand(writer, which, places[which], type, dot(coords, view.strides));
    }
    write_map(writer, lowering.graph(), "score", 0);
    write_map(writer, lowering.graph(), "weight", 1);
    write_finish(writer, tile.slice, tile.vector());
    writer.launch(geometry(tile), name, units);
  }

 private:
  /// The queries, the keys or the values.
  [[nodiscard]] ValueId operand(size_t which) const {
    return units[which < 2 ? 0 : 2].anchor->inputs[which > 0 ? 1 : 0];
  }

  /// With a row for each token.
  Placement place_rows(Lowering& lowering, size_t which) const {
    const ValueId value = operand(which);
    Shape order = lowering.memory_order(value);
    const int64_t along_row = std::ssize(order) - (which == 1 ? 2 : 1);
    std::erase(order, along_row);
    order.push_back(along_row);
    Placement place = lowering.require_aligned(value, order, type);
    if (which == 1) {
      for (Sizes* axes : {&place.view.shape, &place.view.strides}) std::swap(axes->end()[-2], axes->back());
    }
    return place;
  }

  /// A function from an element of a unit's anchor to the element that the next unit reads.
  void write_map(KernelWriter& writer, const Graph& graph, std::string_view function, size_t from) const {
    const auto element_of = [&](ValueId value) {
      const Sizes& shape = graph[value].shape;
      return lanes(Sizes(shape.begin(), shape.end() - 2), Index::variable("key", keys), 1);
    };
    const ValueId result = units[from].result, input = units[from + 1].anchor->inputs[0];
    writer.function(fmt::format("float {}(int head, int row, int key, float given)", function));
    Scalars mapped = writer.apply_epilogue(units[from], element_of(result), {"given"});
    if (graph[result].quantization) mapped[0] = writer.as_stored(result, mapped[0]);
    writer.hold(result, [&](const Lanes& /*lanes*/) { return mapped; });
    writer.code.line(fmt::format("return {};", writer.read(input, element_of(input))[0]));
    writer.drop_held();
    writer.code.close();
  }
};

const RegisterTactic kMappedAttention([](const Context& context, int64_t position, std::vector<Candidate>& candidates) {
  const auto run = MappedAttention::starting_at(context, position);
  if (!run || !run->suits_tensor_cores(context.device)) return;
  std::vector<AttentionTile> tiles = attention_tiles(*run, context.sizes);
  // A warp that holds whole rows need not wait for others' sums.
  const int64_t whole_row = round_up(context.sizes.most(run->keys), 16);
  for (size_t i = 0, usual = tiles.size(); i < usual && whole_row <= kMostKeysOfWarp; ++i) {
    const AttentionTile wide{tiles[i].row_warps, 1, whole_row, tiles[i].slice};
    if (std::ranges::count(tiles, wide) == 0) tiles.push_back(wide);
  }
  for (const AttentionTile& tile : tiles) {
    if (run->geometry(tile).shared_bytes > context.device.shared_bytes_per_block) continue;
    const std::string name = tile.name("flash3");
    const auto estimate = [&](SymbolValues values) { return run->microseconds(context, tile, values); };
    candidates.push_back({name, context.sizes.mean(estimate),
                          [run = *run, tile, name](Lowering& lowering) { run.emit(lowering, tile, name); }, kUnits});
  }
});

}  // namespace
}  // namespace pn::cuda
