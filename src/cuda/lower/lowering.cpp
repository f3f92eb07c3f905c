#include "cuda/lower/lowering.h"

#include <algorithm>
#include <numeric>

#include "base/hash.h"
#include "cuda/lower/copy.h"

namespace pn::cuda {
namespace {

const Knob kImageLayout({.name = "cuda:layout",
                         .values = {"nhwc", "nchw"},
                         .help = "How the results of convolutions and poolings lie in memory."});

const Knob kAlignPixels(
    {.name = "cuda:align_pixels",
     .is_structural = true,
     .help = "Pad each pixel of an image to whole sectors of 32 bytes, where that takes little room."});

/// A pixel that ends within a sector makes two threads share it.
bool aligns_pixels(const Context& context, ValueId image) {
  const Value& value = context.graph[image];
  const auto rearranges = [&](NodeId id) {
    return context.graph.nodes[id].as<op::Reshape>() || context.graph.nodes[id].as<op::Transpose>();
  };
  if (value.rank() < 3 || !value.shape[1].is_number() || std::ranges::any_of(context.uses.readers(image), rearranges))
    return false;
  const int64_t bytes = round_up(value.shape[1].number() * size_of(value.type), 16);
  return bytes % 32 != 0 && bytes > 96 && context.choices.on(kAlignPixels);
}

/// Each new axis takes the place of the old axis in which it steps.
Shape order_after_reshape(const Sizes& from, const Shape& from_order, const Sizes& to) {
  const Shape from_strides = from.strides().typical();
  const Shape to_strides = to.strides().typical();
  Shape order = dense_order(std::ssize(to));
  std::ranges::stable_sort(order, {}, [&](int64_t axis) {
    return std::ranges::find_if(from_order,
                                [&](int64_t old) {
                                  return from_strides[old] <= to_strides[axis] &&
                                         to_strides[axis] < from_strides[old] * from[old].typical();
                                }) -
           from_order.begin();
  });
  return order;
}

void append_parts(const Context& context, const Part& part, int64_t axis, std::vector<Part>& parts) {
  const Graph& graph = context.graph;
  const Node* node = context.units.lazy(part.value);
  const auto is_fixed = [&](ValueId value) { return graph[value].shape[axis].is_number(); };
  if (const auto* concat = node ? node->as<op::Concat>() : nullptr;
      concat && concat->axis == axis && std::ranges::all_of(node->inputs, is_fixed)) {
    int64_t start = 0;
    for (const ValueId input : node->inputs) {
      const int64_t extent = graph[input].shape[axis].number();
      const int64_t first = std::max(start, part.first);
      const int64_t end = std::min(start + extent, part.first + part.count);
      if (first < end) append_parts(context, {input, first - start, end - first}, axis, parts);
      start += extent;
    }
    return;
  }
  if (const auto* slice = node ? node->as<op::Slice>() : nullptr;
      slice && is_fixed(node->inputs[0]) && slice->starts[axis].is_number()) {
    Sizes others = graph[node->inputs[0]].shape;
    others[axis] = slice->shape[axis];
    if (others == slice->shape && std::ranges::all_of(slice->steps, [](int64_t step) { return step == 1; })) {
      return append_parts(context, {node->inputs[0], part.first + slice->starts[axis].number(), part.count}, axis,
                          parts);
    }
  }
  if (!parts.empty() && parts.back().value == part.value && parts.back().first + parts.back().count == part.first) {
    parts.back().count += part.count;
  } else {
    parts.push_back(part);
  }
}

}  // namespace

Shape dense_order(int64_t rank) {
  Shape order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

int64_t innermost_axis(const Shape& order, const Sizes& shape) {
  const auto found = std::find_if(order.rbegin(), order.rend(), [&](int64_t axis) { return shape[axis].high() > 1; });
  return found != order.rend() ? *found : std::ssize(shape) - 1;
}

bool is_aligned(const View& view, int64_t axis, DType type) {
  const int64_t unit = 16 / size_of(type);
  for (int64_t other = 0; other < std::ssize(view.shape); ++other) {
    const Size& stride = view.strides[other];
    if (view.shape[other].high() <= 1) continue;
    // An open stride is a number times extents, so its sign never changes.
    if (other == axis ? stride != 1 : stride.typical() <= 0 || !stride.is_multiple_of(unit)) return false;
  }
  return view.offset.is_multiple_of(unit);
}

Context::Context(const Graph& graph, Choices& choices, const DeviceFacts& device, bool allow_tf32, BuildCache& cache,
                 SizeClass sizes)
    : graph(graph),
      choices(choices),
      device(device),
      allow_tf32(allow_tf32),
      cache(cache),
      sizes(std::move(sizes)),
      uses(graph),
      units(graph, uses, choices),
      pixel_rows(find_pixel_rows(graph)) {
  for (const Value& value : graph.values) weight_bytes += value.constant ? value.constant->byte_size() : 0;
  for (const Node& node : graph.nodes) {
    if (!node.as<op::Measure>()) continue;
    for (const Symbol& symbol : node.as<op::Measure>()->symbol.symbols()) measures[symbol.index] = &node;
  }
}

double Context::price_of_repacking() const {
  constexpr int64_t kManyWeightBytes = 300 << 20;
  return sizes.is_one_of_several() && weight_bytes > kManyWeightBytes ? 2 : 1;
}

bool Context::is_measured(const Size& size) const {
  return std::ranges::any_of(size.symbols(), [&](const Symbol& symbol) { return measures.contains(symbol.index); });
}

Size Context::host_bound(const Size& size) const {
  if (!is_measured(size)) return size;
  const auto with_limits = [&](bool at_limit) {
    return size.substituted([&](const Symbol& symbol) {
      if (!measures.contains(symbol.index)) return Size(symbol);
      const Size limit = least(host_bound(measures.at(symbol.index)->as<op::Measure>()->limit), symbol.high);
      return at_limit ? limit : least(Size(symbol), limit);
    });
  };
  const Size at_limits = with_limits(true);
  return surely_at_most(with_limits(false), at_limits) ? at_limits : Size(size.high());
}

std::vector<Part> Context::parts(ValueId value, int64_t axis) const {
  std::vector<Part> parts;
  append_parts(*this, {value, 0, graph[value].shape[axis].number()}, axis, parts);
  return parts;
}

ValueId Context::same_rows(ValueId value) const {
  const Node* node = units.lazy(value);
  if (node == nullptr || !node->as<op::Reshape>()) return value;
  const Sizes &from = graph[node->inputs[0]].shape, &to = graph[value].shape;
  return !from.empty() && !to.empty() && from.back() == to.back() ? same_rows(node->inputs[0]) : value;
}

bool Context::feeds_only(ValueId value, const Node& reader) const {
  const NodeId id = uses.only_reader(value);
  if (id == kNone) return false;
  const Node& node = graph.nodes[id];
  if (&node == &reader) return node.inputs[0] == value && std::ranges::count(node.inputs, value) == 1;
  return node.as<op::Reshape>() && units.lazy(node.outputs[0]) && feeds_only(node.outputs[0], reader);
}

Shape Context::order_for_reader(ValueId value) const {
  const NodeId id = uses.only_reader(value);
  const auto* transpose = id != kNone ? graph.nodes[id].as<op::Transpose>() : nullptr;
  const int64_t rank = graph[value].rank();
  return transpose && transpose->order.back() == rank - 1 ? transpose->order : dense_order(rank);
}

Lowering::Lowering(const Context& context) : context_(&context) {
  add_buffer(Pointer::Space::Report, 0, 0);
  add_buffer(Pointer::Space::Words, 0, 0);
  add_buffer(Pointer::Space::Number, 0, 0);
  for (const Value& value : graph().values) limit_count(value.count(), value.name);
  for (int32_t index = 0; index < std::ssize(graph().inputs); ++index) {
    const ValueId id = graph().inputs[index].value;
    placements_[id] = {add_buffer(Pointer::Space::Input, index, 0), View::dense(graph()[id].shape)};
  }
  for (int32_t index = 0; index < std::ssize(graph().outputs); ++index) {
    ValueId id = graph().outputs[index].value;
    output_buffers_.push_back(add_buffer(Pointer::Space::Output, index, 0));
    // The kernel behind a reshaped output can write it in place.
    while (context.units.lazy(id) && context.units.lazy(id)->as<op::Reshape>()) id = context.units.lazy(id)->inputs[0];
    output_places_.emplace(id, Placement{output_buffers_.back(), View::dense(graph()[id].shape)});
  }
}

void Lowering::limit_count(const Size& count, const std::string& name) {
  if (count.high() <= kMostIndexed) return;
  if (count.low() > kMostIndexed) {
    fail("'{}' has {} elements, and the CUDA back end indexes at most {}. Use a smaller batch, or --backend=cpu.", name,
         count.low(), kMostIndexed);
  }
  if (const Size bound = context_->host_bound(count); std::ranges::count(counts, bound) == 0) counts.push_back(bound);
}

BufferId Lowering::add_buffer(Pointer::Space space, int32_t index, const Size& bytes) {
  buffers.push_back({.place = {space, index}, .bytes = context_->host_bound(bytes)});
  return static_cast<BufferId>(buffers.size() - 1);
}

BufferId Lowering::add_scratch(const Size& bytes) { return add_buffer(Pointer::Space::Arena, 0, bytes); }

BufferId Lowering::derived(ValueId value, const std::string& purpose, const std::function<BufferId()>& make) {
  const auto known = derived_.find({value, purpose});
  return known != derived_.end() ? known->second : derived_[{value, purpose}] = make();
}

BufferId Lowering::add_constant(const Tensor& tensor) {
  const BufferId id = add_buffer(Pointer::Space::Constant, 0, tensor.byte_size());
  buffers[id].constant = tensor;
  return id;
}

BufferId Lowering::add_packed(Recipe recipe) {
  Writer layout;
  layout(recipe.packing);
  std::string key = sha256(layout.bytes());
  if (!context_->sizes.is_one_of_several()) {  // Packed weights load faster.
    return add_constant(context_->cache.packed(recipe.sources, key, [&] { return recipe.pack(); }));
  }
  for (const Tensor& source : recipe.sources)
    key += fmt::format(" {}:{}", fmt::ptr(source.data()), name_of(source.type()));
  const BufferId id = add_buffer(Pointer::Space::Constant, 0, recipe.bytes());
  buffers[id].recipe = std::make_shared<const Recipe>(std::move(recipe));
  buffers[id].recipe_key = std::move(key);
  return id;
}

Placement Lowering::reordered_constant(ValueId value, int64_t innermost) {
  const Value& constant = graph()[value];
  Shape order = dense_order(constant.rank());
  std::rotate(order.begin() + innermost, order.begin() + innermost + 1, order.end());
  const View view = View::in_order(constant.shape, order);
  const Tensor& source = constant.constant.value();
  const Tensor packed = context_->cache.packed({source}, fmt::format("innermost {}", innermost), [&] {
    Tensor moved(source.type(), source.shape());
    const int64_t bytes = size_of(source.type());
    const int64_t extent = source.shape()[innermost];
    const int64_t inner = dense_strides(source.shape())[innermost];
    for (int64_t i = 0; i < source.count(); ++i) {
      const int64_t place = (i / (inner * extent) * inner + i % inner) * extent + i / inner % extent;
      std::copy_n(source.data() + i * bytes, bytes, moved.data() + place * bytes);
    }
    return moved;
  });
  return {add_constant(packed), view};
}

std::optional<Placement> Lowering::placement(ValueId value) {
  if (const auto known = placements_.find(value); known != placements_.end()) return known->second;
  if (const auto& constant = graph()[value].constant) {
    return placements_[value] = {add_constant(*constant), View::dense(constant->shape())};
  }
  if (graph()[value].count() == 0) return Placement{report(), View::dense(graph()[value].shape)};
  const Node* node = context_->units.lazy(value);
  if (node == nullptr || !is_view(node->op)) return std::nullopt;
  const auto& scales = graph()[node->inputs[0]].quantization;
  if (scales && scales->scales.size() > 1) return std::nullopt;
  const auto source = placement(node->inputs[0]);
  const auto view = source ? apply_view(node->op, source->view) : std::nullopt;
  return source && view ? std::optional(Placement{source->buffer, *view}) : std::nullopt;
}

Placement Lowering::make_room(const Sizes& shape, const Shape& order, DType type, int64_t row_bytes) {
  Sizes padded = shape;
  if (!order.empty()) padded[order.back()] = round_up(shape[order.back()], row_bytes / size_of(type));
  limit_count(padded.count(), "a tensor of " + shape.text());
  return {add_scratch(element_count(padded) * size_of(type)), {shape, View::in_order(padded, order).strides}};
}

Placement Lowering::allocate_unpadded(ValueId value, const Shape& order) {
  if (const auto output = output_places_.find(value); output != output_places_.end()) {
    return placements_[value] = output->second;
  }
  const Value& stored = graph()[value];
  return placements_[value] = {add_scratch(stored.count() * size_of(stored.type)), View::in_order(stored.shape, order)};
}

Placement Lowering::allocate(ValueId value, const Shape& order, int64_t row_bytes) {
  const Value& stored = graph()[value];
  // Padding a short row would waste more than it gains, unless a convolution is to read it.
  if (output_places_.contains(value) || order.empty() ||
      (stored.shape[order.back()].high() < 8 && !context_->units.feeds_window(value))) {
    return allocate_unpadded(value, order);
  }
  return placements_[value] = make_room(stored.shape, order, stored.type, row_bytes);
}

Placement Lowering::allocate_image(ValueId value) {
  const int64_t rank = graph()[value].rank();
  if (context_->choices.get(kImageLayout) != "nhwc") return allocate(value, dense_order(rank));
  return allocate(value, channels_last_order(rank), aligns_pixels(*context_, value) ? 32 : 16);
}

Placement Lowering::require(ValueId value) {
  if (const auto known = placement(value)) return *known;
  const Value& stored = graph()[value];
  const Shape order = context_->units.feeds_window(value) ? channels_last_order(stored.rank()) : memory_order(value);
  const Placement room{add_scratch(stored.count() * size_of(stored.type)), View::in_order(stored.shape, order)};
  copy_value(*this, value, room, stored.type);
  return placements_[value] = room;
}

Placement Lowering::require_aligned(ValueId value, const Shape& order) {
  return require_aligned(value, order, graph()[value].type);
}

Placement Lowering::require_aligned(ValueId value, const Shape& order, DType type) {
  const auto known = placement(value);
  if (known && type == graph()[value].type && is_aligned(known->view, order.back(), type)) return *known;
  const std::tuple key{value, order.back(), type};
  if (!aligned_copies_.contains(key)) {
    const Placement room = make_room(graph()[value].shape, order, type);
    copy_value(*this, value, room, type);
    aligned_copies_[key] = room;
  }
  return aligned_copies_[key];
}

Shape Lowering::memory_order(ValueId value) {
  const Value& result = graph()[value];
  const Node* node = context_->units.lazy(value);
  if (const auto known = placements_.find(value); known != placements_.end()) return known->second.view.axis_order();
  if (node == nullptr) {
    const NodeId producer = context_->uses.producer(value);
    if (producer == kNone) return dense_order(result.rank());
    node = &graph().nodes[producer];
  }
  if (node->inputs.empty()) return dense_order(result.rank());
  ValueId main = node->inputs[0];
  if (node->as<op::Map>() || node->as<op::Concat>()) {
    main = std::ranges::max(node->inputs, {}, [&](ValueId input) {
      return std::pair(!graph()[input].constant, graph()[input].count().high());
    });
  }
  if (node->as<op::Reshape>()) return order_after_reshape(graph()[main].shape, memory_order(main), result.shape);
  if (graph()[main].rank() != result.rank()) return dense_order(result.rank());
  Shape order = memory_order(main);
  if (const auto* transpose = node->as<op::Transpose>()) {
    for (int64_t& axis : order) axis = std::ranges::find(transpose->order, axis) - transpose->order.begin();
  }
  return order;
}

const DeferredNorm* Lowering::deferred_norm(ValueId value) const {
  const auto found = deferred_.find(value);
  return found != deferred_.end() ? &found->second : nullptr;
}

void Lowering::drop_unread_steps() {
  std::vector<bool> is_read(buffers.size());
  const auto matters = [&](BufferId id) { return is_read[id] || buffers[id].place.space != Pointer::Space::Arena; };
  std::vector<Step> kept;
  for (size_t index = steps.size(); index-- > 0;) {
    Step& step = steps[index];
    if (!step.writes.empty() && std::ranges::none_of(step.writes, matters)) continue;
    for (const BufferId id : step.reads) is_read[id] = true;
    kept.push_back(std::move(step));
  }
  steps.assign(std::move_iterator(kept.rbegin()), std::move_iterator(kept.rend()));
}

void Lowering::finish_outputs() {
  for (size_t index = 0; index < output_buffers_.size(); ++index) {
    const ValueId id = graph().outputs[index].value;
    const auto known = placement(id);
    if (known && known->buffer == output_buffers_[index]) continue;
    copy_value(*this, id, {output_buffers_[index], View::dense(graph()[id].shape)}, graph()[id].type);
  }
}

}  // namespace pn::cuda
