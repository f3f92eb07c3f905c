# The Python package. An ordinary build puts it in build/python, ready for PYTHONPATH.
find_package(Python 3.10 QUIET COMPONENTS Interpreter Development.Module)
if(Python_FOUND)
  execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  find_package(nanobind CONFIG QUIET)
endif()
if(NOT nanobind_FOUND)
  if(SKBUILD)
    message(FATAL_ERROR "The Python package needs Python's headers: install python3-dev.")
  endif()
  message(STATUS "Python's headers or nanobind were not found: building without the Python package")
  return()
endif()

set(CMAKE_UNITY_BUILD OFF)  # nanobind's own sources do not allow it.
file(GLOB sources CONFIGURE_DEPENDS extension/*.cpp)
nanobind_add_module(pacenote_python NB_SUPPRESS_WARNINGS ${sources})
target_link_libraries(pacenote_python PRIVATE pn::on_demand pn::provider)
add_dependencies(pacenote_python pacenote_cli)  # Its tuning workers.
target_compile_definitions(pacenote_python PRIVATE PACENOTE_VERSION="${PROJECT_VERSION}")
set_target_properties(pacenote_python PROPERTIES OUTPUT_NAME _core INSTALL_RPATH_USE_LINK_PATH ON
                      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/pacenote)

if(SKBUILD)
  set_target_properties(pacenote_cli PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS pacenote_python LIBRARY DESTINATION pacenote COMPONENT python)
  install(TARGETS pacenote_cli RUNTIME DESTINATION ${SKBUILD_SCRIPTS_DIR} COMPONENT python)
else()
  file(GLOB_RECURSE modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} pacenote/*.py pacenote/*.pyi pacenote/py.typed)
  foreach(module ${modules})
    configure_file(${module} ${module} COPYONLY)
  endforeach()
  # PyTorch finds its back ends among the entry points of installed packages.
  file(STRINGS ${PROJECT_SOURCE_DIR}/pyproject.toml backend REGEX "^pacenote = ")
  string(REPLACE "\"" "" backend "${backend}")
  set(record pacenote-${PROJECT_VERSION}.dist-info)
  file(CONFIGURE OUTPUT ${record}/METADATA CONTENT "Metadata-Version: 2.1\nName: pacenote\nVersion: ${PROJECT_VERSION}\n")
  file(CONFIGURE OUTPUT ${record}/entry_points.txt CONTENT "[torch_dynamo_backends]\n${backend}\n")
  include(Wheel.cmake)
endif()
