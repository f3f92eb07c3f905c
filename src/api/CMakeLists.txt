add_subdirectory(running)
pacenote_module(api USES api_running engine format1 detector tune EXCLUDE "/(running/|version\\.cpp$)")
target_compile_definitions(pn_api PRIVATE PACENOTE_VERSION="${PROJECT_VERSION}")

# A shared library of a module's objects, with only include/pacenote visible.
function(pacenote_shared_library target export_name file_name module)
  add_library(${target} SHARED version.cpp)
  add_library(pacenote::${export_name} ALIAS ${target})
  target_link_libraries(${target} PRIVATE pn::${module})
  target_link_options(${target} PRIVATE -Wl,--no-undefined)
  target_compile_features(${target} PUBLIC cxx_std_20)
  target_include_directories(${target} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${file_name} EXPORT_NAME ${export_name}
                        VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}
                        LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  target_compile_definitions(${target} PRIVATE PACENOTE_VERSION="${PROJECT_VERSION}")
endfunction()

pacenote_shared_library(pacenote_library pacenote pacenote api)
# Only loads and runs engines.
pacenote_shared_library(pacenote_runtime runtime pacenote_runtime api_running)
