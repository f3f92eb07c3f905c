// Stands for the CUDA back end in a build made without the CUDA toolkit, so that asking for it gets an explanation.
#include "backend/backend.h"
#include "backend/installed_gpu.h"

namespace pn::cuda {
namespace {

std::string absence() {
  return "this build of Pacenote was made without the CUDA toolkit. Install it, set CUDA_HOME and build again";
}

[[noreturn]] void refuse() { fail("Cannot use CUDA: {}.", absence()); }

const RegisterBackend kAbsentBackend{{
    .name = "cuda",
    .unavailable = absence,
    .create = [](const BackendOptions&) -> std::unique_ptr<Backend> { refuse(); },
    .read_plan = [](Reader&) -> std::shared_ptr<const Plan> { refuse(); },
    .has_device = [] { return has_nvidia_gpu() && !gpus_are_hidden(); },
}};

}  // namespace
}  // namespace pn::cuda
