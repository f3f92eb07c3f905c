#include "api/request.h"

#include "api/running/bridge.h"
#include "base/files.h"

namespace pn::api {
namespace {

/// Writes or reads a value. The archive lacks paths, maps and the public types, which pass as what it does know.
template <class Archive, class Value>
void transfer(Archive& archive, Value& value) {
  if constexpr (std::is_same_v<Value, fs::path>) {
    std::string text = value.string();
    archive(text);
    value = text;
  } else if constexpr (std::is_same_v<Value, pacenote::Tensor>) {
    Tensor tensor = std::is_same_v<Archive, Writer> ? to_internal(value) : Tensor();
    archive(tensor);
    value = to_public(tensor);
  } else if constexpr (std::is_same_v<Value, pacenote::Profile>) {
    for (pacenote::Shapes* shapes : {&value.min, &value.opt, &value.max}) transfer(archive, *shapes);
  } else if constexpr (requires { typename Value::mapped_type; }) {
    std::vector<std::string> names;
    names.reserve(value.size());
    for (const auto& [name, item] : value) names.push_back(name);
    archive(names);
    for (const std::string& name : names) transfer(archive, value[name]);
  } else if constexpr (ArchivedAsList<Value>) {
    uint64_t count = value.size();
    archive(count);
    value.resize(count);
    for (auto& item : value) transfer(archive, item);
  } else {
    archive(value);
  }
}

template <class Archive>
void transfer_request(Archive& archive, Settings& settings) {
  std::string version = PACENOTE_VERSION;
  archive(version);
  if (version != PACENOTE_VERSION) {
    fail("The library is Pacenote {}, and its worker program {}. Name the right one in PACENOTE_PROGRAM.", version,
         PACENOTE_VERSION);
  }
  for (const OptionGroup& group : option_groups()) {
    for (const Option& option : group.options)
      visit_value(option, settings, [&](auto& value) { transfer(archive, value); });
  }
  transfer(archive, settings.config.samples);
}

}  // namespace

void write_request(const fs::path& path, Settings settings) {
  Writer writer;
  transfer_request(writer, settings);
  write_file(path, writer.bytes(), Durability::Cached);
}

Settings read_request(const fs::path& path) {
  const std::string bytes = read_file(path);
  Reader reader(bytes);
  Settings settings;
  transfer_request(reader, settings);
  return settings;
}

}  // namespace pn::api
