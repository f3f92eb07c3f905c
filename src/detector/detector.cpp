#include "detector/detector.h"

#include <algorithm>

#include "base/parallel.h"
#include "base/progress.h"
#include "engine/builder.h"

namespace pn::detector {
namespace {

constexpr int kDeviceContexts = 4;  // Enough to keep copies and kernels overlapping.

void check_frame(const vision::Frame& frame) {
  if (!frame.pixels || frame.width < 1 || frame.height < 1) fail("The frame is empty.");
  if (int64_t{frame.width} * frame.height > vision::kMaxImagePixels) {
    fail("The frame is {}x{}, and the limit is {} million pixels.", frame.width, frame.height,
         vision::kMaxImagePixels / 1'000'000);
  }
  if (std::abs(frame.row_bytes) < int64_t{3} * frame.width) {
    fail("The frame's rows are {} bytes apart, but {} pixels take three bytes each.", frame.row_bytes, frame.width);
  }
}

void check_decoding(const vision::DecodeOptions& options) {
  const auto is_share = [](float value) { return value >= 0 && value <= 1; };
  if (!is_share(options.min_score)) fail("The least score is {}, but must be from 0 to 1.", options.min_score);
  if (!is_share(options.max_overlap)) fail("The overlap is {}, but must be from 0 to 1.", options.max_overlap);
  if (options.max_detections < 1) fail("The most detections is {}, but must be 1 or more.", options.max_detections);
}

accuracy::DetectionOutputs split_outputs_of(const vision::Interface& model) {
  std::vector<Tensor> example;
  example.reserve(model.outputs.size());
  for (const Port& output : model.outputs) example.emplace_back(output.type, output.shape);
  const auto found = accuracy::DetectionOutputs::find(model, example);
  if (!found || found->indices.size() != 3) {
    fail(
        "The engine takes a picture's size, but its outputs are not labels, boxes and scores. Run it with `pacenote "
        "run`.");
  }
  return *found;
}

}  // namespace

Detector::Detector(std::shared_ptr<const engine::Runtime> runtime, const DetectorOptions& options) {
  check_decoding(options.decode);
  vision::Interface model = engine::interface_of(runtime->engine());
  const std::optional<Tensor> picture_size = vision::picture_size_input(model);
  if (!picture_size && (model.inputs.size() != 1 || !vision::image_layout_of(model))) {
    fail(
        "The engine is no detector: it must have one input, an image of Nx3xHxW, Nx1xHxW or NxHxWx3, or that and "
        "'orig_target_sizes'.");
  }
  vision::record_image_settings(model, options.image);
  const std::optional<vision::Preprocessing> preprocessing = vision::preprocessing_of(model);
  const auto split = picture_size ? std::optional(split_outputs_of(model)) : std::nullopt;
  const std::optional<vision::Head> head = split ? split->head : vision::head_of(model);
  if (!head || !preprocessing) {
    fail(
        "The engine's first output, of {}, is not a known detection head. If it is one, name it with "
        "--head=end2end|classic|yolov5|yolox|detr|detr_scores.",
        shape_text(model.outputs.at(0).shape));
  }
  recipe_ = {std::move(runtime), *preprocessing, *head, options.decode, options.session, picture_size, split};
  class_names_ = vision::class_names_of(model);
  model_ = std::move(model);
  make_context_ = device_contexts(recipe_);
  on_device_ = make_context_ != nullptr;
  if (!on_device_) make_context_ = host_contexts(recipe_);
  // On the CPU, one inference already takes every core.
  most_contexts_ = recipe_.runtime->memory() == Memory::Device ? kDeviceContexts : 1;
  idle_.reserve(most_contexts_);
  take_context();
}

std::shared_ptr<FrameContext> Detector::take_context() {
  std::unique_lock lock(mutex_);
  if (std::exchange(generation_, fork_generation()) != fork_generation()) contexts_in_use_ = 0;
  while (contexts_in_use_ == most_contexts_) {
    const int seen = returns_;
    lock.unlock();
    returns_.wait(seen);
    lock.lock();
  }
  if (idle_.empty()) idle_.push_back(make_context_());
  FrameContext* context = idle_.back().release();
  idle_.pop_back();
  ++contexts_in_use_;
  lock.unlock();
  return {context, [this](FrameContext* returned) {
            const std::lock_guard returning(mutex_);
            idle_.emplace_back(returned);
            --contexts_in_use_;
            ++returns_;
            returns_.notify_all();
          }};
}

std::vector<vision::Detections> Detector::detect(Frames frames) { return detect(frames, copier_); }

std::vector<vision::Detections> Detector::detect(Frames frames, ParallelCopier& copier) {
  std::ranges::for_each(frames, check_frame);
  const size_t batch = recipe_.preprocessing.batch;
  std::vector<vision::Detections> all;
  all.reserve(frames.size());
  while (all.size() < frames.size()) {
    const Frames next = frames.subspan(all.size(), std::min(batch, frames.size() - all.size()));
    for (vision::Detections& found : take_context()->run(next, copier)) {
      const vision::Frame& frame = frames[all.size()];
      vision::restore(found, recipe_.preprocessing.place(frame.width, frame.height));
      all.push_back(std::move(found));
    }
  }
  return all;
}

void Detector::detect_files(const std::vector<fs::path>& files, const std::function<void(FileResult)>& receive) {
  std::atomic<size_t> next_file = 0;
  Activity activity("Detecting", std::ssize(files));
  const auto work = [&] {
    ParallelCopier alone(0);
    std::vector<vision::Image> images(recipe_.preprocessing.batch);
    while (next_file < files.size()) {
      std::vector<vision::Frame> frames;
      std::vector<size_t> indices;
      while (frames.size() < images.size()) {
        const size_t index = next_file++;
        if (index >= files.size()) break;
        activity.step();
        try {
          vision::read_image(files[index], images[frames.size()]);
        } catch (const Error& error) {
          receive({.index = index, .error = error.what()});
          continue;
        }
        frames.push_back(images[frames.size()].frame());
        indices.push_back(index);
      }
      std::vector<vision::Detections> found = detect(frames, alone);
      for (size_t i = 0; i < found.size(); ++i) receive({indices[i], &images[i], std::move(found[i])});
    }
  };
  const int64_t batches = ceil_div(std::ssize(files), recipe_.preprocessing.batch);
  parallel_for(std::min<int64_t>(batches, usable_cores()), [&](int64_t /*worker*/) {
    try {
      work();
    } catch (...) {
      next_file = files.size();
      throw;
    }
  });
}

StageTimes Detector::time_stages(Frames frames) {
  PN_CHECK(frames.size() <= recipe_.preprocessing.batch);
  std::ranges::for_each(frames, check_frame);
  return take_context()->time_stages(frames, copier_);
}

std::string Detector::class_name(int32_t label) const {
  const bool named = label >= 0 && label < class_names_.size() && !class_names_[label].empty();
  return named ? class_names_[label] : std::to_string(label);
}

}  // namespace pn::detector
