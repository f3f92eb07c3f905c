#include "runtime/format2.h"

#include <zstd.h>

#include <algorithm>

#include "flow/flow.h"

namespace pn::engine {
namespace {

constexpr int64_t kWeightAlignment = 64;
constexpr int kCodeCompressionLevel = 6;
constexpr uint64_t kMostCodeBytes = uint64_t{1} << 31;
constexpr int32_t kMostStoredSymbols = 1 << 20;

struct StoredWeights {
  std::string name;
  uint64_t offset = 0, size = 0;  // From the start of the table.
  PN_FIELDS(name, offset, size)
};

struct Directory {
  std::string engine;  // A message that refers to the weights and the code by their places.
  std::vector<StoredWeights> weights;
  std::vector<uint64_t> code_sizes;
  std::string code;  // One zstd frame: the kernels of a model's size classes are much alike.
  PN_FIELDS(engine, weights, code_sizes, code)
};

/// The members of the engine's message. New ones go at the end.
template <class Archive, class AnyEngine, class Variants>
void archive_engine(Archive& archive, AnyEngine& engine, const Variants& variants) {
  archive(engine.backend, engine.target, engine.allow_tf32, engine.route, engine.precision, engine.model_hash,
          engine.precision_notes, engine.metadata);
  archive.nested(variants);
  archive(engine.examples, engine.sections);
}

void pack_code(Directory& directory, const std::vector<MachineCode>& code) {
  std::string all;
  for (const MachineCode& kernel : code) {
    directory.code_sizes.push_back(kernel.bytes->size());
    all += *kernel.bytes;
  }
  if (all.empty()) return;
  const std::unique_ptr<ZSTD_CCtx, size_t (*)(ZSTD_CCtx*)> context(ZSTD_createCCtx(), ZSTD_freeCCtx);
  ZSTD_CCtx_setParameter(context.get(), ZSTD_c_compressionLevel, kCodeCompressionLevel);
  ZSTD_CCtx_setParameter(context.get(), ZSTD_c_enableLongDistanceMatching, 1);
  directory.code.resize(ZSTD_compressBound(all.size()));
  const size_t size =
      ZSTD_compress2(context.get(), directory.code.data(), directory.code.size(), all.data(), all.size());
  if (ZSTD_isError(size)) PN_BUG("zstd failed: {}", ZSTD_getErrorName(size));
  directory.code.resize(size);
}

std::vector<MachineCode> unpack_code(const Directory& directory) {
  const std::string& packed = directory.code;
  const uint64_t size = packed.empty() ? 0 : ZSTD_getFrameContentSize(packed.data(), packed.size());
  Reader::require(size < kMostCodeBytes);
  std::string all(size, '\0');
  Reader::require(ZSTD_decompress(all.data(), size, packed.data(), packed.size()) == size);
  Reader kernels(all);
  std::vector<MachineCode> code;
  code.reserve(directory.code_sizes.size());
  for (const uint64_t length : directory.code_sizes)
    code.push_back({std::make_shared<std::string>(kernels.raw(length))});
  return code;
}

void check_signature(const Signature& signature) {
  const auto check = [&](const Size& size) {
    for (const Symbol& symbol : size.symbols()) Reader::require(std::ranges::count(signature.symbols, symbol) == 1);
  };
  for (const Symbol& symbol : signature.symbols)
    Reader::require(symbol.index >= 0 && symbol.index < kMostStoredSymbols);
  for (const auto* ports : {&signature.inputs, &signature.outputs}) {
    for (const SizedPort& port : *ports) {
      Reader::require(port.type <= DType::F8E5M2 && port.typical().bytes() >= 0);
      std::ranges::for_each(port.shape, check);
    }
  }
  for (const Condition& condition : signature.conditions) {
    check(condition.left);
    check(condition.right);
  }
}

void check_variants(const std::vector<Variant>& variants) {
  Reader::require(!variants.empty());
  for (const auto& [signature, plan] : variants) {
    const Signature& first = variants.front().signature;
    const auto alike = [](const SizedPort& a, const SizedPort& b) { return a.name == b.name && a.type == b.type; };
    Reader::require(plan && std::ranges::equal(signature.inputs, first.inputs, alike) &&
                    std::ranges::equal(signature.outputs, first.outputs, alike));
    const auto port_of = [](const OptionalInput& input) {
      return std::tuple(input.kind, input.fallback.type(), input.fallback.shape());
    };
    Reader::require(std::ranges::equal(signature.optional_inputs, first.optional_inputs, {}, port_of, port_of));
    check_signature(signature);
  }
}

}  // namespace

Format2Body::Format2Body(const Engine& engine, size_t header_bytes) {
  Writer message(table_);
  archive_engine(message, engine, [&] {
    for (const Variant& variant : engine.variants) {
      message.nested([&] {
        message(variant.signature);
        message.nested([&] { flow::write_plan(message, *variant.plan); });
      });
    }
  });
  Directory directory{.engine = message.take()};
  pack_code(directory, table_.all_code());
  int64_t table_size = 0;
  for (const auto& [name, blob] : table_.all_weights()) {
    directory.weights.push_back({name, static_cast<uint64_t>(table_size), blob.size});
    table_size += round_up(static_cast<int64_t>(blob.size), kWeightAlignment);
  }

  Writer tagged(table_);
  directory.archive_fields(tagged);
  Writer with_length;
  with_length(tagged.bytes());
  directory_ = with_length.take();
  directory_.resize(round_up(int64_t(header_bytes + directory_.size()), kWeightAlignment) - header_bytes);
  pieces.emplace_back(directory_);
  static constexpr std::array<char, kWeightAlignment> kPadding{};
  for (const auto& [name, blob] : table_.all_weights()) {
    pieces.push_back(blob.bytes());
    pieces.emplace_back(kPadding.data(), -blob.size % kWeightAlignment);
  }
  pieces.emplace_back(kPadding.data(), kPadding.size());  // Lets a vector load run past the last weight.
}

Engine read_format2(const std::shared_ptr<const MappedFile>& file, std::string_view body) {
  Reader layout(body);
  const BlobTable no_table;
  Reader tagged(layout.raw(layout.read<uint64_t>()), no_table);
  Directory directory;
  directory.archive_fields(tagged);
  const auto position = static_cast<int64_t>(file->bytes().size() - layout.remaining());
  layout.raw(round_up(position, kWeightAlignment) - position);
  const std::string_view bytes = layout.raw(layout.remaining() - kWeightAlignment);

  std::vector<BlobTable::Weights> weights;
  for (const auto& [name, offset, size] : directory.weights) {
    Reader::require(offset % kWeightAlignment == 0 && offset <= bytes.size() && size <= bytes.size() - offset);
    // Each has an owner of its own, since caches tell tensors apart by that.
    auto* start = reinterpret_cast<std::byte*>(const_cast<char*>(bytes.data() + offset));
    weights.push_back({name, {{start, [file](std::byte* /*unowned*/) {}}, size}});
  }
  const BlobTable table(std::move(weights), unpack_code(directory));
  Reader message(directory.engine, table);
  Engine engine{.file = file};
  archive_engine(message, engine, [&] {
    while (message.remaining() > 0) {
      Variant& variant = engine.variants.emplace_back();
      message.nested([&] {
        message(variant.signature);
        message.nested([&] { variant.plan = flow::read_plan(message, find_backend(engine.backend)); });
      });
      Reader::require(variant.plan != nullptr);
    }
  });
  check_variants(engine.variants);
  return engine;
}

}  // namespace pn::engine
