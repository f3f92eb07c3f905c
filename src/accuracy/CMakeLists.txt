pacenote_module(accuracy USES vision EXCLUDE "/optional/")
target_link_libraries(pn_accuracy PRIVATE nlohmann_json::nlohmann_json)
set_source_files_properties(losses.cpp number_check.cpp sound_check.cpp survey.cpp tensor_checks.cpp PROPERTIES COMPILE_OPTIONS -O3)

find_package(PkgConfig QUIET)
if(PkgConfig_FOUND)
  pkg_check_modules(MINIZIP QUIET IMPORTED_TARGET GLOBAL minizip)
endif()
pacenote_optional(accuracy zip MINIZIP_FOUND libminizip-dev PkgConfig::MINIZIP)

# The stock photograph travels inside the library, so that a wheel or a copied program has it too.
include(${PROJECT_SOURCE_DIR}/cmake/StringViewOf.cmake)
find_file(PACENOTE_STOCK_PHOTOGRAPH grace_hopper.jpg
          PATHS /usr/share/matplotlib/mpl-data/sample_data /usr/share/matplotlib/sample_data)
set(photograph "{}")
if(EXISTS "${PACENOTE_STOCK_PHOTOGRAPH}")
  string_view_of(${PACENOTE_STOCK_PHOTOGRAPH} photograph)
endif()
file(CONFIGURE OUTPUT built_in_photograph.cpp @ONLY CONTENT [[
#include "accuracy/sources.h"
std::string_view pn::accuracy::built_in_photograph() { return @photograph@; }
]])
target_sources(pn_accuracy PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/built_in_photograph.cpp)
