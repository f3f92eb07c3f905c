// The bits of text handling that expressions and the knob database share.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace pn {

inline std::string_view without_blanks(std::string_view text) {
  const size_t first = text.find_first_not_of(" \t");
  return first == std::string_view::npos ? "" : text.substr(first, text.find_last_not_of(" \t") - first + 1);
}

/// The non-blank items of "a|b|c".
inline std::vector<std::string> list_items(std::string_view list) {
  std::vector<std::string> items;
  for (size_t start = 0; start <= list.size();) {
    const size_t bar = std::min(list.find('|', start), list.size());
    const std::string_view item = without_blanks(list.substr(start, bar - start));
    if (!item.empty()) items.emplace_back(item);
    start = bar + 1;
  }
  return items;
}

}  // namespace pn
