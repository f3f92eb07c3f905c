# For scripts/wheel: the extension again for each supported Python, from the objects that this build already has.
# nanobind reaches the stable ABI only from 3.12 on. Earlier versions get a module of their own, which they prefer.
set(PACENOTE_WHEEL_HEADERS "" CACHE STRING "The include folders of Python 3.10, 3.11 and 3.12")
if(NOT PACENOTE_WHEEL_HEADERS)
  return()
endif()

set(tags cpython-310-${CMAKE_SYSTEM_PROCESSOR}-linux-gnu cpython-311-${CMAKE_SYSTEM_PROCESSOR}-linux-gnu abi3)
add_custom_target(pacenote_wheel DEPENDS pacenote_cli)
install(TARGETS pacenote_cli RUNTIME DESTINATION scripts COMPONENT wheel EXCLUDE_FROM_ALL)
foreach(tag headers IN ZIP_LISTS tags PACENOTE_WHEEL_HEADERS)
  set(target pacenote_python_${tag})
  add_library(${target} MODULE EXCLUDE_FROM_ALL ${sources} ${NB_DIR}/src/nb_combined.cpp)
  target_include_directories(${target} SYSTEM PRIVATE ${headers} ${NB_DIR}/include ${NB_DIR}/ext/robin_map/include)
  target_compile_options(${target} PRIVATE -Os -fno-strict-aliasing -w)
  target_compile_definitions(${target} PRIVATE PACENOTE_VERSION="${PROJECT_VERSION}" NB_COMPACT_ASSERTIONS
                             $<$<STREQUAL:${tag},abi3>:Py_LIMITED_API=0x030C0000>)
  target_link_libraries(${target} PRIVATE pn::on_demand pn::provider)
  set_target_properties(${target} PROPERTIES PREFIX "" OUTPUT_NAME _core.${tag} EXPORT_COMPILE_COMMANDS OFF
                        UNITY_BUILD ON LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/wheel)
  install(TARGETS ${target} LIBRARY DESTINATION pacenote COMPONENT wheel EXCLUDE_FROM_ALL)
  add_dependencies(pacenote_wheel ${target})
endforeach()
set_source_files_properties(${NB_DIR}/src/nb_combined.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
