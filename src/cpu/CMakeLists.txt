pacenote_module(cpu USES backend passes reference LIBRARIES ${CMAKE_DL_LIBS} EXCLUDE "kernels/isa/avx")

# One file for each instruction set. They are optimised in every build type, since all tests run through them.
function(pacenote_cpu_kernels name)
  set(file kernels/isa/${name}.cpp)
  target_sources(pn_cpu PRIVATE ${file})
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
endif()
