// Any bytes either parse as an engine or throw Error. The checksum is put right, so that changes reach the readers.
#include "base/hash.h"
#include "base/log.h"
#include "onnx/import.h"
#include "runtime/solver.h"

namespace {

void try_to_read(std::string_view bytes) {
  try {
    const pn::engine::Engine engine = pn::engine::parse_engine(bytes, "fuzzed.plan");
    for (const pn::engine::Variant& variant : engine.variants) static_cast<void>(pn::engine::Solver(variant.signature));
    for (const auto& section : engine.sections) {
      pn::Reader reader(section.second, pn::ArchiveFormat::Format1);
      if (section.first == "model") static_cast<void>(pn::importer::Model::read(reader));
    }
  } catch (const pn::Error&) {
    return;
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  constexpr size_t kMagicAndFormat = 12;
  constexpr size_t kHeader = kMagicAndFormat + 8 + 64;
  pn::log::set_level(pn::log::Level::Off);
  const std::string_view bytes(data, size);
  if (size <= kHeader) {
    try_to_read(bytes);
    return 0;
  }
  const std::string body(bytes.substr(kHeader));
  pn::Writer sealed;
  sealed.raw(data, kMagicAndFormat);
  sealed(uint64_t{body.size()});
  try_to_read(sealed.bytes() + (data[8] == 1 ? pn::sha256(body) : pn::engine::body_checksum(body)) + body);
  return 0;
}
