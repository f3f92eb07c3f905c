// The inputs that calibration and gates run on. They are read on demand, so memory does not grow with their number.
#pragma once

#include <functional>
#include <memory>

#include "base/files.h"
#include "graph/tensor.h"
#include "vision/interface.h"
#include "vision/preprocessing.h"

namespace pn::accuracy {

/// Tensor names with files of headerless bytes. A name may hold one `*`.
using RawFiles = std::vector<std::pair<std::string, fs::path>>;

/// For each port, its file's contents, or nothing if it is not named. Throws Error for a wrong name or size.
std::vector<std::optional<Tensor>> read_raw_files(const std::vector<Port>& ports, const RawFiles& files);

/// A picture in a batch.
struct Picture {
  fs::path path;
  vision::Placement placement;
};

struct Sample {
  std::vector<Tensor> inputs;     // One for each of the model's inputs, of its type.
  std::vector<Picture> pictures;  // The batch entries that came from files; any further entries repeat pictures.
};

/// From the shapes of a file's arrays, and whether it is the only file, to those of the samples that it holds.
using ShapeChooser = std::function<std::vector<Shape>(const std::vector<Shape>& arrays, bool is_alone)>;

struct SampleOptions {
  fs::path data;                           // --data: images, or .npy and .npz files; a folder or one file.
  std::vector<RawFiles> raw;               // --loadInputs: one sample each, placed first.
  std::vector<std::vector<Tensor>> given;  // Samples in memory, with inputs in the model's order.
  size_t limit = 1000;                     // Of more files than this, an evenly spread choice is used.
  bool quiet = false;                      // Whether to leave out of the log what stands in for missing data.
  ShapeChooser shapes_for;                 // Empty: every sample has the model's shapes.
  bool given_is_stack = false;             // `given` is one bare array, which counts as an only file does.
};

/// The files of arrays in `data` that samples come from. None where pictures win, for a model that takes them.
std::vector<fs::path> array_files(const SampleOptions& options, bool takes_pictures);

/// Cheap to copy, and safe to read from several threads.
class Samples {
 public:
  enum class Origin : uint8_t { User, Photograph, Seeded, Rollout };
  struct Entry {
    std::string hash;  // Of the content and the preprocessing. Left empty, it is worked out by loading.
    std::function<Sample()> load;
    bool pinned = false;        // It may have expected outputs, so every choice and every gate keeps it, first.
    std::vector<Shape> shapes;  // Of its inputs. May be empty if they are the model's.
  };

  Samples() = default;
  Samples(Origin origin, std::string description, std::vector<Entry> entries);

  /// The user's data. With none, an image model gets views of a stock photograph and any other model seeded values;
  /// the log says which. Corrupt images are named and skipped. Throws Error if given data yields no sample.
  static Samples open(const vision::Interface& model, const SampleOptions& options);
  /// The same values on every call: floats in [-1, 1], as trtexec makes them, and integers that are safe as indices.
  static Samples seeded(const std::vector<Port>& inputs, size_t count = 1);

  [[nodiscard]] size_t size() const { return entries_.size(); }
  [[nodiscard]] Sample load(size_t index) const { return entries_.at(index).load(); }
  [[nodiscard]] std::vector<Tensor> inputs(size_t index) const { return load(index).inputs; }

  [[nodiscard]] const std::vector<Shape>& shapes(size_t index) const { return entries_.at(index).shapes; }

  [[nodiscard]] Origin origin() const { return origin_; }
  /// Noise drives a network far outside its real ranges.
  [[nodiscard]] bool fit_for_calibration() const { return origin_ == Origin::User || origin_ == Origin::Photograph; }
  /// Changes with the content, order or preprocessing, and not with file names or dates.
  [[nodiscard]] std::string hash() const;
  /// Such as "128 images in coco128/images".
  [[nodiscard]] const std::string& description() const { return description_; }

  /// At most `count`, evenly spread: their positions, or the samples.
  [[nodiscard]] std::vector<size_t> choose(size_t count) const;
  [[nodiscard]] Samples spread(size_t count) const { return select(choose(count)); }
  [[nodiscard]] Samples select(const std::vector<size_t>& positions) const;
  /// {for calibration, for the gate}: at most half and at most `calibration_limit`, evenly spread, and the others.
  /// A lone sample is in both.
  [[nodiscard]] std::pair<Samples, Samples> split(size_t calibration_limit = 32) const;

 private:
  Origin origin_ = Origin::Seeded;
  std::string description_;
  std::vector<Entry> entries_;
};

}  // namespace pn::accuracy
