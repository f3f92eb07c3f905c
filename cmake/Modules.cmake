# How a folder under src/ becomes a library, and a folder under tests/ a test program.

add_library(pacenote_options INTERFACE)
target_include_directories(pacenote_options INTERFACE ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/include)
target_compile_options(pacenote_options INTERFACE
  -Wall -Wextra -Wno-sign-compare -Wno-missing-field-initializers $<$<BOOL:${PACENOTE_WERROR}>:-Werror>
  # GCC 12 reports these falsely inside std::string, std::optional and std::variant.
  $<$<CXX_COMPILER_ID:GNU>:-Wno-restrict -Wno-maybe-uninitialized>
  # A unity build makes every source look like a header.
  $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)

# pacenote_module(<name> [USES <module>...] [LIBRARIES <target>...] [ONLY <regex>] [EXCLUDE <regex>])
#
# Compiles every .cpp below the current folder into pn_<name>. Link against pn::<name>, which brings every object
# file of the module and of those it uses: a static archive would drop files that only register a knob or an operator.
function(pacenote_module name)
  cmake_parse_arguments(ARG "" "ONLY;EXCLUDE" "USES;LIBRARIES" ${ARGN})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  if(ARG_ONLY)
    list(FILTER sources INCLUDE REGEX "${ARG_ONLY}")
  endif()
  if(ARG_EXCLUDE)
    list(FILTER sources EXCLUDE REGEX "${ARG_EXCLUDE}")
  endif()
  list(TRANSFORM ARG_USES PREPEND pn_ OUTPUT_VARIABLE used_objects)
  list(TRANSFORM ARG_USES PREPEND pn:: OUTPUT_VARIABLE used_modules)
  add_library(pn_${name} OBJECT ${sources})
  target_link_libraries(pn_${name} PUBLIC pacenote_options ${used_objects} ${ARG_LIBRARIES})
  add_library(pn_${name}_all INTERFACE)
  target_link_libraries(pn_${name}_all INTERFACE pn_${name} $<TARGET_OBJECTS:pn_${name}> ${used_modules})
  add_library(pn::${name} ALIAS pn_${name}_all)
endfunction()

# pacenote_test(<name> [USES <module>...] [LIBRARIES <target>...])
#
# Builds every *_test.cpp below the current folder into <name>_test.
function(pacenote_test name)
  cmake_parse_arguments(ARG "" "" "USES;LIBRARIES" ${ARGN})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *_test.cpp)
  list(TRANSFORM ARG_USES PREPEND pn::)
  add_executable(${name}_test ${sources})
  target_include_directories(${name}_test PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  # Test bodies do little work, and optimising them would double the build's time.
  target_compile_options(${name}_test PRIVATE -O0)
  target_link_libraries(${name}_test PRIVATE ${ARG_USES} ${ARG_LIBRARIES} GTest::gmock GTest::gtest_main)
  add_test(NAME ${name} COMMAND ${name}_test WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
endfunction()
