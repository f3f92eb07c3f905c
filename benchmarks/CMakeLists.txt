add_executable(call_time call_time.cpp)
target_link_libraries(call_time PRIVATE pn::api)
