#include "base/error.h"
#include "vision/codecs.h"

namespace pn::vision {

int decode_webp(std::string_view /*bytes*/, Image& /*image*/) {
  fail("it is a WebP, and Pacenote was built without libwebp-dev; convert it to PNG");
}

}  // namespace pn::vision
