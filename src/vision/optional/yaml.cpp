#include "vision/yaml.h"

#include <yaml-cpp/yaml.h>

#include "base/error.h"

namespace pn::vision {
namespace {

/// Aliases can make a short text endless, so `room` bounds the values, and the depth.
nlohmann::json json_of(const YAML::Node& node, int64_t& room, int depth) {
  if (--room < 0 || depth > 32) fail("it is nested too deeply, or holds too many values");
  if (node.IsScalar()) return node.Scalar();
  nlohmann::json result;
  if (node.IsSequence()) {
    for (const YAML::Node& item : node) result.push_back(json_of(item, room, depth + 1));
  } else if (node.IsMap()) {
    for (const auto& entry : node) {
      if (result.contains(entry.first.Scalar())) fail("it has the key '{}' twice", entry.first.Scalar());
      result[entry.first.Scalar()] = json_of(entry.second, room, depth + 1);
    }
  }
  return result;
}

}  // namespace

nlohmann::json parse_yaml(const std::string& text) try {
  int64_t room = 1'000'000;
  return json_of(YAML::Load(text), room, 0);
} catch (const YAML::Exception& error) {
  fail("line {} is not YAML ({})", error.mark.line + 1, error.msg);
}

}  // namespace pn::vision
