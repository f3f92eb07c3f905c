pacenote_module(cli USES api LIBRARIES nlohmann_json::nlohmann_json EXCLUDE "/main\\.cpp$")
target_compile_definitions(pn_cli PRIVATE PACENOTE_VERSION="${PROJECT_VERSION}")

add_executable(pacenote_cli main.cpp)
set_target_properties(pacenote_cli PROPERTIES OUTPUT_NAME pacenote)
target_link_libraries(pacenote_cli PRIVATE pn::cli)
