#include "base/error.h"

namespace pn {

void internal_error(const char* file, int line, std::string_view what) {
  std::string_view path = file;
  if (const size_t root = path.rfind("src/"); root != std::string_view::npos) path.remove_prefix(root);
  throw InternalError(fmt::format("Internal error at {}:{}: {}. This is a bug in Pacenote.", path, line, what));
}

}  // namespace pn
