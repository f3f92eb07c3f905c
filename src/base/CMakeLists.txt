find_package(fmt REQUIRED GLOBAL)
find_package(spdlog REQUIRED GLOBAL)
find_package(nlohmann_json REQUIRED GLOBAL)
find_package(OpenSSL REQUIRED COMPONENTS Crypto GLOBAL)
find_package(Threads REQUIRED GLOBAL)

pacenote_module(base LIBRARIES fmt::fmt Threads::Threads ${CMAKE_DL_LIBS})
target_link_libraries(pn_base PRIVATE spdlog::spdlog OpenSSL::Crypto)
