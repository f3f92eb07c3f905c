#include "cuda/tactics/product/epilogue.h"

#include <algorithm>

#include "cuda/tactics/product/channel_table.h"
#include "cuda/tactics/product/heads.h"

namespace pn::cuda {
namespace {

/// The Map without a last Relu, where storing its result clamps at zero anyway.
std::optional<Node> without_relu(const Graph& graph, const Unit& unit) {
  const Value& result = graph[unit.result];
  if (unit.epilogue == nullptr || !result.quantization || (result.type != DType::U8 && result.type != DType::I8) ||
      result.quantization->zero_point != (result.type == DType::U8 ? 0 : -128)) {
    return std::nullopt;
  }
  Node node = *unit.epilogue;
  auto& code = std::get<op::Map>(node.op).expr.code;
  if (code.back().function != Fn::Relu || code.back().operands[0] != std::ssize(code) - 2) return std::nullopt;
  code.pop_back();
  return node;
}

class EpilogueWriter {
 public:
  EpilogueWriter(KernelWriter& writer, Lowering& lowering, const Product& product, const SumsLayout& layout)
      : writer_(writer),
        code_(writer.code),
        lowering_(lowering),
        graph_(lowering.graph()),
        product_(product),
        layout_(layout),
        row_(Index::variable("row", product.rows())) {}

  void write(Ending ending) {
    const Unit& unit = *product_.unit;
    if (ending == Ending::Store && product_.is_convolution) {
      lowering_.allocate_image(unit.result);
    } else if (ending == Ending::Store) {
      lowering_.allocate(unit.result, product_.order(graph_, unit.result));
    }
    writer_.constant("kColumns", layout_.columns);
    writer_.constant("kVector", layout_.vector);
    writer_.constant("kMatrices", product_.matrices());
    writer_.constant("kSpan", span());
    writer_.alias("Sum", is_float(product_.input_type) ? DType::F32 : DType::I32);
    writer_.pointer("channel_table", add_channel_table(lowering_, product_, layout_.columns), DType::F32, Access::Read);
    writer_.constant("kTableRows", product_.table_rows());
    write_fetch();
    write_row_terms();
    write_moments();
    writer_.function(
        "auto finish(bool exists, int row, int vector, const Vec<float, kMatrices * kSpan * kVector>& sums, const "
        "float* table, const Operands& operands, const RowTerms& terms, Moments& moments)");
    if (product_.heads) {
      write_heads();
    } else {
      write_vectors(ending);
    }
    code_.close();
  }

  Scalars inner_results() {
    Unit unit = *product_.unit;
    const std::optional<Node> shorter = without_relu(graph_, unit);
    if (shorter) unit.epilogue = &*shorter;
    return results_of(product_, unit, lanes_in(unit.result, 0, layout_.vector), sums_at(0, layout_.vector), 0, 0, {});
  }

 private:
  /// A full-sized input of the epilogue that is loaded ahead, as it is stored.
  struct Operand {
    ValueId input, stored;
    const DeferredNorm* norm;
  };

  [[nodiscard]] int64_t span() const { return product_.span(layout_.warp_columns); }

  [[nodiscard]] Lanes lanes_in(ValueId value, const Index& first, int64_t count) const {
    return product_.lanes_in(graph_[value].shape, first, count);
  }

  void write_fetch() {
    const int64_t vectors = ceil_div(product_.channels, layout_.vector);
    const std::string clamped =
        product_.channels % layout_.columns == 0 ? "vector" : fmt::format("min(vector, {})", vectors - 1);
    Scalars fields, loads;
    for (const ValueId input : other_inputs(*product_.unit)) {
      const Value& value = graph_[input];
      const bool plain = value.type == DType::F16 || value.type == DType::BF16 || value.type == DType::F32;
      const bool bytes = value.quantization && value.quantization->scales.size() == 1 &&
                         (value.type == DType::I8 || value.type == DType::U8);
      // Where several rows are aligned to a load, a short last vector ends within its row's padding.
      const int64_t length = layout_.vector * size_of(value.type);
      const bool may_overrun = product_.channels % layout_.vector != 0 && (length > 16 || product_.rows().high() < 2);
      if (value.shape != graph_[product_.unit->result].shape || may_overrun || !(plain || bytes) ||
          is_channel_constant(graph_, product_, input) || (product_.gate && input == product_.gate->unit->result)) {
        continue;
      }
      const DeferredNorm* norm =
          product_.is_convolution ? nullptr : lowering_.deferred_norm(lowering_.context().same_rows(input));
      const ValueId stored = norm ? norm->node->inputs[0] : input;
      const Index first = Index::variable(clamped, vectors) * layout_.vector;
      const auto address =
          writer_.address(stored, lanes_in(stored, first, layout_.vector), std::min<int64_t>(length, 16));
      if (!address) continue;
      const std::string type = fmt::format("Vec<u32, {}>", length / 4);
      fields.push_back(fmt::format("{} at{};", type, operands_.size()));
      loads.push_back(fmt::format("*reinterpret_cast<const {}*>({})", type, *address));
      operands_.push_back({input, stored, norm});
    }
    write_loader("Operands", "fetch(int row, int vector)", fields, loads);
  }

  /// What depends on the row alone: load_row() starts its loads, and settle() makes RowTerms of them.
  void write_row_terms() {
    Scalars loaded_fields, loads, fields, terms;
    const auto add_norm = [&](const std::string& name, const DeferredNorm* norm) {
      if (norm == nullptr) return;
      loaded_fields.push_back(fmt::format("RowMoments<{}, 4> {};", norm->parts, name));
      loads.push_back(writer_.row_moments(*norm, row_, 4));
      fields.push_back(fmt::format("RowNorm {};", name));
      terms.push_back(writer_.row_norm(*norm, "loads." + name));
    };
    add_norm("input", input_norm());
    for (size_t i = 0; i < operands_.size(); ++i) add_norm(fmt::format("at{}", i), operands_[i].norm);
    if (product_.heads) row_vectors_ = product_.heads->row_vectors(writer_, graph_, row_, layout_.vector);
    for (const RowVector& vector : row_vectors_) {
      const std::string type = fmt::format("Vec<u32, {}>", layout_.vector * size_of(graph_[vector.value].type) / 4);
      loaded_fields.push_back(fields.emplace_back(fmt::format("{} {};", type, vector.name)));
      loads.push_back(fmt::format("*reinterpret_cast<const {}*>({})", type, vector.address));
      terms.push_back("loads." + vector.name);
    }
    write_loader("RowLoads", "load_row(int row)", loaded_fields, loads);
    write_loader("RowTerms", "settle(const RowLoads& loads)", fields, terms);
  }

  void write_loader(std::string_view type, std::string_view signature, const Scalars& fields, const Scalars& loads) {
    code_.line(fmt::format("struct {} {{ {} }};", type, joined(fields, " ")));
    writer_.function(fmt::format("{} {}", type, signature));
    code_.line(fmt::format("return {{{}}};", joined(loads)));
    code_.close();
  }

  [[nodiscard]] const DeferredNorm* input_norm() const {
    const ValueId input = product_.unit->anchor->inputs[0];
    return input != product_.input ? lowering_.deferred_norm(lowering_.context().same_rows(input)) : nullptr;
  }

  void write_moments() {
    const int64_t parts = product_.defers_norm ? product_.channels / layout_.warp_columns : 0;
    writer_.constant("kMomentParts", parts);
    if (parts == 0) return;
    const BufferId moments = lowering_.add_scratch(product_.rows() * parts * 8);
    writer_.pointer("moments", moments, DType::F32, Access::Write);
    lowering_.defer({product_.units().back().anchor, moments, parts});
  }

  /// The results of `unit`, which is that of `one`, for `sums`. Its rows of the table start at `next_row`, and the
  /// lanes lie `offset` columns on in them.
  Scalars results_of(const Product& one, const Unit& unit, const Lanes& lanes, Scalars sums, int64_t next_row,
                     int64_t offset, std::map<ValueId, Scalars> known) {
    const auto table_row = [&](const std::string& row) {
      const std::string load =
          fmt::format("::load<{}>(table + ({}) * {} + {})", layout_.vector, row, layout_.columns, offset);
      return elements_of(code_.let("auto", load), std::ssize(sums));
    };
    const auto next = [&] { return table_row(std::to_string(next_row++)); };
    const auto update = [&](const Scalars& factors, const Scalars& terms) {
      for (size_t i = 0; i < sums.size(); ++i)
        sums[i] = code_.let("f32", fmt::format("fmaf({}, {}, {})", sums[i], factors[i], terms[i]));
    };
    const std::string biases = fmt::format("{} + {}", next_row, bias_row(one, row_));
    next_row += one.biases();
    if (graph_[unit.anchor->inputs[1]].quantization) {
      update(next(), table_row(biases));
    } else if (one.is_convolution) {
      update(Scalars(sums.size(), "1.0F"), table_row(biases));
    }
    for (const ValueId constant : channel_constants_of(graph_, one)) known[constant] = next();
    if (input_norm() != nullptr) {
      Scalars shifts = one.may_read_norm ? next() : Scalars(sums.size(), "-0.0F");
      for (std::string& shift : shifts) shift += one.may_read_norm ? " * terms.input.shift" : "";
      update(Scalars(sums.size(), "terms.input.factor"), shifts);
    }
    return writer_.apply_epilogue(unit, lanes, sums, known);
  }

  [[nodiscard]] Scalars sums_at(int64_t vector, int64_t count) const {
    const Scalars all = elements_of("sums", (vector + 1) * layout_.vector);
    return {all.end() - layout_.vector, all.end() - layout_.vector + count};
  }

  Scalars fetched(size_t index, int64_t count) {
    const Value& value = graph_[operands_[index].stored];
    Scalars elements = elements_of(
        code_.let("auto", fmt::format("unpack<{}>(operands.at{})", storage_name(value.type), index)), count);
    for (std::string& element : elements) {
      if (operands_[index].norm != nullptr) element = fmt::format("terms.at{}.of({})", index, element);
      if (value.quantization) element = writer_.dequantized(element, *value.quantization);
    }
    return elements;
  }

  /// Whether the epilogue loads nothing but its table and what has been fetched.
  [[nodiscard]] bool has_all_at_hand() const {
    return std::ranges::all_of(other_inputs(*product_.unit), [&](ValueId input) {
      return is_channel_constant(graph_, product_, input) ||
             std::ranges::count(operands_, input, &Operand::input) > 0 ||
             (product_.gate && input == product_.gate->unit->result);
    });
  }

  Scalars results_at(const Index& first, int64_t count, Ending ending) {
    Unit unit = *product_.unit;
    const Lanes lanes = lanes_in(unit.result, first, count);
    std::map<ValueId, Scalars> known;
    for (size_t i = 0; i < operands_.size(); ++i) known[operands_[i].input] = fetched(i, count);
    if (const Product* gate = product_.gate.get()) {
      known[gate->unit->result] =
          results_of(*gate, *gate->unit, lanes, sums_at(1, count), product_.table_rows() - gate->table_rows(), 0, {});
    }
    const std::optional<Node> shorter = ending == Ending::Store ? without_relu(graph_, unit) : std::nullopt;
    if (shorter) unit.epilogue = &*shorter;
    return results_of(product_, unit, lanes, sums_at(0, count), 0, 0, std::move(known));
  }

  /// Where it can, it makes only the store conditional, so that the compiler interleaves neighbouring vectors' work.
  void write_vectors(Ending ending) {
    const ValueId result = product_.unit->result;
    const Index column =
        Index::variable("vector", round_up(product_.channels, layout_.columns) / layout_.vector) * layout_.vector;
    const Scalars whole =
        ending == Ending::Store && has_all_at_hand() ? results_at(column, layout_.vector, ending) : Scalars();
    writer_.within(column, layout_.vector, product_.channels, [&](const Index& first, int64_t count) {
      const Scalars results =
          whole.empty() ? results_at(first, count, ending) : Scalars(whole.begin(), whole.begin() + count);
      if (ending == Ending::Return) return code_.line(fmt::format("return {};", vector_of(DType::F32, results)));
      if (product_.defers_norm) code_.line(fmt::format("moments.add({});", vector_of(DType::F32, results)));
      code_.open("if (exists)");
      writer_.write(result, lanes_in(result, first, count), results);
      code_.close();
    });
  }

  void write_heads() {
    const Unit& unit = *product_.unit;
    Scalars results;
    for (int64_t i = 0; i < span(); ++i) {
      const Lanes unread = lanes_in(unit.result, 0, layout_.vector);
      const Scalars sums = sums_at(i, layout_.vector);
      std::ranges::copy(results_of(product_, unit, unread, sums, 0, 4 * i * layout_.vector, {}),
                        std::back_inserter(results));
    }
    product_.heads->write(writer_, lowering_, product_, layout_.vector, results, row_vectors_);
  }

  KernelWriter& writer_;
  Code& code_;
  Lowering& lowering_;
  const Graph& graph_;
  const Product& product_;
  SumsLayout layout_;
  Index row_;
  std::vector<Operand> operands_;
  std::vector<RowVector> row_vectors_;
};

}  // namespace

Product past_deferred_norm(const Lowering& lowering, Product product) {
  const DeferredNorm* norm = lowering.deferred_norm(lowering.context().same_rows(product.input));
  if (norm == nullptr) return product;
  product.input = norm->node->inputs[0];
  product.parts = {{product.input, 0, product.depth}};
  return product;
}

void write_epilogue(KernelWriter& writer, Lowering& lowering, const Product& product, const SumsLayout& layout,
                    Ending ending) {
  EpilogueWriter(writer, lowering, product, layout).write(ending);
}

Scalars write_inner_epilogue(KernelWriter& writer, Lowering& lowering, const Product& product,
                             const SumsLayout& layout) {
  return EpilogueWriter(writer, lowering, product, layout).inner_results();
}

}  // namespace pn::cuda
