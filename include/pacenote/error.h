#pragma once

#include <stdexcept>

namespace pacenote {

/// A problem that the caller can fix. The message names the cause and the remedy.
class __attribute__((visibility("default"))) Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace pacenote
