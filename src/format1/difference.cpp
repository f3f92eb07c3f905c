#include "format1/difference.h"

#include <zstd.h>

#include <memory>

#include "base/archive.h"

namespace pn::engine::format1 {

std::string apply_difference(std::string_view base, std::string_view difference) {
  // One model's variants are of like size, which bounds what a damaged file can make us allocate.
  constexpr uint64_t kSlack = uint64_t{1} << 28;
  const uint64_t size = ZSTD_getFrameContentSize(difference.data(), difference.size());
  Reader::require(size <= 16 * (base.size() + difference.size()) + kSlack);
  const std::unique_ptr<ZSTD_DCtx, size_t (*)(ZSTD_DCtx*)> context(ZSTD_createDCtx(), ZSTD_freeDCtx);
  ZSTD_DCtx_refPrefix(context.get(), base.data(), base.size());
  std::string bytes(size, '\0');
  Reader::require(ZSTD_decompressDCtx(context.get(), bytes.data(), size, difference.data(), difference.size()) == size);
  return bytes;
}

}  // namespace pn::engine::format1
