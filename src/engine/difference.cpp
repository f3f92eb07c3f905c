#include "engine/difference.h"

#include <zstd.h>

#include <algorithm>
#include <bit>
#include <memory>

#include "base/archive.h"

namespace pn::engine {

std::string difference_from(std::string_view base, std::string_view bytes) {
  const std::unique_ptr<ZSTD_CCtx, size_t (*)(ZSTD_CCtx*)> context(ZSTD_createCCtx(), ZSTD_freeCCtx);
  const ZSTD_bounds window = ZSTD_cParam_getBounds(ZSTD_c_windowLog);
  const int reach = static_cast<int>(std::bit_width(base.size() + bytes.size()));
  ZSTD_CCtx_setParameter(context.get(), ZSTD_c_compressionLevel, 1);
  ZSTD_CCtx_setParameter(context.get(), ZSTD_c_windowLog, std::clamp(reach, window.lowerBound, window.upperBound));
  ZSTD_CCtx_setParameter(context.get(), ZSTD_c_enableLongDistanceMatching, 1);
  ZSTD_CCtx_refPrefix(context.get(), base.data(), base.size());
  std::string packed(ZSTD_compressBound(bytes.size()), '\0');
  const size_t size = ZSTD_compress2(context.get(), packed.data(), packed.size(), bytes.data(), bytes.size());
  if (ZSTD_isError(size)) PN_BUG("zstd failed: {}", ZSTD_getErrorName(size));
  return packed.substr(0, size);
}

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

}  // namespace pn::engine
