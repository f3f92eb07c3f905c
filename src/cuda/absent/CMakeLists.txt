pacenote_module(cuda_runtime USES backend)
add_library(pn_cuda INTERFACE)
add_library(pn::cuda ALIAS pn_cuda_runtime_all)
