# The C++ package: `cmake --install build --component cpp`. The wheel takes only the component `python`.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/tilery)

install(TARGETS tilery EXPORT tilery-targets COMPONENT cpp)
install(DIRECTORY include/tilery DESTINATION include COMPONENT cpp)
install(EXPORT tilery-targets NAMESPACE tilery:: DESTINATION ${package_dir} COMPONENT cpp)

write_basic_package_version_file(tilery-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES cmake/tilery-config.cmake ${PROJECT_BINARY_DIR}/tilery-config-version.cmake
        DESTINATION ${package_dir} COMPONENT cpp)
