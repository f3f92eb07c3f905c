#include "base/hash.h"

#include <openssl/evp.h>

#include <array>

#include "base/error.h"

namespace pn {

Hasher::Hasher() : state_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  PN_CHECK(EVP_DigestInit_ex(static_cast<EVP_MD_CTX*>(state_.get()), EVP_sha256(), nullptr) == 1);
}

Hasher& Hasher::add(std::string_view bytes) {
  PN_CHECK(EVP_DigestUpdate(static_cast<EVP_MD_CTX*>(state_.get()), bytes.data(), bytes.size()) == 1);
  return *this;
}

std::string Hasher::finish() {
  std::array<unsigned char, 32> digest{};
  PN_CHECK(EVP_DigestFinal_ex(static_cast<EVP_MD_CTX*>(state_.get()), digest.data(), nullptr) == 1);
  std::string text;
  for (const unsigned char byte : digest) text += fmt::format("{:02x}", byte);
  return text;
}

}  // namespace pn
