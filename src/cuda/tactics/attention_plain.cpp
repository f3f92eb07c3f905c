// Attention on kernels/attention_plain.cuh, for the types and head sizes that the tensor-core kernel does not take.
#include "cuda/lower/rates.h"
#include "cuda/lower/sweep.h"

namespace pn::cuda {
namespace {

void emit_plain_attention(Lowering& lowering, const Unit& unit) {
  const Graph& graph = lowering.graph();
  const std::vector<ValueId>& inputs = unit.anchor->inputs;
  const Sizes& result = graph[unit.result].shape;
  const Sizes& keys = graph[inputs[1]].shape;
  const DType type = graph[unit.result].logical_type();
  for (size_t i = 0; i < 3; ++i) lowering.require(inputs[i]);
  lowering.allocate(unit.result, {0, 2, 1, 3});
  const Sizes queries(result.begin(), result.end() - 1);
  const Coords query = unflatten(Index::variable("query", element_count(queries)), queries);
  const Index key = Index::variable("key", keys[2]);

  KernelWriter writer(lowering, "attention_plain.cuh", "attention_plain");
  const auto element = [&](ValueId value, const Index& row, const Index& column) {
    return writer.read_broadcast(value, {{query[0], query[1], row, column}})[0];
  };
  writer.code.line(fmt::format("using Element = {};", register_name(type)));
  writer.extent("queries", element_count(queries));
  writer.extent("keys", keys[2]);
  writer.extent("key_size", keys[3]);
  writer.extent("value_size", result[3]);
  writer.function("Element term(int query, int key, int i)");
  const std::string of_query = element(inputs[0], query[2], Index::variable("i", keys[3]));
  writer.code.line(fmt::format("return {} * {};", of_query, element(inputs[1], key, Index::variable("i", keys[3]))));
  writer.code.close();
  writer.function("Element score(int query, int key, Element product)");
  const std::string mask = inputs.size() > 3 ? element(inputs[3], query[2], key) : "0";
  writer.code.line(
      fmt::format("return product * {} + {};", literal(unit.anchor->as<op::Attention>()->scale, type), mask));
  writer.code.close();
  writer.function("Element value(int query, int key, int i)");
  writer.code.line(fmt::format("return {};", element(inputs[2], key, Index::variable("i", result[3]))));
  writer.code.close();
  writer.function("void finish(int query, int i, Element value)");
  writer.finish(unit, {{query[0], query[1], query[2], Index::variable("i", result[3])}}, {"value"});
  writer.code.close();
  writer.launch({.grid = {ceil_div(element_count(queries), 4), 1, 1}, .threads = 128, .shared_bytes = 128 * 8},
                "attention.plain", {&unit, 1});
}

const RegisterTactic kPlainAttention([](const Context& context, int64_t position, std::vector<Candidate>& candidates) {
  const Unit& unit = context.units.all()[position];
  if (!unit.anchor->as<op::Attention>()) return;
  const auto products = static_cast<double>(describe(context, {&unit, 1}).multiply_adds);
  const auto keys = static_cast<double>(context.graph[unit.anchor->inputs[1]].shape[2].typical());
  using namespace rates::plain_attention;
  offer_streaming(context, position, "attention.plain", products * kInstructionsPerMultiplyAdd, emit_plain_attention,
                  candidates);
  candidates.back().microseconds += keys * kMicrosecondsPerKey;
});

}  // namespace
}  // namespace pn::cuda
