pacenote_module(reference USES graph)
# Every build computes the FP32 truth here. Without contraction, the truth is the same on every processor.
set_source_files_properties(map.cpp products.cpp PROPERTIES COMPILE_OPTIONS "-O3")
target_compile_options(pn_reference PRIVATE -ffp-contract=off)
