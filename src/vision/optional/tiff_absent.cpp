#include "base/error.h"
#include "vision/codecs.h"

namespace pn::vision {

int decode_tiff(std::string_view /*bytes*/, Image& /*image*/) {
  fail("it is a TIFF, and Pacenote was built without libtiff-dev; convert it to PNG");
}

}  // namespace pn::vision
