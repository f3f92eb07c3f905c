#include "base/error.h"
#include "vision/yaml.h"

namespace pn::vision {

nlohmann::json parse_yaml(const std::string& /*text*/) {
  fail("it is YAML, and Pacenote was built without libyaml-cpp-dev; save it as JSON");
}

}  // namespace pn::vision
