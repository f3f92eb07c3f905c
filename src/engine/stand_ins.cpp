#include "engine/stand_ins.h"

#include "accuracy/sources.h"
#include "engine/controls.h"

namespace pn::engine {
namespace {

constexpr size_t kMostSourceSamples = 4;

/// Fills `to`, of `shape`, from `axis` on. It goes round in `source`, and starts `shift` along its longest axis.
std::byte* tile(std::byte* to, const Shape& shape, const Tensor& source, const std::byte* from, size_t axis,
                int64_t shift) {
  const Shape& held = source.shape();
  int64_t stride = size_of(source.type());
  for (size_t inner = axis + 1; inner < held.size(); ++inner) stride *= held[inner];
  if (axis == held.size()) return std::copy_n(from, stride, to);
  const int64_t start = std::ranges::max_element(held) == held.begin() + axis ? shift : 0;
  const bool inner_axes_agree = std::equal(held.begin() + axis + 1, held.end(), shape.begin() + axis + 1) &&
                                std::ranges::max_element(held) <= held.begin() + axis;
  for (int64_t done = 0; done < shape[axis];) {
    const int64_t position = (start + done) % held[axis];
    const int64_t run = inner_axes_agree ? std::min(held[axis] - position, shape[axis] - done) : 1;
    const std::byte* part = from + position * stride;
    to = inner_axes_agree ? std::copy_n(part, run * stride, to) : tile(to, shape, source, part, axis + 1, shift);
    done += run;
  }
  return to;
}

/// A row that starts with 1 is not masked out altogether, which models are not made for.
std::vector<Tensor> seeded_rows(const std::vector<Port>& ports, size_t seed) {
  std::vector<Tensor> inputs = accuracy::seeded_inputs(ports, seed);
  for (Tensor& input : inputs) {
    if (is_float(input.type()) || input.type() == DType::U8 || input.shape().size() < 2) continue;
    for (int64_t i = 0; i < input.count(); i += input.shape().back()) input.set_integer(i, 1);
  }
  return inputs;
}

}  // namespace

StandIns::StandIns(vision::Interface model, accuracy::Samples samples, const accuracy::SampleOptions& options)
    : model_(std::move(model)),
      samples_(std::move(samples)),
      pictures_(options.data),
      shows_pictures_(samples_.origin() == accuracy::Samples::Origin::Photograph ||
                      (!pictures_.empty() && accuracy::array_files(options, true).empty())) {}

std::vector<Tensor> StandIns::from_arrays(const std::vector<Port>& ports, size_t seed) const {
  const std::vector<size_t> chosen = samples_.choose(kMostSourceSamples);
  std::vector<std::vector<Tensor>> sources(chosen.size());
  std::vector<Tensor> inputs;
  for (size_t i = 0; i < ports.size(); ++i) {
    const Shape& shape = ports[i].shape;
    Tensor& input = inputs.emplace_back(ports[i].type, shape);
    // Each further stretch of the first axis comes from the next sample, so that the entries of a batch differ.
    std::byte* to = input.data();
    for (int64_t done = 0, turn = static_cast<int64_t>(seed); done < (shape.empty() ? 1 : shape[0]); ++turn) {
      const auto source_at = [&](size_t place) -> const Tensor& {
        if (sources[place].empty()) sources[place] = samples_.inputs(chosen[place]);
        return sources[place][i];
      };
      // A first call has no cache, and a later one's only token would repeat through a whole prompt.
      size_t place = turn % sources.size();
      const bool is_rollout = samples_.origin() == accuracy::Samples::Origin::Rollout;
      for (size_t other = 0; other < sources.size(); ++other) {
        const int64_t held = source_at(place).count();
        if ((held == 0 || (is_rollout && held < input.count())) && source_at(other).count() > held) place = other;
      }
      const Tensor& source = source_at(place);
      if (source.count() == 0 || source.shape().size() != shape.size()) {
        input = seeded_rows(ports, seed)[i];
        break;
      }
      Shape stretch = shape;
      if (!shape.empty()) stretch[0] = std::min(source.shape()[0], shape[0] - done);
      const bool may_shift = is_float(source.type()) && shape != source.shape();
      to = tile(to, stretch, source, source.data(), 0, may_shift ? turn / std::ssize(sources) : 0);
      done += shape.empty() ? 1 : stretch[0];
    }
  }
  return inputs;
}

std::vector<std::vector<Tensor>> StandIns::at(const InputShapes& shapes, size_t count) const {
  vision::Interface shaped = model_;
  for (size_t i = 0; i < shapes.size(); ++i) shaped.inputs[i].shape = shapes[i];
  const std::optional<vision::Preprocessing> layout = shows_pictures_ ? vision::image_layout_of(shaped) : std::nullopt;
  accuracy::Samples pictures;
  if (layout)
    pictures = accuracy::Samples::open(shaped, {.data = pictures_, .limit = kMostSourceSamples, .quiet = true});
  std::vector<std::vector<Tensor>> sets;
  for (size_t seed = 0; seed < count; ++seed) {
    if (layout) {
      sets.push_back(pictures.inputs(seed % pictures.size()));
    } else {
      const bool is_seeded = samples_.origin() == accuracy::Samples::Origin::Seeded;
      sets.push_back(is_seeded ? seeded_rows(shaped.inputs, seed) : from_arrays(shaped.inputs, seed));
    }
  }
  return sets;
}

accuracy::Samples with_examples(const accuracy::Samples& samples, const Examples& examples) {
  if (std::ranges::none_of(examples, &std::optional<Tensor>::has_value)) return samples;
  std::vector<accuracy::Samples::Entry> entries;
  entries.reserve(samples.size());
  for (size_t i = 0; i < samples.size(); ++i) {
    entries.push_back({.load = [samples, examples, i] {
      accuracy::Sample sample = samples.load(i);
      sample.inputs = with_examples(std::move(sample.inputs), examples);
      return sample;
    }});
  }
  return {samples.origin(), samples.description(), std::move(entries)};
}

accuracy::Samples samples_for(const Engine& engine, const vision::Interface& model,
                              const accuracy::SampleOptions& options) {
  const accuracy::Samples samples = accuracy::Samples::open(model, options);
  return samples.origin() == accuracy::Samples::Origin::User ? samples : with_examples(samples, engine.examples);
}

accuracy::Samples made_up_samples(const Engine& engine, const std::vector<Port>& inputs) {
  return with_examples(accuracy::Samples::seeded(inputs), engine.examples);
}

}  // namespace pn::engine
