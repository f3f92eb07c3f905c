// YAML, which is optional, as the JSON that it stands for.
#pragma once

#include <nlohmann/json.hpp>

namespace pn::vision {

/// Every scalar becomes a string. Throws Error, without a file name.
nlohmann::json parse_yaml(const std::string& text);

}  // namespace pn::vision
