// Any text either parses as a route, an expression or a knob database, or throws Error. What parses survives printing.
#include "route/expression.h"

namespace {

template <class Read>
void unless_refused(const Read& read) {
  try {
    read();
  } catch (const pn::Error&) {
    return;
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  using namespace pn;
  static const KnobDatabase database{"1",
                                     {{.option = "-fuse", .values = {"on", "off"}, .default_value = "on"},
                                      {.option = "-layout", .values = {"nchw", "nhwc"}, .default_value = "nhwc"},
                                      {.option = "-tile", .default_value = "8", .type = "int32_t", .per_site = true}}};
  const std::string_view text(data, size);
  unless_refused([&] {
    const Route route = Route::parse(text);
    PN_CHECK(Route::parse(route.text()) == route);
  });
  unless_refused([&] {
    const Expression expression = Expression::parse(expression_in_file(text), database);
    for (const Point& point : expression.single_changes()) {
      static_cast<void>(expression.locate(expression.route(point).expanded()));
    }
    PN_CHECK(expression.combination("0") && !expression.combination(expression.combination_count()));
  });
  unless_refused([&] { static_cast<void>(KnobDatabase::parse(text).default_route()); });
  return 0;
}
