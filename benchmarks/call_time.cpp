// The time of one call through the C++ library. pictures.py loads this, so that C++ and Python are timed in one process
// and on the same memory: where a large input lies moves the time by more than either language does.
#include <algorithm>
#include <chrono>
#include <cstdio>

#include "pacenote/engine.h"

namespace {

template <class Call>
double median_microseconds(double seconds, const Call& call) {
  using Clock = std::chrono::steady_clock;
  std::vector<double> times;
  for (const auto end = Clock::now() + std::chrono::duration<double>(seconds); Clock::now() < end;) {
    const auto start = Clock::now();
    call();
    times.push_back(std::chrono::duration<double, std::micro>(Clock::now() - start).count());
  }
  std::ranges::sort(times);
  return times.at(times.size() / 2);
}

}  // namespace

/// `inputs` and `outputs` hold an address for each of the engine's. Without outputs, the call goes from host to host;
/// with them, from device to device, with a synchronise. Negative on failure.
extern "C" PACENOTE_API double call_microseconds(const char* path, std::byte** inputs, std::byte** outputs,
                                                 double seconds) try {
  const auto engine = pacenote::Engine::load(path);
  pacenote::Context context(engine);
  if (outputs == nullptr) {
    pacenote::Tensors tensors;
    for (const auto& input : engine.inputs()) {
      tensors[input.name] = {input.type, input.shape, {std::shared_ptr<void>(), *inputs++}};
    }
    return median_microseconds(seconds, [&] { context.run(tensors); });
  }
  for (const auto& port : engine.inputs())
    context.bind_input(port.name, *inputs++, port.bytes(), pacenote::Memory::Device);
  for (const auto& port : engine.outputs()) {
    context.bind_output(port.name, *outputs++, port.bytes(), pacenote::Memory::Device);
  }
  return median_microseconds(seconds, [&] {
    context.enqueue();
    context.synchronize();
  });
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return -1;
}
