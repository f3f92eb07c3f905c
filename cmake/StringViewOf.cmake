# Sets `result` to a C++ initialiser of a std::string_view that holds the bytes of the file at `path`.
function(string_view_of path result)
  file(READ ${path} digits HEX)
  file(SIZE ${path} size)
  string(REGEX REPLACE "(..)" "\\\\x\\1" escaped "${digits}")
  set(${result} "{\"${escaped}\", ${size}}" PARENT_SCOPE)
endfunction()
