// Attention on kernels/decode_attention.cuh, with the Appends just before it.
#include <algorithm>
#include <bit>

#include "cuda/lower/rates.h"
#include "cuda/tactics/append.h"
#include "cuda/tactics/attention_layer.h"

namespace pn::cuda {
namespace {

constexpr int64_t kMostQueries = 4;
constexpr int64_t kKeysOfLane = 4;

struct Decoding {
  AttentionLayer layer;
  std::span<const Unit> units;
  std::array<const Node*, 2> appends{};  // Of the keys and the values, where this kernel does them.
  int64_t splits = 1, warps = 8;

  [[nodiscard]] int64_t key_lanes() const { return std::bit_ceil<uint64_t>(std::max(layer.depth, layer.width) / 8); }
  [[nodiscard]] int64_t keys_in_round() const { return kKeysOfLane * splits * 32 * warps / key_lanes(); }
  [[nodiscard]] int64_t shared_bytes() const {
    return 16 * splits * layer.width + 96 * key_lanes() + 4 * warps * (layer.width + 2) + 128;
  }
  [[nodiscard]] std::string name() const { return fmt::format("decode{}.c{}.w{}", units.size(), splits, warps); }

  /// A cache fills up as it is used, so its length counts as at least half of the most.
  [[nodiscard]] double microseconds(const DeviceFacts& device, SymbolValues values) const {
    using namespace rates::decode;
    const AttentionSizes fixed = layer.at(values);
    const int64_t keys = std::max(fixed.keys.number(), std::min<int64_t>(layer.keys.high() / 2, 1280));
    const auto waves = double(ceil_div((fixed.heads * fixed.queries).number() * splits, device.multiprocessors));
    return kLaunchMicroseconds + (splits > 1 ? kClusterMicroseconds : 0) - kMicrosecondsPerRound +
           waves * (kStartMicroseconds + double(ceil_div(keys, keys_in_round())) * kMicrosecondsPerRound +
                    double(warps) * kMicrosecondsPerWarp);
  }
};

class DecodeKernel {
 public:
  DecodeKernel(Lowering& lowering, const Decoding& decoding)
      : lowering_(lowering),
        decoding_(decoding),
        layer_(decoding.layer),
        writer_(lowering, "decode_attention.cuh", "decode_attention") {}

  void launch() {
    const Context& context = lowering_.context();
    int64_t appended = 0;
    int64_t early = 0;
    for (size_t side = 0; side < 2; ++side) {
      if (const Node* append = decoding_.appends[side]) place_in_cache(lowering_, *append);
      appended |= (decoding_.appends[side] ? 1 : 0) << side;
      early |= (decoding_.appends[side] || is_input(layer_.operands[side + 1]) ? 1 : 0) << side;
    }
    lowering_.allocate(layer_.unit->result, {0, 2, 1, 3});
    const bool is_one_step = layer_.queries.low() == 1 && (layer_.queries.high() == 1 || has_one_row(context.sizes));
    layer_.write_constants(writer_);
    writer_.divisor("queries", layer_.queries);
    writer_.constants({{"kSplits", decoding_.splits},
                       {"kUnroll", kKeysOfLane},
                       {"kSharedBytes", decoding_.shared_bytes()},
                       {"kKeyLanes", decoding_.key_lanes()},
                       {"kSharingHeads", layer_.group},
                       {"kAppendedSides", appended},
                       {"kEarlySides", early},
                       {"kOneStep", is_one_step}});
    writer_.function("Vec<float, 8> query(int head, int row, int unit)");
    give(writer_.read(layer_.operands[0], lanes(1, Index::variable("row", layer_.queries), layer_.depth)));
    writer_.code.close();
    write_sides();
    layer_.write_mask(writer_, 1);
    layer_.write_finish(writer_, layer_.width, 1);
    writer_.launch({.grid = {decoding_.splits, is_one_step ? layer_.heads : layer_.heads * layer_.queries, 1},
                    .threads = 32 * decoding_.warps,
                    .shared_bytes = decoding_.shared_bytes(),
                    .cluster = {decoding_.splits, 1, 1},
                    .blocks_per_multiprocessor = 16 / decoding_.warps},
                   decoding_.name(), decoding_.units);
  }

 private:
  /// Whether the class is one whose products have one row, and those rows are the queries.
  [[nodiscard]] bool has_one_row(const SizeClass& sizes) const {
    const Size rows = lowering_.graph()[layer_.unit->result].shape[0] * layer_.queries;
    return sizes.bounded(rows).high() == 1;
  }

  [[nodiscard]] bool is_input(ValueId value) const {
    const Context& context = lowering_.context();
    const Node* node = nullptr;
    while ((node = context.units.lazy(value)) && is_view(node->op)) value = node->inputs[0];
    return context.uses.producer(value) == kNone;
  }

  /// Eight numbers of a row, in a tensor with a head for each `group` of the queries'.
  [[nodiscard]] Lanes lanes(int64_t group, const Index& row, int64_t width) const {
    const Index head = Index::variable("head", layer_.heads);
    return lanes_along({head / layer_.heads_in_batch, head % layer_.heads_in_batch / group, row,
                        Index::variable("unit", width / 8) * 8},
                       3, 8);
  }

  void give(const Scalars& numbers) { writer_.code.line(fmt::format("return {};", vector_of(DType::F32, numbers))); }

  /// A function whose first parameter is `int side`. `body` writes each side's part, given its Append and its width.
  void by_side(std::string_view signature, const std::function<void(size_t, const Node*, int64_t)>& body) {
    writer_.function(signature);
    for (size_t side = 0; side < 2; ++side) {
      writer_.code.open(side == 0 ? "if (side == 0)" : "else");
      body(side, decoding_.appends[side], side == 0 ? layer_.depth : layer_.width);
      writer_.code.close();
    }
    writer_.code.close();
  }

  void write_sides() {
    const Index key = Index::variable("key", layer_.keys);
    by_side("int kept(int side)", [&](size_t, const Node* append, int64_t) {
      writer_.code.line(fmt::format("return {};", code_of(append ? append->as<op::Append>()->kept : layer_.keys)));
    });
    by_side("Vec<float, 8> stored(int side, int head, int key, int unit)",
            [&](size_t side, const Node* append, int64_t width) {
              Lanes places = lanes(layer_.group, key, width);
              for (Coords& coords : places) {
                if (!append && layer_.group > 1) coords.insert(coords.begin() + 2, 0);
              }
              give(writer_.read(append ? append->outputs[0] : layer_.operands[side + 1], places));
            });
    by_side("Vec<float, 8> update(int side, int head, int step, int unit)",
            [&](size_t, const Node* append, int64_t width) {
              const Lanes places = lanes(layer_.group, Index::variable("step", layer_.queries), width);
              give(append ? writer_.read(append->inputs[1], places) : Scalars(8, "0.0F"));
            });
    by_side("int start(int side, int head)", [&](size_t, const Node* append, int64_t) {
      const Index entry = Index::variable("head", layer_.heads) / layer_.heads_in_batch;
      writer_.code.line(fmt::format("return {};", append ? start_of_updates(writer_, lowering_, *append, entry) : "0"));
    });
    by_side("void keep(int side, int head, int key, int unit, const Vec<float, 8>& row)",
            [&](size_t, const Node* append, int64_t width) {
              if (append) writer_.write(append->outputs[0], lanes(layer_.group, key, width), elements_of("row", 8));
            });
  }

  Lowering& lowering_;
  const Decoding& decoding_;
  const AttentionLayer& layer_;
  KernelWriter writer_;
};

/// Notes the unit as the Append of the keys or of the values. False if it is neither, or if anything else in the
/// kernel would read what it writes.
bool take_append(const Context& context, const Unit& unit, Decoding& decoding) {
  const AttentionLayer& layer = decoding.layer;
  const op::Append& append = *unit.anchor->as<op::Append>();
  const Sizes& updates = context.graph[unit.anchor->inputs[1]].shape;
  if (!append.in_place || append.axis != 2 || updates.size() != 4 || updates[2] != layer.queries ||
      layer.queries.low() < 1) {
    return false;
  }
  const std::vector<ValueId>& inputs = layer.unit->anchor->inputs;
  const int64_t first = decoding.units.data() - context.units.all().data();
  const auto is_ready = [&](ValueId value) { return context.units.ready_after(value) < first; };
  if (!is_ready(inputs[0]) || !std::all_of(inputs.begin() + 3, inputs.end(), is_ready) ||
      !std::ranges::all_of(unit.anchor->inputs, is_ready)) {
    return false;
  }
  for (size_t side = 0; side < 2; ++side) {
    ValueId heads = layer.operands[side + 1];
    const Node* lifted = context.units.lazy(heads);
    if (layer.group > 1 && lifted && lifted->as<op::Reshape>()) heads = lifted->inputs[0];
    const Sizes& shape = context.graph[inputs[side + 1]].shape;
    if (heads != unit.result ||
        context.graph[heads].shape != Sizes{shape[0], shape[1] / layer.group, shape[2], shape[3]})
      continue;
    decoding.appends[side] = unit.anchor;
    return decoding.units.size() == 3 || is_ready(inputs[2 - side]);
  }
  return false;
}

void offer_decoding(const Context& context, int64_t position, std::vector<Candidate>& candidates) {
  const std::span<const Unit> rest = std::span(context.units.all()).subspan(position);
  size_t appends = 0;
  while (appends < 2 && appends + 1 < rest.size() && rest[appends].anchor->as<op::Append>()) ++appends;
  const std::optional<AttentionLayer> layer = AttentionLayer::of(context, rest[appends]);
  if (!layer || context.sizes.most(layer->queries) > kMostQueries || (layer->heads * layer->queries).low() > 65535)
    return;
  if (layer->depth % 8 != 0 || layer->width % 8 != 0 || std::max(layer->depth, layer->width) > 256) return;
  Decoding decoding{*layer, rest.first(appends + 1)};
  for (const Unit& unit : rest.first(appends)) {
    if (!take_append(context, unit, decoding)) return;
  }
  for (; decoding.splits <= (has_clusters(context) ? 8 : 1); decoding.splits *= 2) {
    for (const int64_t warps : {8, 16}) {
      decoding.warps = warps;
      if (decoding.splits * warps > 8 && decoding.keys_in_round() / 2 >= layer->keys.high()) break;
      const auto estimate = [&](SymbolValues values) { return decoding.microseconds(context.device, values); };
      candidates.push_back({decoding.name(), context.sizes.mean(estimate),
                            [decoding](Lowering& lowering) { DecodeKernel(lowering, decoding).launch(); },
                            std::ssize(decoding.units)});
    }
  }
}

const RegisterTactic kDecoding(offer_decoding);

}  // namespace
}  // namespace pn::cuda
