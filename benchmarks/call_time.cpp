// The time of one call through the C++ library, for pictures.py to set beside Python's.
//
//   call_time ENGINE
//
// Prints the median microseconds from host to host and, on a GPU, from device to device with a synchronise.
#include <cstdio>
#include <cstring>

#include "api/bridge.h"
#include "engine/stopwatch.h"
#include "engine/timing.h"

namespace {

double median_microseconds(const std::function<void()>& call) {
  std::vector<double> times;
  for (const pn::engine::Stopwatch total; total.seconds() < 0.5;) {
    const pn::engine::Stopwatch one;
    call();
    times.push_back(one.ms() * 1000);
  }
  return pn::engine::Distribution(times).median();
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) pn::fail("Usage: call_time ENGINE");
  const auto engine = pacenote::Engine::load(argv[1]);
  pacenote::Context context(engine);
  pacenote::Tensors inputs;
  for (const auto& input : engine.inputs()) {
    pacenote::Tensor& tensor = inputs[input.name] = {input.type, input.shape};
    // Pages that were never written all map to one, which copies faster than any real input.
    std::memset(tensor.data(), 0, input.bytes());
  }
  std::printf("%.2f\n", median_microseconds([&] { context.run(inputs); }));
  if (engine.backend() == "cpu") return 0;

  pn::engine::Context lender(pn::api::Access::runtime(engine));  // Its buffers stand in for the caller's.
  for (size_t i = 0; const auto& input : engine.inputs()) {
    context.bind_input(input.name, lender.session().input_buffer(i++), input.bytes(), pacenote::Memory::Device);
  }
  for (size_t i = 0; const auto& output : engine.outputs()) {
    context.bind_output(output.name, lender.session().output_buffer(i++), output.bytes(), pacenote::Memory::Device);
  }
  std::printf("%.2f\n", median_microseconds([&] {
                context.enqueue();
                context.synchronize();
              }));
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
