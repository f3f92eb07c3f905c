#include "backend/accelerator.h"

namespace pn {
namespace {

std::vector<Accelerator>& accelerators() {
  static std::vector<Accelerator> registered;
  return registered;
}

}  // namespace

RegisterAccelerator::RegisterAccelerator(const Accelerator& accelerator) { accelerators().push_back(accelerator); }

const Accelerator* find_accelerator(std::string_view backend) {
  for (const Accelerator& accelerator : accelerators()) {
    if (accelerator.backend == backend) return &accelerator;
  }
  return nullptr;
}

}  // namespace pn
