// Text files that the build compiles in, so that the program is whole by itself.
#pragma once

#include <string_view>

namespace pn::tune {

std::string_view ray_relay_script();
std::string_view report_style();

}  // namespace pn::tune
