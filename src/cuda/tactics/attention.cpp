// Attention on kernels/attention.cuh, for every GPU with tensor cores.
#include "cuda/tactics/attention_tile.h"
#include "cuda/tactics/constant_mask.h"

namespace pn::cuda {
namespace {

void write_flash_mask(KernelWriter& writer, Lowering& lowering, const AttentionLayer& shape,
                      const AttentionTile& tile) {
  const std::optional<Tensor> table =
      shape.is_masked() && shape.keys.is_number()
          ? mask_fragments(lowering.context(), shape.unit->anchor->inputs[3], shape.mask_shape(lowering.graph()),
                           round_up(shape.keys.number(), tile.chunk()))
          : std::nullopt;
  writer.constant("kHasFragments", table ? 1 : 0);
  if (!table) return shape.write_mask(writer, 1);
  const Shape& layout = table->shape();
  const Index head = Index::variable("head", shape.heads);
  const Coords coords{head / shape.heads_in_batch % layout[0],
                      head % shape.heads_in_batch % layout[1],
                      Index::variable(fmt::format("min(row_tile, {})", layout[2] - 1), layout[2]),
                      0,
                      0,
                      0};
  const std::string base = writer.pointer({}, lowering.add_constant(*table), DType::F16, Access::Read);
  writer.function("const f16* mask_fragments(int head, int row_tile)");
  writer.code.line(fmt::format("return {} + ({});", base, dot(coords, dense_strides(Sizes(layout))).text()));
  writer.code.close();
}

void emit_attention(Lowering& lowering, const AttentionLayer& shape, const AttentionTile& tile,
                    const std::string& name) {
  const std::array<Placement, 3> operands = shape.place(lowering);
  KernelWriter writer(lowering, "attention.cuh", "attention");
  shape.write_constants(writer);
  tile.write_constants(writer);
  const Index head = Index::variable("head", shape.heads);
  const Size& heads = shape.heads_in_batch;
  for (size_t i = 0; i < 3; ++i) {
    const Sizes& strides = operands[i].view.strides;
    write_operand(writer, i, operands[i], shape.type,
                  head / heads * strides[0] + head % heads / (i > 0 ? shape.group : 1) * strides[1]);
  }
  write_flash_mask(writer, lowering, shape, tile);
  const bool skips = shape.is_worth_skipping(lowering.context().sizes) && shape.keys.high() > tile.chunk();
  writer.constant("kIsMasked", shape.is_masked() ? 1 : 0);
  writer.constant("kSkips", skips ? 1 : 0);
  if (skips) shape.write_reach(writer, lowering);
  shape.write_finish(writer, tile.slice, tile.vector());
  writer.launch(tile.geometry(shape, shape), name, {shape.unit, 1});
}

void offer_attention(const Context& context, int64_t position, std::vector<Candidate>& candidates) {
  const auto found = AttentionLayer::of(context, context.units.all()[position]);
  if (!found || !found->suits_tensor_cores(context.device)) return;
  const AttentionLayer& shape = *found;
  for (const AttentionTile& tile : attention_tiles(shape, context.sizes)) {
    if (tile.geometry(shape, shape).shared_bytes > context.device.shared_bytes_per_block) continue;
    const std::string name = tile.name("flash");
    const auto estimate = [&](SymbolValues values) { return tile.microseconds(shape, context.device, values); };
    candidates.push_back(
        {name, context.sizes.mean(estimate), [=](Lowering& lowering) { emit_attention(lowering, shape, tile, name); }});
  }
}

const RegisterTactic kAttention(offer_attention);

}  // namespace
}  // namespace pn::cuda
