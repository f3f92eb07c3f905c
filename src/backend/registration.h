// A back end registers in two steps, so that a library which only runs engines can leave out its compiler.
#pragma once

#include "backend/backend.h"

namespace pn {

using BackendFactory = decltype(BackendEntry::create);

/// A constant of this type gives the back end of that name its compiler, before or after RegisterBackend names it.
struct RegisterCompiler {
  RegisterCompiler(std::string_view backend, BackendFactory create);
};

}  // namespace pn
