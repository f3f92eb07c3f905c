#include "route/nearest.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <numeric>

namespace pn {
namespace {

constexpr size_t kLongestName = 200;

std::string comparable(std::string_view name) {
  std::string text(name.substr(std::min(name.find_first_not_of('-'), name.size()), kLongestName));
  for (char& letter : text) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return text;
}

size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j <= b.size(); ++j) {
      const size_t best = std::min({row[j] + 1, row[j - 1] + 1, diagonal + (letter == b[j - 1] ? 0 : 1)});
      diagonal = row[j];
      row[j] = best;
    }
  }
  return row.back();
}

}  // namespace

std::string did_you_mean(std::string_view typed, const std::vector<std::string>& known) {
  const std::string wanted = comparable(typed);
  const std::string* nearest = nullptr;
  size_t least = std::max<size_t>(2, wanted.size() / 2) + 1;
  for (const std::string& name : known) {
    const std::string candidate = comparable(name);
    size_t distance = edit_distance(wanted, candidate);
    // A forgotten prefix, such as "cuda:", is one slip.
    if (wanted.size() >= 3 && candidate.find(wanted) != std::string::npos) distance = std::min<size_t>(distance, 1);
    if (distance < least && distance < wanted.size()) {
      least = distance;
      nearest = &name;
    }
  }
  return nearest ? fmt::format(" Did you mean '{}'?", *nearest) : "";
}

}  // namespace pn
