find_package(ZLIB REQUIRED GLOBAL)

pacenote_module(accuracy USES vision)
target_link_libraries(pn_accuracy PRIVATE ZLIB::ZLIB nlohmann_json::nlohmann_json)
set_source_files_properties(losses.cpp tensor_checks.cpp PROPERTIES COMPILE_OPTIONS -O3)
