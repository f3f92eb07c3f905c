#include "vision/text.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/inputs.h"

namespace pn::vision {

std::string read_text(const fs::path& path) {
  protect_input(path);
  std::string text = read_file(path);
  const auto encoded = [&](nlohmann::json::error_handler_t faults) {
    return nlohmann::json(text).dump(-1, ' ', false, faults);
  };
  if (text.find('\0') != std::string::npos ||
      encoded(nlohmann::json::error_handler_t::ignore) != encoded(nlohmann::json::error_handler_t::replace)) {
    fail("{} is not UTF-8 text. Save it as UTF-8.", path.string());
  }
  return text.starts_with("\xEF\xBB\xBF") ? text.substr(3) : text;
}

fs::path typed_path(std::string_view text) {
  std::string path(text.size() > 1 && text.front() == '"' && text.back() == '"' ? text.substr(1, text.size() - 2)
                                                                                : text);
  std::ranges::replace(path, '\\', '/');
  return path;
}

std::vector<std::string_view> pieces(std::string_view text, std::string_view separators) {
  constexpr std::string_view kBlanks = " \t\r\n";
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  std::vector<std::string_view> found;
  for (size_t start = 0; start < text.size();) {
    const size_t end = std::min(text.find_first_of(separators, start), text.size());
    const std::string_view piece = text.substr(start, end - start);
    const size_t first = piece.find_first_not_of(kBlanks);
    if (first != std::string_view::npos) {
      found.push_back(piece.substr(first, piece.find_last_not_of(kBlanks) - first + 1));
    }
    start = end + 1;
  }
  return found;
}

std::optional<double> to_number(std::string_view text) {
  if (text.starts_with('+')) text.remove_prefix(1);
  double value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size() || !std::isfinite(value)) return std::nullopt;
  return value;
}

std::string lower_case(std::string text) {
  for (char& letter : text) letter = letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter + ('a' - 'A')) : letter;
  return text;
}

}  // namespace pn::vision
