pacenote_test(verify USES cpu cuda flow precision reference)
target_sources(verify_test PRIVATE harness.cpp sessions.cpp)

# Each emulated kernel takes a run of the host's compiler, so the routine tests take just a few cases.
if(TARGET cuda_emulator)
  add_dependencies(verify_test cuda_emulator)
  add_test(NAME verify_emulated
           COMMAND ${PROJECT_BINARY_DIR}/emulate $<TARGET_FILE:verify_test>
                   --gtest_filter=Block.SplitConvAddConcat*:Block.ImageAttention*:Block.Rotary*:Block.QuantizedAttention*:Block.GateOf*:Block.DetectorHead*:TopK.Uneven*:Pixels.Group*:Pixels.Global*:Conv.Patch*:OpenBlock.*:OpenMeasure.*:OpenIf.*:OpenRecurrent.Wide*:OpenCount.*)
  set_tests_properties(verify_emulated PROPERTIES ENVIRONMENT PACENOTE_VERIFY=cuda,fp16,default)
endif()
