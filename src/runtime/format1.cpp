#include "runtime/format1.h"

namespace pn::engine {
namespace {

void (*complete_format1)(Engine&, Format1Parts) = nullptr;

std::vector<SizedPort> checked_ports(const std::vector<Port>& ports) {
  std::vector<SizedPort> sized;
  for (const Port& port : ports) {
    Reader::require(port.type <= DType::F8E5M2 && port.bytes() >= 0);
    sized.push_back({port.name, port.type, port.shape});
  }
  return sized;
}

}  // namespace

RegisterFormat1::RegisterFormat1(void (*complete)(Engine&, Format1Parts)) { complete_format1 = complete; }

Variant read_format1_variant(const std::vector<Port>& inputs, const std::vector<Port>& outputs, Reader& reader,
                             std::string_view backend) {
  Variant variant{{checked_ports(inputs), checked_ports(outputs)}, find_backend(backend).read_plan(reader)};
  Reader::require(reader.remaining() == 0);
  return variant;
}

Engine read_format1(std::shared_ptr<const MappedFile> file, std::string_view body) {
  Reader reader(body, ArchiveFormat::Format1);
  Engine engine{.file = std::move(file)};
  Format1Parts parts;
  reader(engine.backend, engine.target, engine.allow_tf32, engine.route, engine.precision, engine.model_hash,
         engine.precision_notes, parts.profiles, parts.differences, parts.padded, engine.metadata, engine.sections);
  parts.main_variant = body.substr(body.size() - reader.remaining());
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  bool has_tail = false;
  reader(inputs, outputs, has_tail);

  Reader::require(!parts.profiles.empty() && parts.profiles.front().opt == shapes_of(inputs));
  for (const Profile& profile : parts.profiles)
    Reader::require(profile.opt.size() == inputs.size() && profile.contains(profile.opt));
  if (!has_tail && parts.profiles.size() == 1 && parts.profiles[0].min == parts.profiles[0].max) {
    engine.variants.push_back(read_format1_variant(inputs, outputs, reader, engine.backend));
  } else if (complete_format1 != nullptr) {
    complete_format1(engine, std::move(parts));
  } else {
    fail(
        "This engine has format 1 and dynamic shapes, which the runtime library cannot run. Build it again, or link "
        "pacenote::pacenote.");
  }
  return engine;
}

}  // namespace pn::engine
