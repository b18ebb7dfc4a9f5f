cmake_minimum_required(VERSION 3.22)
# Dependencies.cmake enables the languages, so that it can say how to get a missing compiler.
project(detfuse VERSION 0.1.0 LANGUAGES NONE)

option(DETFUSE_BUILD_TESTS "Build the tests, the driver double and the examples" ON)
option(DETFUSE_BUILD_PYTHON "Build the Python module" OFF)
option(DETFUSE_INSTALL "Build and install the package for find_package" ${PROJECT_IS_TOP_LEVEL})
option(DETFUSE_SANITIZE "Build the library with ASan, UBSan and line coverage" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# Headers take most of the time, so compiling several files as one is much faster.
if(NOT DEFINED CMAKE_UNITY_BUILD)
  set(CMAKE_UNITY_BUILD ON)
endif()
list(APPEND CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/cmake)

include(Dependencies)
include(Layers)

# Each layer uses only those before it.
add_subdirectory(ir)
add_subdirectory(scheduler)
add_subdirectory(codegen)
add_subdirectory(runtime)
add_subdirectory(csrc)

# A plain archive cannot carry the sanitizers' link options.
if(DETFUSE_SANITIZE)
  set(DETFUSE_INSTALL OFF)
endif()
if(DETFUSE_INSTALL)
  add_subdirectory(cmake/package)
endif()
if(DETFUSE_BUILD_PYTHON)
  add_subdirectory(python)
endif()
if(DETFUSE_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(examples)
endif()
