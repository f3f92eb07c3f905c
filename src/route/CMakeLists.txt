pacenote_module(route USES base LIBRARIES nlohmann_json::nlohmann_json)
target_link_libraries(pn_route PRIVATE OpenSSL::Crypto)
target_compile_definitions(pn_route PRIVATE PACENOTE_TUNER_VERSION="${PROJECT_VERSION}")
