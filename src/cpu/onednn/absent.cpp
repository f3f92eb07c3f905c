// Stands in for this folder's other files in a build without oneDNN.
#include "cpu/steps/convolution.h"

namespace pn::cpu {

std::vector<Tactic> onednn_tactics(const Lowering& /*lowering*/, const Convolution& /*convolution*/) { return {}; }

}  // namespace pn::cpu
