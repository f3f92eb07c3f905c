#include "base/error.h"
#include "vision/codecs.h"

namespace pn::vision {

int decode_bitmap(std::string_view /*bytes*/, Image& /*image*/) {
  fail("it is a BMP, GIF, PPM or PGM, and Pacenote was built without libstb-dev; convert it to PNG");
}

}  // namespace pn::vision
