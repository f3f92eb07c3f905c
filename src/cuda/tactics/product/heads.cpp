#include "cuda/tactics/product/heads.h"

#include <algorithm>
#include <numeric>
#include <set>

namespace pn::cuda {
namespace {

constexpr int64_t kLeastGranule = 16, kWidestHead = 128;

/// Follows each element of the layers back to its place in the product's result, as if that were dense.
class HeadTracer {
 public:
  HeadTracer(const Context& context, int64_t position)
      : context_(context),
        graph_(context.graph),
        position_(position),
        product_(context.units.all()[position].result),
        channels_(graph_[product_].shape.back().number()) {
    places_[product_] = View::dense(graph_[product_].shape);
  }

  HeadLayers heads;

  /// Adds the unit as a layer, if it is one.
  bool take(const Unit& unit) {
    const Sizes& shape = graph_[unit.result].shape;
    if (shape.size() < 2 || !shape.back().is_number() || graph_[unit.result].logical_type() == DType::F64) return false;
    if (heads.layers.empty()) heads.width = heads.granule = shape.back().number();
    if (shape.back() != heads.width || heads.width > kWidestHead || heads.width < kLeastGranule) return false;
    layer_ = {&unit};
    place_.reset();
    granule_ = heads.granule;
    const auto* norm = unit.anchor->as<op::Normalize>();
    const bool traced = norm ? norm->first_axis == std::ssize(shape) - 1 && trace(unit.anchor->inputs[0])
                             : (unit.anchor->as<op::Map>() || unit.anchor->as<op::Concat>()) && trace(*unit.anchor);
    if (!traced || !place_ || place_->shape != shape || granule_ % kLeastGranule != 0 ||
        !std::ranges::all_of(other_inputs(unit), [&](ValueId input) { return is_earlier(input); }) ||
        !find_range(*place_)) {
      return false;
    }
    for (const HeadLayers::Entry& entry : layer_.entries) {
      if (graph_[entry.source].quantization) return false;  // Its storage also clamps it.
      const auto source =
          std::ranges::find(heads.layers, entry.source, [](const auto& one) { return one.unit->result; });
      if (source != heads.layers.end() && source->range != layer_.range) return false;
    }
    places_[unit.result] = *place_;
    heads.granule = granule_;
    heads.layers.push_back(layer_);
    return true;
  }

  void find_stored() {
    last_ = position_ + std::ssize(heads.layers);
    for (HeadLayers::Layer& layer : heads.layers)
      layer.is_stored = context_.units.last_reader(layer.unit->result) > last_;
    find_tables();
    heads.stored = {channels_ / heads.width, 0};
    include_later_reads(product_);
  }

 private:
  [[nodiscard]] bool is_earlier(ValueId value) const { return context_.units.ready_after(value) < position_; }

  /// Keeps those of each layer's earlier inputs that are tables.
  void find_tables() {
    std::set<ValueId> counted;
    for (HeadLayers::Layer& layer : heads.layers) {
      const int64_t rank = graph_[layer.unit->result].rank();
      std::erase_if(layer.tables, [&](ValueId id) {
        const Value& table = graph_[id];
        const auto varies = [&](int64_t axis) {
          return axis >= rank - table.rank() && table.shape[axis - rank + table.rank()] != 1;
        };
        const std::span<const int64_t> order(layer.order);
        return !is_float(table.type) || size_of(table.type) != 2 || table.quantization || !varies(rank - 1) ||
               !table.shape.back().is_multiple_of(heads.granule) ||
               std::ranges::none_of(order.first(layer.row_axes), varies) ||
               std::ranges::any_of(order.subspan(layer.row_axes), varies);
      });
      for (const ValueId id : layer.tables)
        heads.table_bytes += counted.insert(id).second ? 2 * graph_[id].shape.back().number() : 0;
    }
  }

  /// Where the elements of a view lie, and whose view it is.
  [[nodiscard]] std::optional<std::pair<View, ValueId>> place_of(ValueId value) const {
    if (const auto known = places_.find(value); known != places_.end()) return std::pair(known->second, value);
    const Node* node = context_.units.lazy(value);
    const auto source = node && is_view(node->op) ? place_of(node->inputs[0]) : std::nullopt;
    const auto view = source ? apply_view(node->op, source->first) : std::nullopt;
    return source && view ? std::optional(std::pair(*view, source->second)) : std::nullopt;
  }

  /// Whether each element comes from earlier kernels, or from the head that `place_` gives for its outer axes.
  bool trace(ValueId value) {
    if (is_earlier(value)) return true;
    if (auto found = place_of(value);
        found && !found->first.shape.empty() && found->first.shape.back() == heads.width) {
      View& view = found->first;
      for (size_t axis = 0; axis < view.shape.size(); ++axis) view.strides[axis] *= view.shape[axis] == 1 ? 0 : 1;
      if (view.strides.back() != 1 || (place_ && *place_ != view)) return false;
      place_ = view;
      layer_.entries.push_back({value, found->second});
      return true;
    }
    const Node* node = context_.units.lazy(value);
    return node != nullptr && trace(*node);
  }

  bool trace(const Node& node) {
    const Sizes& shape = graph_[node.outputs[0]].shape;
    const auto* slice = node.as<op::Slice>();
    const auto* concat = node.as<op::Concat>();
    if (shape.empty() || !shape.back().is_number() || !(slice || concat || node.as<op::Map>())) return false;
    if (concat && concat->axis != std::ssize(shape) - 1) return false;
    if (slice) {
      if (!slice->starts.back().is_number() || std::ranges::count(slice->steps, 1) != std::ssize(shape)) return false;
      granule_ = std::gcd(granule_, slice->starts.back().number());
    }
    return std::ranges::all_of(node.inputs, [&](ValueId input) {
      const Sizes& from = graph_[input].shape;
      if (concat && !from.back().is_number()) return false;
      if (concat) granule_ = std::gcd(granule_, from.back().number());
      if (is_earlier(input) && node.as<op::Map>()) layer_.tables.push_back(input);
      if (is_earlier(input)) return true;
      return std::equal(shape.begin(), shape.end() - 1, from.begin(), from.end() - (from.empty() ? 0 : 1)) &&
             (slice || concat || from.back() == shape.back()) && trace(input);
    });
  }

  /// Whether the view holds the same run of heads of every row, each once.
  bool find_range(const View& view) {
    if (!view.offset.is_number() || view.offset.number() % heads.width != 0 || channels_ % heads.width != 0)
      return false;
    Shape left = dense_order(std::ssize(view.shape) - 1);
    std::erase_if(left, [&](int64_t axis) { return view.shape[axis] == 1; });
    // Takes the axes that carry on from one another, from a stride of `unit` on, and gives their product.
    const auto take_axes = [&](int64_t unit, const auto& is_enough) {
      Size count = 1;
      while (!is_enough(count)) {
        const auto next = std::ranges::find(left, count * unit, [&](int64_t axis) { return view.strides[axis]; });
        if (next == left.end()) break;
        count *= view.shape[*next];
        layer_.order.insert(layer_.order.begin(), *next);
        left.erase(next);
      }
      return count;
    };
    const Size count = take_axes(heads.width, [&](const Size& taken) { return taken * heads.width == channels_; });
    const int64_t head_axes = std::ssize(layer_.order);
    const Size rows = take_axes(channels_, [](const Size&) { return false; });
    if (!left.empty() || !count.is_number() || rows * channels_ != graph_[product_].count()) return false;
    layer_.row_axes = std::ssize(layer_.order) - head_axes;
    layer_.range = {view.offset.number() / heads.width, view.offset.number() / heads.width + count.number()};
    return layer_.range.end * heads.width <= channels_;
  }

  /// The heads that a view of the product's result touches.
  [[nodiscard]] HeadLayers::Range hull(ValueId value) const {
    const HeadLayers::Range all{0, channels_ / heads.width};
    const auto found = place_of(value);
    if (!found) return all;
    const View& view = found->first;
    Size last = view.offset;
    for (size_t axis = 0; axis < view.shape.size(); ++axis) {
      if (view.strides[axis].is_multiple_of(channels_)) continue;
      if (view.strides[axis].low() < 0) return all;
      last += (view.shape[axis] - 1) * view.strides[axis];
    }
    if (!view.offset.is_number() || last.high() >= channels_) return all;
    return {view.offset.number() / heads.width, last.high() / heads.width + 1};
  }

  void include_later_reads(ValueId value) {
    bool is_read = context_.uses.is_output(value);
    for (const NodeId id : context_.uses.readers(value)) {
      const Node& reader = graph_.nodes[id];
      const ValueId result = reader.outputs[0];
      if (!context_.units.lazy(result)) {
        is_read |= std::ranges::none_of(heads.layers, [&](const auto& layer) { return layer.unit->anchor == &reader; });
      } else if (is_view(reader.op)) {
        include_later_reads(result);
      } else {
        is_read |= context_.units.last_reader(result) > last_;
      }
    }
    if (!is_read) return;
    const HeadLayers::Range range = hull(value);
    heads.stored = {std::min(heads.stored.first, range.first), std::max(heads.stored.end, range.end)};
  }

  const Context& context_;
  const Graph& graph_;
  int64_t position_, last_ = 0;
  ValueId product_;
  int64_t channels_;
  std::unordered_map<ValueId, View> places_;

  // Of the unit that is being traced.
  HeadLayers::Layer layer_;
  std::optional<View> place_;
  int64_t granule_ = 0;
};

/// Of the first column of a layer's result.
Coords place_in(const Sizes& shape, const HeadLayers::Layer& layer, const Index& row, const Index& head) {
  Coords coords(shape.size());
  const std::span<const int64_t> order(layer.order);
  for (const auto& [flat, axes] :
       {std::pair(row, order.first(layer.row_axes)), {head, order.subspan(layer.row_axes)}}) {
    Sizes extents;
    for (const int64_t axis : axes) extents.push_back(shape[axis]);
    const Coords place = unflatten(flat, extents);
    for (size_t i = 0; i < axes.size(); ++i) coords[axes[i]] = place[i];
  }
  return coords;
}

Scalars normalized_head(Code& code, const op::Normalize& norm, Scalars values) {
  const std::string share = literal(1.0 / double(4 * values.size()), DType::F32);
  if (norm.centred) {
    const std::string mean = code.let("f32", fmt::format("quad_sum({}) * {}", joined(values, " + "), share));
    for (std::string& value : values) value = code.let("f32", fmt::format("{} - {}", value, mean));
  }
  Scalars squares;
  for (const std::string& value : values) squares.push_back(fmt::format("{0} * {0}", value));
  const std::string factor = code.let("f32", fmt::format("rsqrtf(quad_sum({}) * {} + {})", joined(squares, " + "),
                                                         share, literal(norm.epsilon, DType::F32)));
  for (std::string& value : values) value = code.let("f32", fmt::format("{} * {}", value, factor));
  return values;
}

}  // namespace

std::optional<HeadLayers> HeadLayers::after(const Context& context, int64_t position) {
  HeadTracer tracer(context, position);
  for (const Unit& unit : std::span(context.units.all()).subspan(position + 1)) {
    if (!tracer.take(unit)) break;
  }
  if (tracer.heads.layers.empty()) return std::nullopt;
  tracer.find_stored();
  return std::move(tracer.heads);
}

std::vector<RowVector> HeadLayers::row_vectors(KernelWriter& writer, const Graph& graph, const Index& row,
                                               int64_t vector) const {
  std::vector<RowVector> vectors;
  std::set<ValueId> unsuited;
  for (const Layer& layer : layers) {
    for (const ValueId table : layer.tables) {
      const Sizes& shape = graph[table].shape;
      Coords coords = place_in(graph[layer.unit->result].shape, layer, row, 0);
      coords.erase(coords.begin(), coords.end() - std::ssize(shape));
      for (size_t axis = 0; axis < shape.size(); ++axis) coords[axis] = shape[axis] == 1 ? 0 : coords[axis];
      for (int64_t column = 0; column < shape.back().number(); column += 4 * vector) {
        coords.back() = Index::variable("int(threadIdx.x % 4)", 4) * vector + column;
        const auto address = writer.address(table, lanes_along(coords, std::ssize(shape) - 1, vector));
        const auto same = std::ranges::find_if(
            vectors, [&](const RowVector& other) { return other.value == table && other.column == column; });
        if (!address || (same != vectors.end() && same->address != *address)) {
          unsuited.insert(table);
        } else if (same == vectors.end()) {
          vectors.push_back({table, column, fmt::format("table{}", vectors.size()), *address});
        }
      }
    }
  }
  std::erase_if(vectors, [&](const RowVector& one) { return unsuited.contains(one.value); });
  return vectors;
}

void HeadLayers::write(KernelWriter& writer, Lowering& lowering, const Product& product, int64_t vector,
                       const Scalars& results, const std::vector<RowVector>& loaded) const {
  Code& code = writer.code;
  const Index row = Index::variable("row", product.rows());
  const Index own = Index::variable("rest(vector, 4)", 4) * vector;
  const auto lanes_from = [&](Coords coords) {
    Lanes lanes;
    coords.back() = coords.back() + own;
    for (int64_t first = 0; first < width; first += 4 * vector, coords.back() = coords.back() + 4 * vector) {
      std::ranges::copy(lanes_along(coords, std::ssize(coords) - 1, vector), std::back_inserter(lanes));
    }
    return lanes;
  };
  // All lanes of a warp have the same head.
  const auto open_range = [&](const Range& range) {
    const std::string head = fmt::format("(quot(vector, {}) - {})", width / vector, range.first);
    code.open(fmt::format("if (inside({}, {}))", head, range.end - range.first));
    return Index::variable(head, range.end - range.first);
  };
  const auto store = [&](ValueId value, const Lanes& lanes, const Scalars& values) {
    code.open("if (exists)");
    writer.write(value, lanes, values);
    code.close();
  };
  if (stored.first < stored.end) {
    const Sizes& shape = lowering.graph()[product.unit->result].shape;
    Coords coords = unflatten(row, Sizes(shape.begin(), shape.end() - 1));
    coords.push_back((open_range(stored) + stored.first) * width);
    store(product.unit->result, lanes_from(coords), results);
    code.close();
  }

  std::map<ValueId, Scalars> computed{{product.unit->result, results}};
  const auto write_layer = [&](const Layer& layer, const Index& head) {
    const Unit& unit = *layer.unit;
    const auto hold = [&](ValueId value, const Scalars& values) {
      writer.hold(value, [&, values](const Lanes& wanted) {
        Scalars found;
        for (const Coords& at : wanted) {
          const int64_t column = (at.back() - own).constant().value();
          found.push_back(values.at(column / (4 * vector) * vector + column % (4 * vector)));
        }
        return found;
      });
    };
    for (const Entry& entry : layer.entries) hold(entry.view, computed.at(entry.source));
    for (const ValueId table : layer.tables) {
      Scalars values;
      for (const RowVector& part : loaded) {
        if (part.value != table) continue;
        const std::string wide =
            fmt::format("unpack<{}>(terms.{})", storage_name(lowering.graph()[table].type), part.name);
        std::ranges::copy(elements_of(code.let("auto", wide), vector), std::back_inserter(values));
      }
      if (!values.empty()) hold(table, values);
    }
    const Lanes lanes = lanes_from(place_in(lowering.graph()[unit.result].shape, layer, row, head));
    const auto* norm = unit.anchor->as<op::Normalize>();
    const Scalars values = norm ? normalized_head(code, *norm, writer.read(unit.anchor->inputs[0], lanes))
                                : writer.compute(*unit.anchor, lanes);
    computed[unit.result] = writer.apply_epilogue(unit, lanes, values);
    writer.drop_held();
    if (!layer.is_stored) return;
    lowering.allocate(unit.result, lowering.memory_order(unit.result));
    store(unit.result, lanes, computed[unit.result]);
  };
  for (const Layer& leader : layers) {
    if (computed.contains(leader.unit->result)) continue;
    const Index head = open_range(leader.range);
    for (const Layer& layer : layers) {
      if (layer.range == leader.range) write_layer(layer, head);
    }
    code.close();
  }
}

}  // namespace pn::cuda
