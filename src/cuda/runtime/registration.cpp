#include "cuda/runtime/device.h"
#include "cuda/runtime/driver.h"
#include "cuda/runtime/plan.h"

namespace pn::cuda {
namespace {

const RegisterBackend kCudaBackend(
    {.name = "cuda", .unavailable = unavailable_reason, .read_plan = read_plan, .has_device = has_gpu});

}  // namespace
}  // namespace pn::cuda
