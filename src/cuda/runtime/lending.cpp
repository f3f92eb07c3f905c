#include "cuda/runtime/lending.h"

#include <algorithm>

namespace pn::cuda {
namespace {

constexpr CUdeviceptr kPortAlignment = 256;

bool overlap(const Binding& one, const Binding& other) {
  const CUdeviceptr first = device_address(one.data);
  const CUdeviceptr second = device_address(other.data);
  return &one != &other && first < second + other.bytes && second < first + one.bytes;
}

}  // namespace

Lending::Lending(const Program& program, int device)
    : device_(device), is_fixed_(program.inputs.size() + program.outputs.size()) {
  for (const Schedule& schedule : program.schedules) {
    for (const Launch& launch : schedule.launches) {
      for (const Argument& argument : launch.arguments) {
        const Pointer& pointer = pointer_in(argument);
        if (!pointer.is_port() || !program.kernels[launch.kernel].call) continue;
        is_fixed_[pointer.index + (pointer.space == Pointer::Space::Output ? program.inputs.size() : 0)] = true;
      }
    }
  }
}

const std::vector<std::byte*>& Lending::choose(std::span<const Binding> inputs, std::span<const Binding> outputs,
                                               const std::vector<std::byte*>& own,
                                               const std::vector<std::byte*>& last) {
  chosen_ = own;
  const auto lend = [&](size_t port, const Binding& binding) {
    if (binding.where != Memory::Device || binding.bytes == 0 || is_fixed_[port]) return;
    if (device_address(binding.data) % kPortAlignment != 0) return;
    if (binding.data != last[port] && !locate(binding.data).is_on(device_)) return;
    chosen_[port] = static_cast<std::byte*>(binding.data);
  };
  for (size_t i = 0; i < inputs.size(); ++i) lend(i, inputs[i]);
  for (size_t i = 0; i < outputs.size(); ++i) {
    // An output that shares memory must not land before the last kernel has read.
    const auto shares = [&](const Binding& other) { return overlap(outputs[i], other); };
    if (outputs[i].where == Memory::Device && std::ranges::none_of(inputs, shares) &&
        std::ranges::none_of(outputs, shares)) {
      lend(inputs.size() + i, outputs[i]);
    }
  }
  return chosen_;
}

}  // namespace pn::cuda
