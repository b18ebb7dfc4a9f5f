add_subdirectory(double)
add_subdirectory(cpp)
add_subdirectory(fuzz)
