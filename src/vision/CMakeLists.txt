find_package(JPEG REQUIRED GLOBAL)
find_package(PNG REQUIRED GLOBAL)

pacenote_module(vision USES graph)
target_link_libraries(pn_vision PRIVATE JPEG::JPEG PNG::PNG)
set_source_files_properties(preprocessing.cpp head.cpp PROPERTIES COMPILE_OPTIONS -O3)
