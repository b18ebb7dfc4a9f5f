# A user's project, which knows detfuse only as an installed package. Its source is a .cc file, which
# ./dev lint formats but does not give to clang-tidy, since it is no part of detfuse's build.
cmake_minimum_required(VERSION 3.22)
project(consumer LANGUAGES CXX)

find_package(detfuse ${VERSION} EXACT REQUIRED)

# As in a plug-in for an inference server, the archive goes into a shared library.
add_library(detector SHARED detector.cc)
target_link_libraries(detector PRIVATE detfuse::detfuse)
target_compile_options(detector PRIVATE -Wall -Wextra -Werror)

# Its own headers have the names of some of detfuse's.
foreach(header csrc/core/graph.h ir/support/error.h runtime/device/array.h)
  file(WRITE ${PROJECT_BINARY_DIR}/own/${header} "#error detfuse included the program's header\n")
endforeach()
target_include_directories(detector PRIVATE ${PROJECT_BINARY_DIR}/own)

file(WRITE ${PROJECT_BINARY_DIR}/main.cc "void detect();\nint main() { detect(); }\n")
add_executable(app ${PROJECT_BINARY_DIR}/main.cc)
target_link_libraries(app PRIVATE detector)
