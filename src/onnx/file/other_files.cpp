// Files that are given by mistake for an ONNX model, known by their first bytes.
#include "onnx/file/model_file.h"

namespace pn::importer {

std::string_view identify_other_file(std::string_view head) {
  using namespace std::string_view_literals;
  struct Signature {
    size_t offset;
    std::string_view bytes, meaning;
  };
  constexpr auto kCheckpoint =
      "is a PyTorch checkpoint (.pt) or another archive, not an ONNX model. Export it first, with torch.onnx.export or "
      "`yolo export format=onnx`."sv;
  constexpr auto kTensorRt = "is a TensorRT engine, not an ONNX model. Give the ONNX file that it was built from."sv;
  constexpr auto kPage = "is a web page, not an ONNX model. Download the raw file instead of the page that shows it."sv;
  static constexpr auto kSignatures = std::to_array<Signature>({
      {0, "version https://git-lfs",
       "is a Git LFS pointer, not the model itself. Fetch the model with `git lfs pull`."},
      {0, "PK\x03\x04", kCheckpoint},
      {0, "\x80\x02", kCheckpoint},
      {0, "\x80\x04", kCheckpoint},
      {0, "ftrt", kTensorRt},
      {0, "ptrt", kTensorRt},
      {0, "PACENOTE", "is a Pacenote engine, not an ONNX model. Run it with --loadEngine."},
      {0, "<!DOCTYPE", kPage},
      {0, "<!doctype", kPage},
      {0, "<html", kPage},
      {0, "\x1f\x8b", "is compressed with gzip. Unpack it first."},
      {0, "GGUF", "is a GGUF file, not an ONNX model. Export the original model to ONNX."},
      {0, "\x89HDF", "is an HDF5 (Keras) file, not an ONNX model. Convert it with tf2onnx."},
      {0, "\x89PNG", "is an image, not an ONNX model. Give images with --data."},
      {0, "\xff\xd8\xff", "is an image, not an ONNX model. Give images with --data."},
      {4, "TFL3", "is a TensorFlow Lite model, not an ONNX model. Convert it with tf2onnx."},
      {4, "ORTM", "is in ONNX Runtime's own .ort format. Give the ONNX file that it was made from."},
      // Ultralytics puts the length of a JSON header, and the header, before the engine.
      {2, "\0\0{\""sv, "is a TensorRT engine exported by Ultralytics, not an ONNX model. Export with format=onnx."},
      {4, "\0\0\0\0{\""sv, "is a safetensors file, which holds weights but no graph. Export the model to ONNX."},
  });
  // A model opens with its IR version and its producer's name, which could spell one of the signatures.
  if (head.size() > 2 && head[0] == '\x08' && head[2] == '\x12') return "";
  for (const auto& [offset, bytes, meaning] : kSignatures) {
    if (head.size() >= offset && head.substr(offset).starts_with(bytes)) return meaning;
  }
  return head.empty() ? "is empty. Export or download the model again." : "";
}

}  // namespace pn::importer
