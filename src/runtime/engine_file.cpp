// The engine file: "PACENOTE", the format's version, the body's length, its checksum in hexadecimal, and the body.
#include <algorithm>
#include <bit>
#include <fstream>
#include <numeric>

#include "base/hash.h"
#include "base/parallel.h"
#include "runtime/format1.h"
#include "runtime/format2.h"

namespace pn::engine {
namespace {

constexpr std::string_view kEngineMagic = "PACENOTE";
constexpr uint32_t kEngineFormat = 2;
constexpr size_t kChecksumSize = 64;
constexpr size_t kHeaderSize = kEngineMagic.size() + sizeof(uint32_t) + sizeof(uint64_t) + kChecksumSize;
constexpr size_t kChecksumChunk = size_t{1} << 20;

using ChunkSums = std::array<uint64_t, 8>;

/// Runs at the speed of memory. Each step is invertible, so a change to any one word changes its lane's sum.
ChunkSums chunk_sums(std::string_view chunk) {
  constexpr uint64_t kOddMultiplier = 0x9E3779B97F4A7C15;
  ChunkSums sums{};
  const auto add = [&](const char* block) {
#pragma GCC unroll 8
    for (size_t lane = 0; lane < sums.size(); ++lane) {
      uint64_t word = 0;
      std::memcpy(&word, block + lane * sizeof word, sizeof word);
      sums[lane] = std::rotl((sums[lane] ^ word) * kOddMultiplier, 29);
    }
  };
  for (; chunk.size() >= sizeof sums; chunk.remove_prefix(sizeof sums)) add(chunk.data());
  add(std::string(chunk).append(sizeof sums, '\0').data());
  return sums;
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

uint32_t format_of(const MappedFile& file) { return Reader(file.bytes().substr(kEngineMagic.size())).read<uint32_t>(); }

Engine engine_in(const std::shared_ptr<const MappedFile>& file, std::string_view name) {
  const std::string_view bytes = file->bytes();
  check_header(bytes.substr(0, kHeaderSize), bytes.size(), name);
  const std::string_view body = bytes.substr(kHeaderSize);
  const bool is_first_format = format_of(*file) == 1;
  if ((is_first_format ? sha256(body) : body_checksum(body)) !=
      bytes.substr(kHeaderSize - kChecksumSize, kChecksumSize)) {
    fail("The engine '{}' is damaged: its checksum does not match. Copy or build it again.", name);
  }
  file->release_pages();
  return is_first_format ? read_format1(file, body) : read_format2(file, body);
}

/// Of all the pieces, one after another.
std::string checksum_of(std::span<const std::string_view> pieces) {
  constexpr size_t kChunksPerTask = 16;
  std::vector<size_t> starts{0};
  for (const std::string_view piece : pieces) starts.push_back(starts.back() + piece.size());
  std::vector<ChunkSums> sums(starts.back() / kChecksumChunk + 1);
  parallel_for(ceil_div(std::ssize(sums), int64_t{kChunksPerTask}), [&](int64_t task) {
    std::string joined;
    for (size_t i = task * kChunksPerTask; i < std::min((task + 1) * kChunksPerTask, sums.size()); ++i) {
      joined.clear();
      std::string_view chunk;
      for (size_t at = i * kChecksumChunk; chunk.size() < kChecksumChunk && at < starts.back();) {
        const size_t piece = std::ranges::upper_bound(starts, at) - starts.begin() - 1;
        const std::string_view part = pieces[piece].substr(at - starts[piece], kChecksumChunk - chunk.size());
        chunk = part.size() == kChecksumChunk ? part : std::string_view(joined.append(part));
        at += part.size();
      }
      sums[i] = chunk_sums(chunk);
    }
  });
  return sha256({reinterpret_cast<const char*>(sums.data()), sums.size() * sizeof(ChunkSums)});
}

/// Calls `use` with the file's pieces, which spares a copy of the weights.
void with_pieces(const Engine& engine, const std::function<void(std::span<const std::string_view>)>& use) {
  if (engine.file && format_of(*engine.file) == 1) return use(std::array{engine.file->bytes()});
  Format2Body body(engine, kHeaderSize);
  uint64_t size = 0;
  for (const std::string_view piece : body.pieces) size += piece.size();
  Writer start;
  start.raw(kEngineMagic.data(), kEngineMagic.size());
  start(kEngineFormat, size);
  const std::string header = start.bytes() + checksum_of(body.pieces);
  body.pieces.insert(body.pieces.begin(), header);
  use(body.pieces);
}

}  // namespace

std::string body_checksum(std::string_view body) { return checksum_of({&body, 1}); }

std::string engine_bytes(const Engine& engine) {
  std::string bytes;
  with_pieces(engine, [&](std::span<const std::string_view> pieces) {
    bytes.reserve(std::transform_reduce(pieces.begin(), pieces.end(), size_t{0}, std::plus(), std::ranges::size));
    for (const std::string_view piece : pieces) bytes += piece;
  });
  return bytes;
}

void save_engine(const Engine& engine, const fs::path& path) {
  with_pieces(engine, [&](std::span<const std::string_view> pieces) { write_file(path, pieces); });
}

Engine parse_engine(std::string_view bytes, std::string_view name) {
  check_header(bytes.substr(0, kHeaderSize), bytes.size(), name);
  return engine_in(MappedFile::copy_of(bytes), name);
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
  return engine_in(MappedFile::open(path), path.string());
}

}  // namespace pn::engine
