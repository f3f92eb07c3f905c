// Convolutions over at most four channels, with a following max pooling, on kernels/stem.cuh. Quantised ones multiply
// in FP16, which holds bytes exactly.
#include <algorithm>

#include "cuda/lower/rates.h"
#include "cuda/tactics/product/epilogue.h"
#include "route/confine_nan.h"

namespace pn::cuda {
namespace {

struct StemPlan {
  Product product;
  const Unit* pooling = nullptr;
  ProductAxis pool_y, pool_x;     // With no pooling, they change nothing.
  int64_t height = 0, width = 0;  // Of a tile of the final result.
  int64_t threads = 0;

  [[nodiscard]] int64_t pixel() const { return product.x.stride % 2 == 0 ? 4 : 8; }  // Keeps windows 16-byte aligned.
  [[nodiscard]] int64_t steps_per_row() const { return ceil_div(product.x.filter * pixel(), 16); }
  [[nodiscard]] int64_t steps() const { return product.y.filter * steps_per_row(); }
  [[nodiscard]] int64_t warp_columns() const { return product.channels % 32 == 0 ? 32 : 16; }
  [[nodiscard]] int64_t columns() const { return round_up(product.channels, warp_columns()); }
  [[nodiscard]] int64_t tile_height() const { return (height - 1) * pool_y.stride + pool_y.filter; }
  [[nodiscard]] int64_t tile_width() const { return (width - 1) * pool_x.stride + pool_x.filter; }
  [[nodiscard]] int64_t patch_height() const { return (tile_height() - 1) * product.y.stride + product.y.filter; }
  [[nodiscard]] int64_t patch_width() const {
    return (tile_width() - 1) * product.x.stride + steps_per_row() * 16 / pixel();
  }
  [[nodiscard]] Sizes tiles() const {
    return {product.images, ceil_div(pool_y.output, height), ceil_div(pool_x.output, width)};
  }
  [[nodiscard]] int64_t registers() const { return steps() * warp_columns() / 4 + 56; }
  [[nodiscard]] DType multiplied() const { return product.input_type == DType::BF16 ? DType::BF16 : DType::F16; }

  [[nodiscard]] int64_t shared_bytes() const {
    return 4 * product.table_rows() * columns() + 2 * pixel() * patch_height() * patch_width() +
           (pooling ? 2 * tile_height() * tile_width() * (columns() + 8) : 0);
  }
  [[nodiscard]] int64_t resident(const DeviceFacts& device) const {
    return std::min({device.shared_bytes_per_multiprocessor / (shared_bytes() + 1024),
                     512 / registers() * 128 / threads, 1024 / threads});
  }
  [[nodiscard]] std::string name() const {
    return fmt::format("stem{}.{}x{}.w{}", pooling ? 2 : 1, height, width, threads / 32);
  }

  [[nodiscard]] double microseconds(const DeviceFacts& device, SymbolValues values) const {
    using namespace rates::stem;
    const double tiles_each = ceil_div(std::max<int64_t>(element_count(tiles().at(values)), 1), device.multiprocessors);
    const double together = std::min<double>(resident(device), tiles_each);
    const double tasks = ceil_div(tile_height() * tile_width(), 16) * ceil_div(columns(), warp_columns());
    const double mmas = steps() * warp_columns() / 8.0;
    const double task = mmas * kCyclesPerMma + warp_columns() / 8.0 * product.epilogue_work + kCyclesPerTask;
    const int64_t loaded_pixels = patch_height() * patch_width();
    const int64_t pooled_elements = pooling ? height * width * columns() : 0;
    const int64_t load_rounds = ceil_div(loaded_pixels, 6 * threads);
    const double work =
        tasks * task + loaded_pixels * kCyclesPerLoadedPixel + pooled_elements * kCyclesPerPooledElement;
    const double latency = load_rounds * kCyclesPerLoadRound + work * std::max(1.0, kSaturatingThreads / threads);
    const double cycles = kStartCycles + tiles_each * std::max(work * kContention, latency / together);
    const double bytes =
        4.0 * product.depth * (product.images * product.y.input * product.x.input).at(values) +
        (product.images * pool_y.output * pool_x.output).at(values) * product.channels * product.result_size;
    return std::max(kLaunchMicroseconds + cycles / kCyclesPerMicrosecond,
                    streaming_microseconds(device, bytes) + kExposedBesideMemory * cycles / kCyclesPerMicrosecond);
  }
};

/// For each warp's columns, step and pair of 8-column tiles: every lane's four words of fragments.
Tensor stem_weights(const StemPlan& plan, const Tensor& weights) {
  const Product& product = plan.product;
  const int64_t vector = plan.warp_columns() / 4;
  Tensor packed(plan.multiplied(), {plan.columns() / plan.warp_columns(), plan.steps(), vector / 4, 32, 8});
  for (int64_t i = 0; i < packed.count(); ++i) {
    const int64_t element = i % 8;
    const int64_t lane = i / 8 % 32;
    const int64_t tile = i / 256 % (vector / 4) * 2 + element / 4;
    const int64_t step = i / (64 * vector) % plan.steps();
    const int64_t channel =
        i / (64 * vector * plan.steps()) * plan.warp_columns() + lane / 8 * vector + tile * 2 + lane / 4 % 2;
    const int64_t along = step % plan.steps_per_row() * 16 + element / 2 % 2 * 8 + lane % 4 * 2 + element % 2;
    const int64_t tap_x = along / plan.pixel();
    const int64_t colour = along % plan.pixel();
    if (channel >= product.channels || tap_x >= product.x.filter || colour >= product.depth) continue;
    packed.set_real(i,
                    weights.real(((channel * product.depth + colour) * product.y.filter + step / plan.steps_per_row()) *
                                     product.x.filter +
                                 tap_x));
  }
  return packed;
}

void write_pixel(KernelWriter& writer, const Graph& graph, const Product& product) {
  constexpr int64_t kFar = int64_t{1} << 31;
  writer.function("Vec<float, 4> pixel(int image, int y, int x)");
  const Coords first{Index::variable("image", product.images), 0, Index::ranged("y", -kFar, kFar),
                     Index::ranged("x", -kFar, kFar)};
  Scalars values = writer.read_padded(product.input, lanes_along(first, 1, product.depth), "0.0F");
  if (const auto& grid = graph[product.input].quantization; grid && product.element_size() == 1) {
    for (std::string& value : values) {
      value = fmt::format("{} * {}", value, writer.calibrated(1.0 / grid->scales[0]));
    }
  }
  writer.code.line(fmt::format("return {{{{{}}}}};", joined(values)));
  writer.code.close();
}

void write_pooled_finish(KernelWriter& writer, const StemPlan& plan) {
  writer.function("void finish_pooled(int image, int y, int x, int unit, const Vec<float, 8>& values)");
  writer.code.line(
      fmt::format("if (y >= {} || x >= {}) return;", code_of(plan.pool_y.output), code_of(plan.pool_x.output)));
  const Coords first{Index::variable("image", plan.product.images), Index::variable("unit", plan.columns() / 8) * 8,
                     Index::variable("y", plan.pool_y.output), Index::variable("x", plan.pool_x.output)};
  writer.finish(*plan.pooling, lanes_along(first, 1, 8), elements_of("values", 8));
  writer.code.close();
}

void emit_stem(Lowering& lowering, const StemPlan& plan) {
  const Product& product = plan.product;
  const DeviceFacts& device = lowering.context().device;
  const int64_t patch_turns = ceil_div(plan.patch_height() * plan.patch_width(), plan.threads);
  KernelWriter writer(lowering, "stem.cuh", "stem");
  writer.alias("Multiplied", plan.multiplied());
  write_geometry(writer, product);
  for (const auto& [name, value] : std::initializer_list<std::pair<const char*, int64_t>>{
           {"kPixel", plan.pixel()},
           {"kStepsPerRow", plan.steps_per_row()},
           {"kWarpColumns", plan.warp_columns()},
           {"kTileHeight", plan.tile_height()},
           {"kTileWidth", plan.tile_width()},
           {"kPatchHeight", plan.patch_height()},
           {"kPatchWidth", plan.patch_width()},
           {"kTileStepY", plan.height * plan.pool_y.stride},
           {"kTileStepX", plan.width * plan.pool_x.stride},
           {"kLoadBatch", ceil_div(patch_turns, ceil_div(patch_turns, 7))},
           {"kPools", plan.pooling != nullptr},
           {"kPoolHeight", plan.pool_y.filter},
           {"kPoolWidth", plan.pool_x.filter},
           {"kPoolStrideY", plan.pool_y.stride},
           {"kPoolStrideX", plan.pool_x.stride},
           {"kPoolPadY", plan.pool_y.pad_before},
           {"kPoolPadX", plan.pool_x.pad_before}}) {
    writer.constant(name, value);
  }
  const Sizes tiles = plan.tiles();
  writer.extent("tiles", tiles.count());
  writer.divisor("tiles_down", tiles[1]);
  writer.divisor("tiles_across", tiles[2]);
  const Tensor& weights = *lowering.graph()[product.unit->anchor->inputs[1]].constant;
  const Tensor packed =
      lowering.context().cache.packed({weights}, fmt::format("stem {} {}", plan.pixel(), shape_text(weights.shape())),
                                      [&] { return stem_weights(plan, weights); });
  writer.pointer("weights", lowering.add_constant(packed), DType::U8, Access::Read);
  write_pixel(writer, lowering.graph(), product);
  write_epilogue(writer, lowering, product, {plan.columns(), plan.warp_columns(), plan.warp_columns() / 4},
                 plan.pooling ? Ending::Return : Ending::Store);
  if (plan.pooling != nullptr) {
    lowering.allocate_image(plan.pooling->result);
    write_pooled_finish(writer, plan);
  }
  writer.launch({.grid = {std::clamp<int64_t>(lowering.context().sizes.most(tiles.count()), 1,
                                              device.multiprocessors * plan.resident(device)),
                          1, 1},
                 .threads = plan.threads,
                 .shared_bytes = plan.shared_bytes(),
                 .blocks_per_multiprocessor = plan.resident(device)},
                plan.name(), {product.unit, plan.pooling ? 2U : 1U});
}

/// Takes in the next unit, if it is a max pooling and all that reads the convolution. FP16 must hold what is pooled.
bool add_pooling(const Context& context, int64_t position, StemPlan& plan) {
  if (position + 1 == std::ssize(context.units.all()) || plan.product.channels % 16 != 0) return false;
  const Unit& next = context.units.all()[position + 1];
  const auto* pool = next.anchor->as<op::Pool>();
  const ValueId between = plan.product.unit->result;
  const Value& stored = context.graph[between];
  if (!pool || pool->combine != op::Combine::Max || next.anchor->inputs[0] != between ||
      context.uses.only_reader(between) == kNone)
    return false;
  if (stored.quantization ? stored.quantization->scales[0] > 100 || stored.quantization->scales[0] < 1e-5
                          : stored.type != DType::F16)
    return false;
  const Sizes& result = context.graph[next.result].shape;
  const auto axis_of = [&](size_t i) {
    return ProductAxis{stored.shape[i + 2],       result[i + 2],
                       pool->kernel[i],           pool->window.strides[i],
                       pool->window.dilations[i], pool->window.pad_before[i]};
  };
  plan.pooling = &next;
  plan.pool_y = axis_of(0);
  plan.pool_x = axis_of(1);
  return plan.pool_y.dilation * plan.pool_x.dilation == 1 && plan.pool_y.filter * plan.pool_x.filter <= 25;
}

void offer_stem_tiles(const Context& context, StemPlan plan, std::vector<Candidate>& candidates) {
  constexpr size_t kMost = 10;
  std::vector<Candidate> found;
  const int64_t column_warps = plan.columns() / plan.warp_columns();
  for (const auto& [height, width] : {std::pair(2, 14),
                                      {4, 7},
                                      {4, 8},
                                      {4, 14},
                                      {4, 16},
                                      {7, 7},
                                      {7, 14},
                                      {8, 16},
                                      {4, 32},
                                      {8, 32},
                                      {16, 32},
                                      {16, 16},
                                      {8, 56},
                                      {8, 64}}) {
    for (const int64_t warps : {4, 6, 8, 12}) {
      plan.height = height;
      plan.width = width;
      plan.threads = 32 * warps;
      if (warps % column_warps != 0 || plan.resident(context.device) == 0) continue;
      const auto estimate = [&](SymbolValues values) { return plan.microseconds(context.device, values); };
      found.push_back({plan.name(), context.sizes.mean(estimate),
                       [plan](Lowering& lowering) { emit_stem(lowering, plan); }, plan.pooling ? 2 : 1});
    }
  }
  std::ranges::stable_sort(found, {}, &Candidate::microseconds);
  candidates.insert(candidates.end(), found.begin(), found.begin() + std::min(found.size(), kMost));
}

void offer_stem(const Context& context, int64_t position, std::vector<Candidate>& candidates) {
  const auto product = Product::of(context, context.units.all()[position]);
  if (!product || !product->is_plain() || !product->is_convolution || context.graph[product->input].rank() != 4 ||
      product->depth > 4)
    return;
  if (product->input_type == DType::F32 || product->x.dilation * product->y.dilation != 1) return;
  StemPlan plan{*product, nullptr, {.output = product->y.output}, {.output = product->x.output}};
  plan.product.zero_point = 0;  // The patch holds the input without it.
  if (plan.registers() > 200 || context.choices.on(kConfineNan)) return;
  offer_stem_tiles(context, plan, candidates);
  if (add_pooling(context, position, plan)) offer_stem_tiles(context, plan, candidates);
}

const RegisterTactic kStem(offer_stem);

}  // namespace
}  // namespace pn::cuda
