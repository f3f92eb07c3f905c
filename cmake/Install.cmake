# `cmake --install` gives the program, the libraries, their headers, and a package that find_package(pacenote) finds.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/pacenote)
write_basic_package_version_file(pacenoteConfigVersion.cmake COMPATIBILITY SameMajorVersion)

install(TARGETS pacenote_cli)
install(TARGETS pacenote_library pacenote_runtime EXPORT pacenote)
install(DIRECTORY include/pacenote TYPE INCLUDE)
install(EXPORT pacenote NAMESPACE pacenote:: FILE pacenoteConfig.cmake DESTINATION ${package_folder})
install(FILES ${PROJECT_BINARY_DIR}/pacenoteConfigVersion.cmake DESTINATION ${package_folder})
install(FILES LICENSE TYPE DOC)
