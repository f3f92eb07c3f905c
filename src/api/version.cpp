#include "pacenote/version.h"

std::string_view pacenote::version() { return PACENOTE_VERSION; }
