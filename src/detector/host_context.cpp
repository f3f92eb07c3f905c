#include "detector/frame_context.h"

namespace pn::detector {
namespace {

class HostContext final : public FrameContext {
 public:
  explicit HostContext(const Recipe& recipe) : recipe_(recipe), context_(recipe.runtime, recipe.session) {
    const Port& port = context_.inputs()[0];
    auto* buffer = static_cast<std::byte*>(context_.session().input_buffer(0));
    input_ =
        in_place() ? Tensor(port.type, port.shape, {std::shared_ptr<void>(), buffer}) : Tensor(port.type, port.shape);
  }

  std::vector<vision::Detections> run(Frames frames, ParallelCopier& /*copier*/) override {
    StageTimes unused;
    return process(frames, unused);
  }

  StageTimes time_stages(Frames frames, ParallelCopier& /*copier*/) override {
    StageTimes times;
    process(frames, times);
    return times;
  }

 private:
  [[nodiscard]] bool in_place() const { return recipe_.runtime->memory() == Memory::Host; }

  std::vector<vision::Detections> process(Frames frames, StageTimes& times) {
    LapTimer timer;
    for (int slot = 0; slot < frames.size(); ++slot) recipe_.preprocessing.write(frames[slot], input_, slot);
    times.preprocess = timer.lap();
    if (recipe_.picture_size) {
      context_.write_inputs({input_, *recipe_.picture_size});
    } else if (!in_place()) {
      context_.write_inputs({input_});
    }
    times.copy = timer.lap();
    context_.session().enqueue(nullptr);
    context_.session().synchronize(nullptr);
    times.engine = timer.lap();
    const std::vector<Tensor> outputs = context_.read_outputs();
    auto [head, output] = recipe_.split_outputs ? recipe_.split_outputs->rows(outputs)
                                                : std::pair(recipe_.head, outputs[0].converted(DType::F32));
    times.copy += timer.lap();

    if (engine::is_measured(context_.outputs()[0]) && head.is_end_to_end()) head.rows = output.shape()[1];
    std::vector<vision::Detections> found(frames.size());
    for (int slot = 0; slot < frames.size(); ++slot) found[slot] = head.decode(output, slot, recipe_.decode);
    times.postprocess = timer.lap();
    return found;
  }

  const Recipe& recipe_;
  engine::Context context_;
  Tensor input_;
};

}  // namespace

ContextFactory host_contexts(const Recipe& recipe) {
  return [&recipe] { return std::make_unique<HostContext>(recipe); };
}

}  // namespace pn::detector
