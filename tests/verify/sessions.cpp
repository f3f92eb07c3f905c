#include "verify/sessions.h"

#include <algorithm>

namespace pn::test {
namespace {

Tensor read_result(Session& session, const flow::Program& program, size_t index, Stream stream) {
  const Port port = program.outputs[index].at(session.sizes());
  Tensor output(port.type, port.shape);
  session.read_output(index, output.data(), Memory::Host, stream);
  session.synchronize(stream);
  return output;
}

bool follows_from_inputs(const SizedPort& output, const flow::Program& program) {
  const Size bytes = output.bytes();
  return std::ranges::all_of(bytes.symbols(), [&](const Symbol& symbol) {
    return std::ranges::any_of(program.inputs, [&](const SizedPort& input) {
      return std::ranges::any_of(input.shape,
                                 [&](const Size& extent) { return std::ranges::count(extent.symbols(), symbol) > 0; });
    });
  });
}

}  // namespace

std::vector<Tensor> run_session(Session& session, const flow::Program& program, const precision::Sample& sample) {
  session.set_sizes(sample.sizes);
  for (size_t i = 0; i < sample.inputs.size(); ++i) {
    session.write_input(i, sample.inputs[i].data(), sample.inputs[i].byte_size(), Memory::Host, nullptr);
  }
  session.enqueue(nullptr);
  session.synchronize(nullptr);
  std::vector<Tensor> outputs;
  for (size_t i = 0; i < program.outputs.size(); ++i) outputs.push_back(read_result(session, program, i, nullptr));
  return outputs;
}

std::vector<Tensor> run_on_lent_memory(Session& session, Transfers& transfers, const flow::Program& program,
                                       const precision::Sample& sample) {
  Stream stream = transfers.stream();
  std::vector<std::shared_ptr<std::byte>> memory;
  const auto poisoned = [&](int64_t bytes) {
    const std::string poison(round_up(bytes + 1, 256), '\xff');
    std::byte* device = memory.emplace_back(transfers.allocate(std::ssize(poison))).get();
    transfers.upload(device, poison.data(), std::ssize(poison));
    return Binding{device, static_cast<size_t>(bytes), Memory::Device};
  };
  std::vector<Binding> inputs, bound;
  for (const Tensor& input : sample.inputs) {
    inputs.push_back(poisoned(input.byte_size()));
    if (input.count() > 0) transfers.upload(inputs.back().data, input.data(), input.byte_size());
  }
  for (const SizedPort& port : program.outputs) {
    bound.push_back(follows_from_inputs(port, program) ? poisoned(port.bytes().at(sample.sizes)) : Binding());
  }
  session.set_sizes(sample.sizes);
  session.enqueue_bound(inputs, bound, stream);
  session.synchronize(stream);
  std::vector<Tensor> outputs;
  for (const auto& [data, bytes, where, is_updated] : bound) {
    if (!data) {
      outputs.push_back(read_result(session, program, outputs.size(), stream));
      continue;
    }
    const Port port = program.outputs[outputs.size()].at(sample.sizes);
    std::string whole(round_up(port.bytes() + 1, 256), 0);
    transfers.copy(whole.data(), Memory::Host, data, where, std::ssize(whole), stream);
    transfers.wait(stream);
    if (whole.find_first_not_of('\xff', bytes) != std::string::npos) fail("It wrote beyond '{}'.", port.name);
    outputs.push_back(Tensor::from_bytes(port.type, port.shape, std::string_view(whole).substr(0, bytes)));
  }
  return outputs;
}

}  // namespace pn::test
