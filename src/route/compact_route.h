#pragma once

#include <functional>

#include "route/route.h"

namespace pn {

/// A route that is only kept, compared and passed on. A sweep holds a hundred thousand of them, with hundreds of knobs
/// each, and an outside builder must get its routes exactly as they were written.
class CompactRoute {
 public:
  CompactRoute() = default;
  CompactRoute(const Route& route) : text_(route.text()) {}
  static CompactRoute as_written(std::string text) {
    CompactRoute route;
    route.text_ = std::move(text);
    return route;
  }

  [[nodiscard]] Route expanded() const { return Route::parse(text_); }
  [[nodiscard]] const std::string& text() const { return text_; }
  bool operator==(const CompactRoute&) const = default;
  bool operator<(const CompactRoute& other) const { return text_ < other.text_; }

 private:
  std::string text_;
};

}  // namespace pn

template <>
struct std::hash<pn::CompactRoute> {
  size_t operator()(const pn::CompactRoute& route) const { return std::hash<std::string>()(route.text()); }
};
