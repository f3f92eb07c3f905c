// pacenote._core: the library's public API, for the Python package to wrap.
#include "arrays.h"
#include "pacenote/log.h"

NB_MODULE(_core, module) {
  using namespace pacenote;
  namespace nb = nanobind;
  module.attr("version") = PACENOTE_VERSION;
  const nb::exception<Error> error(module, "Error", PyExc_RuntimeError);
  module.def("set_log_level", [](int level) { set_log_level(static_cast<LogLevel>(level)); });
  python::bind_engine(module);
  python::bind_session(module);
  python::bind_building(module);
  python::bind_detector(module);
  python::bind_hosting(module);
}
