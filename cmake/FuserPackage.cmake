# Installs the headers, the reference pages and the files of `find_package`.

include(CMakePackageConfigHelpers)

install(DIRECTORY include/ ${PROJECT_BINARY_DIR}/include/
  DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}
  FILES_MATCHING PATTERN *.h PATTERN *.td PATTERN *.h.inc
  PATTERN CMakeFiles EXCLUDE)

set(package ${CMAKE_INSTALL_LIBDIR}/cmake/fuser)
install(EXPORT Fuser NAMESPACE Fuser:: FILE FuserTargets.cmake
  DESTINATION ${package})
configure_package_config_file(cmake/FuserConfig.cmake.in FuserConfig.cmake
  INSTALL_DESTINATION ${package} PATH_VARS CMAKE_INSTALL_INCLUDEDIR)
write_basic_package_version_file(FuserConfigVersion.cmake
  COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/FuserConfig.cmake
  ${PROJECT_BINARY_DIR}/FuserConfigVersion.cmake DESTINATION ${package})
