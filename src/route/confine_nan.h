// Several fast methods multiply a value by zero where the model does not touch it. That is exact, unless it is a NaN or
// an infinity.
#pragma once

#include "route/knob.h"

namespace pn {

extern const Knob kConfineNan;

}  // namespace pn
