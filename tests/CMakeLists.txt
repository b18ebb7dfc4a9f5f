add_subdirectory(double)
add_subdirectory(cpp)
