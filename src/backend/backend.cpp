#include "backend/backend.h"

#include <algorithm>

#include "backend/registration.h"

namespace pn {
namespace {

std::vector<BackendEntry>& backend_registry() {
  static std::vector<BackendEntry> entries;
  return entries;
}

BackendEntry& entry_named(std::string_view name) {
  auto& entries = backend_registry();
  const auto found = std::ranges::find(entries, name, &BackendEntry::name);
  return found == entries.end() ? entries.emplace_back(BackendEntry{.name = name}) : *found;
}

}  // namespace

void Session::enqueue_bound(std::span<const Binding> inputs, std::span<const Binding> outputs, Stream stream) {
  for (size_t i = 0; i < inputs.size(); ++i) write_input(i, inputs[i].data, inputs[i].bytes, inputs[i].where, stream);
  enqueue(stream);
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i].data != nullptr) read_output(i, outputs[i].data, outputs[i].where, stream);
  }
}

RegisterBackend::RegisterBackend(const BackendEntry& entry) {
  BackendEntry& known = entry_named(entry.name);
  const BackendFactory compiler = known.create;
  known = entry;
  if (compiler != nullptr) known.create = compiler;
}

RegisterCompiler::RegisterCompiler(std::string_view backend, BackendFactory create) {
  entry_named(backend).create = create;
}

const std::vector<BackendEntry>& registered_backends() { return backend_registry(); }

const BackendEntry& find_backend(std::string_view name) {
  std::string known;
  for (const BackendEntry& entry : backend_registry()) {
    if (entry.name == name) return entry;
    known += fmt::format("{}{}", known.empty() ? "" : " or ", entry.name);
  }
  fail("There is no back end '{}'. Choose {}.", name, known);
}

}  // namespace pn
