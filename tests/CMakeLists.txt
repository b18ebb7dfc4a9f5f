add_subdirectory(double)
add_subdirectory(cpp)
add_subdirectory(fuzz)

if(DETFUSE_INSTALL)
  add_test(NAME find_package
           COMMAND ${CMAKE_COMMAND} -DBUILD=${PROJECT_BINARY_DIR} -DVERSION=${PROJECT_VERSION}
                   -DCOMPILER=${CMAKE_CXX_COMPILER} -P ${CMAKE_CURRENT_SOURCE_DIR}/install/find_package.cmake)
endif()
