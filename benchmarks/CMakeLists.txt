add_library(call_time MODULE call_time.cpp)
target_link_libraries(call_time PRIVATE pacenote_options pacenote::pacenote)
set_target_properties(call_time PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

add_executable(cpu_peak cpu_peak.cpp)
target_link_libraries(cpu_peak PRIVATE pn::base)
