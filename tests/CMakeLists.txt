if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/double/CMakeLists.txt)
  add_subdirectory(double)
endif()
add_subdirectory(cpp)
