// What the modules for other frameworks need beyond the public API.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "on_demand/engine_folder.h"
#include "onnx/outline.h"
#include "shared_engine.h"

namespace pacenote::python {

void bind_hosting(nb::module_& module) {
  nb::set_leak_warnings(false);  // TorchDynamo keeps its graphs, and so their engines, past the interpreter's end.
  module.def("engine_folder", [](const std::string& key) { return pn::on_demand::engine_folder(key); });
  module.def("input_ranges", [](const SharedEngine& shared, const std::string& input) {
    std::vector<std::pair<Shape, Shape>> ranges;
    for (const Profile& range : shared.engine().profiles())
      ranges.emplace_back(range.min.at(input), range.max.at(input));
    return ranges;
  });
  module.def("unsupported_operators", [](const std::filesystem::path& model) {
    std::vector<std::string> names;
    for (const auto& [name, found] : pn::importer::outline_model(model).unsupported) names.push_back(name);
    return names;
  });
}

}  // namespace pacenote::python
