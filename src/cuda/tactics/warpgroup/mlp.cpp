// Two pointwise layers with a wide middle, and any norm before them, on kernels/mlp.cuh.
#include <algorithm>
#include <cstring>
#include <numeric>

#include "cuda/lower/rates.h"
#include "cuda/tactics/product/channel_table.h"
#include "cuda/tactics/product/epilogue.h"
#include "cuda/tactics/warpgroup/crew.h"

namespace pn::cuda {
namespace {

constexpr int64_t kHiddenChunk = 64;

/// The sum runs through all of `depth`, 16 bytes at a time.
std::vector<DepthRun> consecutive_runs(int64_t depth, int64_t element_size) {
  std::vector<DepthRun> runs;
  for (int64_t first = 0; first < depth; first += 16 / element_size) runs.push_back({0, first, 16 / element_size});
  return runs;
}

struct Mlp {
  std::span<const Unit> units;
  const Unit* norm = nullptr;
  Product first, second;
  int64_t columns = 0;  // The result's channels, and any more that the instruction has.
  Crew crew;
  int64_t stages = 0, grid = 0;

  [[nodiscard]] std::string name() const { return fmt::format("mlp{}.g{}", units.size(), crew.warpgroups); }
  [[nodiscard]] int64_t chunks() const { return ceil_div(first.channels, kHiddenChunk); }
  [[nodiscard]] int64_t padded_width() const { return chunks() * kHiddenChunk; }
  [[nodiscard]] int64_t padded_depth() const { return round_up(first.depth, 32); }
  [[nodiscard]] int64_t input_bytes() const { return padded_depth() * first.element_size(); }
  [[nodiscard]] int64_t row_bytes() const { return std::gcd<int64_t>(input_bytes(), 128); }
  [[nodiscard]] int64_t stage_bytes() const { return kHiddenChunk * (input_bytes() + columns * second.element_size()); }
  [[nodiscard]] int64_t shared_bytes() const {
    return stages * (stage_bytes() + 16) + 4 * (padded_width() * first.table_rows() + columns * second.table_rows()) +
           64;
  }
  /// The results, the input, and a chunk before and after its activation.
  [[nodiscard]] int64_t registers() const {
    return columns / 2 + input_bytes() / 8 + kHiddenChunk / 2 + kHiddenChunk * second.element_size() / 8 + 28;
  }

  bool plan(const Context& context, int64_t warpgroups) {
    crew = Crew::with_registers(warpgroups, 1, registers() + 16);
    if (crew.registers() < registers() || !crew.can_multiply(columns)) return false;
    const int64_t slabs = std::max<int64_t>(ceil_div(context.sizes.most(first.rows()), 64), 1);
    if (slabs < warpgroups) return false;
    for (stages = chunks(); shared_bytes() > context.device.shared_bytes_per_block && stages > 0;) --stages;
    // Blocks that must read their weights in each round are better few and full.
    const int64_t multiprocessors = context.device.multiprocessors;
    const int64_t rounds = ceil_div(slabs, multiprocessors * warpgroups);
    const bool is_even = stages < chunks() && context.sizes.samples.size() == 1;
    grid = is_even ? ceil_div(slabs, rounds * warpgroups) : std::min(slabs, multiprocessors);
    return stages >= std::min<int64_t>(chunks(), 3);
  }

  [[nodiscard]] double microseconds(const DeviceFacts& device, SymbolValues values) const {
    using namespace rates::mlp;
    const int64_t rows = first.rows().at(values), slabs = std::max<int64_t>(ceil_div(ceil_div(rows, 64), grid), 1);
    const auto rounds = double(ceil_div(slabs, crew.warpgroups)), together = double(std::min(slabs, crew.warpgroups));
    const auto weights = double(chunks() * stage_bytes());
    const double products = double(slabs) * 64 * weights / kProductBytesPerCycle;
    const double work = double(slabs) * 64 / kInstructionsPerCycle *
                        (double(first.channels) * (double(first.epilogue_work) + kInstructionsPerHidden) +
                         double(first.depth) * (kInstructionsPerInput + (norm ? kInstructionsPerNormalized : 0)) +
                         double(columns * second.epilogue_work));
    const double latency = rounds * (kLatencyCyclesPerRound + double(chunks()) * kLatencyCyclesPerChunk);
    const double loads = (stages == chunks() ? 1 : rounds) * weights / kLoadedBytesPerCycle;
    const double compute =
        (kStartCycles +
         std::max(loads, std::max(products, work) + (kExposed * std::min(products, work) + latency) / together)) /
        kCyclesPerMicrosecond;
    const double bytes =
        double(rows) * double(2 * first.depth + second.channels * (second.result_size + second.operand_size));
    const double memory = streaming_microseconds(device, bytes) - kLaunchMicroseconds;
    return kLaunchMicroseconds + std::max(compute, memory) + kExposedBesideMemory * std::min(compute, memory);
  }

  /// As a matrix whose rows are in the order in which the kernel holds the input's channels.
  [[nodiscard]] Tensor reordered_weights(const Context& context) const {
    const Tensor& weights = context.graph[first.unit->anchor->inputs[1]].constant.value();
    return context.cache.packed({weights}, fmt::format("mlp {} {}", first.is_convolution, first.depth), [&] {
      const int64_t size = first.element_size(), in_word = 4 / size;
      Tensor matrix(weights.type(), {padded_depth(), padded_width()});
      for (int64_t row = 0; row < padded_depth(); ++row) {
        const int64_t word = row % 32 / (4 * in_word), lane = row / in_word % 4;
        const int64_t channel = row / 32 * 32 + 8 * lane + word * in_word + row % in_word;
        for (int64_t column = 0; column < first.channels && channel < first.depth; ++column) {
          const int64_t from =
              first.is_convolution ? column * first.depth + channel : channel * first.channels + column;
          std::memcpy(matrix.data() + (row * padded_width() + column) * size, weights.data() + from * size, size);
        }
      }
      return matrix;
    });
  }

  void write_input(KernelWriter& writer, const Graph& graph) const {
    const ValueId source = norm ? norm->anchor->inputs[0] : first.input;
    const Lanes lanes = first.lanes_in(graph[source].shape, Index::variable("vector", first.depth / 8) * 8, 8);
    const op::Normalize* form = norm ? norm->anchor->as<op::Normalize>() : nullptr;
    writer.alias("Input", first.input_type);
    writer.constants(
        {{"kInputChannels", first.depth}, {"kNormalizes", form != nullptr}, {"kCentred", form && form->centred}});
    if (form) writer.getter("float epsilon", literal(form->epsilon, DType::F32));
    writer.function("Vec<float, 8> load_input(int row, int vector)");
    writer.code.line(fmt::format("return {};", vector_of(DType::F32, writer.read(source, lanes))));
    writer.code.close();
    writer.function("auto input_words(int row, int vector, const Vec<float, 8>& values)");
    const Scalars values =
        norm ? writer.apply_epilogue(*norm, lanes, elements_of("values", 8)) : elements_of("values", 8);
    writer.code.line(fmt::format("return stored_words<Input>({}, {});", vector_of(DType::F32, values),
                                 writer.rounding_of(first.input, first.input_type)));
    writer.code.close();
  }

  void write_hidden(KernelWriter& writer, Lowering& lowering) const {
    const int64_t in_word = 4 / second.element_size();
    const ProductPacking packing{false,   padded_width(), padded_depth(),
                                 1,       padded_width(), padded_width(),
                                 in_word, row_bytes(),    consecutive_runs(padded_depth(), first.element_size())};
    writer.pointer("first_weights", lowering.add_packed({{reordered_weights(lowering.context())}, packing}), DType::U8,
                   Access::Read);
    writer.pointer("hidden_table", add_channel_table(lowering, first, kHiddenChunk), DType::F32, Access::Read);
    writer.alias("Hidden", second.input_type);
    writer.alias("HiddenSum", is_float(first.input_type) ? DType::F32 : DType::I32);
    writer.constants(
        {{"kHiddenChannels", first.channels}, {"kHiddenTableRows", first.table_rows()}, {"kRowBytes", row_bytes()}});
    writer.function(fmt::format("u32 hidden_word(const Vec<float, {}>& sums, const float* table)", in_word));
    const Scalars results = write_inner_epilogue(writer, lowering, first, {kHiddenChunk, kHiddenChunk, in_word});
    writer.code.line(fmt::format("return stored_words<Hidden>({}, {}).at[0];", vector_of(DType::F32, results),
                                 writer.rounding_of(second.input, second.input_type)));
    writer.code.close();
  }

  void emit(Lowering& lowering) const {
    KernelWriter writer(lowering, "mlp.cuh", "mlp");
    crew.write_constants(writer);
    writer.extent("rows", first.rows());
    const int64_t vector = second.vector(columns);
    const int64_t operand_words = std::max<int64_t>(vector * second.operand_size / 4, 1);
    writer.constants(
        {{"kStages", stages},
         {"kGrid", grid},
         {"kSharedBytes", shared_bytes()},
         {"kFetchAhead", std::max<int64_t>((crew.registers() - registers() + input_bytes() / 8) / operand_words, 2)}});
    write_input(writer, lowering.graph());
    write_hidden(writer, lowering);
    write_weights(writer, lowering, second, vector, kHiddenChunk * second.element_size(),
                  consecutive_runs(padded_width(), second.element_size()));
    write_epilogue(writer, lowering, second, {columns, columns, vector});
    writer.launch({.grid = {grid, 1, 1}, .threads = crew.threads(), .shared_bytes = shared_bytes()}, name(), units);
  }
};

bool is_narrow_and_pointwise(const Product& product) {
  return product.is_pointwise() && product.groups == 1 && product.element_size() <= 2 && product.biases() == 1 &&
         product.x.pad_before + product.y.pad_before + product.z.pad_before == 0;
}

/// Whether `norm` normalises the rows that `product` alone reads.
bool normalizes_rows_of(const Context& context, const Unit& norm, const Product& product) {
  const auto* form = norm.anchor->as<op::Normalize>();
  return form != nullptr && !product.is_convolution && form->first_axis == context.graph[norm.result].rank() - 1 &&
         context.same_rows(product.input) == norm.result && context.feeds_only(norm.result, *product.unit->anchor);
}

const RegisterTactic kMlp([](const Context& context, int64_t position, std::vector<Candidate>& candidates) {
  const std::span<const Unit> units = std::span(context.units.all()).subspan(position);
  const int64_t norms = units[0].anchor->as<op::Normalize>() ? 1 : 0;
  if (std::ssize(units) < norms + 2 || !context.feeds_only(units[norms].result, *units[norms + 1].anchor)) return;
  const std::optional<Product> first = Product::of(context, units[norms]);
  if (!first || !is_narrow_and_pointwise(*first) || first->depth % 8 != 0 || first->depth > 256 ||
      first->channels % 16 != 0 || first->channels < kHiddenChunk ||
      !reads_only_channel_constants(context.graph, *first) ||
      (norms > 0 && !normalizes_rows_of(context, units[0], *first))) {
    return;
  }
  for (const Product& second : Product::starting_at(context, position + norms + 1)) {
    constexpr std::array kWidths{32, 48, 64, 80, 96, 112, 128, 192, 256};
    const auto width = std::ranges::lower_bound(kWidths, second.channels);
    const ValueId middle = second.is_convolution ? second.input : context.same_rows(second.input);
    if (width == kWidths.end() || second.gate || second.heads || !is_narrow_and_pointwise(second) ||
        middle != first->unit->result || second.is_convolution != first->is_convolution ||
        !second.suits_columns(*width) || !has_warpgroups(context)) {
      continue;
    }
    Mlp mlp{units.first(norms + 1 + second.units().size()), norms > 0 ? units.data() : nullptr, *first, second, *width};
    for (const int64_t warpgroups : {1, 2, 3}) {
      if (!mlp.plan(context, warpgroups)) continue;
      const double time =
          context.sizes.mean([&](SymbolValues values) { return mlp.microseconds(context.device, values); });
      candidates.push_back({mlp.name(), time * context.price_of_repacking(),
                            [mlp](Lowering& lowering) { mlp.emit(lowering); }, std::ssize(mlp.units)});
    }
  }
});

}  // namespace
}  // namespace pn::cuda
