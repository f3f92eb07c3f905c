pacenote_module(api USES engine detector tune EXCLUDE "/version\\.cpp$")

# libpacenote: every module's objects, with only include/pacenote visible.
add_library(pacenote SHARED version.cpp)
add_library(pacenote::pacenote ALIAS pacenote)
target_link_libraries(pacenote PRIVATE pn::api)
target_link_options(pacenote PRIVATE -Wl,--no-undefined)
target_compile_features(pacenote PUBLIC cxx_std_20)
target_include_directories(pacenote PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
set_target_properties(pacenote PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_compile_definitions(pacenote PRIVATE PACENOTE_VERSION="${PROJECT_VERSION}")
