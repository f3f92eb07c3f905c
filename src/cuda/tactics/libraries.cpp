// cuBLASLt for pointwise products and cuDNN for other convolutions. They add a bias and a residual and apply ReLU;
// any other epilogue takes a kernel of ours after the call.
#include <algorithm>

#include "base/hash.h"
#include "cuda/lower/copy.h"
#include "cuda/lower/rates.h"
#include "cuda/lower/sweep.h"
#include "cuda/tactics/product/product.h"

namespace pn::cuda {
namespace {

const Knob kLibraries({.name = "cuda:libraries",
                       .help = "Let cuBLASLt and cuDNN compete for layers when tuning. With it off, an engine needs "
                               "only the driver."});

/// relu(product + biases + addend), with any of the parts absent.
struct LibraryEpilogue {
  std::vector<ValueId> biases;
  ValueId addend = kNone;
  bool relu = false;
};

std::optional<LibraryEpilogue> as_library_epilogue(const Graph& graph, const Product& product) {
  const Unit& unit = *product.unit;
  LibraryEpilogue found;
  if (graph[unit.result].type != product.input_type) return std::nullopt;
  if (unit.epilogue == nullptr) return found;
  const std::vector<Instruction>& code = unit.epilogue->as<op::Map>()->expr.code;
  found.relu = code.back().function == Fn::Relu;
  std::vector<int32_t> terms{found.relu ? code.back().operands[0] : static_cast<int32_t>(code.size() - 1)};
  int products = 0;
  for (size_t i = 0; i < terms.size(); ++i) {
    const Instruction& term = code[terms[i]];
    if (term.function == Fn::Add && terms.size() < 8) {
      terms.insert(terms.end(), {term.operands[0], term.operands[1]});
      continue;
    }
    if (term.function != Fn::Input) return std::nullopt;
    const ValueId input = unit.epilogue->inputs[term.integer];
    if (input == unit.anchor->outputs[0]) {
      ++products;
    } else if (is_channel_constant(graph, product, input)) {
      found.biases.push_back(input);
    } else if (found.addend == kNone && graph[input].shape == graph[unit.result].shape &&
               graph[input].type == product.input_type) {
      found.addend = input;
    } else {
      return std::nullopt;
    }
  }
  return products == 1 ? std::optional(found) : std::nullopt;
}

class LibraryStep {
 public:
  LibraryStep(Lowering& lowering, const Product& product)
      : lowering_(lowering),
        graph_(lowering.graph()),
        product_(product),
        unit_(*product.unit),
        order_(product.order(graph_, unit_.result)) {}

  void emit(int32_t choice, const std::string& name) {
    const ProductAxis &y = product_.y, &x = product_.x;
    const Placement result = lowering_.allocate(unit_.result, order_);
    auto epilogue = suits(result.view) ? as_library_epilogue(graph_, product_) : std::nullopt;
    const LibraryEpilogue fused = epilogue.value_or(LibraryEpilogue{});
    const Placement input = readable(product_.input);
    const Placement sums = epilogue ? result : dense_room(graph_[unit_.result].shape);
    const Placement addend = fused.addend != kNone ? readable(fused.addend) : sums;
    const auto stride = [&](const Placement& place) { return row_stride(place.view, order_).value_or(0).number(); };
    const LibraryCall call{
        .library = product_.is_pointwise() ? LibraryCall::Library::CublasLt : LibraryCall::Library::Cudnn,
        .type = product_.input_type,
        .input = Sizes{product_.images, product_.depth, y.input, x.input}.numbers(),
        .weights = {product_.channels, product_.depth, y.filter, x.filter},
        .result = Sizes{product_.images, product_.channels, y.output, x.output}.numbers(),
        .window = {{y.stride, x.stride},
                   {y.dilation, x.dilation},
                   {y.pad_before, x.pad_before},
                   {y.pad_after, x.pad_after}},
        .row_strides = {stride(input), stride(addend), stride(sums)},
        .has_addend = fused.addend != kNone,
        .has_relu = fused.relu,
        .choice = choice};
    Writer identity;
    identity(call);
    const BufferId workspace = lowering_.add_scratch(LibraryCall::kWorkspaceBytes);
    Step step{.kernel = {.entry = name, .source = sha256(identity.bytes()), .call = call},
              .info = describe(lowering_.context(), {&unit_, 1}),
              .reads = {input.buffer},
              .writes = {sums.buffer, workspace}};
    if (call.has_addend) step.reads.push_back(addend.buffer);
    for (const Placement& place :
         {input, {packed_weights()}, {summed_biases(fused.biases)}, addend, sums, {workspace}}) {
      step.launch.arguments.emplace_back(
          Pointer{.index = place.buffer, .offset = place.view.offset * product_.element_size()});
    }
    step.info.tactic = name;
    lowering_.steps.push_back(std::move(step));
    if (!epilogue) launch_epilogue(sums);
  }

 private:
  [[nodiscard]] bool suits(const View& view) const {
    const auto stride = row_stride(view, order_);
    return stride && view.strides.are_numbers() && view.offset.is_number() &&
           is_aligned(view, order_.back(), product_.input_type) &&
           (product_.is_pointwise() || stride == view.shape[order_.back()]);
  }

  Placement dense_room(const Sizes& shape) {
    return {lowering_.add_scratch(element_count(shape) * product_.element_size()), View::in_order(shape, order_)};
  }

  Placement readable(ValueId value) {
    const auto known = lowering_.placement(value);
    if (known && graph_[value].type == product_.input_type && suits(known->view)) return *known;
    Placement copy = dense_room(graph_[value].shape);
    copy_value(lowering_, value, copy, product_.input_type);
    return copy;
  }

  BufferId packed_weights() {
    const Tensor& weights = graph_[unit_.anchor->inputs[1]].constant.value();
    const std::string recipe = fmt::format("library {} {}", product_.is_convolution, shape_text(weights.shape()));
    return lowering_.add_constant(lowering_.context().cache.packed({weights}, recipe, [&] {
      Tensor packed(weights.type(), weights.shape());
      const int64_t size = product_.element_size();
      const int64_t depth = product_.depth;
      const int64_t taps = product_.taps();
      for (int64_t i = 0; i < packed.count(); ++i) {
        const int64_t channel = i / (taps * depth);
        const int64_t from = product_.is_convolution ? (channel * depth + i % depth) * taps + i / depth % taps
                                                     : i % depth * product_.channels + channel;
        std::copy_n(weights.data() + from * size, size, packed.data() + i * size);
      }
      return packed;
    }));
  }

  BufferId summed_biases(std::vector<ValueId> biases) {
    if (product_.is_convolution) biases.push_back(unit_.anchor->inputs[2]);
    std::vector<Tensor> sources;
    sources.reserve(biases.size());
    for (const ValueId bias : biases) sources.push_back(graph_[bias].constant.value());
    const std::string recipe = fmt::format("library bias {} {}", product_.channels, name_of(product_.input_type));
    return lowering_.add_constant(lowering_.context().cache.packed(sources, recipe, [&] {
      Tensor total(DType::F32, {product_.channels});
      for (const Tensor& bias : sources) {
        for (int64_t i = 0; i < total.count(); ++i) total.set_real(i, total.real(i) + bias.real(i % bias.count()));
      }
      return total.converted(product_.input_type);
    }));
  }

  void launch_epilogue(const Placement& sums) {
    const Sweep sweep(sums.view.shape, order_, order_.back(), 16 / product_.element_size());
    const Lanes lanes = sweep.lanes("item");
    KernelWriter writer(lowering_, "elementwise.cuh", "elementwise");
    writer.extent("items", sweep.items());
    writer.function("void run(int item)");
    const std::string base = writer.pointer({}, sums.buffer, product_.input_type, Access::Read);
    const std::string loaded = writer.code.let("auto", fmt::format("::load<{0}>({1} + item * {0})", sweep.width, base));
    writer.finish(unit_, lanes, elements_of(loaded, sweep.width));
    writer.code.close();
    const Value& result = graph_[unit_.result];
    writer.launch(
        thread_per_item(lowering_.context().device, sweep.items()),
        {.name = "epilogue of " + unit_.anchor->name,
         .tactic = "elementwise",
         .type = result.type,
         .bytes = result.count().typical() * (product_.element_size() + product_.result_size + product_.operand_size)});
  }

  Lowering& lowering_;
  const Graph& graph_;
  const Product& product_;
  const Unit& unit_;
  Shape order_;
};

void offer_libraries(const Context& context, int64_t position, std::vector<Candidate>& candidates) {
  const Unit& unit = context.units.all()[position];
  const auto found = Product::of(context, unit);
  // The libraries need NVIDIA's driver, and store their sums in the type that they multiply in.
  if (!found || !found->is_plain() || found->element_size() == 1 || !context.device.has_nvidia_driver) return;
  if (!context.graph[found->input].shape.are_numbers()) return;  // A call is captured with its sizes.
  if (context.graph[unit.anchor->outputs[0]].type != found->input_type || found->depth % 8 != 0 ||
      found->channels % 8 != 0)
    return;
  if (found->x.pad_before != found->x.pad_after || found->y.pad_before != found->y.pad_after ||
      !context.choices.on(kLibraries))
    return;

  const auto product = std::make_shared<const Product>(*found);
  const double results = double(product->rows().number()) * product->channels;
  const double rate =
      (rates::library::kMultiplyAddsPerMicrosecond * context.device.pace.products / 100) * 2 / product->element_size();
  double microseconds = rates::library::kCallMicroseconds +
                        std::max(streaming_microseconds(context.device, product->bytes({})),
                                 results * product->depth * product->taps() / (rate * context.device.multiprocessors));
  if (!as_library_epilogue(context.graph, *product))
    microseconds += streaming_microseconds(context.device, 2 * results * product->element_size());
  for (int32_t choice = 0; choice < (product->is_pointwise() ? 3 : 1); ++choice) {
    const std::string name = product->is_pointwise() ? fmt::format("cublas.{}", choice) : "cudnn";
    candidates.push_back({.name = name,
                          .microseconds = microseconds,
                          .emit = [=](Lowering& lowering) { LibraryStep(lowering, *product).emit(choice, name); },
                          .needs_library = true});
  }
}

const RegisterTactic kLibraryCalls(offer_libraries);

}  // namespace
}  // namespace pn::cuda
