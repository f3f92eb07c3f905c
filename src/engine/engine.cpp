// The engine file: "PACENOTE", the format's version, the body's length, the body's SHA-256 in hexadecimal, the body.
#include "engine/engine.h"

#include <algorithm>
#include <fstream>

#include "base/hash.h"
#include "engine/difference.h"

namespace pn::engine {
namespace {

constexpr std::string_view kEngineMagic = "PACENOTE";
constexpr uint32_t kEngineFormat = 1;
constexpr size_t kChecksumSize = 64;
constexpr size_t kHeaderSize = kEngineMagic.size() + sizeof(uint32_t) + sizeof(uint64_t) + kChecksumSize;

using TextPairs = std::vector<std::pair<std::string, std::string>>;

void write_variant(Writer& writer, const Variant& variant) {
  writer(variant.inputs, variant.outputs, variant.tail);
  variant.plan->write(writer);
}

std::string variant_bytes(const Variant& variant) {
  Writer writer;
  write_variant(writer, variant);
  return writer.take();
}

Variant parse_variant(std::string_view bytes, std::string_view backend) {
  Reader reader(bytes);
  Variant variant;
  reader(variant.inputs, variant.outputs, variant.tail);
  for (const auto* ports : {&variant.inputs, &variant.outputs}) {
    for (const Port& port : *ports) Reader::require(port.type <= DType::F8E5M2 && port.bytes() >= 0);
  }
  variant.plan = find_backend(backend).read_plan(reader);
  Reader::require(reader.remaining() == 0);
  return variant;
}

void write_pairs(Writer& writer, const std::map<std::string, std::string>& pairs) {
  writer(uint64_t{pairs.size()});
  for (const auto& [key, value] : pairs) writer(key, value);
}

std::map<std::string, std::string> read_pairs(Reader& reader) {
  auto pairs = reader.read<TextPairs>();
  return {std::make_move_iterator(pairs.begin()), std::make_move_iterator(pairs.end())};
}

[[noreturn]] void refuse_foreign_file(std::string_view start, std::string_view name) {
  if (start.empty()) fail("'{}' is empty. Build the engine again.", name);
  if (start.starts_with("version https://git-lfs")) {
    fail("'{}' is a Git LFS pointer, not the engine itself. Fetch it with 'git lfs pull'.", name);
  }
  // Ultralytics puts a length and its JSON metadata before the TensorRT engine.
  if (start.starts_with("ptrt") || start.starts_with("ftrt") || start.find("{\"description\"") == 4) {
    fail("'{}' is a TensorRT engine. Build a Pacenote engine from the ONNX model, with 'pacenote tune'.", name);
  }
  if (start.starts_with("PK\x03\x04") || start.starts_with("\x80\x02")) {
    fail("'{}' is a PyTorch file or an archive. Export it to ONNX, and build an engine with 'pacenote tune'.", name);
  }
  if (start.starts_with('\x08') && name.ends_with(".onnx")) {
    fail("'{}' is an ONNX model, not an engine. Give it as --onnx, or build an engine with 'pacenote tune'.", name);
  }
  fail("'{}' is not a Pacenote engine. Build one from an ONNX model, with 'pacenote tune'.", name);
}

/// Judges a file by its start and its length alone, so that a large wrong one is never read.
void check_header(std::string_view start, uint64_t file_size, std::string_view name) {
  if (start.empty() || !kEngineMagic.starts_with(start.substr(0, kEngineMagic.size())))
    refuse_foreign_file(start, name);
  if (start.size() < kHeaderSize) fail("The engine '{}' is cut short, in its header. Copy or build it again.", name);
  Reader reader(start.substr(kEngineMagic.size()));
  if (const auto format = reader.read<uint32_t>(); format > kEngineFormat) {
    fail("The engine '{}' has format {}, and this Pacenote reads up to format {}. Upgrade, or build it again.", name,
         format, kEngineFormat);
  } else if (format == 0) {
    fail("The engine '{}' is damaged: it has no format number. Copy or build it again.", name);
  }
  if (const auto body = reader.read<uint64_t>(); body != file_size - kHeaderSize) {
    fail("The engine '{}' is {}: it holds {} bytes where its header promises {}. Copy or build it again.", name,
         body > file_size - kHeaderSize ? "cut short" : "damaged", file_size - kHeaderSize, body);
  }
}

void check_profiles(const Engine& engine) {
  Reader::require(!engine.profiles.empty() && engine.profiles.front().opt == shapes_of(engine.main().inputs));
  for (const Profile& profile : engine.profiles) {
    Reader::require(profile.opt.size() == engine.main().inputs.size() && profile.max.size() == profile.opt.size() &&
                    profile.min.size() == profile.opt.size() && profile.contains(profile.opt));
  }
}

}  // namespace

std::vector<std::string> Engine::output_names() const {
  std::vector<std::string> names;
  if (variant.tail) {
    for (const auto& output : variant.tail->outputs()) names.push_back(output.name);
  } else {
    for (const Port& output : variant.outputs) names.push_back(output.name);
  }
  return names;
}

void Engine::add_prebuilt(const Variant& other) {
  if (!prebuilt.base) prebuilt.base = std::make_shared<const std::string>(variant_bytes(variant));
  prebuilt.differences.emplace_back(shapes_of(other.inputs), difference_from(*prebuilt.base, variant_bytes(other)));
}

std::optional<Variant> Engine::find_variant(const InputShapes& shapes) const {
  if (shapes == shapes_of(variant.inputs)) return variant;
  for (const auto& [held, difference] : prebuilt.differences) {
    if (held != shapes) continue;
    Variant found = parse_variant(apply_difference(*prebuilt.base, difference), backend);
    Reader::require(shapes_of(found.inputs) == shapes);
    return found;
  }
  return std::nullopt;
}

std::string engine_bytes(const Engine& engine) {
  Writer writer;
  const std::string blank_header(kHeaderSize, '\0');
  writer.raw(blank_header.data(), blank_header.size());
  writer(engine.backend, engine.target, engine.allow_tf32, engine.route, engine.precision, engine.model_hash,
         engine.precision_notes, engine.profiles, engine.prebuilt.differences, engine.padded);
  write_pairs(writer, engine.metadata);
  write_pairs(writer, engine.sections);
  if (engine.prebuilt.base) {
    writer.raw(engine.prebuilt.base->data(), engine.prebuilt.base->size());
  } else {
    write_variant(writer, engine.variant);
  }
  std::string bytes = writer.take();

  const std::string_view body = std::string_view(bytes).substr(kHeaderSize);
  Writer header;
  header.raw(kEngineMagic.data(), kEngineMagic.size());
  header(kEngineFormat, uint64_t{body.size()});
  std::ranges::copy(header.bytes() + sha256(body), bytes.begin());
  return bytes;
}

void save_engine(const Engine& engine, const fs::path& path) { write_file(path, engine_bytes(engine)); }

Engine parse_engine(std::string_view bytes, std::string_view name) {
  check_header(bytes.substr(0, kHeaderSize), bytes.size(), name);
  const std::string_view body = bytes.substr(kHeaderSize);
  if (sha256(body) != bytes.substr(kHeaderSize - kChecksumSize, kChecksumSize)) {
    fail("The engine '{}' is damaged: its checksum does not match. Copy or build it again.", name);
  }
  Reader reader(body);
  Engine engine;
  reader(engine.backend, engine.target, engine.allow_tf32, engine.route, engine.precision, engine.model_hash,
         engine.precision_notes, engine.profiles, engine.prebuilt.differences, engine.padded);
  engine.metadata = read_pairs(reader);
  engine.sections = read_pairs(reader);
  const std::string_view main_variant = reader.raw(reader.remaining());
  engine.variant = parse_variant(main_variant, engine.backend);
  if (!engine.prebuilt.differences.empty()) engine.prebuilt.base = std::make_shared<const std::string>(main_variant);
  check_profiles(engine);
  return engine;
}

Engine read_engine(const fs::path& path) {
  std::error_code not_regular;
  const uint64_t size = fs::file_size(path, not_regular);
  if (std::ifstream file; !not_regular && (file.open(path, std::ios::binary), file)) {
    std::string start(kHeaderSize, '\0');
    start.resize(file.read(start.data(), kHeaderSize).gcount());
    check_header(start, size, path.string());
  } else if (fs::is_character_file(path, not_regular)) {
    fail("'{}' is a device, not an engine. Give the engine's file.", path.string());
  }
  return parse_engine(read_file(path), path.string());
}

}  // namespace pn::engine
