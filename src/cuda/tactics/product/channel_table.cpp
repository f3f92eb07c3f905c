#include "cuda/tactics/product/channel_table.h"

#include <algorithm>

#include "base/hash.h"

namespace pn::cuda {
namespace {

/// Whether a tap meets the input, rather than its padding, for the windows of a zone.
bool tap_is_inside(const ProductAxis& axis, int64_t zone, int64_t tap) {
  const int64_t most = axis.clipped_before();
  const int64_t before = most - (axis.may_clip_both_ends() ? zone % (most + 1) : std::min(zone, most));
  const int64_t after = axis.may_clip_both_ends() ? zone / (most + 1) : std::max<int64_t>(zone - most, 0);
  return tap >= before && tap < axis.filter - after;
}

/// For each bias, the taps that meet the input and so its zero point.
std::vector<Shape> taps_at_zero_point(const Product& product) {
  const auto is_inside = [&](int64_t zone, int64_t tap) {
    for (const ProductAxis* axis : {&product.x, &product.y, &product.z}) {
      const int64_t zones = axis->zones();
      if (!tap_is_inside(*axis, zone % zones, tap % axis->filter)) return false;
      zone /= zones;
      tap /= axis->filter;
    }
    return true;
  };
  std::vector<Shape> taps(product.biases());
  for (int64_t zone = 0; zone < std::ssize(taps) && product.zero_point != 0; ++zone) {
    for (int64_t tap = 0; tap < product.taps(); ++tap) {
      if (is_inside(zone, tap)) taps[zone].push_back(tap);
    }
  }
  return taps;
}

std::string zone_of(const ProductAxis& axis, const Index& window) {
  const Index first = window * axis.stride - axis.pad_before;
  const auto taps_within = [&](const Index& padding, int64_t most) {
    if (most == 0) return std::string("0");
    return fmt::format("min(quot(max({}, 0), {}), {})", (padding + (axis.dilation - 1)).text(), axis.dilation, most);
  };
  return fmt::format("({} - {} + {} * {})", axis.clipped_before(), taps_within(first * -1, axis.clipped_before()),
                     taps_within(first + axis.reach() + 1 - axis.input, axis.clipped_after()),
                     axis.may_clip_both_ends() ? axis.clipped_before() + 1 : 1);
}

/// For each channel and then each tap, the sum of the weights as they are stored.
std::vector<double> weight_sums(const Product& product, const Tensor& weights) {
  std::vector<double> sums(product.channels * product.taps());
  const Tensor wide = weights.converted(DType::F32);
  const float* next = wide.as<float>().data();
  const int64_t run = product.is_convolution ? product.taps() : product.channels;
  for (int64_t first = 0; first < std::ssize(sums); first += run) {
    for (int64_t i = 0; i < product.depth; ++i) {
      for (int64_t j = first; j < first + run; ++j) sums[j] += *next++;
    }
  }
  return sums;
}

/// A product's own rows, as [channels, rows].
Tensor channel_rows(const Graph& graph, const Product& product) {
  const Node& anchor = *product.unit->anchor;
  const Value& weights = graph[anchor.inputs[1]];
  const auto& input_grid = graph[product.input].quantization;
  const std::vector<ValueId> constants = channel_constants_of(graph, product);
  std::vector<double> sums;
  if (product.zero_point != 0 || product.may_read_norm) sums = weight_sums(product, weights.constant.value());
  const std::vector<Shape> zones = taps_at_zero_point(product);
  std::vector<float> table;
  for (int64_t channel = 0; channel < product.channels; ++channel) {
    const auto entry_of = [&](ValueId constant) {
      return graph[constant].constant.value().real(channel % graph[constant].count().number());
    };
    double scale = 1;
    if (weights.quantization && input_grid) {
      scale = double{input_grid->scales[0]} *
              weights.quantization->scales[channel % std::ssize(weights.quantization->scales)];
    }
    std::vector<double> entries(zones.size(), product.is_convolution ? entry_of(anchor.inputs[2]) : 0);
    for (size_t zone = 0; zone < zones.size(); ++zone) {
      for (const int64_t tap : zones[zone])
        entries[zone] -= scale * product.zero_point * sums[channel * product.taps() + tap];
    }
    if (weights.quantization) entries.push_back(scale);
    for (const ValueId constant : constants) entries.push_back(entry_of(constant));
    if (product.may_read_norm) entries.push_back(sums[channel]);
    table.insert(table.end(), entries.begin(), entries.end());
  }
  return Tensor::from_floats({product.channels, std::ssize(table) / product.channels}, table);
}

Tensor remembered_rows(const Context& context, const Product& product) {
  const Graph& graph = context.graph;
  std::vector<Tensor> sources;
  Writer recipe;
  recipe(product.zero_point, product.is_convolution, product.may_read_norm);
  for (const ProductAxis& axis : {product.z, product.y, product.x}) {
    recipe(axis.clipped_before(), axis.clipped_after(), axis.may_clip_both_ends(), axis.dilation);
  }
  for (const ValueId input : product.unit->anchor->inputs) {
    recipe(graph[input].quantization);
    if (graph[input].constant) sources.push_back(*graph[input].constant);
  }
  for (const ValueId constant : channel_constants_of(graph, product))
    sources.push_back(graph[constant].constant.value());
  return context.cache.packed(sources, "channel rows " + sha256(recipe.bytes()),
                              [&] { return channel_rows(graph, product); });
}

}  // namespace

std::vector<ValueId> channel_constants_of(const Graph& graph, const Product& product) {
  std::vector<ValueId> constants = other_inputs(*product.unit);
  std::erase_if(constants, [&](ValueId input) { return !is_channel_constant(graph, product, input); });
  return constants;
}

std::string bias_row(const Product& product, const Index& row) {
  if (product.biases() == 1) return "0";
  const Coords pixel = unflatten(row, {product.images, product.z.output, product.y.output, product.x.output});
  std::string in_plane =
      fmt::format("{} * {} + {}", zone_of(product.y, pixel[2]), product.x.zones(), zone_of(product.x, pixel[3]));
  if (!product.is_volume) return in_plane;
  return fmt::format("{} * {} + {}", zone_of(product.z, pixel[1]), product.y.zones() * product.x.zones(), in_plane);
}

BufferId add_channel_table(Lowering& lowering, const Product& product, int64_t columns) {
  std::vector<Tensor> parts{remembered_rows(lowering.context(), product)};
  if (product.gate) parts.push_back(remembered_rows(lowering.context(), *product.gate));
  const Tensor table = lowering.context().cache.packed(parts, fmt::format("channel table {}", columns), [&] {
    Tensor tiles(DType::F32, {ceil_div(product.channels, columns), product.table_rows(), columns});
    for (int64_t channel = 0; channel < product.channels; ++channel) {
      int64_t at = channel / columns * product.table_rows() * columns + channel % columns;
      for (const Tensor& part : parts) {
        for (const float entry : part.as<float>().subspan(channel * part.shape()[1], part.shape()[1])) {
          tiles.as<float>()[std::exchange(at, at + columns)] = entry;
        }
      }
    }
    return tiles;
  });
  return lowering.add_constant(table);
}

}  // namespace pn::cuda
