// The proof is an induction over the two graphs side by side. Each value of the small graph must equal its twin in the
// large one, or else be the twin's start along the one axis on which their shapes differ.
#include "engine/padding.h"

#include <algorithm>
#include <bit>

namespace pn::engine {
namespace {

constexpr size_t kMostPaddedBatches = 256;
constexpr int64_t kSameShape = -1;

/// The one axis on which `small` is shorter, or kSameShape. Nothing if the shapes differ in any other way.
std::optional<int64_t> short_axis(const Shape& small, const Shape& large) {
  if (small.size() != large.size()) return std::nullopt;
  int64_t found = kSameShape;
  for (int64_t axis = 0; axis < small.size(); ++axis) {
    if (small[axis] == large[axis]) continue;
    if (found != kSameShape || small[axis] > large[axis] || small[axis] < 2) return std::nullopt;
    found = axis;
  }
  return found;
}

int64_t blocks_before(const Shape& shape, int64_t axis) {
  return element_count({shape.begin(), shape.begin() + std::max<int64_t>(axis, 0)});
}

bool constant_is_prefix(const Tensor& small, const Tensor& large, int64_t axis) {
  if (small.data() == large.data() && axis == kSameShape) return true;
  const int64_t blocks = blocks_before(small.shape(), axis);
  for (int64_t block = 0; block < blocks; ++block) {
    const int64_t size = small.byte_size() / blocks;
    if (small.bytes().substr(block * size, size) != large.bytes().substr(block * (large.byte_size() / blocks), size)) {
      return false;
    }
  }
  return true;
}

/// Whether a primitive mixes the positions of `axis`, which is the short one of its input number `position`.
bool mixes(const Node& node, size_t position, int64_t axis, int64_t rank) {
  return std::visit(
      [&]<class Primitive>(const Primitive& primitive) {
        if constexpr (std::is_same_v<Primitive, op::Gather>) {
          return position == 0 && primitive.axis == axis;
        } else if constexpr (requires { primitive.axis; }) {
          return primitive.axis == axis;
        } else if constexpr (std::is_same_v<Primitive, op::Reduce>) {
          return std::ranges::count(primitive.axes, axis) > 0;
        } else if constexpr (std::is_same_v<Primitive, op::Normalize>) {
          return axis >= primitive.first_axis;
        } else if constexpr (std::is_same_v<Primitive, op::Pad>) {
          return primitive.after[axis] > 0;
        } else if constexpr (std::is_same_v<Primitive, op::MatMul>) {
          return axis == rank - (position == 0 ? 1 : 2);
        } else if constexpr (requires { primitive.window; }) {
          return position != 0 || axis != 0;
        } else if constexpr (std::is_same_v<Primitive, op::Attention> || std::is_same_v<Primitive, op::Suppress>) {
          return axis != 0 || (position == 3 && rank != 4);
        } else {
          return !std::is_same_v<Primitive, op::Map> && !std::is_same_v<Primitive, op::Upsample> && !is_view(node.op);
        }
      },
      node.op);
}

/// Equal, but for the shapes that they give.
bool same_work(const Node& small, const Node& large) {
  if (small.op.index() != large.op.index() || small.inputs != large.inputs || small.outputs != large.outputs)
    return false;
  if (const auto* slice = small.as<op::Slice>()) {
    return slice->starts == large.as<op::Slice>()->starts && slice->steps == large.as<op::Slice>()->steps;
  }
  return small.as<op::Reshape>() || small.as<op::Broadcast>() || small.op == large.op;
}

/// 1, 2, 3, 4, 6, 8, 12, 16 and so on.
bool is_round_batch(uint64_t batch) { return (batch >> std::countr_zero(std::max<uint64_t>(batch, 1))) <= 3; }

class PaddedSession final : public Session {
 public:
  PaddedSession(Session& whole, const Variant& planned, const PaddedShapes& shapes) : whole_(whole), shapes_(shapes) {
    for (const Port& input : planned.inputs) {
      zeros_.emplace_back(is_float(input.type) ? 0 : input.bytes());
    }
    cleared_.resize(zeros_.size());
  }

  void* input_buffer(size_t index) override { return whole_.input_buffer(index); }
  void* output_buffer(size_t index) override { return whole_.output_buffer(index); }

  void write_input(size_t index, const void* data, size_t bytes, Memory where, Stream stream) override {
    // A bad index that a larger batch left in the padding would fail every later run.
    if (!cleared_[index] && data != input_buffer(index)) {
      whole_.write_input(index, zeros_[index].data(), zeros_[index].size(), Memory::Host, stream);
    }
    cleared_[index] = true;
    whole_.write_input(index, data, bytes, where, stream);
  }
  void read_output(size_t index, void* data, Memory where, Stream stream) override {
    whole_.read_output_start(index, data, shapes_.outputs[index].bytes(), where, stream);
  }
  void read_output_start(size_t index, void* data, size_t bytes, Memory where, Stream stream) override {
    whole_.read_output_start(index, data, bytes, where, stream);
  }

  void enqueue(Stream stream) override { whole_.enqueue(stream); }
  void synchronize(Stream stream) override { whole_.synchronize(stream); }
  RunTime timed_run() override { return whole_.timed_run(); }
  std::vector<double> profiled_run() override { return whole_.profiled_run(); }

 private:
  Session& whole_;
  const PaddedShapes& shapes_;
  std::vector<std::vector<std::byte>> zeros_;
  std::vector<bool> cleared_;
};

}  // namespace

bool computes_prefix(const Graph& small, const Graph& large) {
  if (small.values.size() != large.values.size() || small.nodes.size() != large.nodes.size()) return false;
  std::vector<int64_t> axes(small.values.size());
  for (ValueId id = 0; id < axes.size(); ++id) {
    const std::optional<int64_t> axis = short_axis(small[id].shape, large[id].shape);
    const auto &part = small[id].constant, &whole = large[id].constant;
    if (!axis || small[id].type != large[id].type || part.has_value() != whole.has_value()) return false;
    if (part && whole && !constant_is_prefix(*part, *whole, *axis)) return false;
    axes[id] = *axis;
  }
  const auto blocks = [&](ValueId id) { return blocks_before(small[id].shape, axes[id]); };
  for (size_t i = 0; i < small.nodes.size(); ++i) {
    const Node& node = small.nodes[i];
    if (!same_work(node, large.nodes[i])) return false;
    if (node.as<op::Reshape>() && blocks(node.inputs[0]) != blocks(node.outputs[0])) return false;
    for (size_t position = 0; position < node.inputs.size(); ++position) {
      const ValueId input = node.inputs[position];
      if (axes[input] != kSameShape && mixes(node, position, axes[input], small[input].rank())) return false;
    }
  }
  const auto starts_memory = [&](const Terminal& a, const Terminal& b) {
    return a.value == b.value && blocks(a.value) == 1;
  };
  return std::ranges::equal(small.inputs, large.inputs, starts_memory) &&
         std::ranges::equal(small.outputs, large.outputs, starts_memory);
}

std::optional<BatchPlan> plan_batches(const importer::Model& model, const Profile& profile,
                                      const std::vector<InputShapes>& exact) {
  const auto listed = list_shapes(model.inputs(), profile, kMostPaddedBatches);
  const size_t lead = std::ranges::mismatch(profile.min, profile.max).in1 - profile.min.begin();
  if (!listed || lead == profile.min.size() || listed->size() != profile.max[lead][0] - profile.min[lead][0] + 1) {
    return std::nullopt;
  }
  BatchPlan plan;
  importer::Lowered large;
  for (auto shapes = listed->rbegin(); shapes != listed->rend(); ++shapes) {
    importer::Lowered lowered;
    try {
      lowered = model.lower(*shapes);
    } catch (const Error&) {
      return std::nullopt;
    }
    if (*shapes == profile.max || is_round_batch((*shapes)[lead][0]) || std::ranges::count(exact, *shapes) > 0) {
      plan.compiled.push_back(*shapes);
      large = std::move(lowered);
    } else if (!lowered.tail && !large.tail && computes_prefix(lowered.graph, large.graph)) {
      plan.padded.push_back({lowered.graph.input_ports(), lowered.graph.output_ports(), plan.compiled.back()});
    } else {
      return std::nullopt;
    }
  }
  return plan;
}

std::unique_ptr<Session> padded_session(Session& whole, const Variant& planned, const PaddedShapes& shapes) {
  const auto fits = [](const Port& part, const Port& all) {
    return part.type == all.type && part.bytes() <= all.bytes();
  };
  Reader::require(std::ranges::equal(shapes.inputs, planned.inputs, fits) &&
                  std::ranges::equal(shapes.outputs, planned.outputs, fits));
  return std::make_unique<PaddedSession>(whole, planned, shapes);
}

}  // namespace pn::engine
