// Samples from pictures.
#include <cstdlib>

#include "accuracy/sources.h"
#include "base/hash.h"
#include "base/inputs.h"
#include "base/log.h"
#include "base/parallel.h"
#include "base/progress.h"

namespace pn::accuracy {
namespace {

constexpr int kPhotographViews = 8;

struct Photograph {
  vision::Image image;
  std::string hash;  // Of its file.
};

Photograph read_photograph(const fs::path& path) { return {vision::read_image(path), sha256(read_file(path))}; }

/// A portrait of Grace Hopper, in the public domain, that Matplotlib's data package installs.
std::optional<Photograph> find_photograph() {
  if (const char* named = std::getenv("PACENOTE_PHOTOGRAPH")) {
    return *named ? std::optional(read_photograph(named)) : std::nullopt;
  }
  if (const std::string_view bytes = built_in_photograph(); !bytes.empty()) {
    Photograph photograph{.hash = sha256(bytes)};
    vision::decode_image(bytes, photograph.image);
    return photograph;
  }
  for (const char* folder : {"/usr/share/matplotlib/mpl-data/sample_data", "/usr/share/matplotlib/sample_data"}) {
    std::error_code error;
    const fs::path path = fs::path(folder) / "grace_hopper.jpg";
    if (fs::exists(path, error)) return read_photograph(path);
  }
  return std::nullopt;
}

/// Views differ in crop, so that calibration and the gate do not see the same pixels.
vision::Frame view_of(const vision::Image& photograph, int view) {
  vision::Frame frame = photograph.frame();
  const int cut_x = frame.width * (view * 3 % 7) / 24;
  const int cut_y = frame.height * (view * 2 % 9) / 24;
  frame.pixels += cut_y * (view % 3) / 4 * frame.row_bytes + cut_x / 2 * 3;
  frame.width -= cut_x;
  frame.height -= cut_y;
  return frame;
}

Hasher picture_hasher(const vision::Interface& model, const vision::Preprocessing& preprocessing) {
  Hasher hasher;
  hasher.add(preprocessing.text()).add(shape_text(model.inputs[0].shape)).add(name_of(model.inputs[0].type));
  return hasher;
}

Sample load_pictures(const std::vector<Port>& inputs, const vision::Preprocessing& preprocessing,
                     const std::vector<fs::path>& files, size_t first) {
  Tensor batch(inputs[0].type, inputs[0].shape);
  std::vector<Picture> pictures(preprocessing.batch);
  parallel_for(preprocessing.batch, [&](int64_t slot) {
    const fs::path& path = files[(first + slot) % files.size()];
    pictures[slot] = {path, preprocessing.write(vision::read_image(path).frame(), batch, static_cast<int>(slot))};
  });
  pictures.resize(std::min(pictures.size(), files.size() - first));
  return {seeded_inputs(inputs, first, {batch}), std::move(pictures)};
}

}  // namespace

Entries image_entries(const vision::Interface& model, const vision::Preprocessing& preprocessing,
                      std::vector<fs::path>& files) {
  std::vector<std::string> hashes(files.size());
  std::vector<std::string> errors(files.size());
  Activity activity("Reading the images", std::ssize(files));
  parallel_for(static_cast<int64_t>(files.size()), [&](int64_t i) {
    activity.step();
    try {
      const vision::Image image = vision::read_image(files[i]);
      protect_input(files[i]);
      hashes[i] = sha256(read_file(files[i]));
    } catch (const Error& error) {
      errors[i] = error.what();
    }
  });
  const auto sound = std::make_shared<std::vector<fs::path>>();
  for (size_t i = 0; i < files.size(); ++i) {
    errors[i].empty() ? sound->push_back(files[i]) : log::warning("{} It is skipped.", errors[i]);
  }
  std::erase(hashes, "");
  files = *sound;

  Entries entries;
  for (size_t first = 0; first < files.size(); first += preprocessing.batch) {
    Hasher hasher = picture_hasher(model, preprocessing);
    for (int slot = 0; slot < preprocessing.batch; ++slot) hasher.add(hashes[(first + slot) % files.size()]);
    entries.push_back({hasher.finish(), [inputs = model.inputs, preprocessing, sound, first] {
                         return load_pictures(inputs, preprocessing, *sound, first);
                       }});
  }
  return entries;
}

Entries photograph_entries(const vision::Interface& model, const vision::Preprocessing& preprocessing) {
  std::optional<Photograph> found = find_photograph();
  if (!found) return {};
  const auto photograph = std::make_shared<const vision::Image>(std::move(found->image));
  Entries entries;
  for (int first = 0; first < std::max(kPhotographViews, 2 * preprocessing.batch); first += preprocessing.batch) {
    const auto load = [inputs = model.inputs, preprocessing, photograph, first] {
      Tensor batch(inputs[0].type, inputs[0].shape);
      for (int slot = 0; slot < preprocessing.batch; ++slot) {
        preprocessing.write(view_of(*photograph, first + slot), batch, slot);
      }
      return Sample{seeded_inputs(inputs, first, {batch})};
    };
    entries.push_back(
        {picture_hasher(model, preprocessing).add(found->hash).add(std::to_string(first)).finish(), load});
  }
  return entries;
}

}  // namespace pn::accuracy
