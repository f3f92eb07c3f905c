#include "accuracy/samples.h"

#include <algorithm>

#include "accuracy/sources.h"
#include "base/hash.h"
#include "base/log.h"
#include "vision/text.h"

namespace pn::accuracy {
namespace {

constexpr size_t kSeededSamples = 2;

std::string counted(size_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

template <class Item>
std::vector<Item> spread_items(const std::vector<Item>& items, size_t count) {
  std::vector<Item> chosen;
  for (const size_t position : spread_positions(items.size(), count)) chosen.push_back(items[position]);
  return chosen;
}

/// The pictures and the arrays.
std::pair<std::vector<fs::path>, std::vector<fs::path>> files_in(const fs::path& data) {
  std::vector<fs::path> images = vision::find_images(data);
  std::vector<fs::path> arrays = vision::find_files(data, {".npy", ".npz"});
  if (!fs::is_directory(data)) {
    const std::string extension = vision::lower_case(data.extension().string());
    (extension == ".npy" || extension == ".npz" ? images : arrays).clear();
  }
  return {std::move(images), std::move(arrays)};
}

/// Ultralytics caches decoded pictures as .npy files beside them, so pictures win unless they are strays.
bool pictures_win(const std::vector<fs::path>& images, const std::vector<fs::path>& arrays) {
  return !images.empty() && images.size() >= arrays.size();
}

/// The samples in a file or folder, and what to call them.
std::pair<Entries, std::string> data_entries(const vision::Interface& model, const SampleOptions& options) {
  const std::string place = options.data.string();
  const std::optional<vision::Preprocessing> preprocessing = vision::preprocessing_of(model);
  auto [images, arrays] = files_in(options.data);
  if (preprocessing && pictures_win(images, arrays)) {
    const size_t found = images.size();
    images = spread_items(images, options.limit);
    Entries entries = image_entries(model, *preprocessing, images);
    if (entries.empty()) fail("No image in {} can be read. Give JPEG or PNG files.", place);
    if (model.inputs.size() > 1 && !options.quiet)
      log::warning("Images fill only the first input; the others get seeded values.");
    const std::string part = found > options.limit ? fmt::format(" of the {}", found) : "";
    return {std::move(entries), fmt::format("{}{} in {}", counted(images.size(), "image"), part, place)};
  }
  if (arrays.empty()) {
    fail("{} holds no {}.npy or .npz files.{}", place, preprocessing ? "pictures, " : "",
         images.empty() ? "" : " The model's first input is not an image; for a dynamic model, give --shapes.");
  }
  if (!images.empty())
    log::warning("{} holds arrays, so its {}, such as {}, go unused.", place, counted(images.size(), "image"),
                 images[0].string());
  Entries entries =
      spread_items(array_entries(model.inputs, spread_items(arrays, options.limit), options.shapes_for), options.limit);
  std::string description = fmt::format("{} in {}", counted(entries.size(), "sample"), place);
  return {std::move(entries), std::move(description)};
}

Samples stand_ins(const vision::Interface& model, log::Level level) {
  const std::optional<vision::Preprocessing> preprocessing = vision::preprocessing_of(model);
  if (Entries views = preprocessing ? photograph_entries(model, *preprocessing) : Entries(); !views.empty()) {
    log::write(level,
               "No data was given, so views of a public-domain photograph stand in. Give --data=FOLDER for ranges and "
               "checks from your own images.");
    return {Samples::Origin::Photograph, "views of a stock photograph", std::move(views)};
  }
  log::write(
      level,
      fmt::format(
          "No data was given, so engines are checked on seeded values and precision follows safe rules. With "
          "--data=FOLDER of {}, more layers can go to lower precision, and INT8 becomes possible.",
          preprocessing ? "images (or the package python-matplotlib-data, for its photograph)" : ".npy or .npz files"));
  return Samples::seeded(model.inputs, kSeededSamples);
}

}  // namespace

std::vector<fs::path> array_files(const SampleOptions& options, bool takes_pictures) {
  const auto [images, arrays] = files_in(options.data);
  return takes_pictures && pictures_win(images, arrays) ? std::vector<fs::path>() : spread_items(arrays, options.limit);
}

std::vector<size_t> spread_positions(size_t total, size_t count) {
  std::vector<size_t> positions(std::min(total, count));
  for (size_t i = 0; i < positions.size(); ++i) positions[i] = i * total / positions.size();
  return positions;
}

Samples::Samples(Origin origin, std::string description, std::vector<Entry> entries)
    : origin_(origin), description_(std::move(description)), entries_(std::move(entries)) {
  for (Entry& entry : entries_) {
    if (!entry.hash.empty()) continue;
    Hasher hasher;
    entry.shapes.clear();
    for (const Tensor& input : entry.load().inputs) {
      hasher.add(shape_text(input.shape())).add(input.bytes());
      entry.shapes.push_back(input.shape());
    }
    entry.hash = hasher.finish();
  }
}

Samples Samples::open(const vision::Interface& model, const SampleOptions& options) {
  Entries entries;
  for (const RawFiles& files : options.raw) entries.push_back(raw_entry(model.inputs, files));
  for (const std::vector<Tensor>& arrays : options.given) {
    std::ranges::move(given_entries(model.inputs, arrays, options.shapes_for, options.given_is_stack),
                      std::back_inserter(entries));
  }
  std::string description = entries.empty() ? "" : counted(entries.size(), "given sample");
  if (!options.data.empty()) {
    auto [found, what] = data_entries(model, options);
    description += (entries.empty() ? "" : " and ") + what;
    std::ranges::move(found, std::back_inserter(entries));
  }
  if (entries.empty()) return stand_ins(model, options.quiet ? log::Level::Verbose : log::Level::Info);
  return {Origin::User, std::move(description), std::move(entries)};
}

Samples Samples::seeded(const std::vector<Port>& inputs, size_t count) {
  Writer ports;
  ports(inputs);
  Entries entries;
  entries.reserve(count);
  for (size_t seed = 0; seed < count; ++seed) {
    entries.push_back(
        {sha256(ports.bytes() + std::to_string(seed)), [inputs, seed] { return Sample{seeded_inputs(inputs, seed)}; }});
  }
  return {Origin::Seeded, "seeded values", std::move(entries)};
}

std::string Samples::hash() const {
  Hasher hasher;
  for (const Entry& entry : entries_) hasher.add(entry.hash);
  return hasher.finish();
}

std::vector<size_t> Samples::choose(size_t count) const {
  const auto pinned = static_cast<size_t>(std::ranges::count(entries_, true, &Entry::pinned));
  std::vector<size_t> positions = spread_positions(pinned, pinned);
  for (const size_t position : spread_positions(size() - pinned, count - std::min(count, pinned))) {
    positions.push_back(pinned + position);
  }
  return positions;
}

Samples Samples::select(const std::vector<size_t>& positions) const {
  Entries chosen;
  for (const size_t position : positions) chosen.push_back(entries_[position]);
  return {origin_, description_, std::move(chosen)};
}

std::pair<Samples, Samples> Samples::split(size_t calibration_limit) const {
  if (size() < 2) return {*this, *this};
  const std::vector<size_t> calibrating = spread_positions(size(), std::min(size() / 2, calibration_limit));
  Entries seen;
  Entries unseen;
  for (size_t i = 0; i < size(); ++i) {
    const bool calibrates = std::ranges::binary_search(calibrating, i);
    if (calibrates) seen.push_back(entries_[i]);
    if (!calibrates || entries_[i].pinned) unseen.push_back(entries_[i]);
  }
  return {{origin_, description_, std::move(seen)}, {origin_, description_, std::move(unseen)}};
}

}  // namespace pn::accuracy
