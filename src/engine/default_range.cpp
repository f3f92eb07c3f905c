#include "engine/default_range.h"

#include "accuracy/sources.h"
#include "base/log.h"
#include "engine/controls.h"
#include "engine/roles.h"
#include "engine/truth.h"
#include "engine/work.h"
#include "flow/flow.h"
#include "onnx/ranges.h"
#include "runtime/solver.h"
#include "vision/text.h"

namespace pn::engine {
namespace {

// Limits at the top of the range. The truth runs on two entries of a batch (range_gate.h), and the engine on all.
constexpr double kMostWorkOfAnEntry = 1e11;  // In multiply-adds.
constexpr double kMostWorkOfABatch = 2e12;
constexpr double kMostElementsOfATensor = 1 << 29;
constexpr double kMostElementsOfPorts = 1 << 26;
/// Where a first try fails, the weights may want a size outside the usual ones.
constexpr int64_t kWidestExtent = 1 << 16;

constexpr int64_t kLongestContext = 2048;

struct Span {
  int64_t least, typical, most;
};

/// The height and width in Ultralytics' metadata, or nothing.
Shape metadata_sides(const importer::Model& model) {
  const auto size = model.metadata().find("imgsz");
  if (size == model.metadata().end() || model.inputs().empty() || model.inputs()[0].dimensions.size() != 4) return {};
  Shape sides;
  for (const std::string_view piece : vision::pieces(size->second, "[](),")) {
    const double side = vision::to_number(piece).value_or(0);
    if (side >= 1 && side <= INT16_MAX) sides.push_back(static_cast<int64_t>(side));
  }
  return sides.size() == 2 ? sides : Shape{};
}

Span picture_span(const importer::Model& model, const std::vector<Role>& roles, size_t axis) {
  constexpr int64_t kLeastSide = 8;
  if (const Shape sides = metadata_sides(model); !sides.empty() && axis >= 2) {
    return {std::min(kLeastSide, sides[axis - 2]), sides[axis - 2], 2 * sides[axis - 2]};
  }
  if (std::ranges::count(roles, Role::PictureSide) == 1) return {kLeastSide, 320, 4096};  // A line of text, or sound.
  const bool classifies = !model.outputs().empty() && model.outputs()[0].dimensions.size() == 2;
  return classifies ? Span{kLeastSide, 224, 1024} : Span{kLeastSide, 640, 1280};
}

Span usual_span(const importer::Model& model, const Roles& roles, size_t input, size_t axis) {
  const auto has = [&](Role role) {
    return std::ranges::any_of(roles, [&](const auto& axes) { return std::ranges::count(axes, role) > 0; });
  };
  switch (roles[input][axis]) {
    case Role::Batch:
      return {1, 1, 64};
    case Role::Tokens:
      return {1, has(Role::PastTokens) ? 1 : 128, 512};
    case Role::Frames:
      return {1, 128, has(Role::PastTokens) ? kLongestContext : has(Role::Tokens) ? 512 : 4096};
    case Role::Samples:
      return {1, 16000, 480000};
    case Role::PastTokens:
      return {0, 127, kLongestContext};
    case Role::PastFrames:
      return {0, 128, kLongestContext};
    case Role::AllTokens:
      return {1, 128, kLongestContext + 512};
    case Role::PictureSide:
      return picture_span(model, roles[input], axis);
    case Role::MapSide:
      return {1, 32, 512};
    case Role::Channels:
      return {1, 3, 4096};
    default:
      const int64_t extent = model.inputs()[input].dimensions[axis].extent;
      return {extent, extent, extent};
  }
}

/// The least and the most of each extent, and the sample of median size.
Profile range_of_samples(std::vector<InputShapes> seen) {
  const auto elements = [](const InputShapes& shapes) {
    int64_t count = 0;
    for (const Shape& shape : shapes) count += element_count(shape);
    return count;
  };
  std::ranges::stable_sort(seen, {}, elements);
  const InputShapes& median = seen[(seen.size() - 1) / 2];
  Profile range{median, median, median};
  for (const InputShapes& shapes : seen) {
    for (size_t i = 0; i < shapes.size(); ++i) {
      for (size_t axis = 0; axis < std::min(shapes[i].size(), median[i].size()); ++axis) {
        range.min[i][axis] = std::min(range.min[i][axis], shapes[i][axis]);
        range.max[i][axis] = std::max(range.max[i][axis], shapes[i][axis]);
      }
    }
  }
  return range;
}

Profile usual_range(const importer::Model& model, const Roles& roles, const std::optional<Profile>& data) {
  Profile range =
      data.value_or(Profile{InputShapes(roles.size()), InputShapes(roles.size()), InputShapes(roles.size())});
  for (size_t i = 0; i < roles.size(); ++i) {
    const importer::Declaration& input = model.inputs()[i];
    if (!input.has_rank && !data) {
      fail("The model gives no shape for '{0}'. Set one with --shapes={0}:1x3x224x224.", input.name);
    }
    for (size_t axis = 0; axis < roles[i].size(); ++axis) {
      const Span usual = usual_span(model, roles, i, axis);
      if (!data) {
        range.min[i].push_back(usual.least);
        range.opt[i].push_back(usual.typical);
        range.max[i].push_back(usual.most);
        continue;
      }
      // Only samples that differ in an extent tell how large it gets. Smaller ones than theirs cost nothing to allow.
      if (range.min[i][axis] == range.max[i][axis]) range.max[i][axis] = std::max(range.max[i][axis], usual.most);
      range.min[i][axis] = std::min(range.min[i][axis], usual.least);
    }
  }
  return range;
}

/// `usual`, but each extent of which the model takes nothing there is as the model needs it.
Profile range_that_the_model_takes(const importer::Model& model, const Roles& roles, Profile usual) {
  Profile wide = usual;
  for (size_t i = 0; i < roles.size(); ++i) {
    for (size_t axis = 0; axis < roles[i].size(); ++axis) {
      if (roles[i][axis] == Role::Fixed || roles[i][axis] == Role::Batch) continue;
      wide.min[i][axis] = std::min<int64_t>(wide.min[i][axis], 1);
      wide.max[i][axis] = std::max(wide.max[i][axis], kWidestExtent);
    }
  }
  Profile taken = Signature::of(lower_profile(model, wide)).range();
  for (size_t i = 0; i < roles.size(); ++i) {
    for (size_t axis = 0; axis < roles[i].size(); ++axis) {
      taken.max[i][axis] = std::min(taken.max[i][axis], std::max(usual.max[i][axis], 2 * taken.opt[i][axis]));
    }
  }
  return taken;
}

/// Halves their typical length, and ends their range at the former one. False if none is long enough for that.
bool shorten_waveforms(const Roles& roles, Profile& range) {
  constexpr int64_t kShortestWindow = 64;
  bool shortened = false;
  for (size_t i = 0; i < roles.size(); ++i) {
    for (size_t axis = 0; axis < roles[i].size(); ++axis) {
      if (roles[i][axis] != Role::Samples || range.opt[i][axis] < 2 * kShortestWindow) continue;
      range.max[i][axis] = std::exchange(range.opt[i][axis], range.opt[i][axis] / 2);
      shortened = true;
    }
  }
  return shortened;
}

/// Over `usual` or, failing that, over the nearest range that the model takes.
Graph lower_near(const importer::Model& model, const Roles& roles, Profile usual) try {
  return lower_profile(model, usual);
} catch (const Error&) {
  try {
    return lower_profile(model, range_that_the_model_takes(model, roles, usual));
  } catch (const Error& error) {
    log::verbose("A wider range fails too. {}", error.what());
  }
  // A model of streamed sound takes only a short window.
  while (shorten_waveforms(roles, usual)) {
    try {
      return lower_profile(model, usual);
    } catch (const Error& error) {
      log::verbose("A shorter waveform fails too. {}", error.what());
    }
  }
  throw;
}

/// The top of the range, lowered until it is within the limits or has reached `floor`.
InputShapes affordable_top(const Graph& graph, const Roles& roles, const InputShapes& floor) {
  const Solver solver(Signature::of(graph));
  struct Dial {
    Symbol symbol;
    int64_t floor;
    bool is_batch = false;
  };
  std::vector<Dial> dials;
  Point top = solver.typical();
  for (const Symbol& symbol : solver.open_symbols()) {
    Dial& dial = dials.emplace_back(Dial{symbol, symbol.typical});
    top[symbol.index] = symbol.high;
    for (size_t i = 0; i < floor.size(); ++i) {
      for (size_t axis = 0; axis < floor[i].size(); ++axis) {
        const Size& extent = solver.signature().inputs[i].shape[axis];
        if (std::ranges::count(extent.symbols(), symbol) == 0) continue;
        dial.is_batch |= axis < roles[i].size() && roles[i][axis] == Role::Batch;
        const int64_t step = (extent.high() - extent.low()) / (symbol.high - symbol.low);
        dial.floor = std::max(dial.floor, symbol.high - std::max<int64_t>(extent.high() - floor[i][axis], 0) / step);
      }
    }
  }
  const auto halve = [&](bool batches) {
    bool moved = false;
    for (const Dial& dial : dials) {
      int64_t& value = top[dial.symbol.index];
      if (dial.is_batch != batches || value <= dial.floor) continue;
      value = std::max(value / 2, dial.floor);
      moved = true;
    }
    return moved;
  };
  const auto is_too_much = [&](bool whole_batch) {
    Point point = top;
    for (const Dial& dial : dials) {
      if (dial.is_batch && !whole_batch) point[dial.symbol.index] = dial.symbol.low;
    }
    const Work work = work_at(graph, point);
    const double entries = whole_batch ? 1 : 4;  // Leave room for a small batch.
    return work.multiply_adds > (whole_batch ? kMostWorkOfABatch : kMostWorkOfAnEntry) ||
           entries * work.largest_tensor > kMostElementsOfATensor || entries * work.ports > kMostElementsOfPorts;
  };
  for (const bool batches : {false, true}) {
    while (is_too_much(batches) && halve(batches)) continue;
  }
  return solver.shapes_at(top);
}

/// A decoder with a short context is of no use, so only its batch gives way to the limits.
InputShapes least_top(const Roles& roles, const Profile& whole) {
  const auto has_past = [](const std::vector<Role>& axes) { return std::ranges::count(axes, Role::PastTokens) > 0; };
  if (std::ranges::none_of(roles, has_past)) return whole.opt;
  InputShapes top = whole.max;
  for (size_t i = 0; i < roles.size(); ++i) {
    for (size_t axis = 0; axis < roles[i].size(); ++axis) {
      if (roles[i][axis] == Role::Batch) top[i][axis] = whole.opt[i][axis];
    }
  }
  return top;
}

/// What a branch needs of its sizes shows only in a run. If the model fails at the typical sizes but runs at smaller
/// ones, those become typical, and the range ends where it failed.
void lower_to_what_runs(const Graph& graph, Profile& range) {
  const Solver solver(Signature::of(graph));
  const accuracy::Runner truth = exact_runner(graph, 1);
  const std::vector<Examples> settings = made_up_settings(graph);
  const flow::LoopLimit limit;
  const auto runs = [&](const Point& point) {
    std::vector<Port> ports;
    for (const SizedPort& input : solver.signature().inputs) ports.push_back(input.at(point));
    return std::ranges::any_of(settings, [&](const Examples& setting) {
      try {
        truth(with_examples(accuracy::seeded_inputs(ports, 0), setting));
        return true;
      } catch (const Error&) {
        return false;
      }
    });
  };
  for (Point point = solver.typical(), failed; point != failed;) {
    if (runs(point)) {
      for (size_t i = 0; !failed.empty() && i < range.opt.size(); ++i) {
        const Sizes& sizes = solver.signature().inputs[i].shape;
        range.opt[i] = sizes.at(point);
        for (size_t axis = 0; axis < sizes.size(); ++axis) {
          if (sizes[axis].at(failed) != range.opt[i][axis]) range.max[i][axis] = sizes[axis].at(failed);
        }
      }
      return;
    }
    failed = point;
    for (const Symbol& symbol : solver.open_symbols())
      point[symbol.index] = std::max(point[symbol.index] / 2, symbol.low);
  }
}

}  // namespace

Graph lower_profile(const importer::Model& model, const Profile& profile) try {
  if (profile.min == profile.max) return model.lower(profile.opt);
  std::vector<importer::InputRange> ranges;
  for (size_t i = 0; i < profile.opt.size(); ++i) ranges.push_back({profile.min[i], profile.opt[i], profile.max[i]});
  return importer::lower_over(model, ranges);
} catch (const Error& error) {
  if (std::ranges::all_of(model.inputs(), &importer::Declaration::is_static)) throw;
  std::string text;
  for (size_t i = 0; i < profile.opt.size(); ++i) {
    text += fmt::format("{}{}:{}", i ? "," : "", model.inputs()[i].name, shape_text(profile.min[i]));
    if (profile.min[i] != profile.max[i]) text += " to " + shape_text(profile.max[i]);
  }
  fail("{} The input shapes were {}. If they do not suit the model, set others with --shapes or --minShapes.",
       error.what(), text);
}

Graph lower_over_default_range(const importer::Model& model, const std::vector<InputShapes>& seen) {
  const Roles roles = roles_of(model.inputs());
  const std::optional<Profile> data = seen.empty() ? std::nullopt : std::optional(range_of_samples(seen));
  Profile range = usual_range(model, roles, data);
  const Graph graph = data ? lower_profile(model, range) : lower_near(model, roles, range);
  const Profile whole = Signature::of(graph).range();
  range = whole;
  range.max = affordable_top(graph, roles, data ? data->max : least_top(roles, whole));
  if (!data && has_control_flow(graph)) lower_to_what_runs(graph, range);
  return range.max == whole.max ? graph : lower_profile(model, range);
}

NamedShapes hinted_shapes(const importer::Model& model, const std::vector<InputShapes>& seen) {
  NamedShapes shapes;
  const Shape sides = metadata_sides(model);
  for (size_t i = 0; i < model.inputs().size(); ++i) {
    const importer::Declaration& input = model.inputs()[i];
    const bool from_metadata = i == 0 && !sides.empty();
    if (input.is_static() || (!from_metadata && seen.empty())) continue;
    Shape hint = from_metadata ? Shape{1, 3, sides[0], sides[1]} : seen[0][i];
    for (size_t axis = 0; axis < input.dimensions.size(); ++axis) {
      if (input.dimensions[axis].extent >= 0) hint[axis] = input.dimensions[axis].extent;
    }
    log::info("The dynamic input '{}' is built as {}, after the {}. --shapes sets another.", input.name,
              shape_text(hint), from_metadata ? "model's metadata" : "data");
    shapes.emplace_back(input.name, std::move(hint));
  }
  return shapes;
}

}  // namespace pn::engine
