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

# Each other folder is one executable, test_<folder>. A folder that needs more than the support
# library says so in a CMakeLists.txt of its own.
file(GLOB test_files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */*_test.cpp)
list(TRANSFORM test_files REPLACE "/.*" "" OUTPUT_VARIABLE suites)
list(REMOVE_DUPLICATES suites)
foreach(suite IN LISTS suites)
  file(GLOB sources CONFIGURE_DEPENDS ${suite}/*.cpp)
  add_executable(test_${suite} ${sources})
  target_link_libraries(test_${suite} PRIVATE detfuse_test_support)
  add_test(NAME ${suite} COMMAND test_${suite})
  if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/${suite}/CMakeLists.txt)
    add_subdirectory(${suite})
  endif()
endforeach()
