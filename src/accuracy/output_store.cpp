#include "accuracy/output_store.h"

#include <unistd.h>

namespace pn::accuracy {

void OutputStore::add(const std::vector<Tensor>& outputs) {
  const bool has_room = room_ > 0;
  for (const Tensor& output : outputs) room_ -= output.byte_size();
  if (has_room) {
    entries_.emplace_back(outputs);
    return;
  }
  if (!file_) {
    if (std::FILE* opened = std::tmpfile()) file_.reset(opened, [](std::FILE* file) { std::fclose(file); });
  }
  Writer writer;
  writer(outputs);
  const std::string& bytes = writer.bytes();
  if (!file_ || std::fwrite(bytes.data(), bytes.size(), 1, file_.get()) != 1 || std::fflush(file_.get()) != 0) {
    fail("Cannot keep the FP32 outputs in a temporary file: {}. Free some space, or use fewer samples.",
         std::strerror(errno));
  }
  entries_.emplace_back(Extent{file_size_, bytes.size()});
  file_size_ += static_cast<int64_t>(bytes.size());
}

std::vector<Tensor> OutputStore::get(size_t index) const {
  if (const auto* held = std::get_if<std::vector<Tensor>>(&entries_.at(index))) return *held;
  const auto [start, size] = std::get<Extent>(entries_[index]);
  std::string bytes(size, '\0');
  for (size_t done = 0; done < size;) {
    const ssize_t count =
        pread(fileno(file_.get()), bytes.data() + done, size - done, start + static_cast<off_t>(done));
    if (count <= 0) fail("Cannot read the FP32 outputs back from their temporary file: {}.", std::strerror(errno));
    done += count;
  }
  return Reader(bytes).read<std::vector<Tensor>>();
}

}  // namespace pn::accuracy
