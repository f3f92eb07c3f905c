#include "vision/interface.h"

namespace pn::vision {

std::string_view Interface::find(std::string_view key) const {
  for (const auto& [name, value] : metadata) {
    if (name == key) return value;
  }
  return {};
}

void Interface::set(std::string_view key, std::string value) {
  std::erase_if(metadata, [&](const auto& entry) { return entry.first == key; });
  metadata.emplace_back(key, std::move(value));
}

}  // namespace pn::vision
