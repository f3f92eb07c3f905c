#include "cuda/lower/warming.h"

#include <algorithm>
#include <deque>
#include <set>

namespace pn::cuda {
namespace {

const Knob kWarming(
    {.name = "cuda:warm_weights",
     .help = "Let each kernel fetch the weights of later ones into the L2 cache, unless they stay there."});

constexpr int64_t kLeastWarmedBytes = 8 << 10;

struct Stretch {
  size_t reader;  // The step.
  BufferId buffer;
  int64_t first, end;
};

/// The constants that products read whole, in the order of their first use. A table that is looked up is larger than
/// its step's work.
std::deque<Stretch> weights_in_order(const Lowering& lowering) {
  std::deque<Stretch> stretches;
  std::set<std::pair<const std::byte*, std::string>> seen;
  for (size_t reader = 0; reader < lowering.steps.size(); ++reader) {
    const Step& step = lowering.steps[reader];
    for (const BufferId id : step.reads) {
      const Buffer& buffer = lowering.buffers[id];
      if (buffer.place.space != Pointer::Space::Constant) continue;
      const int64_t bytes = buffer.bytes.number() / 16 * 16;
      if (bytes < kLeastWarmedBytes || bytes > 5 * step.info.multiply_adds) continue;
      if (seen.emplace(buffer.constant.data(), buffer.recipe_key).second) stretches.push_back({reader, id, 0, bytes});
    }
  }
  return stretches;
}

}  // namespace

bool warms_weights(const Context& context) {
  const int64_t alive = context.weight_bytes + 3 * context.largest_activation_bytes;
  return alive > (int64_t{context.device.pace.cache_megabytes} << 20) / 2 && context.choices.on(kWarming);
}

void plan_warming(Lowering& lowering) {
  int64_t window = (int64_t{lowering.context().device.pace.cache_megabytes} << 20) / 4;
  std::deque<Stretch> cold = weights_in_order(lowering);
  std::vector<int64_t> warm(lowering.steps.size());  // Bytes, for each reader.
  for (size_t id = 0; id < lowering.steps.size(); ++id) {
    while (!cold.empty() && cold.front().reader <= id) cold.pop_front();
    if (!lowering.steps[id].warms) continue;
    for (auto slot = std::span(lowering.steps[id].launch.arguments).last(2 * kWarmedStretches);
         !slot.empty() && !cold.empty(); slot = slot.subspan(2)) {
      Stretch& next = cold.front();
      // All that the steps in between move would push it out again.
      int64_t room = window - warm[next.reader];
      for (size_t between = id + 1; between < next.reader && room > 0; ++between)
        room -= lowering.steps[between].info.bytes;
      if (room < kLeastWarmedBytes) break;
      const int64_t end = std::min(next.end, next.first + room / 256 * 256);
      slot[0] = Pointer{.index = next.buffer, .offset = next.first};
      slot[1] = Pointer{.index = next.buffer, .offset = end};
      warm[next.reader] += end - next.first;
      next.first = end;
      if (end == next.end) cold.pop_front();
    }
  }
}

}  // namespace pn::cuda
