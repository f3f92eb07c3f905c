#pragma once

#include "vision/head.h"

namespace pn::vision {

/// Draws a box in its class's colour, captioned with `name` and the score. A name that is not ASCII shows as the
/// class's number.
void draw_detection(Image& image, const Detection& detection, std::string_view name);

}  // namespace pn::vision
