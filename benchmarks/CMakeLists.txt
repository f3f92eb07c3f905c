add_executable(call_time call_time.cpp)
target_link_libraries(call_time PRIVATE pn::api)

add_executable(cpu_peak cpu_peak.cpp)
target_link_libraries(cpu_peak PRIVATE pn::base)
