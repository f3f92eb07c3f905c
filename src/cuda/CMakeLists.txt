# Only cuda.h is needed to build: the driver and NVRTC are loaded at run time.
find_path(PACENOTE_CUDA_INCLUDE cuda.h HINTS ENV CUDA_HOME ENV CUDA_PATH /usr/local/cuda PATH_SUFFIXES include)
if(NOT PACENOTE_CUDA_INCLUDE)
  message(STATUS "cuda.h was not found (set CUDA_HOME): building without the CUDA back end")
  add_subdirectory(absent)
  return()
endif()

pacenote_module(cuda_runtime USES backend ONLY "/cuda/runtime/")
pacenote_module(cuda USES cuda_runtime passes precision EXCLUDE "/cuda/(absent|runtime|compiler/worker)/")
target_include_directories(pn_cuda_runtime SYSTEM PUBLIC ${PACENOTE_CUDA_INCLUDE})

add_executable(pacenote_nvrtc_worker compiler/worker/main.cpp)
target_link_libraries(pacenote_nvrtc_worker PRIVATE pacenote_options ${CMAKE_DL_LIBS})
set_target_properties(pacenote_nvrtc_worker PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

# The kernel headers and the worker travel inside the library, which so has no files to find.
file(GLOB kernel_headers CONFIGURE_DEPENDS kernels/*.cuh)
add_custom_command(
  OUTPUT embedded.cpp
  COMMAND ${CMAKE_COMMAND} "-DHEADERS=${kernel_headers}" -DWORKER=$<TARGET_FILE:pacenote_nvrtc_worker>
          -DOUTPUT=embedded.cpp -P ${CMAKE_CURRENT_SOURCE_DIR}/Embed.cmake
  DEPENDS ${kernel_headers} pacenote_nvrtc_worker Embed.cmake
  VERBATIM)
target_sources(pn_cuda PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/embedded.cpp)
