find_path(PACENOTE_ZSTD_INCLUDE zstd.h REQUIRED)
find_library(PACENOTE_ZSTD_LIBRARY zstd REQUIRED)

# Back ends register themselves, so linking the runtime brings them all.
pacenote_module(runtime USES backend flow_runtime cpu_runtime cuda_runtime LIBRARIES ${PACENOTE_ZSTD_LIBRARY})
target_include_directories(pn_runtime PUBLIC ${PACENOTE_ZSTD_INCLUDE})
