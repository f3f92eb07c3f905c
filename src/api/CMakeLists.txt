pacenote_module(api USES engine detector tune EXCLUDE "/version\\.cpp$")

# libpacenote: every module's objects, with only include/pacenote visible.
add_library(pacenote_library SHARED version.cpp)
add_library(pacenote::pacenote ALIAS pacenote_library)
target_link_libraries(pacenote_library PRIVATE pn::api)
target_link_options(pacenote_library PRIVATE -Wl,--no-undefined)
target_compile_features(pacenote_library PUBLIC cxx_std_20)
target_include_directories(pacenote_library PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
set_target_properties(pacenote_library PROPERTIES OUTPUT_NAME pacenote EXPORT_NAME pacenote
                      VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_compile_definitions(pacenote_library PRIVATE PACENOTE_VERSION="${PROJECT_VERSION}")
