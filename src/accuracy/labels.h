// The true boxes of pictures, from YOLO text files or a COCO annotation file.
#pragma once

#include "accuracy/mean_precision.h"

namespace pn::accuracy {

class Labels {
 public:
  /// `path` is a COCO file or a folder of YOLO files. If it is empty or a data.yaml, the labels are looked for where
  /// the usual layouts put those of `images`, and there may be none. The model tells what categories and key points
  /// mean.
  static std::optional<Labels> open(const fs::path& path, const std::vector<fs::path>& images,
                                    const vision::Interface& model);

  /// In the pixels of the upright picture. One with no labels shows only background.
  [[nodiscard]] Truth truth(const fs::path& image, int width, int height) const;
  /// Such as "YOLO labels for 126 of 128 images".
  [[nodiscard]] const std::string& description() const { return description_; }

 private:
  void read_coco(const fs::path& path, const vision::Interface& model);
  [[nodiscard]] const Truth* coco_truth(const fs::path& image) const;
  /// Empty if there is none.
  [[nodiscard]] fs::path yolo_file(const fs::path& image) const;
  /// Reads every YOLO file once, so that a bad one is refused before any long work.
  void settle_yolo(const std::vector<fs::path>& images, const vision::Interface& model, const fs::path& dataset);
  bool covers_any(const std::vector<fs::path>& images, const std::string& format);

  fs::path folder_;
  bool has_key_points_ = false;
  std::map<std::string, Truth> coco_;  // By file name, and by as much of the path as the file gives.
  std::string description_;
};

}  // namespace pn::accuracy
