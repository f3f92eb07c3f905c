#pragma once

#include "pacenote/tensor.h"

namespace pacenote {

/// Of the library that is loaded, such as "0.1.0".
PACENOTE_API std::string_view version();

}  // namespace pacenote
