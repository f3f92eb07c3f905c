// SHA-256, for checksums and for caches keyed on content.
#pragma once

#include <memory>
#include <string>
#include <string_view>

namespace pn {

class Hasher {
 public:
  Hasher();
  Hasher& add(std::string_view bytes);
  /// 64 hexadecimal digits. The hasher is spent afterwards.
  std::string finish();

 private:
  std::shared_ptr<void> state_;
};

inline std::string sha256(std::string_view bytes) { return Hasher().add(bytes).finish(); }

}  // namespace pn
