# pacenote_optional(<module> <source> <found> <package> [<library>...])
#
# For a file format that needs a library which not every machine has. Compiles optional/<source>.cpp where <found> is
# true, and else optional/<source>_absent.cpp. The module must EXCLUDE that folder.
function(pacenote_optional module source found package)
  if(${found})
    target_link_libraries(pn_${module} PRIVATE ${ARGN})
  else()
    message(STATUS "${package} was not found: building with ${module}/optional/${source}_absent.cpp")
    string(APPEND source _absent)
  endif()
  target_sources(pn_${module} PRIVATE optional/${source}.cpp)
endfunction()
