// Stands for the CUDA back end in a build made without the CUDA toolkit, so that asking for it gets an explanation.
#include "backend/backend.h"

namespace pn::cuda {
namespace {

std::string absence() { return "this build of Pacenote was made without the CUDA toolkit"; }

[[noreturn]] void refuse() { fail("Cannot use CUDA: {}. Install it, set CUDA_HOME and build again.", absence()); }

const RegisterBackend kAbsentBackend{{
    .name = "cuda",
    .unavailable = absence,
    .create = [](const BackendOptions&) -> std::unique_ptr<Backend> { refuse(); },
    .read_plan = [](Reader&) -> std::shared_ptr<const Plan> { refuse(); },
}};

}  // namespace
}  // namespace pn::cuda
