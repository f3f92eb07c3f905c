// The code by which a kernel reads and writes elements: vector accesses where the positions allow, and lazy nodes
// written out in place.
#include <algorithm>

#include "cuda/lower/kernel_writer.h"

namespace pn::cuda {
namespace {

const Knob kFastMath(
    {.name = "cuda:fast_math",
     .help = "Use the hardware's tanh for SiLU, GELU and tanh where the result has 16 bits or fewer."});

std::vector<Index> offsets_in(const View& view, const Lanes& lanes) {
  Sizes strides = view.strides;
  for (size_t axis = 0; axis < strides.size(); ++axis) strides[axis] *= view.shape[axis].high() > 1 ? 1 : 0;
  std::vector<Index> offsets;
  offsets.reserve(lanes.size());
  for (const Coords& coords : lanes) offsets.push_back(dot(coords, strides) + view.offset);
  return offsets;
}

size_t adjacent_from(const std::vector<Index>& offsets, size_t first) {
  size_t adjacent = 1;
  while (first + adjacent < offsets.size() && (offsets[first + adjacent] - offsets[first]).constant() == adjacent) {
    ++adjacent;
  }
  return adjacent;
}

/// How many of the offsets from `first` on fit one aligned access.
size_t run_length(const std::vector<Index>& offsets, size_t first, DType type) {
  const size_t adjacent = adjacent_from(offsets, first);
  size_t width = 16 / size_of(type);
  while (width > adjacent || !offsets[first].is_multiple_of(width)) width /= 2;
  return width;
}

/// Where the elements of a view's or an Upsample's output lie in its input.
Lanes lanes_in_input(const Graph& graph, const Node& node, Lanes lanes) {
  const Sizes& from = graph[node.inputs[0]].shape;
  for (Coords& coords : lanes) {
    Coords source(from.size());
    if (const auto* reshape = node.as<op::Reshape>())
      source = unflatten(dot(coords, dense_strides(reshape->shape)), from);
    for (size_t axis = 0; axis < from.size(); ++axis) {
      if (const auto* transpose = node.as<op::Transpose>()) source[transpose->order[axis]] = coords[axis];
      if (const auto* slice = node.as<op::Slice>()) {
        source[axis] = coords[axis] * (slice->shape[axis].high() > 1 ? slice->steps[axis] : 0) + slice->starts[axis];
      }
      if (const auto* upsample = node.as<op::Upsample>()) source[axis] = coords[axis] / upsample->factors[axis];
      if (node.as<op::Broadcast>() && from[axis] != 1) source[axis] = coords[axis + coords.size() - from.size()];
    }
    coords = std::move(source);
  }
  return lanes;
}

/// Calls body(key, those lanes) for each run of lanes with the same key, and joins what it returns.
template <class Key, class Body>
Scalars by_runs(const Lanes& lanes, const Key& key, const Body& body) {
  Scalars results;
  for (auto first = lanes.begin(); first != lanes.end();) {
    const auto shared = key(*first);
    const auto end = std::find_if(first + 1, lanes.end(), [&](const Coords& coords) { return key(coords) != shared; });
    for (std::string& result : body(shared, Lanes(first, end))) results.push_back(std::move(result));
    first = end;
  }
  return results;
}

/// As code_of(), for a size that is data and so may not fit an `int`.
std::string wide_code(const Size& size) {
  constexpr int64_t kUnit = int64_t{1} << 30;
  if (size.is_number()) return fmt::format("i64({}ULL)", static_cast<uint64_t>(size.number()));
  if (size.low() > -kUnit && size.high() < kUnit) return fmt::format("i64({})", code_of(size));
  return fmt::format("(i64({}) * {} + {})", code_of(size / kUnit), kUnit, code_of(size % kUnit));
}

Scalars declare_all(Code& code, DType type, size_t count, const std::string& initial) {
  Scalars names(count);
  for (std::string& name : names) name = code.declare(register_name(type), initial);
  return names;
}

void assign_all(Code& code, const Scalars& names, const Scalars& values) {
  for (size_t lane = 0; lane < names.size(); ++lane) code.line(fmt::format("{} = {};", names[lane], values[lane]));
}

}  // namespace

Scalars KernelWriter::load(ValueId value, const Placement& from, const Lanes& lanes) {
  const Value& stored = graph_[value];
  const std::string base = pointer({}, from.buffer, stored.type, Access::Read);
  const std::vector<Index> offsets = offsets_in(from.view, lanes);
  Scalars results;
  while (results.size() < lanes.size()) {
    const size_t width = run_length(offsets, results.size(), stored.type);
    const std::string name =
        code.let("auto", fmt::format("::load<{}>({} + ({}))", width, base, offsets[results.size()].text()));
    for (std::string& element : elements_of(name, width)) results.push_back(std::move(element));
  }
  if (!stored.quantization) return results;
  const Quantization& grid = *stored.quantization;
  std::string table;
  if (grid.scales.size() > 1) {
    const BufferId scales = lowering_.add_constant(Tensor::from_floats({std::ssize(grid.scales)}, grid.scales));
    table = pointer({}, scales, DType::F32, Access::Read);
  }
  for (size_t lane = 0; lane < lanes.size(); ++lane) {
    const std::string scale = table.empty() ? "" : fmt::format("{}[{}]", table, lanes[lane][grid.axis].text());
    results[lane] = code.let("f32", dequantized(results[lane], grid, scale));
  }
  return results;
}

bool KernelWriter::shows_held(ValueId value) const {
  const Node* node = lowering_.context().units.lazy(value);
  return held_.contains(value) || (node != nullptr && is_view(node->op) && shows_held(node->inputs[0]));
}

Scalars KernelWriter::read(ValueId value, const Lanes& lanes) {
  const Value& wanted = graph_[value];
  if (wanted.count() == 0) return {lanes.size(), literal(0, wanted.logical_type())};
  if (held_.contains(value)) return held_.at(value)(lanes);
  if (shows_held(value)) return compute(*lowering_.context().units.lazy(value), lanes);
  if (const auto from = lowering_.placement(value)) return load(value, *from, lanes);
  if (const DeferredNorm* norm = lowering_.deferred_norm(value)) return compute_norm(*norm, lanes);
  const Node* node = lowering_.context().units.lazy(value);
  if (node == nullptr) PN_BUG("'{}' is read before it is stored", wanted.name);
  return compute(*node, lanes);
}

std::string KernelWriter::row_moments(const DeferredNorm& norm, const Index& row, int64_t sharers) {
  return fmt::format("RowMoments<{}, {}>::load({}, {})", norm.parts, sharers,
                     pointer({}, norm.moments, DType::F32, Access::Read), row.text());
}

std::string KernelWriter::row_norm(const DeferredNorm& norm, const std::string& moments) const {
  const op::Normalize& form = *norm.node->as<op::Normalize>();
  const auto length = double(graph_[norm.node->inputs[0]].shape.back().number());
  return fmt::format("{}.norm({}, {}, {})", moments, form.centred, literal(1 / length, DType::F32),
                     literal(form.epsilon, DType::F32));
}

Scalars KernelWriter::compute_norm(const DeferredNorm& norm, const Lanes& lanes) {
  const Sizes& shape = graph_[norm.node->inputs[0]].shape;
  const Sizes strides = dense_strides(Sizes(shape.begin(), shape.end() - 1));
  Scalars values = read(norm.node->inputs[0], lanes);
  for (size_t lane = 0; lane < lanes.size(); ++lane) {
    const Index row = dot(Coords(lanes[lane].begin(), lanes[lane].end() - 1), strides);
    values[lane] = code.let(
        "f32", fmt::format("{}.of({})", code.let("auto", row_norm(norm, row_moments(norm, row, 1))), values[lane]));
  }
  return values;
}

Scalars KernelWriter::read_broadcast(ValueId value, Lanes lanes) {
  const Sizes& shape = graph_[value].shape;
  for (Coords& coords : lanes) {
    coords.erase(coords.begin(), coords.end() - std::ssize(shape));
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] == 1) coords[axis] = 0;
    }
  }
  return read(value, lanes);
}

Scalars KernelWriter::read_padded(ValueId value, const Lanes& lanes, const std::string& outside) {
  const Value& source = graph_[value];
  const auto condition = [&](const Coords& coords) {
    Scalars tests;
    for (size_t axis = 0; axis < coords.size(); ++axis) {
      tests.push_back((coords[axis] * -1).below(1));
      tests.push_back(coords[axis].below(source.shape[axis]));
    }
    std::erase(tests, "true");
    return std::ranges::count(tests, "false") > 0 ? std::string("false") : joined(tests, " && ");
  };
  return by_runs(lanes, condition, [&](const std::string& test, const Lanes& run) {
    if (test.empty()) return read(value, run);
    Scalars names = declare_all(code, source.logical_type(), run.size(), outside);
    if (test == "false") return names;
    code.open(fmt::format("if ({})", test));
    assign_all(code, names, read(value, run));
    code.close();
    return names;
  });
}

std::optional<std::string> KernelWriter::address(ValueId value, const Lanes& lanes, int64_t boundary) {
  const DType type = graph_[value].type;
  if (shows_held(value)) return std::nullopt;
  if (const auto from = lowering_.placement(value)) {
    const std::vector<Index> offsets = offsets_in(from->view, lanes);
    if (!offsets[0].is_multiple_of(boundary / size_of(type))) return std::nullopt;
    if (adjacent_from(offsets, 0) < offsets.size()) return std::nullopt;
    return fmt::format("{} + ({})", pointer({}, from->buffer, type, Access::Read), offsets[0].text());
  }
  const Node* node = lowering_.context().units.lazy(value);
  if (node == nullptr || !(is_view(node->op) || node->as<op::Upsample>())) return std::nullopt;
  const Value& source = graph_[node->inputs[0]];
  if (source.type != type || source.quantization != graph_[value].quantization) return std::nullopt;
  return address(node->inputs[0], lanes_in_input(graph_, *node, lanes), boundary);
}

Scalars KernelWriter::compute(const Node& node, const Lanes& lanes) {
  if (node.as<op::Map>()) return compute_map(node, lanes, {});
  if (node.as<op::Concat>()) return compute_concat(node, lanes);
  if (const auto* count = node.as<op::Count>()) {
    Scalars numbers;
    for (const Coords& coords : lanes) {
      numbers.push_back(code.let(
          "i64", fmt::format("{} + i64({}) * {}", wide_code(count->first), coords[0].text(), wide_code(count->step))));
    }
    return numbers;
  }
  if (node.as<op::Gather>() || node.as<op::GatherElements>()) return compute_gather(node, lanes);
  if (const auto* pad = node.as<op::Pad>()) {
    Lanes shifted = lanes;
    for (Coords& coords : shifted) {
      for (size_t axis = 0; axis < coords.size(); ++axis) coords[axis] = coords[axis] - pad->before[axis];
    }
    return read_padded(node.inputs[0], shifted, literal(pad->value, graph_[node.outputs[0]].logical_type()));
  }
  return read(node.inputs[0], lanes_in_input(graph_, node, lanes));
}

Scalars KernelWriter::compute_map(const Node& node, const Lanes& lanes, const std::map<ValueId, Scalars>& known) {
  std::vector<Scalars> operands(lanes.size());
  for (const ValueId input : node.inputs) {
    const Scalars values = known.contains(input) ? known.at(input) : read_broadcast(input, lanes);
    for (size_t lane = 0; lane < lanes.size(); ++lane) operands[lane].push_back(values[lane]);
  }
  const Value& result = graph_[node.outputs[0]];
  const bool rough =
      size_of(result.type) <= 2 && is_float(result.logical_type()) && lowering_.context().choices.on(kFastMath);
  Scalars results;
  const auto argument = [this](double number) { return calibrated(number); };
  for (const Scalars& inputs : operands)
    results.push_back(write_expr(code, node.as<op::Map>()->expr, inputs, rough, argument));
  return results;
}

std::optional<std::string> KernelWriter::address_among(const Node& concat, const Scalars& tests, Lanes lanes) {
  const int64_t axis = concat.as<op::Concat>()->axis;
  const DType type = graph_[concat.inputs[tests.size() - 1]].type;
  if (std::ssize(lanes) * size_of(type) != 16) return std::nullopt;
  if (std::ssize(tests) - std::ranges::count(tests, "false") < 2) return std::nullopt;
  std::string choice;
  for (size_t part = 0; part < tests.size(); ++part) {
    const Value& input = graph_[concat.inputs[part]];
    if (tests[part] != "false") {
      const auto place = input.type == type && !input.quantization ? address(concat.inputs[part], lanes) : std::nullopt;
      if (!place) return std::nullopt;
      choice += tests[part] == "true" ? *place : fmt::format("{} ? {} : ", tests[part], *place);
    }
    for (Coords& coords : lanes) coords[axis] = coords[axis] - input.shape[axis];
  }
  return choice;
}

Scalars KernelWriter::compute_concat(const Node& node, const Lanes& lanes) {
  const int64_t axis = node.as<op::Concat>()->axis;
  const auto tests_for = [&](const Coords& coords) {
    Scalars tests;
    Size end;
    for (const ValueId input : node.inputs) {
      end += graph_[input].shape[axis];
      const bool last = end == graph_[node.outputs[0]].shape[axis] || tests.size() + 1 == node.inputs.size();
      tests.push_back(graph_[input].count() == 0 ? "false" : last ? "true" : coords[axis].below(end));
      if (tests.back() == "true") break;
    }
    return tests;
  };
  return by_runs(lanes, tests_for, [&](const Scalars& tests, Lanes run) {
    if (const auto from = address_among(node, tests, run)) {
      return elements_of(code.let("auto", fmt::format("::load<{}>({})", run.size(), *from)), std::ssize(run));
    }
    Scalars names;
    for (size_t part = 0; part < tests.size(); ++part) {
      const ValueId input = node.inputs[part];
      if (tests[part] == "true" && names.empty()) return read(input, run);
      if (tests[part] != "false") {
        const char* keyword = names.empty() ? "if" : "else if";
        if (names.empty()) names = declare_all(code, graph_[input].logical_type(), run.size(), "{}");
        code.open(tests[part] == "true" ? "else" : fmt::format("{} ({})", keyword, tests[part]));
        assign_all(code, names, read(input, run));
        code.close();
      }
      for (Coords& coords : run) coords[axis] = coords[axis] - graph_[input].shape[axis];
    }
    return names;
  });
}

Scalars KernelWriter::compute_gather(const Node& node, const Lanes& lanes) {
  const auto* whole_slices = node.as<op::Gather>();
  const int64_t axis = whole_slices ? whole_slices->axis : node.as<op::GatherElements>()->axis;
  const int64_t index_rank = graph_[node.inputs[1]].rank();
  const Size& extent = graph_[node.inputs[0]].shape[axis];
  Lanes of_indices = lanes;
  if (whole_slices != nullptr) {
    for (Coords& coords : of_indices) coords = Coords(coords.begin() + axis, coords.begin() + axis + index_rank);
  }
  const Scalars indices = read(node.inputs[1], of_indices);
  const std::string fault = pointer({}, lowering_.report(), DType::U32, Access::Write);
  Lanes of_data = lanes;
  for (size_t lane = 0; lane < lanes.size(); ++lane) {
    Coords& coords = of_data[lane];
    coords.erase(coords.begin() + axis, coords.begin() + axis + (whole_slices ? index_rank : 1));
    const std::string checked =
        code.let("int", fmt::format("checked_index({}, {}, {})", indices[lane], code_of(extent), fault));
    coords.insert(coords.begin() + axis, Index::variable(checked, extent));
  }
  return read(node.inputs[0], of_data);
}

Scalars KernelWriter::apply_epilogue(const Unit& unit, const Lanes& lanes, const Scalars& values,
                                     const std::map<ValueId, Scalars>& known) {
  if (unit.epilogue == nullptr) return values;
  std::map<ValueId, Scalars> at_hand = known;
  at_hand[unit.anchor->outputs[0]] = values;
  return compute_map(*unit.epilogue, lanes, at_hand);
}

void KernelWriter::write(ValueId value, const Lanes& lanes, const Scalars& values) {
  const auto to = lowering_.placement(value);
  if (!to) PN_BUG("'{}' is written before it is allocated", graph_[value].name);
  write(value, *to, graph_[value].type, lanes, values);
}

void KernelWriter::write(ValueId value, const Placement& to, DType type, const Lanes& lanes, const Scalars& values) {
  const auto& grid = graph_[value].quantization;
  const std::string base = pointer({}, to.buffer, type, Access::Write);
  const std::string rounding = grid && type == graph_[value].type ? rounding_of(value, type) : "";
  const std::vector<Index> offsets = offsets_in(to.view, lanes);
  for (size_t first = 0, width = 0; first < lanes.size(); first += width) {
    width = run_length(offsets, first, type);
    const bool is_unaligned = type == DType::F32 && !offsets[first].is_multiple_of(2) &&
                              !(offsets[first] + 1).is_multiple_of(2) && adjacent_from(offsets, first) >= 4;
    if (is_unaligned) {
      width = 4;
      headers_.insert("unaligned.cuh");
    }
    const Scalars run(values.begin() + first, values.begin() + first + width);
    const std::string place = fmt::format("{} + ({})", base, offsets[first].text());
    code.line(rounding.empty()
                  ? fmt::format("::store{}({}, {});", is_unaligned ? "_unaligned" : "", place, vector_of(type, run))
                  : fmt::format("store_quantized({}, {}, {});", place, vector_of(DType::F32, run), rounding));
  }
}

void KernelWriter::finish(const Unit& unit, const Lanes& lanes, const Scalars& values) {
  write(unit.result, lanes, apply_epilogue(unit, lanes, values));
}

}  // namespace pn::cuda
