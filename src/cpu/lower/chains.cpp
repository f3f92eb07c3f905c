#include "cpu/lower/chains.h"

#include <algorithm>

#include "cpu/steps/row_step.h"

namespace pn::cpu {
namespace {

const Knob kDepthFirst({.name = "cpu:depth_first",
                        .values = {"auto", "on", "off"},
                        .help = "Pass bands of rows through several layers, so that the images between them stay in "
                                "the cache. By default, where those are large."});

constexpr int64_t kLeastImageBytes = 512 << 10;  // A smaller one stays in the cache anyway.
constexpr int64_t kMostWeightBytes = 128 << 10;  // Each band reads them all.
constexpr size_t kMostLinks = 8;

using Links = std::vector<std::shared_ptr<const RowStep>>;

std::shared_ptr<const RowStep> as_link(const std::shared_ptr<const Step>& step) {
  auto link = std::dynamic_pointer_cast<const RowStep>(step);
  if (!link || link->packs_in_each_run()) return nullptr;
  const Convolution& layer = link->stated();
  const bool keeps_images = layer.kernel[0] == 1 && layer.strides[0] == 1 && layer.pads[0] == 0 &&
                            layer.x.extent(kDepth) == layer.out.extent(kDepth);
  if (is_pixelwise(layer) && !link->takes_any_pixels()) return nullptr;
  // A layer without outputs could not say how many pixels the next one has.
  return keeps_images && layer.repeats.empty() && layer.out.extent(0).low() > 0 ? link : nullptr;
}

/// Whether it is all of its buffer, a pixel after another.
bool is_whole_image(const Program& program, const Operand& image) {
  return same_elements(image.view, View::in_order(image.view.shape, {kDepth, kHeight, kWidth, 0})) &&
         image.count() * image.format.bytes() == program.buffers[image.buffer].bytes;
}

class ChainFinder {
 public:
  ChainFinder(const Program& program, bool at_any_size) : program_(program), at_any_size_(at_any_size) {}

  /// The longest chain from that step on. Fewer than two links are none.
  [[nodiscard]] Links starting_at(size_t first) const {
    Links links;
    for (size_t i = first; i < program_.steps.size() && links.size() < kMostLinks; ++i) {
      const auto link = as_link(program_.steps[i]);
      if (!link || (i > first && !passes_on(links.back()->stated(), link->stated(), i))) break;
      links.push_back(link);
      if (rows_agree(links) && (at_any_size_ || (is_cheap(links) && has_tall_bands(links)))) continue;
      links.pop_back();
      break;
    }
    return std::ranges::all_of(links, [](const auto& link) { return is_pixelwise(link->stated()); }) ? Links{} : links;
  }

  [[nodiscard]] bool finds_any() const {
    for (size_t step = 0; step < program_.steps.size(); ++step) {
      if (starting_at(step).size() > 1) return true;
    }
    return false;
  }

 private:
  /// Whether the step numbered `step` reads all that the one before writes, and no other step does.
  [[nodiscard]] bool passes_on(const Convolution& writer, const Convolution& reader, int64_t step) const {
    const int32_t id = writer.out.buffer;
    const Buffer& buffer = program_.buffers[id];
    return reader.x.buffer == id && reader.residual.buffer != id && buffer.first_step == step - 1 &&
           buffer.last_step == step && std::ranges::count(program_.outputs, id) == 0 &&
           std::ranges::count(program_.inputs, id) == 0 && is_whole_image(program_, writer.out) &&
           is_whole_image(program_, reader.x) && writer.out.extent(0) == reader.x.extent(0) &&
           writer.out.format == reader.x.format &&
           program_.reports[step - 1].info.type == program_.reports[step].info.type &&
           (at_any_size_ || buffer.bytes.typical() >= kLeastImageBytes);
  }

  /// A Reshape between two layers could give the same pixels other rows.
  static bool rows_agree(const Links& links) {
    const Operand* image = nullptr;
    for (const auto& link : links) {
      const Convolution& layer = link->stated();
      if (is_pixelwise(layer)) continue;
      for (const size_t axis : {kDepth, kHeight, kWidth}) {
        if (image && image->extent(axis) != layer.x.extent(axis)) return false;
      }
      image = &layer.out;
    }
    return true;
  }

  /// Rows that two bands share are moved up in between, which costs little only if a band has several more.
  static bool has_tall_bands(const Links& links) {
    int64_t rows = 4;
    int64_t bytes = 0;
    bool shares_rows = false;
    for (size_t i = links.size() - 1; i > 0; --i) {
      const Convolution& layer = links[i]->stated();
      if (is_pixelwise(layer)) continue;
      const int64_t span = (layer.kernel[1] - 1) * layer.dilations[1] + 1;
      shares_rows = shares_rows || span > layer.strides[1];
      rows = (layer.strides[1] > 1 ? rows / 2 : rows - 1) * layer.strides[1] + span;
      bytes += rows * (layer.x.extent(0) * layer.x.extent(kWidth)).typical() * layer.x.format.bytes();
    }
    return !shares_rows || 3 * bytes <= 2 * kBandBytes;  // The rest is for the pixelwise layers' inputs.
  }

  /// Whether the weights stay in the cache, each thread gets enough rows, and few rows are computed by two threads.
  [[nodiscard]] bool is_cheap(const Links& links) const {
    const int threads = program_.threads();
    int64_t weights = 0;
    int64_t shared_rows = 0;
    double repeated = 0;
    double work = 0;
    double share = 0;  // Of the present layer's outputs that are computed twice.
    for (auto link = links.rbegin(); link != links.rend(); ++link) {
      const Convolution& layer = (*link)->stated();
      weights += (*link)->packing().bytes;
      const auto own = static_cast<double>(layer.multiply_adds().typical());
      work += own;
      repeated += own * share;
      if (is_pixelwise(layer)) continue;
      const int64_t strips = ceil_div(threads, std::max<int64_t>(layer.out.extent(kDepth).typical(), 1));
      if (layer.out.extent(kHeight).typical() < 3 * strips) return false;
      const int64_t span = (layer.kernel[1] - 1) * layer.dilations[1] + 1;
      shared_rows = std::max<int64_t>((shared_rows - 1) * layer.strides[1] + span, 0);
      share = static_cast<double>(shared_rows * (strips - 1)) / std::max<double>(layer.x.extent(kHeight).typical(), 1);
    }
    return weights <= kMostWeightBytes && repeated <= 0.1 * work;
  }

  const Program& program_;
  bool at_any_size_;
};

StepReport joined_report(std::span<const StepReport> reports, const Links& links) {
  StepReport all = reports.front();
  for (const StepReport& report : reports.subspan(1)) {
    all.info.tactic += "+" + report.info.tactic;
    all.info.nodes.insert(all.info.nodes.end(), report.info.nodes.begin(), report.info.nodes.end());
    all.info.bytes += report.info.bytes;
    all.multiply_adds += report.multiply_adds;
    all.traffic.insert(all.traffic.end(), report.traffic.begin(), report.traffic.end());
  }
  for (const auto& link : std::span(links).subspan(1)) {
    std::erase_if(all.traffic, [&](const auto& entry) { return entry.first == link->stated().x.buffer; });
  }
  return all;
}

}  // namespace

void join_chains(Program& program, Decisions& decisions) {
  if (!ChainFinder(program, true).finds_any()) return;
  const std::string choice = decisions.get(kDepthFirst);
  if (choice == "off") return;
  const ChainFinder finder(program, choice == "on");
  std::vector<std::shared_ptr<const Step>> steps;
  std::vector<StepReport> reports;
  std::vector<int64_t> places;  // Of the old steps among the new.
  std::vector<int32_t> banded;
  while (places.size() < program.steps.size()) {
    const size_t first = places.size();
    const Links links = finder.starting_at(first);
    places.resize(first + std::max<size_t>(links.size(), 1), std::ssize(steps));
    if (links.size() < 2) {
      steps.push_back(program.steps[first]);
      reports.push_back(program.reports[first]);
      continue;
    }
    for (const auto& link : std::span(links).subspan(1)) banded.push_back(link->stated().x.buffer);
    steps.push_back(make_chain(links, program.buffers.size()));
    reports.push_back(joined_report(std::span(program.reports).subspan(first, links.size()), links));
  }
  for (const int32_t id : banded) program.buffers[id].first_step = program.buffers[id].last_step = -1;
  for (Buffer& buffer : program.buffers) {
    if (buffer.first_step < 0) continue;
    buffer.first_step = places[buffer.first_step];
    buffer.last_step = places[buffer.last_step];
  }
  program.steps = std::move(steps);
  program.reports = std::move(reports);
}

}  // namespace pn::cpu
