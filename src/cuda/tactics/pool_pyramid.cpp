// Runs of max poolings that keep the image's size, on kernels/pool_pyramid.cuh.
#include <algorithm>

#include "cuda/lower/rates.h"
#include "cuda/lower/sweep.h"

namespace pn::cuda {
namespace {

bool keeps_size(const Graph& graph, const Unit& unit) {
  const auto* pool = unit.anchor->as<op::Pool>();
  const Value& result = graph[unit.result];
  if (pool == nullptr || unit.epilogue != nullptr || pool->combine != op::Combine::Max || result.rank() != 4)
    return false;
  const op::Window& window = pool->window;
  const auto touches_image = [&](size_t axis) {
    return std::max(window.pad_before[axis], window.pad_after[axis]) < pool->kernel[axis];
  };
  return register_name(result.logical_type()) == "f32" && result.shape == graph[unit.anchor->inputs[0]].shape &&
         window.strides == Shape{1, 1} && window.dilations == Shape{1, 1} && touches_image(0) && touches_image(1);
}

/// Whether halves lose nothing of the input. Steps of one grid round to halves and back, if those have their range.
bool fits_halves(const Graph& graph, const std::vector<ValueId>& planes) {
  const Value& input = graph[planes[0]];
  const auto& grid = input.quantization;
  if (!grid) return input.type == DType::F16;
  const auto is_on_grid = [&](ValueId plane) {
    return graph[plane].type == input.type && graph[plane].quantization == grid;
  };
  return (input.type == DType::I8 || input.type == DType::U8) && grid->scales.size() == 1 &&
         grid->scales[0] > 0x1p-14F && grid->scales[0] < 0x1p7F && std::ranges::all_of(planes, is_on_grid);
}

/// The bytes of one pixel in shared memory.
int64_t pixel_bytes(const Graph& graph, const std::vector<ValueId>& planes, int64_t channels) {
  return channels * (channels > 1 && fits_halves(graph, planes) ? 2 : 4);
}

/// `planes` is the input, then each unit's result.
void emit_pyramid(Lowering& lowering, std::span<const Unit> units, const std::vector<ValueId>& planes, int64_t channels,
                  const std::string& name) {
  const Sizes& shape = lowering.graph()[planes[0]].shape;
  const Size pixels = shape[2] * shape[3];
  const Sweep blocks({shape[0], shape[1], 1, 1}, dense_order(4), 1, channels);
  Lanes lanes = blocks.lanes("number");
  for (Coords& coords : lanes)
    std::ranges::copy(unflatten(Index::variable("pixel", pixels), {shape[2], shape[3]}), coords.begin() + 2);

  KernelWriter writer(lowering, "pool_pyramid.cuh", "pool_pyramid");
  writer.extent("height", shape[2]);
  writer.extent("width", shape[3]);
  writer.divisor("width", shape[3]);
  writer.constant("kChannels", channels);
  const int64_t bytes = pixel_bytes(lowering.graph(), planes, channels);
  writer.constant("kHalves", bytes == channels * 2 ? 1 : 0);
  writer.function("auto load(int number, int pixel)");
  writer.code.line(fmt::format("return {};", vector_of(DType::F32, writer.read(planes[0], lanes))));
  writer.code.close();
  Scalars calls;
  for (const Unit& unit : units) {
    const op::Pool& pool = *unit.anchor->as<op::Pool>();
    const std::string pooling = fmt::format(
        "Pooling<{}, {}, {}, {}, {}, {}>", std::ranges::find(planes, unit.anchor->inputs[0]) - planes.begin(),
        calls.size() + 1, pool.kernel[0], pool.kernel[1], pool.window.pad_before[0], pool.window.pad_before[1]);
    lowering.allocate_image(unit.result);
    writer.function(fmt::format("void store({}, int number, int pixel, const Vec<float, kChannels>& values)", pooling));
    writer.write(unit.result, lanes, elements_of("values", channels));
    writer.code.close();
    calls.push_back(fmt::format("Runner::run(*this, {}{{}});", pooling));
  }
  writer.code.line("template <class Runner>");
  writer.function("void run_all()");
  for (const std::string& call : calls) writer.code.line(call);
  writer.code.close();
  const int64_t usual = std::max<int64_t>(lowering.context().sizes.most(pixels), 1);
  writer.launch({.grid = {blocks.items(), 1, 1},
                 .threads = round_up(ceil_div(usual, ceil_div(usual, 512)), 32),
                 .shared_bytes = (std::ssize(planes) + 1) * shape[2].high() * shape[3].high() * bytes},
                name, units);
}

const RegisterTactic kPoolPyramid([](const Context& context, int64_t position, std::vector<Candidate>& candidates) {
  const std::span<const Unit> units = std::span(context.units.all()).subspan(position);
  if (!units[0].anchor->as<op::Pool>()) return;
  std::vector<ValueId> planes{units[0].anchor->inputs[0]};
  double taps = 0;
  for (const Unit& unit : units.first(std::min<size_t>(units.size(), 4))) {
    if (!keeps_size(context.graph, unit) || std::ranges::count(planes, unit.anchor->inputs[0]) == 0) return;
    planes.push_back(unit.result);
    taps += double(unit.anchor->as<op::Pool>()->kernel[0] + unit.anchor->as<op::Pool>()->kernel[1]);
    const Value& result = context.graph[unit.result];
    const auto run = units.first(planes.size() - 1);
    const int64_t pixels = (result.shape[2] * result.shape[3]).typical();
    const double most_pixels = double(result.shape[2].high()) * double(result.shape[3].high());
    for (const int64_t channels : {1, 2, 4, 8, 16}) {
      const int64_t bytes = pixel_bytes(context.graph, planes, channels);
      if (!result.shape[1].is_multiple_of(channels) ||
          most_pixels * double((std::ssize(planes) + 1) * bytes) > double(context.device.shared_bytes_per_block))
        continue;
      using namespace rates::pyramid;
      const int64_t blocks = (result.shape[0] * result.shape[1]).typical() / channels;
      const auto waves = double(ceil_div(blocks, context.device.multiprocessors));
      // Each access to memory costs a whole sector, however few channels it moves.
      const double accesses = double(pixels * std::ssize(planes)) * (waves + double(blocks) / kSectorsPerCycle);
      const int64_t bank_conflicts = ceil_div(bytes, 16);
      const double cycles =
          waves * double(pixels) * taps * double(bytes * bank_conflicts + 4) / kSharedBytesPerCycle + accesses;
      const std::string name = fmt::format("pyramid{}.{}", run.size(), channels);
      candidates.push_back({name,
                            kLaunchMicroseconds + kStartMicroseconds +
                                cycles * context.sizes.growth(result.count()) / kCyclesPerMicrosecond,
                            [=](Lowering& lowering) { emit_pyramid(lowering, run, planes, channels, name); },
                            std::ssize(run)});
    }
  }
});

}  // namespace
}  // namespace pn::cuda
