// The user's mistakes throw Error; our own bugs throw InternalError.
#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <string_view>

#include "pacenote/error.h"

namespace pn {

using pacenote::Error;

class InternalError : public std::logic_error {
 public:
  using std::logic_error::logic_error;
};

/// Throws Error. Name the cause, the value found and the remedy.
template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> message, Args&&... args) {
  throw Error(fmt::format(message, std::forward<Args>(args)...));
}

[[noreturn]] void internal_error(const char* file, int line, std::string_view what);

}  // namespace pn

#define PN_BUG(...) ::pn::internal_error(__FILE__, __LINE__, ::fmt::format(__VA_ARGS__))
#define PN_CHECK(condition) ((condition) ? void() : ::pn::internal_error(__FILE__, __LINE__, #condition))
