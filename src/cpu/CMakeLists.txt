# A plan is lowered to steps when it is loaded, so running needs all but the passes and the advice.
set(building "(backend|advise)\\.cpp$")
pacenote_module(cpu_runtime USES backend reference LIBRARIES ${CMAKE_DL_LIBS} EXCLUDE "/cpu/(kernels/isa/|onednn/|${building})")
pacenote_module(cpu USES cpu_runtime passes ONLY "/cpu/${building}")

# One file for each instruction set. They are optimised in every build type, since all tests run through them.
function(pacenote_cpu_kernels name)
  set(file kernels/isa/${name}.cpp)
  target_sources(pn_cpu_runtime PRIVATE ${file})
  set_source_files_properties(${file} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON SKIP_PRECOMPILE_HEADERS ON
    COMPILE_OPTIONS "-O2;-ffp-contract=fast;-fno-math-errno;-falign-loops=32;-Wno-uninitialized;${ARGN}")
endfunction()

pacenote_cpu_kernels(portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx2 -mavx2 -mfma -mf16c -mbmi2 -mprfchw)
  set(avx512 ${avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
  pacenote_cpu_kernels(avx2 ${avx2})
  pacenote_cpu_kernels(avx2_vnni ${avx2} -mavxvnni)
  pacenote_cpu_kernels(avx512 ${avx512})
  pacenote_cpu_kernels(avx512_vnni ${avx512} -mavx512vnni)
  pacenote_cpu_kernels(avx512_bf16 ${avx512} -mavx512vnni -mavx512bf16)
  pacenote_cpu_kernels(amx ${avx512} -mavx512vnni -mavx512bf16)
endif()

# oneDNN is loaded at run time, from where it is found now.
set(onednn_hints ${PROJECT_SOURCE_DIR}/.deps/onednn)
find_file(PACENOTE_ONEDNN_LIBRARY libdnnl.so.3 HINTS ${onednn_hints} PATH_SUFFIXES lib lib64 lib/${CMAKE_LIBRARY_ARCHITECTURE})
find_path(PACENOTE_ONEDNN_HEADERS oneapi/dnnl/dnnl.h HINTS ${onednn_hints} PATH_SUFFIXES include)
option(PACENOTE_ONEDNN "Offer oneDNN as a CPU tactic, if it is found" ON)
if(PACENOTE_ONEDNN AND PACENOTE_ONEDNN_LIBRARY AND PACENOTE_ONEDNN_HEADERS)
  message(STATUS "oneDNN: ${PACENOTE_ONEDNN_LIBRARY}")
  set(onednn_sources onednn/library.cpp onednn/convolution.cpp)
  target_sources(pn_cpu_runtime PRIVATE ${onednn_sources})
  set_source_files_properties(${onednn_sources} PROPERTIES COMPILE_OPTIONS "-isystem;${PACENOTE_ONEDNN_HEADERS}"
    COMPILE_DEFINITIONS PACENOTE_ONEDNN_LIBRARY="${PACENOTE_ONEDNN_LIBRARY}")
else()
  message(STATUS "oneDNN: not used (scripts/install-onednn adds it)")
  target_sources(pn_cpu_runtime PRIVATE onednn/absent.cpp)
endif()
