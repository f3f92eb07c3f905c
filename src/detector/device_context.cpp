#include "backend/accelerator.h"
#include "base/log.h"
#include "base/parallel_copy.h"
#include "detector/frame_context.h"
#include "detector/graphs.h"
#include "detector/packing.h"
#include "flow/flow.h"

namespace pn::detector {
namespace {

/// The engine with its pre- and post-processing.
struct DevicePipeline {
  const Accelerator* accelerator = nullptr;
  std::vector<std::shared_ptr<const Plan>> stages;  // An end-to-end head needs no third.
  std::shared_ptr<const Executable> whole;
  std::shared_ptr<const Plan> undecoded;  // The first two stages.
  Port result;
  vision::Head result_head;
};

class DeviceContext final : public FrameContext {
 public:
  DeviceContext(const Recipe& recipe, std::shared_ptr<const DevicePipeline> pipeline)
      : recipe_(recipe),
        input_(recipe.preprocessing),
        pipeline_(std::move(pipeline)),
        transfers_(pipeline_->accelerator->open_transfers(recipe.runtime->device())),
        pixels_(transfers_->allocate_pinned(input_.batch * Packing::capacity(input_))),
        tables_(transfers_->allocate_pinned(input_.batch * table_bytes())),
        result_(pipeline_->result.type, pipeline_->result.shape,
                transfers_->allocate_pinned(pipeline_->result.bytes())),
        whole_{pipeline_->whole->create_session(recipe.session)} {}

  std::vector<vision::Detections> run(Frames frames, ParallelCopier& copier) override {
    upload(frames, whole_, copier);
    whole_.session->enqueue(transfers_->stream());
    download(*whole_.session);
    std::vector<vision::Detections> found = read_result(frames.size());
    for (int slot = 0; slot < found.size(); ++slot) {
      if (is_cut_short(recipe_.head, result_, slot, found[slot].size(), recipe_.decode))
        return run_crowded(frames, copier);
    }
    return found;
  }

  StageTimes time_stages(Frames frames, ParallelCopier& copier) override {
    for (size_t i = apart_.size(); i < pipeline_->stages.size(); ++i) {
      apart_.push_back({pipeline_->stages[i]->load(recipe_.runtime->device())->create_session(recipe_.session)});
    }
    StageTimes times;
    LapTimer timer;
    upload(frames, apart_[0], copier);
    apart_[0].session->synchronize(transfers_->stream());
    times.copy = timer.lap();
    times.preprocess = apart_[0].session->timed_run().compute;
    const engine::Engine& model = recipe_.runtime->engine();
    times.engine = time_stage(1, model.inputs()[0]);
    if (apart_.size() > 2) times.postprocess = time_stage(2, model.outputs()[0]);
    timer.lap();
    download(*apart_.back().session);
    times.copy += timer.lap();
    read_result(frames.size());
    times.postprocess += timer.lap();
    return times;
  }

 private:
  /// A session, and the tables that it holds.
  struct Receiver {
    std::unique_ptr<Session> session;
    std::map<int, Packing> packings;  // By slot.
  };

  [[nodiscard]] int64_t table_bytes() const {
    return Packing::kFields * Packing::table_length(input_) * int64_t{sizeof(int32_t)};
  }

  void upload(Frames frames, Receiver& to, ParallelCopier& copier) {
    const auto send = [&](size_t input, const std::byte* pinned, int64_t start, int64_t bytes) {
      transfers_->upload(static_cast<std::byte*>(to.session->input_buffer(input)) + start, pinned + start, bytes);
    };
    for (int slot = 0; slot < frames.size(); ++slot) {
      const vision::Frame& frame = frames[slot];
      if (!to.packings.contains(slot) || !to.packings.at(slot).suits(frame)) {
        Packing fresh(input_, frame, slot);
        std::memcpy(tables_.get() + slot * table_bytes(), fresh.table().data(), table_bytes());
        send(1, tables_.get(), slot * table_bytes(), table_bytes());
        to.packings.insert_or_assign(slot, std::move(fresh));
      }
      const Packing& packing = to.packings.at(slot);
      const int64_t start = slot * Packing::capacity(input_);
      const int64_t row_bytes = packing.row_bytes();
      copier.run(
          packing.rows(), row_bytes,
          [&](int64_t first, int64_t end) { packing.pack(frame, first, end, pixels_.get() + start); },
          [&](int64_t first, int64_t end) {
            send(0, pixels_.get(), start + first * row_bytes, (end - first) * row_bytes);
          });
    }
  }

  void download(Session& from) {
    from.read_output(0, result_.data(), Memory::Host, transfers_->stream());
    from.synchronize(transfers_->stream());
  }

  std::vector<vision::Detections> read_result(size_t count) {
    std::vector<vision::Detections> found(count);
    for (int slot = 0; slot < count; ++slot) found[slot] = pipeline_->result_head.decode(result_, slot, recipe_.decode);
    return found;
  }

  /// The host decodes every row.
  std::vector<vision::Detections> run_crowded(Frames frames, ParallelCopier& copier) {
    if (!undecoded_.session) {
      const Port port = recipe_.runtime->engine().outputs()[0];
      all_rows_ = Tensor(port.type, port.shape, transfers_->allocate_pinned(port.bytes()));
      undecoded_.session = pipeline_->undecoded->load(recipe_.runtime->device())->create_session(recipe_.session);
    }
    upload(frames, undecoded_, copier);
    undecoded_.session->enqueue(transfers_->stream());
    undecoded_.session->read_output(0, all_rows_.data(), Memory::Host, transfers_->stream());
    undecoded_.session->synchronize(transfers_->stream());
    const Tensor rows = all_rows_.converted(DType::F32);
    std::vector<vision::Detections> found(frames.size());
    for (int slot = 0; slot < found.size(); ++slot) found[slot] = recipe_.head.decode(rows, slot, recipe_.decode);
    return found;
  }

  double time_stage(size_t stage, const Port& input) {
    Session& session = *apart_[stage].session;
    session.write_input(0, apart_[stage - 1].session->output_buffer(0), input.bytes(), Memory::Device, nullptr);
    session.synchronize(nullptr);
    return session.timed_run().compute;
  }

  const Recipe& recipe_;
  const vision::Preprocessing& input_;
  std::shared_ptr<const DevicePipeline> pipeline_;
  std::unique_ptr<Transfers> transfers_;
  std::shared_ptr<std::byte> pixels_, tables_;
  Tensor result_, all_rows_;
  Receiver whole_, undecoded_;
  std::vector<Receiver> apart_;  // A session for each stage, once stages have been timed.
};

DevicePipeline compile_pipeline(const Recipe& recipe, const Accelerator& accelerator) {
  const engine::Engine& model = recipe.runtime->engine();
  const auto backend = find_backend(accelerator.backend).create({.device = recipe.runtime->device()});
  Choices choices;
  DevicePipeline pipeline{.accelerator = &accelerator, .result = model.outputs()[0], .result_head = recipe.head};
  // The passes would store its sums of positions, which cost less to work out again for each channel.
  const Graph preprocessing = preprocessing_graph(recipe.preprocessing, model.inputs()[0]);
  pipeline.stages = {backend->lower(preprocessing, choices), model.variants[0].plan};
  std::shared_ptr<const Plan> whole = accelerator.chain(*pipeline.stages[0], model.plan());
  if (!recipe.head.is_end_to_end()) {
    pipeline.undecoded = whole;
    Graph decoding = decoding_graph(recipe.head, model.outputs()[0], recipe.decode.max_overlap);
    pipeline.result = decoding.output_ports()[0];
    pipeline.result_head = {.rows = pipeline.result.shape[1]};
    choices = Choices();
    backend->optimize(decoding, choices);
    pipeline.stages.push_back(backend->lower(decoding, choices));
    whole = accelerator.chain(*whole, *pipeline.stages[2]);
  }
  pipeline.whole = whole->load(recipe.runtime->device());
  return pipeline;
}

}  // namespace

ContextFactory device_contexts(const Recipe& recipe) {
  const engine::Engine& engine = recipe.runtime->engine();
  const Accelerator* accelerator = find_accelerator(engine.backend);
  const bool offsets_fit = recipe.preprocessing.batch * Packing::capacity(recipe.preprocessing) <= INT32_MAX;
  const bool ends_on_host = engine.format1 && !engine.format1->host_nodes().empty();
  const bool is_one_graph =
      !ends_on_host && !flow::is_joined(engine.plan()) && !engine::is_measured(engine.outputs()[0]);
  const bool has_one_input = !recipe.picture_size && engine.optional_inputs().empty();
  if (!accelerator || !is_one_graph || !offsets_fit || !has_one_input) return {};
  try {
    const auto pipeline = std::make_shared<const DevicePipeline>(compile_pipeline(recipe, *accelerator));
    return [&recipe, pipeline] { return std::make_unique<DeviceContext>(recipe, pipeline); };
  } catch (const Error& error) {
    log::warning("Pictures are resized and boxes decoded on the host, which is slower. {}", error.what());
    return {};
  }
}

}  // namespace pn::detector
