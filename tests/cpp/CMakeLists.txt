find_package(GTest QUIET CONFIG)
if(NOT TARGET GTest::gmock)
  detfuse_require(FALSE "GoogleTest for its tests" "sudo apt-get install libgmock-dev libgtest-dev")
endif()

# Optimising the tests themselves would only slow the build.
add_compile_options(-O0)
# Headers take far longer than a file's own tests do, so each target is one translation unit.
set(CMAKE_UNITY_BUILD ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)

file(GLOB support_sources CONFIGURE_DEPENDS support/*.cpp)
add_library(detfuse_test_support STATIC ${support_sources})
target_link_libraries(detfuse_test_support
                      PUBLIC detfuse_csrc detfuse_llvm_support detfuse_double_client GTest::gmock)
target_compile_options(detfuse_test_support PRIVATE -O1)
set_source_files_properties(support/main.cpp PROPERTIES COMPILE_DEFINITIONS
                            DETFUSE_TEST_CACHE_DIR="${CMAKE_CURRENT_BINARY_DIR}/kernel_cache")

# The folders mirror the source's. Each one at the top is one executable, test_<folder>, with all
# that lies below it. These deeper ones are executables of their own, so that they can run apart.
set(own_suites ir/autodiff csrc/ops/detection)
list(JOIN own_suites | own_suites)
file(GLOB_RECURSE test_files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *_test.cpp)
foreach(file IN LISTS test_files)
  if(NOT file MATCHES "^(${own_suites})/")
    string(REGEX MATCH "^([^/]+)/" _ ${file})
  endif()
  set(folder ${CMAKE_MATCH_1})
  cmake_path(GET folder FILENAME suite)
  if(NOT TARGET test_${suite})
    add_executable(test_${suite})
    target_link_libraries(test_${suite} PRIVATE detfuse_test_support)
    add_test(NAME ${suite} COMMAND test_${suite})
    list(APPEND suite_folders ${folder})
  endif()
  target_sources(test_${suite} PRIVATE ${file})
endforeach()

# A suite that needs more than the support library says so in a CMakeLists.txt of its own.
foreach(folder IN LISTS suite_folders)
  if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/${folder}/CMakeLists.txt)
    add_subdirectory(${folder})
  endif()
endforeach()
