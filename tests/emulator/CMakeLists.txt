# A stand-in for the CUDA driver and NVRTC that runs kernels on the CPU. See README.md.
if(NOT PACENOTE_CUDA_INCLUDE OR NOT CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64")
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(cuda_emulator SHARED ${sources})
target_link_libraries(cuda_emulator PRIVATE pacenote_options ${CMAKE_DL_LIBS})
target_include_directories(cuda_emulator SYSTEM PRIVATE ${PACENOTE_CUDA_INCLUDE})
target_include_directories(cuda_emulator PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_compile_options(cuda_emulator PRIVATE -O3 -fno-strict-aliasing -fcf-protection=none)
target_compile_definitions(cuda_emulator PRIVATE
  PN_HOST_COMPILER="${CMAKE_CXX_COMPILER}" PN_DEVICE_HEADERS="${CMAKE_CURRENT_SOURCE_DIR}/device")
set_target_properties(cuda_emulator PROPERTIES CXX_VISIBILITY_PRESET default LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_link_options(cuda_emulator PRIVATE -Wl,-Bsymbolic-functions)
configure_file(emulate.in ${PROJECT_BINARY_DIR}/emulate @ONLY)
