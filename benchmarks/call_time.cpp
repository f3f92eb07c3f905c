// The time of a call through the C++ library. pictures.py and shapes.py load this, so that C++ and Python are timed in
// one process and on the same memory: where a large input lies moves the time by more than either language does.
#include <algorithm>
#include <chrono>
#include <cstdio>

#include "pacenote/engine.h"

namespace {

using Clock = std::chrono::steady_clock;

template <class Call>
double microseconds_of(const Call& call) {
  const auto start = Clock::now();
  call();
  return std::chrono::duration<double, std::micro>(Clock::now() - start).count();
}

double median_of(std::vector<double> times) {
  std::ranges::sort(times);
  return times.at(times.size() / 2);
}

template <class Call>
double median_microseconds(double seconds, const Call& call) {
  std::vector<double> times;
  for (const auto end = Clock::now() + std::chrono::duration<double>(seconds); Clock::now() < end;) {
    times.push_back(microseconds_of(call));
  }
  return median_of(times);
}

void bind_on_device(pacenote::Context& context, std::byte** inputs, std::byte** outputs) {
  for (const auto& port : context.inputs())
    context.bind_input(port.name, *inputs++, port.bytes(), pacenote::Memory::Device);
  for (const auto& port : context.outputs())
    context.bind_output(port.name, *outputs++, port.bytes(), pacenote::Memory::Device);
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
  bind_on_device(context, inputs, outputs);
  return median_microseconds(seconds, [&] {
    context.enqueue();
    context.synchronize();
  });
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return -1;
}

/// Device to device, at `count` shapes of rank `rank` that all the inputs take alike. A call sets the shapes, binds,
/// runs and waits. For each shape, `times` gets its first call, its median when repeated, and its median when every
/// call comes at another shape than the last. False on failure.
extern "C" PACENOTE_API bool shape_microseconds(const char* path, const int64_t* extents, int count, int rank,
                                                std::byte** inputs, std::byte** outputs, double* times) try {
  constexpr int kRounds = 15;
  const auto engine = pacenote::Engine::load(path);
  pacenote::Context context(engine);
  const auto call = [&](const pacenote::Shapes& shapes) {
    context.set_shapes(shapes);
    bind_on_device(context, inputs, outputs);
    context.enqueue();
    context.synchronize();
  };
  std::vector<pacenote::Shapes> all(count);
  for (int i = 0; i < count; ++i) {
    for (const auto& input : engine.inputs()) all[i][input.name] = {extents + i * rank, extents + (i + 1) * rank};
  }
  median_microseconds(0.05, [&] { call({}); });
  for (int i = 0; i < count; ++i) {
    times[3 * i] = microseconds_of([&] { call(all[i]); });
    times[3 * i + 1] = median_microseconds(0.03, [&] { call(all[i]); });
  }
  std::vector<std::vector<double>> changing(count);
  for (int i = 0; i < kRounds * count; ++i)
    changing[i % count].push_back(microseconds_of([&] { call(all[i % count]); }));
  for (int i = 0; i < count; ++i) times[3 * i + 2] = median_of(changing[i]);
  return true;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return false;
}
