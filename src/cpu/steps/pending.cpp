#include "cpu/steps/convolution.h"
namespace pn::cpu {
std::vector<Tactic> onednn_tactics(const Lowering&, const Convolution&) { return {}; }
}  // namespace pn::cpu
