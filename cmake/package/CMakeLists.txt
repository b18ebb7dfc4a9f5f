# What `cmake --install` gives find_package(detfuse): the shared library, the static one and the
# public headers. A wheel is the same, but that it has no static library, so it holds LLVM once.

include(CMakePackageConfigHelpers)

# Writes the package's files into `output`, for an installation with those two folders.
function(detfuse_write_config output library_folder include_folder)
  configure_package_config_file(detfuseConfig.cmake.in ${output}/detfuseConfig.cmake
                                INSTALL_DESTINATION ${library_folder}/cmake/detfuse
                                PATH_VARS include_folder library_folder
                                NO_SET_AND_CHECK_MACRO NO_CHECK_REQUIRED_COMPONENTS_MACRO)
  write_basic_package_version_file(${output}/detfuseConfigVersion.cmake
                                   COMPATIBILITY SameMinorVersion)
endfunction()

set(DETFUSE_HEADERS_DIR ${CMAKE_CURRENT_BINARY_DIR}/include)
set(DETFUSE_HEADERS_DIR ${DETFUSE_HEADERS_DIR} PARENT_SCOPE)
file(MAKE_DIRECTORY ${DETFUSE_HEADERS_DIR})
add_custom_target(detfuse_headers ALL
  COMMAND ${CMAKE_COMMAND} -DENTRY=${PROJECT_BINARY_DIR}/include/detfuse/detfuse.h
          -DSOURCE=${PROJECT_SOURCE_DIR} -DDLPACK=${DETFUSE_DLPACK_INCLUDE_DIR}
          -DOUTPUT=${DETFUSE_HEADERS_DIR} -P ${CMAKE_CURRENT_SOURCE_DIR}/copy_headers.cmake
  COMMENT "Gathering the public headers"
  VERBATIM)

# The Python package in the build folder is laid out as a wheel is.
set(has_archive OFF)
if(DETFUSE_BUILD_PYTHON)
  detfuse_write_config(${DETFUSE_LIBRARY_DIR}/cmake/detfuse lib include)
endif()

if(NOT SKBUILD)
  include(archive.cmake)
  set(has_archive ON)
endif()
set(config ${CMAKE_CURRENT_BINARY_DIR}/config)
detfuse_write_config(${config} ${CMAKE_INSTALL_LIBDIR} ${CMAKE_INSTALL_INCLUDEDIR})

install(TARGETS detfuse_shared LIBRARY)
install(DIRECTORY ${DETFUSE_HEADERS_DIR}/ TYPE INCLUDE)
install(DIRECTORY ${config}/ DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/detfuse)
